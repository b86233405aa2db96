"""Whether runs were evaluated on one grid. If not, the finer grid sees its crossings sooner."""

import numpy as np

from grokstore.stats._arguments import Flags, Floats, Ints
from grokstore.stats._measurements import Measurements
from grokstore.stats._pooled import Pooled

UNLIKE_GRIDS = (
    "the runs were evaluated at different epochs, which alone makes some look slower: "
    "use compare, or evaluate them on one grid"
)


def unlike_grids(pooled: Pooled, sets: list[Ints], side: Ints) -> Flags:
    """For each set of rows, whether some run could not have been timed as another one was."""
    brackets = pooled.brackets
    unlike = np.zeros(len(sets), bool)
    series = pooled.times.series
    for number, rows in enumerate(sets):
        if series is not None and _all_start_alike(series, rows):
            continue
        # Grids start at epoch 0 or 1, which is no difference.
        timed = rows[brackets.crossed[rows] & ~brackets.untimed[rows] & (brackets.upper[rows] > 1)]
        lower = np.maximum(brackets.lower[timed], 1)
        upper = brackets.upper[timed]
        if series is not None:
            unlike[number] = _some_run_differs(series, rows, lower, upper)
        else:
            unlike[number] = _overlap(lower, upper) or _two_even_steps(lower, upper, side[timed])
    return unlike


def _all_start_alike(series: Measurements, rows: Ints) -> bool:
    """Whether each run's evaluations are the first ones of the longest run's. It is the usual case."""
    grids = {series.epochs_of(row).tobytes() for row in rows.tolist()}
    longest = max(grids, key=len)
    return all(longest.startswith(grid) for grid in grids)


def _some_run_differs(series: Measurements, rows: Ints, lower: Floats, upper: Floats) -> bool:
    """Whether a run that was watched over one of these brackets has other evaluations there than its ends."""
    lower, upper = np.unique(np.column_stack([lower, upper]), axis=0).T
    for row in rows.tolist():
        epochs = series.epochs_of(row)
        if not len(epochs):
            continue
        watched = (upper <= epochs[-1]) & (upper > epochs[0])
        at = epochs.searchsorted(upper[watched])
        if (epochs[at] != upper[watched]).any() or (np.maximum(epochs[at - 1], 1) != lower[watched]).any():
            return True
    return False


def _overlap(lower: Floats, upper: Floats) -> bool:
    """Whether two of the brackets overlap without being the same, which on one grid they cannot."""
    distinct = np.unique(np.column_stack([upper, lower]), axis=0)
    return bool((distinct[1:, 1] < distinct[:-1, 0]).any())


def _two_even_steps(lower: Floats, upper: Floats, side: Ints) -> bool:
    """Whether each side's brackets have one width, and the widths differ."""
    step = upper - np.where(lower > 1, lower, 0)
    widths = [np.unique(step[side == label]) for label in np.unique(side)]
    return all(len(own) == 1 for own in widths) and len({own[0] for own in widths}) > 1
