"""The tables in a JSON document, which may nest runs, their metrics and their settings in any way."""

from dataclasses import replace
from typing import Any, NamedTuple

from grokstore.exchange.logs import names
from grokstore.exchange.logs.join import are_one_run, join, metric_columns, of_split
from grokstore.exchange.logs.readers import json_records
from grokstore.exchange.logs.sheet import LogError, ReadingFlags, Sheet
from grokstore.exchange.logs.unpaired import for_the_manifest

_NESTING = 4


class _Found(NamedTuple):
    keys: tuple[str, ...]  # that lead to the table
    sheet: Sheet
    stated: dict[str, Any]  # the single values that stand beside it


def tables_in(document: Any, reading: ReadingFlags) -> list[Sheet]:
    """A sheet for each run, named by the keys in which the ways to them differ."""
    found = _search(document, reading, depth=0)
    runs = [table for table in found if _has_metric(table.sheet, reading)] or found
    strays = [table.sheet for table in found if table not in runs]
    columns = {name: sheet.columns[name] for sheet in strays for name in metric_columns(sheet, reading)}
    of_no_one_run = for_the_manifest(columns, reading)
    sheets = []
    for table in runs:
        telling = [
            key for i, key in enumerate(table.keys) if any(run.keys[i : i + 1] != (key,) for run in runs)
        ]
        name = "/".join(key.strip() for key in telling)
        sheets.append(replace(table.sheet, run=name, summary={**of_no_one_run, **table.sheet.summary}))
    return sheets


def _has_metric(sheet: Sheet, reading: ReadingFlags) -> bool:
    long_table = sheet.keyed(names.METRIC_COLUMNS) and sheet.keyed(["value"])
    return bool(long_table) or any(reading.is_metric(n) or names.is_accuracy(n) for n in sheet.columns)


def _search(value: Any, reading: ReadingFlags, depth: int) -> list[_Found]:
    if isinstance(value, list) and _are_points(value):
        steps, values = zip(*value, strict=True)
        return [_Found((), Sheet.of_lists({"step": steps, "value": values}), {})]
    if isinstance(value, list) and _are_rows(value, reading):
        return [_Found((), json_records.read_records(list(enumerate(value, 1)), "record"), {})]
    if isinstance(value, list) and depth < _NESTING:
        return _in_list(value, reading, depth)
    if isinstance(value, dict):
        return _in_object(value, reading, depth)
    return []


def _are_rows(items: list[Any], reading: ReadingFlags) -> bool:
    """Whether a list's objects are evaluations."""
    records = [item for item in items if isinstance(item, dict)]
    if any(holds_a_run(record, reading) for record in records):
        return False
    cells = (cell for record in records for cell in json_records.flat(record).items())
    return any(reading.knows(name) and not isinstance(cell, list) for name, cell in cells)


def holds_a_run(record: dict[str, Any], reading: ReadingFlags) -> bool:
    """Whether an object has whole curves. An evaluation may have lists too, such as an accuracy by class."""
    cells = json_records.flat(record)
    lists = {name: cell for name, cell in cells.items() if isinstance(cell, list)}
    if any(_holds_evaluations(cell, reading) or reading.is_metric(name) for name, cell in lists.items()):
        return True
    inner = [name.rpartition("/")[2] for name in lists]
    has_steps = "step" in map(reading.role, inner)
    has_one_step = "step" in map(reading.role, cells.keys() - lists.keys())
    return any(map(reading.is_metric, inner)) and (has_steps or not has_one_step)


def _are_points(items: list[Any]) -> bool:
    """Whether a list is a curve of [step, value] pairs."""
    pairs = all(isinstance(item, list) and len(item) == 2 and type(item[0]) is int for item in items)
    return pairs and len(items) > 1 and items[0][0] < items[-1][0]


def _holds_evaluations(cell: Any, reading: ReadingFlags) -> bool:
    records = [item for item in cell if isinstance(item, dict)] if isinstance(cell, list) else []
    return any(reading.role(name) == "step" for record in records for name in record)


