"""From a sheet as a tool wrote it to one sheet for each run, with a column for each metric."""

import json
from collections import defaultdict
from contextlib import suppress
from dataclasses import replace
from typing import Any

from grokstore.exchange.logs import names
from grokstore.exchange.logs.numbers import is_missing, number, typed
from grokstore.exchange.logs.sheet import Column, LogError, Reading, Sheet, shown

MAX_KINDS = 1_000  # of split or metric in a long table


def runs_of(sheet: Sheet, reading: Reading) -> list[Sheet]:
    sheets = [sheet]
    for step in (_by_prefix, _by_row, _by_column, _widened, _by_restart):
        sheets = [part for each in sheets for part in step(each, reading)]
    return sheets


def _by_prefix(sheet: Sheet, reading: Reading) -> list[Sheet]:
    """A W&B chart has a column "RUN - metric" for each run, beside its x axis."""
    runs: dict[str, dict[str, Column]] = defaultdict(dict)
    notes = list(sheet.notes)
    for name, cells in sheet.columns.items():
        if not name.endswith(("__MIN", "__MAX")):
            least, most = (sheet.columns.get(name + end, {}) for end in ("__MIN", "__MAX"))
            if any(most.get(row, cell) != cell for row, cell in least.items()) and "_step" not in name:
                problem = f"{shown(name)} is a mean over runs, since its __MIN and __MAX differ"
                if names.key(name) not in map(names.key, reading.named.values()):
                    raise LogError(f"{problem}. Export it ungrouped, or insist with --test-column NAME")
                notes.append(problem)
            run, _, metric = name.rpartition(" - ")
            runs[run if names.key(run) not in names.SPLITS else ""][name if run else metric] = cells
    shared = runs.pop("", {})
    if chosen := [run for run, columns in runs.items() if columns.keys() & set(reading.named.values())]:
        runs = {run: runs[run] for run in chosen}
    if not any(reading.knows(name) for columns in runs.values() for name in columns):
        return [sheet]
    return [
        replace(
            sheet, run=run, notes=notes, columns=shared | {n.rpartition(" - ")[2]: c for n, c in own.items()}
        )
        for run, own in runs.items()
    ]


def _as_list(cell: Any) -> list[Any] | None:
    if isinstance(cell, str) and cell.startswith("["):
        with suppress(ValueError, RecursionError):
            cell = json.loads(cell.replace("nan", "NaN"))
    return cell if isinstance(cell, list) else None


def _by_row(sheet: Sheet, reading: Reading) -> list[Sheet]:
    """Each row is a run where its cells are whole curves."""
    firsts = {name: next(iter(cells.values())) for name, cells in sheet.columns.items() if cells}
    curves = [name for name, cell in firsts.items() if _as_list(cell) is not None]
    lead = next((name for name in curves if names.key(name) in names.USUAL["test_acc"]), None)
    if lead is None or any(name not in curves for name in sheet.keyed(names.USUAL["step"][:1])):
        return [sheet]
    scalars = {name: cells for name, cells in sheet.columns.items() if name not in curves}
    rows = list(sheet.columns[lead])
    telling = [
        name
        for name, cells in scalars.items()
        if names.key(name) in names.LABEL_COLUMNS
        or (len(set(map(str, cells.values()))) > 1 and names.key(name) not in names.CLOCKS)
    ]
    return [
        Sheet.of_lists(
            {name: _as_list(sheet.columns[name].get(row)) or [] for name in curves},
            facts={name: typed(scalars[name][row]) for name in telling if row in scalars[name]},
        )
        for row in rows
    ]


