"""Tests that two sets of runs come from one distribution, when one is known only by its printed summary."""

import math
from collections.abc import Sequence
from functools import cache

import numpy as np

from grokstore.paper.quantities import Sample

LEVEL = 0.05
"""The most that the chance may be of any "differs" in a faithful replication."""
DOUBT = 0.01
"""A p-value below this is no agreement, even where it is no proof of a difference."""
CROSSED = 2
"""The design effect of runs that share seeds and partitions, about the largest in the paper's own data."""
MIN_FREEDOM = 4


@cache
def count_p(ours: int, runs: int, theirs: int, their_runs: int, effect: int = 1) -> float:
    """Fisher's exact test, two-sided, after dividing both samples by the design effect."""
    from scipy.stats import fisher_exact

    table = []
    for count, total in ((ours, runs), (theirs, their_runs)):
        effective = math.ceil(total / effect)
        yes = round(count * effective / total)
        table.append([yes, effective - yes])
    return float(fisher_exact(np.array(table)).pvalue)


def _t_p(excess: float, se: float, freedom: int) -> float:
    from scipy.special import stdtr

    return math.nan if freedom < MIN_FREEDOM else float(2 * stdtr(freedom, -max(excess, 0) / se))


def _pooled_variance(ours: Sample, theirs: Sample, allowance: float) -> float:
    """The pooled variance, but at least that of rounding. A side without an SD takes the other's."""
    known = [side for side in (ours, theirs) if not math.isnan(side.sd)]
    freedom = sum(side.count - 1 for side in known)
    return max(sum((side.count - 1) * side.sd**2 for side in known) / max(freedom, 1), allowance**2 / 3)


def _freedom(*sides: Sample) -> int:
    return sum(side.count - 1 for side in sides if not math.isnan(side.sd))


def mean_p(ours: Sample, theirs: Sample, allowance: float, effect: int = 1) -> float:
    """Student's t test of the difference beyond the allowance. NaN with too few values.

    The variance is pooled because it is equal if the replication is faithful, and because Welch's test
    has no power against a mean of two runs.
    """
    if not ours.count or not theirs.count:
        return math.nan
    variance = effect * _pooled_variance(ours, theirs, allowance) * (1 / ours.count + 1 / theirs.count)
    return _t_p(abs(ours.mean - theirs.mean) - allowance, math.sqrt(variance), _freedom(ours, theirs))


def ratio_p(ours: Sequence[Sample], theirs: Sequence[Sample], allowance: float) -> float:
    """The same for two ratios of means, each (numerator, denominator), by the delta method on logs."""
    if not all(side.count for side in (*ours, *theirs)):
        return math.nan
    variance = slack = 0.0
    for a, b in zip(ours, theirs, strict=True):
        centre = (a.mean + b.mean) / 2
        variance += _pooled_variance(a, b, allowance) * (1 / a.count + 1 / b.count) / centre**2
        slack += allowance / centre
    difference = math.log(ours[0].mean / ours[1].mean) - math.log(theirs[0].mean / theirs[1].mean)
    return _t_p(abs(difference) - slack, math.sqrt(variance), min(map(_freedom, ours, theirs)))


def restricted(crossed: Sample, runs: int, rmst: float, horizon: float) -> Sample:
    """The count, mean and SD of min(T, horizon), from a row's RMST and the times of the runs that crossed."""
    squares = (runs - crossed.count) * (horizon - rmst) ** 2
    if crossed.count:
        squares += crossed.count * (crossed.mean - rmst) ** 2
    if crossed.count > 1:
        squares += (crossed.count - 1) * crossed.sd**2
    return Sample(runs, rmst, math.sqrt(squares / (runs - 1)))
