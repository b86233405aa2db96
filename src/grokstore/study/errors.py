"""How a wrong name or value is reported."""

import difflib
from collections.abc import Iterable

_MOST_CHOICES = 80


class StudyError(ValueError):
    """A study file or a selection from it is wrong."""


def unknown(kind: str, value: object, choices: Iterable[object]) -> str:
    """A message that gives the bad value, the nearest valid one, and all of them."""
    names = [str(choice) for choice in choices]
    message = f"unknown {kind} {value!r}."
    if isinstance(value, str):
        folded = {name.casefold(): name for name in names}
        for nearest in difflib.get_close_matches(value.casefold(), folded, n=1, cutoff=0.5):
            message += f" Did you mean {folded[nearest]!r}?"
    rest = f" and {len(names) - _MOST_CHOICES} more" if len(names) > _MOST_CHOICES else ""
    return f"{message} Choose from: {', '.join(names[:_MOST_CHOICES])}{rest}"
