"""A log's text as a table of raw cells, each row knowing where in the file it stood."""

import csv
import io
import json
import re
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field
from itertools import islice
from typing import Any

import pandas as pd

from grokstore.errors import GrokstoreError
from grokstore.exchange.logs import names

_DELIMITERS = ",\t;|"
_TITLE_LINES = 100  # how far down the header may stand
_NESTING = 3
_GAP = re.compile(r"\s*")
MAX_CELLS = 50_000_000


class LogError(GrokstoreError):
    """A log cannot be imported as it is."""


@dataclass(frozen=True)
class RawLog:
    cells: pd.DataFrame  # indexed by line or entry number; a cell is text, a JSON value or None
    unit: str = "line"
    point: bool = True  # the format itself suggests a decimal point
    records: bool = False  # JSON objects, of which the first and last need not be evaluations
    lengths: dict[str, int] = field(default_factory=dict)  # where each column is a list of its own
    notes: list[str] = field(default_factory=list)


def read_table(text: str, suffix: str, named: Collection[str]) -> RawLog:
    """`named` are the columns that the user has named, which mark a header as the usual names do."""
    if not text.strip():
        raise LogError("the file is empty")
    if "\0" in text:
        raise LogError("it has NUL bytes, so it is not UTF-8 text. Save it as UTF-8 CSV, TSV or JSON")
    text = io.StringIO(text, newline=None).read()
    known = names.KNOWN | {names.key(name) for name in named}
    if suffix in (".json", ".jsonl", ".ndjson") or re.match(r'\s*(\{\s*"|\[\s*\{)', text):
        return _json_table(text, known)
    return _delimited_table(text, known)


def _frame(rows: list[Any], index: list[int], columns: list[str]) -> pd.DataFrame:
    if len(rows) * len(columns) > MAX_CELLS:
        raise LogError(f"it has over {MAX_CELLS:,} cells. Keep only the step and the metrics")
    return pd.DataFrame(rows, index=index, columns=columns, dtype=object)


def _header(lines: list[str], known: Collection[str]) -> tuple[int, str]:
    """The first line that names two known columns, and its delimiter; failing that, the likeliest."""
    best = (-1, -1), 0, ","
    for number, line in enumerate(lines[:_TITLE_LINES]):
        for delimiter in _DELIMITERS:
            cells = line.split(delimiter)
            hits = sum(names.key(cell) in known for cell in cells)
            if (score := (hits, len(cells))) > best[0]:
                best = score, number, delimiter
        if best[0][0] >= 2:
            break
    return best[1:]


def _delimited_table(text: str, known: Collection[str]) -> RawLog:
    lines = io.StringIO(text).readlines()
    first, delimiter = _header(lines, known)
    source = (
        "\n" if i and line.startswith("# ") else line for i, line in enumerate(islice(lines, first, None))
    )
    reader = csv.reader(source, delimiter=delimiter, skipinitialspace=True)
    rows, index, end = [], [], first
    try:
        header = [cell.strip() for cell in next(reader)]
        end = first + reader.line_num
        for raw in reader:
            line, end = end + 1, first + reader.line_num
            row = [cell.strip() for cell in raw]
            if row == header:
                raise LogError(f"line {line} repeats the header, as if a second run began. Give each a file")
            if any(row[len(header) :]):
                raise LogError(
                    f"line {line} has {len(row)} fields, but the header on line {first + 1} has "
                    f"{len(header)}. Quote any field that holds {delimiter!r}"
                )
            if end == len(lines) and (end > line and raw[-1].endswith("\n")):
                raise LogError(f"line {line} opens a quotation that never closes")
            if end == len(lines) and 1 < len(row) < len(header) and not lines[-1].endswith("\n"):
                raise LogError(f"line {line} is cut short, as if it was still being written. Remove it")
            if any(row):
                rows.append((row + [""] * len(header))[: len(header)])
                index.append(line)
    except csv.Error as error:
        raise LogError(f"line {end + 1} cannot be read as CSV: {error}") from None
    return RawLog(_frame(rows, index, header), point=delimiter == ",")


def _json_values(text: str) -> Iterator[tuple[int, Any]]:
    """Each top-level value with the line it starts on: one for JSON, many for JSON Lines."""
    decoder, end, line, start = json.JSONDecoder(), 0, 1, 0
    while (gap := _GAP.match(text, end)) and gap.end() < len(text):
        line, start = line + text.count("\n", start, gap.end()), gap.end()
        try:
            value, end = decoder.raw_decode(text, start)
        except json.JSONDecodeError as error:
            where = line if error.pos >= len(text.rstrip()) and line > 1 else error.lineno
            raise LogError(f"line {where} is not valid JSON: {error.msg}") from None
        except (RecursionError, ValueError):
            raise LogError(f"line {line} nests too deeply or has too long a number") from None
        yield line, value


