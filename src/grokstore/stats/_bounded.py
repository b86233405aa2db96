"""Gaffke's interval for the mean of independent values that lie between known bounds.

Its upper end is a quantile of the mean of the values and the upper bound, under flat Dirichlet weights.
The lower end is its mirror image. Nothing is drawn at random: the quantile is solved for.
"""

import numpy as np
from numpy.typing import ArrayLike

from grokstore.stats._arguments import Floats, tail

_TOLERANCE = 1e-11
_STEPS = 100
_MOST_EXACT = 500  # values. The exact quantile costs their square


def _above(knots: Floats, at: Floats) -> tuple[Floats, Floats]:
    """The chance that a weighted mean of each row of sorted knots exceeds `at`, and its density there.

    That density is the B-spline on the knots, so the chance follows the Cox–de Boor recursion.
    """
    knots = knots - at[:, None]
    chance = previous = (knots > 0).astype(np.float64)
    for span in range(1, knots.shape[1]):
        below = np.maximum(-knots[:, :-span], 0)
        above = np.maximum(knots[:, span:], 0)
        share = above / np.maximum(above + below, np.finfo(float).tiny)
        previous = chance
        chance = share * chance[:, 1:] + (1 - share) * chance[:, :-1]
    return chance[:, 0], span * (previous[:, 1] - previous[:, 0]) / (knots[:, -1] - knots[:, 0])


def _approximate_quantile(knots: Floats, chance: float) -> Floats:
    """From the beta distribution with the weighted mean's own mean and variance, on knots from 0 to 1."""
    from scipy.special import betaincinv

    mean = knots.mean(axis=1)
    variance = knots.var(axis=1) / (knots.shape[1] + 1)
    size = mean * (1 - mean) / variance - 1
    return np.asarray(betaincinv(mean * size, (1 - mean) * size, 1 - chance))


def _quantile(knots: Floats, chance: float) -> Floats:
    """The value that a weighted mean of knots from 0 to 1 exceeds with this chance.

    It is found by Newton's method on the log of the tail, which is concave, kept inside a shrinking bracket.
    """
    at = _approximate_quantile(knots, chance)
    if knots.shape[1] > _MOST_EXACT:
        return at
    lo = np.zeros(len(knots))
    hi = np.ones(len(knots))
    for _ in range(_STEPS):
        above, density = _above(knots, at)
        lo = np.where(above > chance, at, lo)
        hi = np.where(above > chance, hi, at)
        with np.errstate(divide="ignore", invalid="ignore"):
            step = np.log(above / chance) * above / density
        settled = np.abs(step) < _TOLERANCE  # such a row stays, so that none depends on the others
        if settled.all():
            break
        moved = np.where((lo <= at + step) & (at + step <= hi), at + step, (lo + hi) / 2)
        at = np.where(settled, at, moved)
    return np.asarray(at)


def upper_end(values: Floats, bound: ArrayLike, level: float) -> Floats:
    """The interval's upper end for each row of (sample, value), in which NaN is no value."""
    chance = tail(level)
    counts = np.count_nonzero(~np.isnan(values), axis=1)
    bounds = np.broadcast_to(bound, len(values))
    ordered = np.sort(values, axis=1)
    ends = np.where(counts > 0, bounds, np.nan)
    for count in np.unique(counts[counts > 0]).tolist():
        rows = (counts == count) & (ordered[:, 0] < bounds) & np.isfinite(bounds)
        knots = np.column_stack([ordered[rows, :count], bounds[rows]])
        least = knots[:, 0]
        width = knots[:, -1] - least
        ends[rows] = least + width * _quantile((knots - least[:, None]) / width[:, None], chance)
    return ends


def lower_end(values: Floats, bound: ArrayLike, level: float) -> Floats:
    return 0.0 - upper_end(-values, np.negative(bound), level)


def least_share(count: ArrayLike, total: ArrayLike, level: float) -> Floats:
    """The lower end for `total` values of which `count` are 1 and the rest 0. It is Clopper and Pearson's."""
    from scipy.special import betaincinv

    ones = np.asarray(count, np.float64)
    return np.where(ones > 0, betaincinv(np.maximum(ones, 1), np.asarray(total) - ones + 1, tail(level)), 0)
