"""One log file as a history, with what was chosen on the way."""

import hashlib
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import numpy as np
import pandas as pd

from grokstore.exchange.logs import columns, names
from grokstore.exchange.logs.columns import Column
from grokstore.exchange.logs.numbers import numbers, shown
from grokstore.exchange.logs.parse import LogError, RawLog, read_table
from grokstore.runs import METRICS, History

Scale = Literal["fraction", "percent"]

MAX_BYTES = 100_000_000
MAX_STEP = 10**12
_ACCURACIES = ("test_acc", "train_acc")
_ROUNDING = 1 + 1e-6  # a float32 mean of ones may land just above 1
_NEAR_CHANCE = 2.0  # percent; a largest value below this may as well be a fraction gone wrong


@dataclass(frozen=True)
class Log:
    path: Path
    sha256: str
    history: History
    columns: dict[str, str]  # role -> the name in the file
    scales: dict[str, Scale]  # of each accuracy
    seed: int | None  # from a column of that name
    notes: list[str]


def read_log(path: Path, named: Mapping[str, str] | None = None, scale: Scale | None = None) -> Log:
    """Read a CSV, TSV, JSON or JSON Lines log. `named` gives the column for 'step' or for a metric."""
    named = named or {}
    for role in named:
        if role not in names.USUAL:
            raise LogError(f"There is no metric {shown(role)}. Choose from {', '.join(METRICS)}.")
    try:
        with path.open("rb") as file:
            data = file.read(MAX_BYTES + 1)
        if len(data) > MAX_BYTES:
            raise LogError(f"a log may have at most {MAX_BYTES // 10**6} MB. Keep only its evaluations")
        table = read_table(data.decode("utf-8-sig"), path.suffix.lower(), [n for n in named.values() if n])
        return _log(path, hashlib.sha256(data).hexdigest(), table, named, scale)
    except OSError as error:
        raise LogError(f"Cannot read {path}: {error.strerror}.") from None
    except UnicodeDecodeError:
        raise LogError(f"{path} is not UTF-8 text. Save it as UTF-8 CSV, TSV or JSON.") from None
    except LogError as error:
        raise LogError(f"{path}: {error}.") from None


def _log(path: Path, sha256: str, table: RawLog, named: Mapping[str, str], scale: Scale | None) -> Log:
    chosen = columns.choose(table, named)
    notes = list(table.notes)
    raw = {role: column for role, column in chosen.items() if role != "step"}
    rows = _evaluations(table, chosen["step"], raw, notes)
    seed = columns.require_one_run(table, rows)
    raw = {role: column[column.index.isin(rows)] for role, column in raw.items()}
    if raw["test_acc"].empty:
        raise LogError(f"no {table.unit} has both a step and a value of {shown(raw['test_acc'].name)}")
    values = numbers(table, {"step": chosen["step"].loc[rows], **raw})
    steps = _steps(table, chosen["step"], values.pop("step"))
    scales = _scales(table, raw, values, scale, notes)
    by_step = {}
    for role, column in values.items():
        _require_increasing(table, steps.loc[column.index], column)
        by_step[role] = _in_range(table, role, column, scales.get(role)).set_axis(steps.loc[column.index])
    frame = pd.DataFrame(by_step).sort_index().reindex(columns=METRICS)
    last = by_step["test_acc"].index[-1]
    if frame.index[-1] > last:
        notes.append(f"left out the steps after {last:,}, which have no test accuracy")
        frame = frame.loc[:last]
    elif (chosen["step"].loc[rows[-1] :] != chosen["step"].loc[rows[-1]]).any():
        notes.append(
            f"left out the steps after {last:,}, which have no values; "
            "if the run diverged there, store it with add_history(..., status='diverged')"
        )
    history = History(frame.index.to_numpy(np.int64), frame.to_numpy(np.float64))
    return Log(path, sha256, history, {role: str(c.name) for role, c in chosen.items()}, scales, seed, notes)


def _evaluations(table: RawLog, steps: Column, raw: dict[str, Column], notes: list[str]) -> "pd.Index[int]":
    """The rows that hold a metric. Each must have a step, but for a header or summary record."""
    rows = pd.concat(raw.values()).index.unique().sort_values()
    stepless = rows.difference(steps.index)
    for row in stepless:
        if not table.records or steps.index[0] < row < steps.index[-1] or len(stepless) > 4:
            raise LogError(f"{table.unit} {row} has values, but nothing in column {shown(steps.name)}")
        notes.append(f"skipped as header or summary, having no step: {table.unit} {row}")
    return rows.difference(stepless)


