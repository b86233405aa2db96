"""The variable `note` of a result, which says in words why a value is NaN."""

from collections.abc import Iterable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from grokstore.stats._arguments import Flags, Ints

Notes = NDArray[Any]
"""A reason for each pool, or ""."""


def note_where(flags: Flags, reason: str) -> Notes:
    return np.where(flags, reason, "").astype(object)


def note_counts(counts: Ints, totals: Ints, reason: str, *numbers: NDArray[Any]) -> Notes:
    """ "2 of 10 runs " and then the reason, with its fields filled from `numbers`, where a count is not 0."""
    notes = np.full(len(counts), "", object)
    for pool in np.flatnonzero(counts):
        details = reason.format(*(column[pool] for column in numbers))
        notes[pool] = f"{counts[pool]:,} of {totals[pool]:,} runs {details}"
    return notes


def joined(notes: Iterable[Notes]) -> Notes:
    """Each pool's reasons, with "; " between them."""
    return np.array(["; ".join(filter(None, reasons)) for reasons in zip(*notes, strict=True)], object)
