"""Whether a log's accuracies are fractions or percentages, and their values as fractions."""

from collections.abc import Mapping

import numpy as np
from numpy.typing import NDArray

from grokstore.exchange.logs import names
from grokstore.exchange.logs.sheet import LogError, Scale, Sheet, Values, shown

ROUNDING = 1 + 1e-6  # a float32 mean of ones may land just above 1
_NEAR_CHANCE = 2.0  # percent; a largest value below this may as well be a fraction gone wrong


def says_percent(sheet: Sheet, name: str, values: Values) -> bool:
    marked = {row: str(sheet.columns[name][row]).rstrip().endswith("%") for row in values}
    first = {mark: row for row, mark in reversed(marked.items())}
    if len(first) == 2:
        raise LogError(
            f"column {shown(name)} has a percent sign on {sheet.unit} {first[True]} "
            f"but none on {sheet.unit} {first[False]}. Write all its values one way"
        )
    return True in first or "%" in name or names.key(name).endswith(("pct", "percent"))


def scales(
    sheet: Sheet, accuracies: Mapping[str, Values], others: Mapping[str, Values], asked: Scale | None
) -> dict[str, Scale]:
    """Whether each accuracy column is in percent or a fraction.

    A column that is marked as percent is taken so. The rest are judged together.

    `others` are accuracies without a role. They can only raise a doubt.
    """
    marked = [name for name, values in accuracies.items() if says_percent(sheet, name, values)]
    if marked and asked == "fraction":
        raise LogError(f"column {shown(marked[0])} is marked as percent. Leave out --scale fraction")
    plain = {name: values for name, values in accuracies.items() if name not in marked}
    scale = asked or _inferred(sheet, plain)
    curves = [name for name, values in plain.items() if len(values) > 1] or list(plain)
    if not asked and scale == "fraction" and len(curves) == 1:
        _require_no_doubt(sheet, curves[0], plain[curves[0]], others)
    return {name: "percent" if name in marked else scale for name in accuracies}


def _require_no_doubt(sheet: Sheet, name: str, values: Values, others: Mapping[str, Values]) -> None:
    """Refuse a lone accuracy that never exceeds 1, if it may be in percent and at chance throughout."""
    advice = "Pass --scale percent or --scale fraction"
    for other, numbers in others.items():
        in_percent = len(set(numbers.values())) > 1 and _NEAR_CHANCE < max(numbers.values()) <= 100
        if in_percent and not says_percent(sheet, other, numbers):
            raise LogError(
                f"column {shown(other)} is in percent, but {shown(name)} never exceeds 1. {advice}"
            )
    first = next(iter(values.values()))
    if first > 0.5:
        raise LogError(
            f"column {shown(name)} starts at {first:g} and never exceeds 1, so it may be in percent, "
            f"at chance. {advice}"
        )


def as_fractions(values: Values, scale: Scale) -> dict[int, float]:
    whole = 100 if scale == "percent" else 1
    fractions = _restored(_restored(np.array(list(values.values()))) / whole)
    return dict(zip(values, np.minimum(fractions, 1).tolist(), strict=True))


def _restored(values: NDArray[np.float64]) -> NDArray[np.float64]:
    """Give short decimals back their value, so that rounding cannot lift one above a threshold.

    Keras writes a float32 0.99 as 0.9900000095367432, and 99.9 / 100 is 0.9990000000000001.
    """
    short = values.round(4)
    divided = np.isclose(values, short, rtol=1e-15, atol=0)
    widened = np.isclose(values, short.astype(np.float32).astype(float), rtol=1e-15, atol=0)
    return np.where(divided | widened, short, values)


def _inferred(sheet: Sheet, accuracies: Mapping[str, Values]) -> Scale:
    above = [
        (name, row, v) for name, values in accuracies.items() for row, v in values.items() if v > ROUNDING
    ]
    if not above:
        return "fraction"
    largest = max(value for _, _, value in above)
    one_outlier = len(above) == 1 and sum(map(len, accuracies.values())) > 4 and largest <= 100
    if largest < _NEAR_CHANCE or one_outlier:
        name, row, value = above[0]
        raise LogError(
            f"{sheet.place(row, name)}: {value:g} is out of range for a fraction, yet the "
            "other accuracies do not look like percentages. Correct it, or pass --scale percent"
        )
    return "percent"
