"""The median crossing time, with its exact interval from order statistics."""

from functools import lru_cache

import numpy as np

from grokstore.stats._arguments import Columns, Floats, Ints, tail
from grokstore.stats._brackets import known
from grokstore.stats._pooled import Pooled


@lru_cache(maxsize=1024)
def _depth(runs: int, level: float) -> int:
    """How many runs in from each end the interval lies: the i ≥ 0 with P(Binomial(runs, ½) ≤ i) ≤ tail."""
    from scipy.special import bdtr

    return int(np.count_nonzero(bdtr(np.arange(runs + 1), runs, 0.5) <= tail(level)))


def _smallest(values: Floats, rank: Ints) -> Floats:
    """The rank-th smallest of each row of (pool, member), counted from 1. NaN is no value."""
    index = np.clip(rank - 1, 0, values.shape[1] - 1)
    return np.take_along_axis(np.sort(values, axis=1), index[:, None], axis=1)[:, 0]


def _median(values: Floats, runs: Ints) -> Floats:
    return (_smallest(values, (runs + 1) // 2) + _smallest(values, runs // 2 + 1)) / 2


def median_columns(pooled: Pooled, level: float) -> Columns:
    """The median of the recorded times, the least and the most that it can be, and its interval."""
    pools = pooled.pools
    runs = pools.sizes
    upper = pools.take(pooled.brackets.upper)
    least = _median(pools.take(pooled.brackets.earliest), runs)
    most = _median(upper, runs)
    depth = np.array([_depth(count, level) for count in runs.tolist()], int)
    lo = np.where(depth > 0, _smallest(pools.take(pooled.brackets.lower), depth), 0)
    hi = np.where(depth > 0, _smallest(upper, runs + 1 - depth), np.inf)
    return {
        "median": known(least, most),
        "median_min": least,
        "median_max": most,
        "median_lo": pooled.if_independent(lo),
        "median_hi": pooled.if_independent(hi),
    }
