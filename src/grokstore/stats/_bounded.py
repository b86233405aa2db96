"""Gaffke's interval for the mean of independent values that lie between known bounds.

Its upper end is a quantile of the mean of the values and the upper bound, under flat Dirichlet weights.
The lower end is its mirror image. Nothing is drawn at random: the quantile is solved for.
"""

import numpy as np
from numpy.typing import ArrayLike

from grokstore.stats._arguments import Floats, tail

_TOLERANCE = 1e-11
_STEPS = 100


def _above(knots: Floats, at: Floats) -> tuple[Floats, Floats]:
    """The chance that a weighted mean of each row of sorted knots exceeds `at`, and its density there.

    That density is the B-spline on the knots, so the chance follows the Cox–de Boor recursion.
    """
    knots = knots - at[:, None]
    chance = previous = (knots > 0).astype(np.float64)
    for span in range(1, knots.shape[1]):
        below, above = np.maximum(-knots[:, :-span], 0), np.maximum(knots[:, span:], 0)
        share = above / np.maximum(above + below, np.finfo(float).tiny)
        previous, chance = chance, share * chance[:, 1:] + (1 - share) * chance[:, :-1]
    return chance[:, 0], span * (previous[:, 1] - previous[:, 0]) / (knots[:, -1] - knots[:, 0])


def _quantile(knots: Floats, chance: float) -> Floats:
    """Newton's method on the log of the tail, which is concave, kept inside a shrinking bracket."""
    lo, hi = np.zeros(len(knots)), np.ones(len(knots))
    at = knots.mean(axis=1)
    for _ in range(_STEPS):
        above, density = _above(knots, at)
        lo, hi = np.where(above > chance, at, lo), np.where(above > chance, hi, at)
        with np.errstate(divide="ignore", invalid="ignore"):
            step = np.log(above / chance) * above / density
        if (np.abs(step) < _TOLERANCE).all():
            break
        at = np.where((lo <= at + step) & (at + step <= hi), at + step, (lo + hi) / 2)
    return np.asarray(at)


def upper_end(values: Floats, bound: ArrayLike, level: float) -> Floats:
    """For each row of (sample, value), in which NaN is no value. NaN for an empty row."""
    counts, ends = np.count_nonzero(~np.isnan(values), axis=1), np.full(len(values), np.nan)
    bounds, ordered, chance = np.broadcast_to(bound, len(values)), np.sort(values, axis=1), tail(level)
    for count in np.unique(counts[counts > 0]).tolist():
        ends[counts == count] = bounds[counts == count]
        rows = (counts == count) & (ordered[:, 0] < bounds)
        knots = np.column_stack([ordered[rows, :count], bounds[rows]])
        least, width = knots[:, 0], knots[:, -1] - knots[:, 0]
        ends[rows] = least + width * _quantile((knots - least[:, None]) / width[:, None], chance)
    return ends


def lower_end(values: Floats, bound: ArrayLike, level: float) -> Floats:
    return 0.0 - upper_end(-values, np.negative(bound), level)


def least_share(count: ArrayLike, total: ArrayLike, level: float) -> Floats:
    """The lower end for `total` values of which `count` are 1 and the rest 0. It is Clopper and Pearson's."""
    from scipy.special import betaincinv

    ones, total = np.asarray(count, np.float64), np.asarray(total)
    return np.where(ones > 0, betaincinv(np.maximum(ones, 1), total - ones + 1, tail(level)), 0)
