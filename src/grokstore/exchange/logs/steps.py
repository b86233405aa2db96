"""The step of each row of a run, the order in which the rows were written, and one value for each step."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from datetime import datetime
from typing import Any

from grokstore.exchange.logs import names, roles
from grokstore.exchange.logs.numbers import filled, floats, number
from grokstore.exchange.logs.sheet import Column, LogError, ReadingFlags, ShapeError, Sheet, Values, shown

MAX_STEP = 10**12
_MOST_STEPLESS = 4  # header and summary records of one run
_EARLIEST_DATE = 1e9  # in seconds since 1970. A smaller time is a duration, which a restart resets


@dataclass(frozen=True)
class Steps:
    """A run's step column."""

    sheet: Sheet
    reading: ReadingFlags
    name: str
    of_row: dict[int, int]  # in the order in which the rows were written

    @classmethod
    def read(cls, sheet: Sheet, reading: ReadingFlags, name: str, cells: Column, mark: str) -> "Steps":
        steps = floats(sheet, name, cells, mark)
        for row, step in steps.items():
            if not 0 <= step <= MAX_STEP or step % 1:
                raise LogError(
                    f"{sheet.place(row, name)}: {shown(cells[row])} is not a whole number from 0 to "
                    f"{MAX_STEP:,}. Correct it, or name another with {roles.flag('step')}"
                )
        return cls(sheet, reading, name, {row: int(steps[row]) for row in _order(sheet, reading, steps)})

    def in_order(self, values: Values) -> dict[int, float]:
        return {row: values[row] for row in self.of_row if row in values}

    def series(self, name: str, values: Values) -> tuple[dict[int, float], int]:
        """A column's value at each step, and how many earlier values were replaced by later ones."""
        row_at: dict[int, int] = {}
        replaced = 0
        for row, value in self.in_order(values).items():
            step = self.of_row[row]
            latest = next(reversed(row_at), -1)
            if step in row_at and values[row_at[step]] == value:
                continue
            if step <= latest and not (self.reading.resumed or (self.sheet.resumes and step == latest)):
                raise self._out_of_order(name, values, row, row_at[latest])
            while row_at and next(reversed(row_at)) >= step:
                row_at.popitem()
                replaced += 1
            row_at[step] = row
        return {step: values[row] for step, row in row_at.items()}, replaced

    def _out_of_order(self, name: str, values: Values, row: int, earlier_row: int) -> ShapeError:
        step = self.of_row[row]
        latest = self.of_row[earlier_row]
        change = f"repeats {step}" if step == latest else f"goes backward from {latest} to {step}"
        advice = (
            "If the run was resumed, --resumed keeps the later rows. If there are several runs, name the "
            "column that tells them apart with --column run=NAME"
        )
        if len({self.of_row[row] for row in values}) == len(values):
            advice = f"No step repeats, so if the rows are only out of order, pass --unsorted. {advice}"
        place = self.sheet.place(earlier_row, name)
        return ShapeError(f"{self.sheet.unit} {row}: {shown(self.name)} {change} (see {place}). {advice}")


def counted_steps(sheet: Sheet, metrics: Iterable[str], every: int) -> Column:
    """The step of each row of a log that states none."""
    rows = sorted(set().union(*(sheet.columns[name] for name in metrics)))
    if sheet.lengths or not rows:
        rows = sheet.rows()
    return {row: position * every for position, row in enumerate(rows)}


def stated_steps(sheet: Sheet, name: str, metrics: Mapping[str, Column]) -> tuple[Column, list[int]]:
    """The step of each row, and the header and summary records. Any other row with a metric needs a step."""
    steps = filled(sheet.columns[name])
    stepless = sorted(set().union(*metrics.values()) - steps.keys())
    for row in stepless:
        if not sheet.records or min(steps) < row < max(steps) or len(stepless) > _MOST_STEPLESS:
            raise ShapeError(f"{sheet.unit} {row} has values, but nothing in column {shown(name)}")
    measured = set().union(*(sheet.columns[metric] for metric in metrics))
    # Another row, such as a footer, counts only if its step is a plain number.
    kept = {row: cell for row, cell in steps.items() if row in measured or _is_a_step(cell)}
    return kept, stepless


def _is_a_step(cell: Any) -> bool:
    values = (number(cell, mark) for mark in ".,")
    return any(value is not None and value >= 0 and value % 1 == 0 for value in values)


def _order(sheet: Sheet, reading: ReadingFlags, steps: Values) -> list[int]:
    """The rows, from the first written to the last. An export from a database need not list them so."""
    rows = list(steps)
    in_file = list(steps.values())
    if in_file == sorted(in_file):
        return rows
    if reading.unsorted:
        return sorted(rows, key=steps.__getitem__)
    for name in sheet.keyed([*names.DATES, "time"]):
        dates = {row: date for row in rows if (date := _date(sheet.columns[name].get(row))) is not None}
        if len(dates) == len(rows) and len(set(dates.values())) > 1:
            return sorted(rows, key=lambda row: (dates[row], steps[row]))
    newest_first = len(set(in_file)) > 2 and in_file == sorted(in_file, reverse=True)
    return rows[::-1] if newest_first else rows


def _date(cell: Any) -> float | None:
    """A cell as a point in time, or None if it is none."""
    if (value := number(cell, ".")) is not None:
        return value if value >= _EARLIEST_DATE else None
    try:
        return datetime.fromisoformat(str(cell)).timestamp()
    except (ValueError, OverflowError):
        return None
