"""A log's runs as histories, with what was chosen on the way."""

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from grokstore.errors import StoreError
from grokstore.exchange.logs import names, roles
from grokstore.exchange.logs.numbers import decimal_marks, floats, is_broken, is_missing
from grokstore.exchange.logs.reshape import runs_of
from grokstore.exchange.logs.scales import ROUNDING, Values, says_percent, scales
from grokstore.exchange.logs.sheet import Column, LogError, Reading, Scale, Sheet, listed, shown
from grokstore.exchange.logs.sources import read_sheets
from grokstore.runs import METRICS, History
from grokstore.store.names import CUBE_NAMES, MAX_METRICS, SETTINGS, check_metric_names

MAX_STEP = 10**12
MAX_VALUES = 50_000_000  # steps × metrics of one run


@dataclass(frozen=True)
class Log:
    """One run of a file."""

    path: Path
    sha256: str
    run: str  # its name in the file, or ""
    facts: Mapping[str, Any]  # its seed and partition, and what tells it from the file's other runs
    history: History
    diverged: bool  # at the history's last row
    last_step: int  # in the file, which may go on after a divergence
    columns: dict[str, str]  # from each role or metric to its name in the file
    scales: dict[str, Scale]  # of each accuracy
    notes: list[str]


def read_logs(path: Path, reading: Reading, files: Sequence[Path] = ()) -> list[Log]:
    """The runs in a file. `files` stand for it where one run is spread over several."""
    where = ""
    try:
        sheets, digest = read_sheets(files or [path], reading)
        logs, runs = [], [run for sheet in sheets for run in runs_of(sheet, reading)]
        for run in runs:
            where = f"in its run {shown(run.run or dict(run.facts))}, " if len(runs) > 1 else ""
            logs.append(_Run(run, reading).log(path, digest))
        return logs
    except OSError as error:
        raise LogError(f"Cannot read {path}: {error.strerror}.") from None
    except LogError as error:
        raise type(error)(f"{path}: {where}{error}.") from None
    except StoreError as error:
        raise LogError(f"{path}: {error}") from None