def _by_column(sheet: Sheet, reading: Reading) -> list[Sheet]:
    """Columns such as `seed` or `run` say whose each row is. A row without a value takes the one above."""
    named = reading.named.get("run")
    keys = [*names.LABEL_COLUMNS, *names.RUN_COLUMNS, *([names.key(named)] if named else [])]
    if not (telling := sheet.keyed(keys)):
        return [sheet]
    current = {name: next(iter(sheet.columns[name].values())) for name in telling}
    runs: dict[tuple[Any, ...], list[int]] = defaultdict(list)
    for row in sorted(set().union(*sheet.columns.values())):
        current |= {name: cell for name in telling if not is_missing(cell := sheet.columns[name].get(row))}
        runs[tuple(map(typed, current.values()))].append(row)
    rest = replace(sheet, columns={name: c for name, c in sheet.columns.items() if name not in telling})
    return [
        rest.only(rows, facts={**sheet.facts, **dict(zip(telling, values, strict=True))})
        for values, rows in runs.items()
    ]


def _split(column: Column, *kinds: Column) -> dict[tuple[str, ...], Column]:
    parts: dict[tuple[str, ...], Column] = defaultdict(dict)
    for row, cell in column.items():
        parts[tuple(str(kind[row]) for kind in kinds if row in kind)][row] = cell
    if len(parts) > MAX_KINDS:
        raise LogError(f"it has over {MAX_KINDS:,} different metrics or splits")
    return parts


def _widened(sheet: Sheet, reading: Reading) -> list[Sheet]:
    """In a long table, each metric and each split becomes a column."""
    columns = dict(sheet.columns)
    splits = next(
        (
            n
            for n in sheet.keyed(names.SPLIT_COLUMNS)
            if names.SPLITS & {names.key(str(c)) for c in columns[n].values()}
        ),
        None,
    )
    sides = {row: str(cell).casefold() for row, cell in columns.pop(splits).items()} if splits else {}
    if (values := sheet.keyed(["value"])) and (metrics := sheet.keyed(names.METRIC_COLUMNS)):
        cells, kinds = columns.pop(values[0]), columns.pop(metrics[0])
        words = [c for c in columns.values() if c and all(number(cell, ".") is None for cell in c.values())]
        for (kind, *_), part in _split({r: c for r, c in cells.items() if r in kinds}, kinds).items():
            apart = {(): part} if reading.knows(kind) else _split(part, *words)  # such as one for each layer
            columns |= {".".join([kind, *more] if len(apart) > 1 else [kind]): c for more, c in apart.items()}
    for name in list(columns) if sides else ():
        key, parts = names.key(name), _split(columns[name], sides)
        bare = key in names.BARE_ACCURACY + names.BARE_LOSS
        if bare or (len(parts) > 1 and key not in names.KNOWN and name != reading.named.get("step")):
            del columns[name]
            columns |= {"/".join([*side, name]): part for side, part in parts.items()}
    return [replace(sheet, columns=columns)]


def _by_restart(sheet: Sheet, reading: Reading) -> list[Sheet]:
    """Runs follow each other where the step starts again, and some other column changes just then."""
    steps, accuracies = (sheet.keyed(names.USUAL[role]) for role in ("step", "test_acc"))
    if reading.resumed or not steps or not accuracies:
        return [sheet]
    step, rows = sheet.columns[steps[0]], sorted(set().union(*sheet.columns.values()))
    first, segments, moved = next(iter(step.values())), [list[int]()], False
    for row in rows:
        if moved and step.get(row) == first:
            segments.append([])
        moved = step[row] != first if row in step else moved
        segments[-1].append(row)
    if len(segments) == 1:
        return [sheet]
    facts = {}
    for name, cells in sheet.columns.items():
        seen = [{str(cells[row]) for row in segment if row in cells} for segment in segments]
        if (
            not reading.knows(name)
            and all(len(each) == 1 for each in seen)
            and seen.count(seen[0]) < len(seen)
        ):
            facts[name] = [typed(min(each)) for each in seen]
    if len(set(zip(*facts.values(), strict=True))) < len(segments):
        return [sheet]
    rest = replace(sheet, columns={name: c for name, c in sheet.columns.items() if name not in facts})
    return [
        rest.only(segment, facts={**sheet.facts, **{name: values[i] for name, values in facts.items()}})
        for i, segment in enumerate(segments)
    ]
