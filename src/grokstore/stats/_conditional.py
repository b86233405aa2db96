"""The conditional mean: the mean crossing time among the runs that cross by the horizon."""

import numpy as np

from grokstore.stats._arguments import Columns
from grokstore.stats._brackets import Brackets
from grokstore.stats._pools import Pools


def conditional_mean(pools: Pools, brackets: Brackets) -> Columns:
    """`mean` and `sd`, NaN while an open run could move them, and the `min` and `max` of the mean."""
    crossings = pools.count(brackets.crossed)
    seen = np.where(brackets.crossed, brackets.upper, np.nan)
    settled = ~pools.any(brackets.undecided | brackets.untimed)

    # The mean is least if some of the undecided runs, those watched least far, cross at once.
    earliest_total = np.nansum(pools.take(np.where(brackets.crossed, brackets.earliest, np.nan)), axis=1)
    waiting = np.sort(pools.take(np.where(brackets.undecided, brackets.earliest, np.nan)), axis=1)
    totals = np.cumsum(np.column_stack([earliest_total, waiting]), axis=1)
    counts = crossings[:, None] + np.arange(totals.shape[1])
    least = np.fmin.reduce(totals / np.where(counts > 0, counts, np.nan), axis=1)
    # It is most if all of them cross at the horizon.
    most = pools.mean(np.where(brackets.undecided, brackets.horizon, seen))
    return {
        "mean": np.where(settled, most, np.nan),
        "sd": np.where(settled, pools.sd(seen), np.nan),
        "min": np.where(settled, most, least),
        "max": most,
    }