class _Run:
    def __init__(self, sheet: Sheet, reading: Reading) -> None:
        self.sheet, self.reading, self.notes = sheet, reading, list(sheet.notes)
        self.chosen = roles.choose(sheet, reading)
        self.step = self.chosen.get("step", "step")
        metrics = {role: name for role, name in self.chosen.items() if role != "step"}
        cells = {name: self.cells(name) for name in metrics.values()}
        steps = self.step_cells(cells)
        cells = {name: {r: c for r, c in column.items() if r in steps} for name, column in cells.items()}
        marks = decimal_marks(sheet, {self.step: steps, **cells})
        self.steps = self.whole(steps, floats(sheet, self.step, steps, marks[self.step]))
        in_order = list(self.steps.values())
        newest_first = len(set(in_order)) > 2 and in_order == sorted(in_order, reverse=True)
        self.time = -1 if newest_first else 1  # times a row's number, which is then larger for a later row
        self.values: dict[str, Values] = {
            role: floats(sheet, name, cells[name], marks[name]) for role, name in metrics.items()
        }
        if "test_acc" in metrics and not self.values["test_acc"]:
            raise LogError(f"no {sheet.unit} has both a step and a value of {shown(metrics['test_acc'])}")

    def cells(self, name: str) -> Column:
        return {row: cell for row, cell in self.sheet.columns[name].items() if not is_missing(cell)}

    def step_cells(self, metrics: Mapping[str, Column]) -> Column:
        """The step of each row. A row with a metric must have one, but for a header or summary record."""
        sheet, rows = self.sheet, sorted(set().union(*(self.sheet.columns[name] for name in metrics)))
        if "step" not in self.chosen:
            self.notes.append(f"the steps are counted from 0, every {self.reading.every:,}")
            rows = sorted(set().union(*sheet.columns.values())) if sheet.lengths or not rows else rows
            return {row: i * (self.reading.every or 1) for i, row in enumerate(rows)}
        steps = self.cells(self.step)
        stepless = sorted(set().union(*metrics.values()) - steps.keys())
        for row in stepless:
            if not sheet.records or min(steps) < row < max(steps) or len(stepless) > 4:
                raise LogError(f"{sheet.unit} {row} has values, but nothing in column {shown(self.step)}")
            self.notes.append(f"skipped as header or summary, having no step: {sheet.unit} {row}")
        measured = set(rows)  # another row, such as a footer, counts only if its step is a plain number
        return {row: cell for row, cell in steps.items() if row in measured or str(cell).isdecimal()}

    def whole(self, cells: Column, steps: Values) -> dict[int, int]:
        for row, step in steps.items():
            if not 0 <= step <= MAX_STEP or step % 1:
                raise LogError(
                    f"{self.sheet.unit} {row}, column {shown(self.step)}: {shown(cells[row])} is not a whole "
                    f"number from 0 to {MAX_STEP:,}. Correct it, or name another with {roles.flag('step')}"
                )
        return {row: int(step) for row, step in steps.items()}

    def by_step(self, name: str, values: Values) -> dict[int, float]:
        """One value a step. Train and test values of one step may stand on separate rows."""
        found: dict[int, tuple[int, float]] = {}
        replaced, unit = 0, self.sheet.unit
        for row, value in list(values.items())[:: self.time]:
            step, latest = self.steps[row], next(reversed(found), -1)
            if step <= latest and (step not in found or found[step][1] != value):
                if not (self.reading.resumed or (self.sheet.resumes and step == latest)):
                    change = f"repeats {step}" if step == latest else f"goes backward from {latest} to {step}"
                    raise LogError(
                        f"{unit} {row}: {shown(self.step)} {change} (see {unit} {found[latest][0]}, column "
                        f"{shown(name)}). If the run was resumed, --resumed keeps the later rows. If there "
                        "are several runs, name the column that tells them apart with --column run=NAME"
                    )
                while found and next(reversed(found)) >= step:
                    replaced += bool(found.popitem())
            found.setdefault(step, (row, value))
        if replaced:
            self.notes.append(f"later rows replace {replaced:,} values of {shown(name)}")
        return {step: value for step, (_, value) in found.items()}

    def others(self) -> dict[str, Values]:
        """Every other column of numbers, by its name in the file. The rest are named in a note."""
        found, left = dict[str, Values](), []
        unwanted = {
            key
            for role, name in self.reading.named.items()
            if not name
            for key in names.USUAL.get(role, [names.key(role)])
        }
        length = self.sheet.lengths.get(next(iter(self.chosen.values()), ""))
        for name in self.sheet.columns:
            cells, key = self.cells(name), names.key(name)
            if name in self.chosen.values() or key in unwanted or not cells:
                continue
            cells = {row: cell for row, cell in cells.items() if row in self.steps}
            try:
                values = floats(self.sheet, name, cells, decimal_marks(self.sheet, {name: cells})[name])
                self.by_step(name, values)
                check_metric_names([self.metric_name(name)])
            except (LogError, StoreError):
                values = {}
            fits = self.sheet.lengths.get(name, length) == length or length is None
            room = len(found) + len(self.chosen) < min(MAX_METRICS, MAX_VALUES // max(1, len(self.steps)))
            if values and fits and room and key not in (*names.USUAL["step"], *names.CLOCKS):
                found[name] = values
            elif key:
                left.append(name)
        if left:
            self.notes.append(
                f"left out, as no metric with one number a step, or one too many: {listed(left)}"
            )
        return found

    @staticmethod
    def metric_name(name: str) -> str:
        return (
            f"logged_{name.strip()}" if name.strip() in {*CUBE_NAMES, *SETTINGS, *METRICS} else name.strip()
        )

    def divergence(self) -> int | None:
        """The step from which a loss is never finite again, unless "nan" may only mean not measured."""
        losses = [self.chosen[role] for role in ("train_loss", "test_loss") if role in self.chosen]
        for name in losses:
            cells = {row: cell for row, cell in self.sheet.columns[name].items() if row in self.steps}
            broken = [row for row, cell in cells.items() if is_broken(cell)][:: self.time]
            if broken and all(is_broken(c) for row, c in cells.items() if self.time * (row - broken[0]) > 0):
                later = {
                    r: [v for row, v in values.items() if self.time * (row - broken[0]) >= 0][:: self.time]
                    for r, values in self.values.items()
                }
                sound = [
                    v for r in ("train_loss", "test_loss") for v in later.get(r, [])[1:] if math.isfinite(v)
                ]
                if not sound and min(later.get("test_acc", []), default=0) < 0.5:
                    self.notes.append(
                        f"it diverged: {shown(name)} is not finite from step {self.steps[broken[0]]:,} on. "
                        "If that only means not measured, leave the loss out, as with --column train_loss="
                    )
                    return self.steps[broken[0]]
        return None

    def scaled(self, role: str, name: str, values: Values, scale: Scale | None) -> Values:
        top = 100 if scale == "percent" else 1 if scale or role == "fve_top5" else math.inf
        for row, value in values.items():
            if role in METRICS and not 0 <= value <= top * ROUNDING:
                allowed = "0 or more" if top == math.inf else f"0 to {top}"
                fix = "check --scale" if scale else f"leave it out with --column {role}="
                raise LogError(
                    f"{self.sheet.unit} {row}, column {shown(name)}: {value:g} is out of range ({allowed}). "
                    f"Correct it, or {fix}"
                )
        return values if top == math.inf else {row: min(value / top, 1) for row, value in values.items()}

    def log(self, path: Path, sha256: str) -> Log:
        others, chosen = self.others(), self.chosen
        accuracies = {role: chosen[role] for role in ("test_acc", "train_acc") if self.values.get(role)}
        further = {name: values for name, values in others.items() if names.is_accuracy(name)}
        scale = scales(
            self.sheet, {n: self.values[r] for r, n in accuracies.items()}, further, self.reading.scale
        )
        for role, name in accuracies.items():
            if scale[name] == "percent" and not self.reading.scale and max(self.values[role].values()) <= 1:
                self.notes.append(f"{shown(name)} never exceeds 1, and is read as percent")
        for name, values in further.items():
            in_percent = "percent" in scale.values() or says_percent(self.sheet, name, values)
            if in_percent and 1 < max(values.values()) <= 100:
                scale[name] = "percent"
        for name, values in others.items():
            if (metric := self.metric_name(name)) not in chosen:
                chosen[metric], self.values[metric] = name, values
        check_metric_names(list(self.values))
        rows: dict[int, dict[str, float]] = defaultdict(dict)
        for metric, values in self.values.items():
            self.values[metric] = dict(self.scaled(metric, chosen[metric], values, scale.get(chosen[metric])))
            for step, value in self.by_step(chosen[metric], self.values[metric]).items():
                rows[step][metric] = value
        if not rows:
            raise LogError("it has no column of numbers beside the step")
        last_step, diverged = max(self.steps.values()), self.divergence()
        if diverged is not None:
            rows = {step: row for step, row in rows.items() if step < diverged} | {diverged: {}}
        elif (
            "test_acc" in chosen
            and (last := max(s for s, row in rows.items() if "test_acc" in row)) < last_step
        ):
            self.notes.append(f"left out the steps after {last:,}, which have no test accuracy")
            rows = {step: row for step, row in rows.items() if step <= last}
        by_metric = {metric: scale[name] for metric, name in chosen.items() if name in scale}
        about = diverged is not None, last_step, chosen, by_metric, list(dict.fromkeys(self.notes))
        return Log(path, sha256, self.sheet.run, self.sheet.facts, History.of(rows), *about)
