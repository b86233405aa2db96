"""What counts as a crossing, as keywords for `stats` and in words."""

from typing import Literal, TypedDict

DEFAULT_VARIABLE = "test_acc"
_NAMES = {
    "test_acc": "test accuracy",
    "train_acc": "train accuracy",
    "test_loss": "test loss",
    "train_loss": "train loss",
}

Direction = Literal["above", "below"] | None
"""None is below for a loss, and otherwise above."""


class Crossing(TypedDict):
    threshold: float
    variable: str
    direction: Direction


def is_accuracy(variable: str) -> bool:
    return variable.lower().endswith(("acc", "accuracy"))


def is_loss(variable: str) -> bool:
    return variable.lower().endswith("loss")


def metric_name(variable: str) -> str:
    """A standard metric in words, and any other as it is called."""
    return _NAMES.get(variable, variable)


def level(crossing: Crossing) -> str:
    """The threshold: "95%" for an accuracy, and "0.1" otherwise."""
    threshold = crossing["threshold"]
    return f"{100 * threshold:g}%" if is_accuracy(crossing["variable"]) else f"{threshold:g}"


def in_words(crossing: Crossing) -> str:
    """As in "test accuracy above 95%"."""
    variable = crossing["variable"]
    direction = crossing["direction"] or ("below" if is_loss(variable) else "above")
    return f"{metric_name(variable)} {direction} {level(crossing)}"
