"""Wording that all messages share, and users' text made safe to show."""

import difflib
from collections.abc import Iterable

_MOST_CHOICES = 80


def printable(text: str) -> str:
    """The text with its control characters spelled out, so that a label cannot steer a terminal."""
    return "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in text)


def text_cell(text: str) -> str:
    """The text on one line, after an apostrophe if a spreadsheet would otherwise run it as a formula."""
    text = printable(text)
    return f"'{text}" if text.lstrip().startswith(("=", "+", "-", "@")) else text


def counted(number: float, noun: str) -> str:
    """A number and its noun: "1 run", "1,200 trajectories"."""
    plural = noun[:-1] + "ies" if noun.endswith("y") else noun + "s"
    return f"{number:,.0f} {noun if number == 1 else plural}"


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


def first_line(error: Exception) -> str:
    return str(error).strip().partition("\n")[0] or type(error).__name__