def _json_table(text: str, known: Collection[str]) -> RawLog:
    values = list(_json_values(text))
    if len(values) > len(dict(values)):  # several stand on one line
        return _records([(i, value) for i, (_, value) in enumerate(values, 1)], "record")
    if len(values) > 1:
        return _records(values, "line")
    document = values[0][1]
    found = list(_tables(document, "", known))
    if len(found) > 1:
        places = ", ".join(repr(place[:40]) for place, _ in found[:4])
        raise LogError(f"it holds several runs (under {places}). Give each a file")
    if found:
        return found[0][1]
    if isinstance(document, list):
        return _records(list(enumerate(document, 1)), "record")
    return _records(values, "line")


def _tables(value: Any, place: str, known: Collection[str]) -> Iterator[tuple[str, RawLog]]:
    """Every table with known columns in a JSON document, which may wrap one beside its settings."""
    if isinstance(value, list):
        records = [_flat(item) for item in value if isinstance(item, dict)]
        if any(names.key(k) in known and not isinstance(v, list) for r in records for k, v in r.items()):
            yield place, _records(list(enumerate(value, 1)), "record")
            return
        children = {f"[{i}]": child for i, child in enumerate(value) if isinstance(child, dict | list)}
    elif isinstance(value, dict):
        if columns := _columns(value, known):
            longest = max(map(len, columns.values()))
            cells = pd.DataFrame({name: pd.Series(column, dtype=object) for name, column in columns.items()})
            lengths = {name: len(column) for name, column in columns.items()}
            yield place, RawLog(cells.set_axis(range(1, longest + 1)), "entry", lengths=lengths)
            return
        children = value
    else:
        return
    if place.count("/") < _NESTING:
        for name, child in children.items():
            yield from _tables(child, f"{place}/{name}", known)


def _columns(value: dict[str, Any], known: Collection[str]) -> dict[str, list[Any]]:
    """The lists of an object that holds a log by column, or nothing."""
    header, rows = value.get("columns"), value.get("data")
    if isinstance(header, list) and isinstance(rows, list):  # pandas' "split" form
        if not all(isinstance(row, list) and len(row) == len(header) for row in rows):
            raise LogError("the rows under 'data' are not all as long as 'columns'")
        return {str(name): [row[i] for row in rows] for i, name in enumerate(header)}
    by_row = {k: v for k, v in value.items() if isinstance(v, dict) and v and all(map(str.isdigit, v))}
    labels = dict.fromkeys(label for column in by_row.values() for label in column)  # pandas' default form
    lists = value | {name: [column.get(label) for label in labels] for name, column in by_row.items()}
    if not any(names.key(name) in known and _is_column(column) for name, column in lists.items()):
        return {}
    return {name: column for name, column in _flat(lists).items() if isinstance(column, list)}


def _is_column(value: Any) -> bool:
    return isinstance(value, list) and not any(isinstance(item, dict) for item in value)


def _flat(record: dict[str, Any], depth: int = _NESTING) -> dict[str, Any]:
    flat = {}
    for name, value in record.items():
        if isinstance(value, dict) and depth:
            flat.update({f"{name}/{inner}": item for inner, item in _flat(value, depth - 1).items()})
        else:
            flat[name] = value
    return flat


def _records(values: list[tuple[int, Any]], unit: str) -> RawLog:
    rows, index, skipped = [], [], []
    spelled: dict[str, str] = {}
    for number, value in values:
        if not isinstance(value, dict):
            raise LogError(f'{unit} {number} is not a JSON object, such as {{"step": 0, "test_acc": 0.01}}')
        row = _flat(value)
        spelled.update({name: names.key(name) for name in row.keys() - spelled.keys()})
        if any(
            (spelled[name] in names.KIND_COLUMNS and names.key(item) in names.NOT_EVALUATIONS)
            or (item is True and spelled[name] in ("header", "meta", "summary"))
            for name, item in row.items()
        ):
            skipped.append(str(number))
        else:
            rows.append(row)
            index.append(number)
    notes = [f"skipped as header or summary: {unit} {', '.join(skipped[:10])}"] if skipped else []
    columns = list(dict.fromkeys(name for row in rows for name in row))
    return RawLog(_frame(rows, index, columns), unit, records=True, notes=notes)