def _in_list(items: list[Any], reading: ReadingFlags, depth: int) -> list[_Found]:
    """The runs in a JSON list, each named by its own name or settings, or else by its position."""
    found = [(str(i), table) for i, item in enumerate(items) for table in _search(item, reading, depth + 1)]
    facts = _telling([table.stated for _, table in found])
    runs = []
    for (position, table), own in zip(found, facts, strict=True):
        keys = table.keys if own or table.sheet.facts else (position, *table.keys)
        runs.append(_Found(keys, replace(table.sheet, facts={**own, **table.sheet.facts}), {}))
    return runs


def _telling(stated: list[dict[str, Any]]) -> list[dict[str, Any]]:
    """For each run, the config that it states; or else its name; or else its settings that differ."""
    for key in ("config", *names.RUN_COLUMNS, "name"):
        called = [next((v for name, v in own.items() if names.key(name) == key), None) for own in stated]
        if None not in called and (key == "config" or len(set(called)) > 1):
            return [{"run" if key == "name" else key: name} for name in called]
    return [
        {
            name: value
            for name, value in own.items()
            if names.is_setting(name) and any(other.get(name) != value for other in stated)
        }
        for own in stated
    ]


def _in_object(value: dict[str, Any], reading: ReadingFlags, depth: int) -> list[_Found]:
    found = []
    children = value
    if columns := _columns(value, reading):
        found.append(_Found((), Sheet.of_lists(columns), {}))
        children = {key: child for key, child in value.items() if isinstance(child, list)}
        children = {key: child for key, child in children.items() if key not in columns and key != "data"}
    for key, child in children.items() if depth < _NESTING else ():
        if key == "log_history" and isinstance(child, list) and _are_rows(child, reading):
            found.append(_Found((key,), json_records.read_trainer_history(child), {}))
        else:
            found += [table._replace(keys=(key, *table.keys)) for table in _search(child, reading, depth + 1)]

    if found and all(len(table.keys) <= 1 and not table.sheet.facts for table in found):
        parts = [_named_by_key(table, found, reading) for table in found]
        if are_one_run(parts, reading):
            keys = found[0].keys if len(found) == 1 else ()
            found = [_Found(keys, join(parts, reading), found[0].stated)]
    labels = json_records.labels_in(value)
    stated = json_records.stated_in(value)
    return [
        _Found(table.keys, replace(table.sheet, facts={**labels, **table.sheet.facts}), stated | table.stated)
        for table in found
    ]


def _named_by_key(table: _Found, siblings: list[_Found], reading: ReadingFlags) -> Sheet:
    """A table under the key of a metric, as Sacred writes it, or under that of a split."""
    if not table.keys:
        return table.sheet
    (key,) = table.keys
    columns = metric_columns(table.sheet, reading)
    if list(map(names.key, columns)) in (["value"], ["values"]) and not reading.knows(columns[0]):
        keys = [key for sibling in siblings for key in sibling.keys]
        if "timestamps" in table.sheet.columns or any(map(reading.is_metric, keys)):
            return table.sheet.renamed({columns[0]: key})
    if names.key(key) in names.SPLITS:
        return of_split(table.sheet, key, reading)
    return table.sheet


def _columns(value: dict[str, Any], reading: ReadingFlags) -> dict[str, list[Any]]:
    """The lists of an object that holds a log by column, or nothing."""
    header = value.get("columns")
    rows = value.get("data")
    if isinstance(header, list) and isinstance(rows, list):  # pandas' "split" form
        if not all(isinstance(row, list) and len(row) == len(header) for row in rows):
            raise LogError("the rows under 'data' are not all as long as 'columns'")
        return {str(name): [row[i] for row in rows] for i, name in enumerate(header)}
    by_row = {k: v for k, v in value.items() if isinstance(v, dict) and v and all(map(str.isdigit, v))}
    labels = dict.fromkeys(label for column in by_row.values() for label in column)  # pandas' default form
    lists = value | {name: [column.get(label) for label in labels] for name, column in by_row.items()}
    if not any(reading.knows(name) and _is_column(column) for name, column in lists.items()):
        return {}
    return {name: column for name, column in json_records.flat(lists).items() if _is_column(column)}


def _is_column(value: Any) -> bool:
    if not isinstance(value, list) or _are_points(value):
        return False
    return not any(isinstance(item, dict) for item in value)
