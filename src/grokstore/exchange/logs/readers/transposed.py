"""Tables whose header holds the steps, and whose rows are curves."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from itertools import pairwise, takewhile
from typing import Any

from grokstore.exchange.logs import names
from grokstore.exchange.logs.numbers import number, typed
from grokstore.exchange.logs.sheet import BARE_VALUES, ReadingFlags, ShapeError, Sheet, all_shown, shown

_FEWEST_STEPS = 3


def _steps_in(header: Sequence[str]) -> list[str]:
    """The numbers with which a header ends."""
    cells = list(header)
    while cells and not cells[-1].strip():
        cells.pop()
    return list(takewhile(lambda cell: number(cell, ".") is not None, reversed(cells)))[::-1]


def is_step_header(cells: Sequence[str], reading: ReadingFlags) -> bool:
    """Whether a line is some names, and then rising whole numbers."""
    steps = [number(cell, ".") or 0 for cell in _steps_in(cells)]
    rising = all(step % 1 == 0 for step in steps) and all(a < b for a, b in pairwise(steps))
    starts_with_a_name = number(cells[0], ".") is None and not reading.is_metric(cells[0])
    return len(steps) >= _FEWEST_STEPS and rising and starts_with_a_name


def turned(sheet: Sheet, reading: ReadingFlags) -> list[Sheet]:
    """A sheet for each run. One of the first columns names the metric, and the others tell the runs apart."""
    header = list(sheet.columns)
    steps = _steps_in(header)
    leading = header[: header.index(steps[0])]
    metric = _metric_column(sheet, leading, reading)
    telling = [name for name in leading if name != metric]
    if not names.key(leading[0]) and leading[0] != metric:  # a DataFrame's index
        telling.remove(leading[0])
    only_metric = reading.named.get("test_acc") or BARE_VALUES
    runs: dict[tuple[Any, ...], dict[str, list[Any]]] = defaultdict(dict)
    for row in sheet.rows():
        curve = [sheet.columns[step].get(row) for step in steps]
        if not any(curve):
            continue
        curves = runs[tuple(typed(sheet.columns[name].get(row, "")) for name in telling)]
        name = only_metric if metric is None else sheet.columns[metric].get(row, "")
        if name in curves:
            raise ShapeError(f"line {row} is a second curve of {shown(name)}, and no column says whose it is")
        curves[name] = curve
    sheets = []
    for values, curves in runs.items():
        # A transposed DataFrame has positions in its header, and its steps in a row.
        if not any(reading.role(name) == "step" for name in curves):
            curves = {reading.named.get("step") or "step": steps, **curves}
        facts = dict(zip(telling, values, strict=True))
        sheets.append(replace(Sheet.of_lists(curves, facts=facts), point=sheet.point))
    return sheets


def _metric_column(sheet: Sheet, leading: Sequence[str], reading: ReadingFlags) -> str | None:
    """The column that names each row's metric, or None if all rows are runs with one metric."""
    for name in leading:
        cells = sheet.columns[name].values()
        if any(reading.knows(c) or names.is_accuracy(c) or names.key(c) in names.SPLITS for c in cells):
            return name
    if named := [name for name in sheet.keyed(names.METRIC_COLUMNS) if name in leading]:
        return named[0]
    of_runs = {*names.LABEL_COLUMNS, *names.RUN_COLUMNS, names.key(reading.named.get("run", ""))}
    if not any(names.key(name) in of_runs - {""} for name in leading):
        raise ShapeError(
            f"its header holds the steps, but {all_shown(leading)} may name metrics or runs. Name the row "
            "with the test accuracy with --test-column NAME. If each row is a run's test accuracy, pass "
            "--column run=NAME --test-column Value"
        )
    return None
