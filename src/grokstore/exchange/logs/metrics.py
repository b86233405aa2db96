"""A run's columns of numbers as metrics: their names, their scales and their ranges."""

import math
from collections.abc import Mapping
from typing import NamedTuple

from grokstore.errors import StoreError
from grokstore.exchange.logs import names
from grokstore.exchange.logs.numbers import decimal_marks, filled, floats
from grokstore.exchange.logs.scales import ROUNDING, as_fractions
from grokstore.exchange.logs.sheet import Column, LogError, Scale, Sheet, Values, shown
from grokstore.exchange.logs.steps import Steps
from grokstore.exchange.logs.unpaired import for_the_manifest, holds_numbers, leaving_out
from grokstore.runs import METRICS
from grokstore.store.names import CUBE_NAMES, MAX_METRICS, SETTINGS, check_metric_names

MAX_VALUES = 50_000_000  # steps × metrics of one run
_TAKEN = frozenset({*CUBE_NAMES, *SETTINGS, *METRICS})


def metric_name(column: str) -> str:
    """The name under which a column without a role is stored."""
    name = column.strip()
    return f"logged_{name}" if name in _TAKEN else name


class OtherColumns(NamedTuple):
    """The columns of a run that have no role, by their names in the file."""

    metrics: dict[str, Values]
    unpaired: dict[str, list[object]]  # lists of another length than the steps
    left_out: list[str]  # text, and other ways to count time


def other_columns(steps: Steps, chosen: Mapping[str, str]) -> OtherColumns:
    """A column of numbers that cannot be stored is refused, unless the user has left it out."""
    sheet = steps.sheet
    length = sheet.lengths.get(next(iter(chosen.values()), ""))
    room = min(MAX_METRICS, MAX_VALUES // max(1, len(steps.of_row))) - len(chosen)
    found: dict[str, Values] = {}
    unpaired = {}
    left_out = []
    for name, column in sheet.columns.items():
        key = names.key(name)
        if name in chosen.values() or not key or steps.reading.leaves_out(name):
            continue
        if not (column := filled(column)):
            continue
        cells = {row: cell for row, cell in column.items() if row in steps.of_row}
        if key in names.USUAL["step"] or key in names.CLOCKS or not holds_numbers(cells or column):
            left_out.append(name)
        elif not cells or (length is not None and sheet.lengths.get(name, length) != length):
            unpaired[name] = column
        elif len(found) >= room:
            raise LogError(
                f"a run of this length may have {max(room, 0):,} further metrics, and {shown(name)} is one "
                f"too many. Leave some out, as with {leaving_out([name])}"
            )
        elif (values := _numbers(steps, name, cells)) is None:
            left_out.append(name)
        else:
            found[name] = values
    return OtherColumns(found, for_the_manifest(unpaired, steps.reading), left_out)


def _numbers(steps: Steps, name: str, cells: Column) -> Values | None:
    """A column's values. None for a timer that cannot be stored, since it says nothing of the model."""
    try:
        values = floats(steps.sheet, name, cells, decimal_marks(steps.sheet, {name: cells})[name])
        steps.series(name, values)
        check_metric_names([metric_name(name)])
    except (LogError, StoreError) as error:
        if names.is_timer(name):
            return None
        raise LogError(
            f"{str(error).rstrip('.')}. To leave this column out, pass {leaving_out([name])}"
        ) from None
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
