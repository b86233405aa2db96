"""A log's runs as histories, with what was chosen on the way."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from grokstore.errors import StoreError
from grokstore.exchange.logs import metrics, names, roles
from grokstore.exchange.logs.divergence import Curves, diverged_at
from grokstore.exchange.logs.files import read_sheets
from grokstore.exchange.logs.numbers import decimal_marks, filled, floats, typed
from grokstore.exchange.logs.reshape import runs_of
from grokstore.exchange.logs.sampling import require_whole_history
from grokstore.exchange.logs.scales import says_percent, scales
from grokstore.exchange.logs.sheet import (
    LogError,
    NotALog,
    ReadingFlags,
    Scale,
    ShapeError,
    Sheet,
    Values,
    all_shown,
    shown,
)
from grokstore.exchange.logs.steps import Steps, counted_steps, stated_steps
from grokstore.runs import History
from grokstore.store.names import check_metric_names
from grokstore.text import listing


@dataclass(frozen=True)
class Log:
    """One run of a file."""

    path: Path
    sha256: str
    run: str  # its name in the file, or ""
    facts: Mapping[str, Any]  # its seed and partition, and what tells it from the file's other runs
    params: Mapping[str, Any]  # the settings that it declares
    summary: Mapping[str, Any]  # results that are no point of a curve
    history: History
    diverged_at: int | None
    last_step: int  # that the run is known to have reached
    columns: dict[str, str]  # from each role or metric to its name in the file
    scales: dict[str, Scale]  # of each accuracy
    notes: list[str]


def read_logs(path: Path, reading: ReadingFlags, files: Sequence[Path] = ()) -> list[Log]:
    """The runs in a file. `files` stand for it where one run is spread over several."""
    where = ""
    logs: list[Log] = []
    try:
        sheets, digest = read_sheets(files or [path], reading)
        runs = [run for sheet in sheets for run in runs_of(sheet, reading)]
        for run in runs:
            if len(runs) > 1:
                where = f"in its run {shown(run.run or dict(run.facts) or len(logs) + 1)}, "
            logs.append(_RunReader(run, reading).log(path, digest))
        return logs
    except OSError as error:
        raise LogError(f"Cannot read {path}: {error.strerror}.") from None
    except LogError as error:
        # Passing a file over for one of its runs would drop the others.
        kind = ShapeError if isinstance(error, NotALog) and where and logs else type(error)
        raise kind(f"{path}: {where}{error}.") from None
    except StoreError as error:
        raise LogError(f"{path}: {error}") from None


class _RunReader:
    """Reads the sheet of one run, and gathers notes on what it chose."""

    def __init__(self, sheet: Sheet, reading: ReadingFlags) -> None:
        self.sheet = sheet
        self.reading = reading
        self.notes = list(sheet.notes)
        self.summary = dict(sheet.summary)
        self.columns = roles.choose(sheet, reading)

    def log(self, path: Path, sha256: str) -> Log:
        steps, values = self._steps_and_standard_metrics()
        require_whole_history(steps)
        others = metrics.other_columns(steps, self.columns)
        self.summary |= others.unpaired
        if others.left_out:
            self.notes.append(f"left out, as text or a measure of time: {all_shown(others.left_out)}")
        scale_of = self._scales(values, others.metrics)
        for column, numbers in others.metrics.items():
            metric = metrics.metric_name(column)
            if metric in values and values[metric] == numbers:  # a column that the file has twice
                continue
            while metric in self.columns:
                metric = f"logged_{metric}"
            self.columns[metric] = column
            values[metric] = numbers
        check_metric_names(list(values))
        curves = self._curves(steps, values, scale_of)
        if not any(curves.values()):
            raise ShapeError("it has no column of numbers beside the step")
        diverged, end = diverged_at(steps, self.columns, curves)
        if diverged is not None:
            self.notes.append(
                f"it diverged: a loss is not finite from step {diverged:,} on. If that only means not "
                "measured, leave the loss out, as with --column train_loss="
            )
        summary = self._numbers_of_summary()
        return Log(
            path=path,
            sha256=sha256,
            run=self.sheet.run.strip(),
            facts=self.sheet.facts,
            params=self.sheet.params,
            summary=summary,
            history=_history(curves, end),
            diverged_at=diverged,
            last_step=max(end, self.sheet.ended_at),
            columns=self.columns,
            scales={metric: scale_of[name] for metric, name in self.columns.items() if name in scale_of},
            notes=list(dict.fromkeys(self.notes)),
        )

    def _steps_and_standard_metrics(self) -> tuple[Steps, dict[str, Values]]:
        sheet = self.sheet
        step = self.columns.get("step", "step")
        columns = {role: name for role, name in self.columns.items() if role != "step"}
        cells = {name: filled(sheet.columns[name]) for name in columns.values()}
        if "step" in self.columns:
            step_cells, stepless = stated_steps(sheet, step, cells)
            for row in stepless:
                self.notes.append(f"read as header or summary, having no step: {sheet.unit} {row}")
                self.summary |= {name: column.pop(row) for name, column in cells.items() if row in column}
        else:
            step_cells = counted_steps(sheet, cells, self.reading.every or 1)
            self.notes.append(f"the steps are counted from 0, every {self.reading.every:,}")
        marks = decimal_marks(sheet, {step: step_cells, **cells})
        steps = Steps.read(sheet, self.reading, step, step_cells, marks[step])
        values: dict[str, Values] = {
            role: steps.in_order(floats(sheet, name, cells[name], marks[name]))
            for role, name in columns.items()
        }
        if "test_acc" in values and not values["test_acc"]:
            raise ShapeError(f"no {sheet.unit} has both a step and a value of {shown(columns['test_acc'])}")
        return steps, values

    def _scales(self, standard: Mapping[str, Values], others: Mapping[str, Values]) -> dict[str, Scale]:
        """The scale of each column that holds an accuracy."""
        main = {
            self.columns[role]: standard[role] for role in ("test_acc", "train_acc") if standard.get(role)
        }
        further = {name: values for name, values in others.items() if names.is_accuracy(name)}
        scale_of = scales(self.sheet, main, further, self.reading.scale)
        for name, values in main.items():
            if scale_of[name] == "percent" and not self.reading.scale and max(values.values()) <= 1:
                self.notes.append(f"{shown(name)} never exceeds 1, and is read as percent")
        for name, values in further.items():
            in_percent = "percent" in scale_of.values() or says_percent(self.sheet, name, values)
            if in_percent and 1 < max(values.values()) <= 100 and min(values.values()) >= 0:
                scale_of[name] = "percent"
        return scale_of

    def _curves(self, steps: Steps, values: Mapping[str, Values], scale_of: Mapping[str, Scale]) -> Curves:
        curves = {}
        for metric, by_row in values.items():
            column = self.columns[metric]
            by_row = metrics.checked(self.sheet, metric, column, by_row, scale_of.get(column))
            curves[metric], replaced = steps.series(column, by_row)
            if replaced:
                self.notes.append(f"later rows replace {replaced:,} values of {shown(column)}")
        return curves

    def _numbers_of_summary(self) -> dict[str, Any]:
        values = {
            name: cell if isinstance(cell, list) else typed(cell) for name, cell in self.summary.items()
        }
        numbers = {name: value for name, value in values.items() if not isinstance(value, str)}
        if numbers:
            self.notes.append(f"kept in the manifest, as no point of a curve: {listing(map(shown, numbers))}")
        return numbers


def _history(curves: Curves, end: int) -> History:
    rows: dict[int, dict[str, float]] = defaultdict(dict, {end: {}})
    for metric, curve in curves.items():
        for step, value in curve.items():
            rows[step][metric] = value
    return History.of(rows)