def _steps(table: RawLog, raw: Column, steps: Column) -> Column:
    if (bad := steps.index[~steps.between(0, MAX_STEP) | (steps != steps.round())]).size:
        raise LogError(
            f"{table.unit} {bad[0]}, column {shown(raw.name)}: {shown(raw[bad[0]])} is not a whole number "
            f"from 0 to {MAX_STEP:,}. Correct it, or name another column with {columns.flag('step')}"
        )
    return steps.astype(np.int64)


def _require_increasing(table: RawLog, steps: Column, metric: Column) -> None:
    """Per metric, because train and test values of one step may stand on separate rows."""
    if (bad := np.flatnonzero(np.diff(steps.to_numpy()) <= 0)).size:
        (row, before), (next_row, after) = steps.iloc[bad[0] : bad[0] + 2].items()
        change = f"repeats {after}" if after == before else f"goes backward from {before} to {after}"
        raise LogError(
            f"{table.unit} {next_row}: {shown(steps.name)} {change} (see {table.unit} {row}, column "
            f"{shown(metric.name)}). If a run was resumed, remove the overlap; "
            "if there are several runs, give each a file"
        )


def _says_percent(table: RawLog, column: Column) -> bool:
    marked = column.map(lambda cell: isinstance(cell, str) and cell.rstrip().endswith("%")).astype(bool)
    if marked.any() and not marked.all():
        raise LogError(
            f"column {shown(column.name)} has a percent sign on {table.unit} {marked.idxmax()} "
            f"but none on {table.unit} {marked.idxmin()}. Write all its values one way"
        )
    name = str(column.name)
    return bool(marked.any()) or "%" in name or names.key(name).endswith(("pct", "percent"))


def _scales(
    table: RawLog, raw: dict[str, Column], values: dict[str, Column], asked: Scale | None, notes: list[str]
) -> dict[str, Scale]:
    """A column with percent signs speaks for itself. The others are judged together."""
    roles = [role for role in _ACCURACIES if role in raw and len(raw[role])]
    marked = [role for role in roles if _says_percent(table, raw[role])]
    if marked and asked == "fraction":
        raise LogError(
            f"column {shown(raw[marked[0]].name)} is marked as percent. Leave out --scale fraction"
        )
    plain = [values[role] for role in roles if role not in marked]
    scale = asked or _inferred(table, plain)
    for column in plain:
        if not asked and scale == "percent" and column.max() <= 1:
            notes.append(
                f"{shown(column.name)} never exceeds 1, and is read as percent like the other accuracy"
            )
    return {role: "percent" if role in marked else scale for role in roles}


def _inferred(table: RawLog, accuracies: list[Column]) -> Scale:
    above = [column[column > _ROUNDING] for column in accuracies if (column > _ROUNDING).any()]
    if not above:
        return "fraction"
    largest = max(column.max() for column in above)
    lone = sum(map(len, above)) == 1 and sum(map(len, accuracies)) > 4
    if largest < _NEAR_CHANCE or (lone and largest <= 100):
        raise LogError(
            f"{table.unit} {above[0].index[0]}, column {shown(above[0].name)}: {above[0].iloc[0]:g} is out "
            "of range for a fraction, yet the other accuracies do not look like percentages. "
            "Correct it, or pass --scale percent"
        )
    return "percent"


def _in_range(table: RawLog, role: str, column: Column, scale: Scale | None) -> Column:
    top = 100 if scale == "percent" else 1 if scale or role == "fve_top5" else np.inf
    if (bad := column.index[~column.between(0, top * _ROUNDING)]).size:
        allowed = "0 or more" if top == np.inf else f"0 to {top}"
        fix = (
            "Correct it, or check --scale" if scale else f"Correct it, or leave it out with --column {role}="
        )
        raise LogError(
            f"{table.unit} {bad[0]}, column {shown(column.name)}: {column[bad[0]]:g} is out of range "
            f"({allowed}). {fix}"
        )
    return column if top == np.inf else (column / top).clip(upper=1)
