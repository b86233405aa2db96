"""Rank tests of two samples, in one stratum or several."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache, reduce
from statistics import NormalDist

import numpy as np

from grokstore.stats._arguments import Floats, Ints

MOST_EXACT_PAIRS = 1_600
"""In a stratum with more pairs than 40 runs a side have, the normal approximation takes over."""
_MOST_EXACT_TOTAL = 10_000  # pairs in all strata together
_ROUNDING = 1e-12
_NORMAL = NormalDist()


@lru_cache(maxsize=4096)
def _sum_chances(scores: tuple[int, ...], drawn: int) -> Floats:
    """The chance of each sum from 0 on, when so many of the scores are drawn without replacement."""
    largest = sum(sorted(scores)[-drawn:])
    ways = np.zeros((drawn + 1, largest + 1))
    ways[0, 0] = 1
    for score in scores:
        ways[1:, score:] += ways[:-1, : largest + 1 - score].copy()
    return np.asarray(ways[drawn] / ways[drawn].sum())


def _is_small(sizes: Sequence[tuple[int, int]]) -> bool:
    pairs = [n * m for n, m in sizes]
    return max(pairs) <= MOST_EXACT_PAIRS and sum(pairs) <= _MOST_EXACT_TOTAL


@dataclass(frozen=True)
class MannWhitney:
    """The distribution of the Mann–Whitney U without ties, summed over strata of these sizes."""

    sizes: tuple[tuple[int, int], ...]

    @property
    def pairs(self) -> int:
        return sum(n * m for n, m in self.sizes)

    @property
    def _normal(self) -> NormalDist:
        variance = sum(n * m * (n + m + 1) / 12 for n, m in self.sizes)
        return NormalDist(self.pairs / 2, variance**0.5)

    def _exact_cdf(self) -> Floats:
        chances = []
        for n, m in self.sizes:
            fewer = min(n, m)
            least_rank_sum = fewer * (fewer - 1) // 2
            chances.append(_sum_chances(tuple(range(n + m)), fewer)[least_rank_sum:])
        return np.cumsum(reduce(np.convolve, chances))

    def cdf(self, u: int) -> float:
        """The chance that U is at most u."""
        return float(self._exact_cdf()[u]) if _is_small(self.sizes) else _lower_tail(self._normal, u + 0.5)

    def depth(self, tail: float) -> int:
        """How many u ≥ 0 have a chance of at most `tail` that U is at most u."""
        if _is_small(self.sizes):
            return int(np.count_nonzero(self._exact_cdf() <= tail + _ROUNDING))
        return max(0, int(np.floor(self._normal.inv_cdf(tail) - 0.5)) + 1)


def _lower_tail(normal: NormalDist, x: float) -> float:
    from scipy.special import ndtr  # which, unlike `NormalDist.cdf`, is exact far out

    return float(ndtr(normal.zscore(x)))


def doubled_midranks(values: Floats) -> Ints:
    """Twice each value's rank from 0, where ties share the mean of theirs. So each is a whole number."""
    ordered = np.sort(values)
    return ordered.searchsorted(values, "left") + ordered.searchsorted(values, "right") - 1


def midrank_p(strata: Sequence[tuple[Floats, Floats]]) -> float:
    """The two-sided permutation p-value of the sum of midranks, with runs permuted within their strata."""
    small = _is_small([(len(a), len(b)) for a, b in strata])
    observed = 0
    expected = 0
    variance = 0.0
    chances = []
    for a, b in strata:
        total = len(a) + len(b)
        ranks = doubled_midranks(np.concatenate([a, b]))
        own = ranks[: len(a)]
        if len(a) > len(b):  # it is cheaper to draw the smaller side, with the ranks reversed
            ranks = 2 * (total - 1) - ranks
            own = ranks[len(a) :]
        observed += int(own.sum())
        expected += len(own) * (total - 1)
        variance += len(a) * len(b) / (total - 1) * float(ranks.var())
        if small:
            chances.append(_sum_chances(tuple(np.sort(ranks).tolist()), len(own)))
    distance = abs(observed - expected)
    if not small:
        return min(1, 2 * _lower_tail(_NORMAL, (1 - distance) / variance**0.5)) if variance else 1.0
    chance = reduce(np.convolve, chances)
    return min(1, float(chance[np.abs(np.arange(len(chance)) - expected) >= distance].sum()))
