"""From a sheet as a tool wrote it to one sheet for each run, with a column for each metric."""

import json
from collections import defaultdict
from contextlib import suppress
from dataclasses import replace
from typing import Any

from grokstore.exchange.logs import names
from grokstore.exchange.logs.numbers import filled, is_missing, number, typed
from grokstore.exchange.logs.sheet import Column, LogError, ReadingFlags, Sheet, all_shown, shown

MAX_KINDS = 1_000  # of split or metric in a long table


def runs_of(sheet: Sheet, reading: ReadingFlags) -> list[Sheet]:
    sheets = [sheet]
    for reshape in (_by_prefix, _by_row, _by_column, _widened, _by_restart):
        sheets = [part for whole in sheets for part in reshape(whole, reading)]
    return sheets


def _by_prefix(sheet: Sheet, reading: ReadingFlags) -> list[Sheet]:
    """Split a W&B chart into runs. It has a column "RUN - metric" for each, beside its x axis."""
    runs: dict[str, dict[str, Column]] = defaultdict(dict)
    for name, cells in sheet.columns.items():
        if name.endswith(("__MIN", "__MAX")):
            continue
        if _is_a_mean(sheet, name):
            problem = f"{shown(name)} is a mean over runs, since its __MIN and __MAX differ"
            if names.key(name) not in map(names.key, reading.named.values()):
                raise LogError(f"{problem}. Export it ungrouped, or insist with --test-column NAME")
            sheet = sheet.noting(problem)
        run = name.rpartition(" - ")[0].strip()
        runs["" if names.key(run) in names.SPLITS else run][name] = cells
    shared = runs.pop("", {})
    if chosen := [run for run, columns in runs.items() if columns.keys() & set(reading.named.values())]:
        runs = {run: runs[run] for run in chosen}
    if not any(reading.knows(name) for columns in runs.values() for name in columns):
        return [sheet]
    sheets = []
    for run, own in runs.items():
        columns = shared | {name.rpartition(" - ")[2]: cells for name, cells in own.items()}
        sheets.append(replace(sheet, run=run, chart=True, columns=columns))
    return sheets


def _is_a_mean(sheet: Sheet, name: str) -> bool:
    least = sheet.columns.get(name + "__MIN", {})
    most = sheet.columns.get(name + "__MAX", {})
    return names.LOG_CALLS not in name and any(most.get(row, cell) != cell for row, cell in least.items())


def _as_list(cell: Any) -> list[Any] | None:
    if isinstance(cell, str) and cell.startswith("["):
        with suppress(ValueError, RecursionError):
            cell = json.loads(cell.replace("nan", "NaN").replace("inf", "Infinity"))
    return cell if isinstance(cell, list) else None


def _by_row(sheet: Sheet, reading: ReadingFlags) -> list[Sheet]:
    """Split a table whose cells are whole curves into a run for each row."""
    firsts = {name: next(iter(cells.values())) for name, cells in sheet.columns.items() if cells}
    curves = [name for name, cell in firsts.items() if _as_list(cell) is not None]
    lead = next((name for name in curves if reading.role(name) == "test_acc"), None)
    if lead is None:
        return [sheet]
    # Beside a matrix with a row for each run, one list of steps serves all.
    length = len(_as_list(firsts[lead]) or [])
    steps = [name for name in firsts if reading.role(name) == "step" and name not in curves]
    shared = {name: list(sheet.columns[name].values()) for name in steps if sheet.lengths.get(name) == length}
    if any(reading.role(name) == "step" for name in curves):
        shared = {}
    if any(name not in curves and name not in shared for name in sheet.keyed(["step"])):
        return [sheet]
    telling = {
        name: cells
        for name, cells in sheet.without([*curves, *shared]).columns.items()
        if names.key(name) in names.LABEL_COLUMNS
        or (len(set(map(str, cells.values()))) > 1 and names.is_setting(name))
    }
    return [
        Sheet.of_lists(
            {name: _as_list(sheet.columns[name].get(row)) or [] for name in curves} | shared,
            facts={name: typed(cells[row]) for name, cells in telling.items() if row in cells},
            notes=sheet.notes,
        )
        for row in sheet.columns[lead]
    ]


