"""A run's columns of numbers as metrics: their names, their scales and their ranges."""

import math
from collections.abc import Mapping

from grokstore.errors import StoreError
from grokstore.exchange.logs import names
from grokstore.exchange.logs.numbers import decimal_marks, filled, floats
from grokstore.exchange.logs.scales import ROUNDING, as_fractions
from grokstore.exchange.logs.sheet import LogError, Scale, Sheet, Values
from grokstore.exchange.logs.steps import Steps
from grokstore.runs import METRICS
from grokstore.store.names import CUBE_NAMES, MAX_METRICS, SETTINGS, check_metric_names

MAX_VALUES = 50_000_000  # steps × metrics of one run
_TAKEN = frozenset({*CUBE_NAMES, *SETTINGS, *METRICS})


def metric_name(column: str) -> str:
    """The name under which a column without a role is stored."""
    name = column.strip()
    return f"logged_{name}" if name in _TAKEN else name


def other_metrics(steps: Steps, chosen: Mapping[str, str]) -> tuple[dict[str, Values], list[str]]:
    """Every column of numbers that has no role, by its name in the file; and the columns that are not."""
    sheet = steps.sheet
    length = sheet.lengths.get(next(iter(chosen.values()), ""))
    room = min(MAX_METRICS, MAX_VALUES // max(1, len(steps.of_row))) - len(chosen)
    found: dict[str, Values] = {}
    left_out = []
    for name, cells in sheet.columns.items():
        key = names.key(name)
        if name in chosen.values() or not key or steps.reading.leaves_out(name) or not filled(cells):
            continue
        pairs_with_steps = length is None or sheet.lengths.get(name, length) == length
        counts_time = key in names.USUAL["step"] or key in names.CLOCKS
        if pairs_with_steps and not counts_time and len(found) < room and (values := _numbers(steps, name)):
            found[name] = values
        else:
            left_out.append(name)
    return found, left_out


def _numbers(steps: Steps, name: str) -> Values:
    """A column's values, or nothing if they are not one number a step under a name that a store takes."""
    sheet = steps.sheet
    cells = {row: cell for row, cell in filled(sheet.columns[name]).items() if row in steps.of_row}
    try:
        values = floats(sheet, name, cells, decimal_marks(sheet, {name: cells})[name])
        steps.series(name, values)
        check_metric_names([metric_name(name)])
    except (LogError, StoreError):
        return {}
    return values


def checked(sheet: Sheet, metric: str, column: str, values: Values, scale: Scale | None) -> Values:
    """A metric's values, with an accuracy as fractions. A standard metric must lie in its range."""
    if metric in METRICS:
        _require_range(sheet, metric, column, values, scale)
    if scale or metric == "fve_top5":
        return as_fractions(values, scale or "fraction")
    return values


def _require_range(sheet: Sheet, metric: str, column: str, values: Values, scale: Scale | None) -> None:
    top = math.inf
    if scale == "percent":
        top = 100
    elif scale or metric == "fve_top5":
        top = 1
    for row, value in values.items():
        if not 0 <= value <= top * ROUNDING:
            allowed = "0 or more" if top == math.inf else f"0 to {top}"
            fix = "check --scale" if scale else f"leave it out with --column {metric}="
            raise LogError(
                f"{sheet.place(row, column)}: {value:g} is out of range ({allowed}). Correct it, or {fix}"
            )
