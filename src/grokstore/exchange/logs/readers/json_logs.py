"""Logs as JSON or JSON Lines."""

import json
import re
from collections.abc import Iterator
from typing import Any

from grokstore.exchange.logs.readers.json_records import read_records
from grokstore.exchange.logs.readers.json_tables import holds_a_run, tables_in
from grokstore.exchange.logs.sheet import BARE_VALUES, LogError, NotALog, ReadingFlags, Sheet

_GAP = re.compile(r"\s*")


def read_json(text: str, reading: ReadingFlags, *, one_document: bool) -> list[Sheet]:
    """The sheets in a JSON or JSON Lines text.

    `one_document` says that a lone object is the whole file, and not the first line of a growing log.
    """
    values = list(_values(re.sub(r"\r\n?", "\n", text)))
    if len(values) > len(dict(values)):  # several stand on one line
        return [read_records([(i, value) for i, (_, value) in enumerate(values, 1)], "record")]
    if len(values) > 1:
        if all(isinstance(value, dict) and holds_a_run(value, reading) for _, value in values):
            return tables_in([value for _, value in values], reading) or [read_records(values, "line")]
        return [read_records(values, "line")]
    document = values[0][1]
    if sheets := tables_in(document, reading):
        return sheets
    if isinstance(document, list):
        return [_from_list(document)]
    sheet = read_records(values, "line")
    if one_document and not any(isinstance(cell, list) for cell in document.values()):
        raise NotALog("it is a single record, as a summary or a set of settings is, and no curve")
    return [sheet]


def _from_list(items: list[Any]) -> Sheet:
    if all(isinstance(item, list) and len(item) == 3 for item in items):  # TensorBoard's download
        columns = ("Wall time", "Step", BARE_VALUES)
        return Sheet.of_lists(dict(zip(columns, zip(*items, strict=True), strict=False)))
    if not any(isinstance(item, dict | list) for item in items):
        return Sheet.of_lists({BARE_VALUES: items})
    return read_records(list(enumerate(items, 1)), "record")


def _values(text: str) -> Iterator[tuple[int, Any]]:
    """Each top-level value with the line it starts on: one for JSON, many for JSON Lines."""
    decoder = json.JSONDecoder()
    line = 1
    start = 0
    end = 0
    while (gap := _GAP.match(text, end)) and gap.end() < len(text):
        line += text.count("\n", start, gap.end())
        start = gap.end()
        try:
            value, end = decoder.raw_decode(text, start)
        except json.JSONDecodeError as error:
            where = line if error.pos >= len(text.rstrip()) and line > 1 else error.lineno
            raise LogError(f"line {where} is not valid JSON: {error.msg}") from None
        except (RecursionError, ValueError):
            raise LogError(f"line {line} nests too deeply or has too long a number") from None
        yield line, value