def _by_column(sheet: Sheet, reading: ReadingFlags) -> list[Sheet]:
    """Split a table into runs by columns such as `seed` or `run`. An empty cell repeats the one above."""
    keys = [*names.LABEL_COLUMNS, *names.RUN_COLUMNS]
    if named := reading.named.get("run"):
        keys.append(names.key(named))
        if not sheet.keyed(keys[-1:]) and names.key(named) not in map(names.key, sheet.facts):
            raise LogError(f"there is no column {shown(named)}. The columns are {all_shown(sheet.columns)}")
    telling = [name for name in sheet.keyed(keys) if filled(sheet.columns[name])]
    if not telling:
        return [sheet]
    current = {name: next(iter(filled(sheet.columns[name]).values())) for name in telling}
    runs: dict[tuple[Any, ...], list[int]] = defaultdict(list)
    for row in sheet.rows():
        current |= {name: cell for name in telling if not is_missing(cell := sheet.columns[name].get(row))}
        runs[tuple(map(typed, current.values()))].append(row)
    rest = sheet.without(telling)
    return [
        rest.only(rows, facts={**sheet.facts, **dict(zip(telling, values, strict=True))})
        for values, rows in runs.items()
    ]


def _split(column: Column, *kinds: Column) -> dict[tuple[str, ...], Column]:
    """A column's cells, by what other columns say in their rows."""
    parts: dict[tuple[str, ...], Column] = defaultdict(dict)
    for row, cell in column.items():
        parts[tuple(str(kind[row]).strip() for kind in kinds if row in kind)][row] = cell
    if len(parts) > MAX_KINDS:
        raise LogError(f"it has over {MAX_KINDS:,} different metrics or splits")
    return parts


def _widened(sheet: Sheet, reading: ReadingFlags) -> list[Sheet]:
    """In a long table, each metric and each split becomes a column."""
    columns = dict(sheet.columns)
    splits: Column = {}
    for name in sheet.keyed(names.SPLIT_COLUMNS):
        if names.SPLITS & {names.key(str(cell)) for cell in columns[name].values()}:
            splits = {row: names.key(str(cell)) for row, cell in columns.pop(name).items()}
            break
    if (values := sheet.keyed(["value"])) and (metrics := sheet.keyed(names.METRIC_COLUMNS)):
        cells = columns.pop(values[0])
        kinds = columns.pop(metrics[0])
        columns |= _column_for_each_metric(cells, kinds, columns, reading)
    for name in list(columns) if splits else ():
        key = names.key(name)
        parts = _split(columns[name], splits)
        bare = key in names.BARE_ACCURACY + names.BARE_LOSS
        counts_time = reading.role(name) == "step" or key in names.DATES
        if bare or (len(parts) > 1 and key not in names.ROLES and not counts_time):
            del columns[name]
            columns |= {"/".join([*split, name]): part for split, part in parts.items()}
    return [replace(sheet, columns=columns)]


def _column_for_each_metric(
    cells: Column, kinds: Column, others: dict[str, Column], reading: ReadingFlags
) -> dict[str, Column]:
    """A metric that is no standard one may have a row for each value of a column of text, such as a layer."""
    texts = [
        column
        for name, column in others.items()
        if names.key(name) not in names.CLOCKS
        and all(number(cell, ".") is None and not names.is_private(name, cell) for cell in column.values())
    ]
    columns: dict[str, Column] = {}
    named_cells = {row: cell for row, cell in cells.items() if row in kinds}
    for (metric,), part in _split(named_cells, kinds).items():
        parts = {} if reading.knows(metric) else _split(part, *texts)
        if len(parts) > 1:
            columns |= {".".join([metric, *words]): column for words, column in parts.items()}
        else:
            columns[metric] = part
    return columns


def _by_restart(sheet: Sheet, reading: ReadingFlags) -> list[Sheet]:
    """Split a table into runs where the step starts again, if another column changes just then."""
    steps = [name for name, cells in sheet.columns.items() if cells and reading.role(name) == "step"]
    if reading.resumed or not steps or "test_acc" not in map(reading.role, sheet.columns):
        return [sheet]
    segments = _segments(sheet, sheet.columns[steps[0]])
    if len(segments) == 1:
        return [sheet]
    facts = {}
    for name, cells in sheet.columns.items():
        seen = [{typed(str(cells[row])) for row in segment if row in cells} for segment in segments]
        changes_between_runs = all(len(values) == 1 for values in seen) and seen.count(seen[0]) < len(seen)
        if changes_between_runs and not reading.knows(name):
            facts[name] = [values.pop() for values in seen]
    if len(set(zip(*facts.values(), strict=True))) < len(segments):
        return [sheet]
    rest = sheet.without(facts)
    return [
        rest.only(segment, facts={**sheet.facts, **{name: values[i] for name, values in facts.items()}})
        for i, segment in enumerate(segments)
    ]


def _segments(sheet: Sheet, steps: Column) -> list[list[int]]:
    """The rows, cut wherever the step goes back to its first value."""
    first = next(iter(steps.values()))
    segments: list[list[int]] = [[]]
    has_moved_on = False
    for row in sheet.rows():
        if row in steps:
            if has_moved_on and steps[row] == first:
                segments.append([])
            has_moved_on = steps[row] != first
        segments[-1].append(row)
    return segments
