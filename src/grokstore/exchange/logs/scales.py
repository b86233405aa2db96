"""Whether a log's accuracies are fractions or percentages."""

from collections.abc import Mapping

from grokstore.exchange.logs import names
from grokstore.exchange.logs.sheet import LogError, Scale, Sheet, shown

Values = Mapping[int, float]  # by row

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
    """A column with percent signs speaks for itself. The other accuracies are judged together.

    `others` are accuracies without a role. They can only raise a doubt.
    """
    marked = [name for name, values in accuracies.items() if says_percent(sheet, name, values)]
    if marked and asked == "fraction":
        raise LogError(f"column {shown(marked[0])} is marked as percent. Leave out --scale fraction")
    plain = {name: values for name, values in accuracies.items() if name not in marked}
    scale = asked or _inferred(sheet, plain)
    if not asked and scale == "fraction" and sum(len(values) > 1 for values in plain.values()) == 1:
        for name, values in others.items():
            varies = len(set(values.values())) > 1 and _NEAR_CHANCE < max(values.values()) <= 100
            if varies and not says_percent(sheet, name, values):
                raise LogError(
                    f"column {shown(name)} is in percent, but {shown(next(iter(plain)))} never exceeds 1. "
                    "Pass --scale percent or --scale fraction"
                )
    return {name: "percent" if name in marked else scale for name in accuracies}


def _inferred(sheet: Sheet, accuracies: Mapping[str, Values]) -> Scale:
    above = [
        (name, row, v) for name, values in accuracies.items() for row, v in values.items() if v > ROUNDING
    ]
    if not above:
        return "fraction"
    largest = max(value for _, _, value in above)
    if largest < _NEAR_CHANCE or (
        len(above) == 1 and sum(map(len, accuracies.values())) > 4 and largest <= 100
    ):
        name, row, value = above[0]
        raise LogError(
            f"{sheet.unit} {row}, column {shown(name)}: {value:g} is out of range for a fraction, yet the "
            "other accuracies do not look like percentages. Correct it, or pass --scale percent"
        )
    return "percent"
