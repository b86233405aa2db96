"""Columns of numbers that cannot be paired with a run's steps. None is dropped unless the user says so."""

import shlex
from collections.abc import Iterable, Mapping

from grokstore.exchange.logs.numbers import filled, number, typed
from grokstore.exchange.logs.sheet import Column, ReadingFlags, ShapeError, all_shown

MOST_IN_MANIFEST = 128  # values of one list, such as an optimiser's betas or a last spectrum


def holds_numbers(cells: Column) -> bool:
    """Whether a column is a measurement, perhaps with a bad cell, and not text."""
    values = filled(cells).values()
    count = sum(number(cell, ".") is not None or number(cell, ",") is not None for cell in values)
    return count > 0 and 2 * count >= len(values)


def leaving_out(columns: Iterable[str]) -> str:
    """The flags that leave these columns out."""
    return " ".join(f"--column {shlex.quote(name.strip() + '=')}" for name in columns)


def for_the_manifest(columns: Mapping[str, Column], reading: ReadingFlags) -> dict[str, list[object]]:
    """The numbers of these columns, as lists. A long one is refused."""
    lists = {
        name: list(map(typed, cells.values()))
        for name, cells in columns.items()
        if holds_numbers(cells) and not reading.leaves_out(name)
    }
    if long := [name for name, values in lists.items() if len(values) > MOST_IN_MANIFEST]:
        raise ShapeError(
            f"the values of {all_shown(long)} cannot be paired with the run's steps. Give them steps of "
            f"their own, or leave them out with {leaving_out(long[:30])}"
        )
    return lists
