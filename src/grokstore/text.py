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


def duration(seconds: float) -> str:
    """A time in the largest unit that suits it, as in "2.0 hours"."""
    for unit, size in (("months", 30.4 * 86_400), ("days", 86_400), ("hours", 3_600), ("minutes", 60)):
        if seconds >= 1.5 * size:
            return f"{seconds / size:,.{1 if seconds < 10 * size else 0}f} {unit}"
    return counted(max(round(seconds), 1), "second")


def listing(items: Iterable[object], separator: str = ", ", most: int = 4) -> str:
    """The distinct items in order, cut to `most` if there are many: "a, b, c, d, and 12 more"."""
    names = list(dict.fromkeys(map(str, items)))
    if len(names) > most + 1:  # "and 1 more" would be no shorter than the item
        names = [*names[:most], f"and {len(names) - most:,} more"]
    return separator.join(names)


def suggestion(value: object, choices: Iterable[object]) -> str:
    """The nearest of the choices as a question, after a space, or nothing if none is near."""
    names = {choice.casefold(): choice for choice in choices if isinstance(choice, str)}
    near = difflib.get_close_matches(str(value).casefold(), names, n=1, cutoff=0.5)
    return f" Did you mean {names[near[0]]!r}?" if near else ""


def unknown(kind: str, value: object, choices: Iterable[object]) -> str:
    """A message that gives the bad value, the nearest valid one, and all of them."""
    names = [str(choice) for choice in choices]
    hint = suggestion(value, names) if isinstance(value, str) else ""
    return f"unknown {kind} {value!r}.{hint} Choose from: {listing(names, most=_MOST_CHOICES)}"


def first_line(error: BaseException) -> str:
    return str(error).strip().partition("\n")[0] or type(error).__name__
