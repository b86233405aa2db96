"""Logs as JSON or JSON Lines."""

import json
import re
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from grokstore.exchange.logs import names
from grokstore.exchange.logs.sheet import LogError, Reading, Sheet

_NESTING = 3
_GAP = re.compile(r"\s*")


def read_json(text: str, reading: Reading) -> list[Sheet]:
    values = list(_values(re.sub(r"\r\n?", "\n", text)))
    if len(values) > len(dict(values)):  # several stand on one line
        return [_records([(i, value) for i, (_, value) in enumerate(values, 1)], "record")]
    document = values[0][1]
    if len(values) > 1:
        return [_records(values, "line")]
    if isinstance(document, list) and all(isinstance(row, list) and len(row) == 3 for row in document):
        return [
            Sheet.of_lists(
                dict(zip(("Wall time", "Step", "Value"), zip(*document, strict=True), strict=False))
            )
        ]
    found = dict(_tables(document, (), reading))
    if not found:
        return [
            _records(list(enumerate(document, 1)), "record")
            if isinstance(document, list)
            else _records(values, "line")
        ]

    def name(place: tuple[str, ...]) -> str:
        return "/".join(
            key for i, key in enumerate(place) if any(other[i : i + 1] != (key,) for other in found)
        )

    # Hugging Face's Trainer may log a metric on several records of one step.
    return [replace(sheet, run=name(at), resumes=at == ("log_history",)) for at, sheet in found.items()]


def _values(text: str) -> Iterator[tuple[int, Any]]:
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


def _tables(value: Any, place: tuple[str, ...], reading: Reading) -> Iterator[tuple[tuple[str, ...], Sheet]]:
    """Every table with known columns in a JSON document, which may wrap one beside its settings."""
    children: dict[str, Any] = {}
    if isinstance(value, list):
        records = [_flat(item) for item in value if isinstance(item, dict)]
        curves = any(reading.knows(k) and _is_column(v) for record in records for k, v in record.items())
        if not curves and any(
            reading.knows(k) and not isinstance(v, list) for r in records for k, v in r.items()
        ):
            yield place, _records(list(enumerate(value, 1)), "record")
        else:
            children = {str(i): child for i, child in enumerate(value)}
    elif isinstance(value, dict):
        if columns := _columns(value, reading):
            yield place, replace(Sheet.of_lists(columns), facts=_labels(value))
        else:
            children = value
    if len(place) < _NESTING:
        for name, child in children.items():
            for at, sheet in _tables(child, (*place, name), reading):
                yield at, replace(sheet, facts={**_labels(children), **sheet.facts})


def _labels(value: dict[str, Any]) -> dict[str, Any]:
    """A seed or partition that stands beside a table, or among the settings there."""
    near = {
        k: v
        for part in ("config", "args")
        if isinstance(value.get(part), dict)
        for k, v in value[part].items()
    }
    return {k: v for k, v in (near | value).items() if names.key(k) in names.LABEL_COLUMNS and type(v) is int}


def _columns(value: dict[str, Any], reading: Reading) -> dict[str, list[Any]]:
    """The lists of an object that holds a log by column, or nothing."""
    header, rows = value.get("columns"), value.get("data")
    if isinstance(header, list) and isinstance(rows, list):  # pandas' "split" form
        if not all(isinstance(row, list) and len(row) == len(header) for row in rows):
            raise LogError("the rows under 'data' are not all as long as 'columns'")
        return {str(name): [row[i] for row in rows] for i, name in enumerate(header)}
    by_row = {k: v for k, v in value.items() if isinstance(v, dict) and v and all(map(str.isdigit, v))}
    labels = dict.fromkeys(label for column in by_row.values() for label in column)  # pandas' default form
    lists = value | {name: [column.get(label) for label in labels] for name, column in by_row.items()}
    if not any(reading.knows(name) and _is_column(column) for name, column in lists.items()):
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


def _records(values: list[tuple[int, Any]], unit: str) -> Sheet:
    rows, skipped = [], []
    for number, value in values:
        if not isinstance(value, dict):
            raise LogError(f'{unit} {number} is not a JSON object, such as {{"step": 0, "test_acc": 0.01}}')
        row = _flat(value)
        if any(
            (names.key(name) in names.KIND_COLUMNS and names.key(str(item)) in names.NOT_EVALUATIONS)
            or (item is True and names.key(name) in ("header", "meta", "summary"))
            for name, item in row.items()
        ):
            skipped.append(str(number))
            row = _labels(value)
        rows.append((number, row))
    notes = [f"skipped as header or summary: {unit} {', '.join(skipped[:10])}"] if skipped else []
    return Sheet.of(rows, unit=unit, records=True, notes=notes)
