"""Permutation tests of a sum of scores: between two samples, and by flipping signs within pairs.

Each is exact at small sizes, a seeded sample at larger ones, and the normal approximation beyond those.
"""

import math
from functools import lru_cache

import numpy as np

from grokstore.stats._arguments import Floats, Ints

MOST_EXACT = 32  # values
MOST_SAMPLED = 400
SAMPLES = 19_999
_ROUNDING = 1e-9


def _subset_sums(values: Floats) -> tuple[Floats, Floats]:
    """The sum and the size of every subset."""
    sums = np.zeros(1)
    sizes = np.zeros(1)
    for value in values:
        sums = np.concatenate([sums, sums + value])
        sizes = np.concatenate([sizes, sizes + 1])
    return sums, sizes


def _count_beyond(left: Floats, right: Floats, distance: float) -> int:
    """In how many ways one of `left` and one of `right` add up to at least this distance from 0."""
    right = np.sort(right)
    inside = right.searchsorted(distance - left, "left") - right.searchsorted(-distance - left, "right")
    return int(len(left) * len(right) - inside.sum())


@lru_cache(maxsize=4)
def _sampled_sides(total: int, drawn: int) -> Ints:
    """Seeded random choices of so many among the total, as rows of 0 and 1."""
    choice = (np.arange(total) < drawn).astype(np.int8)
    sides: Ints = np.random.default_rng(0).permuted(np.tile(choice, (SAMPLES, 1)), axis=1)
    return sides


@lru_cache(maxsize=4)
def _sampled_signs(total: int) -> Ints:
    """Seeded random rows of +1 and −1."""
    return np.asarray(2 * np.random.default_rng(0).integers(0, 2, (SAMPLES, total), np.int8) - 1)


def _sampled_p(weights: Ints, scores: Floats, distance: float) -> float:
    """The Monte Carlo p-value: the share of arrangements whose sum is at least `distance` from 0.

    The observed arrangement counts as one more sample, which keeps the test valid.
    """
    sums = np.einsum("ij,j->i", weights, scores)  # which, unlike `@`, makes no copy of the weights as floats
    return (1 + int(np.count_nonzero(np.abs(sums) >= distance))) / (1 + len(sums))


def _normal_p(distance: float, variance: float) -> float:
    return math.erfc(distance / math.sqrt(2 * variance))


def two_sample_p(a: Floats, b: Floats) -> float:
    """The two-sided p-value of the difference between the mean scores of a and b."""
    scores = np.concatenate([a, b])
    slack = _ROUNDING * np.abs(scores).sum()
    scores = scores - scores.mean()
    total = len(scores)
    distance = abs(scores[: len(a)].sum()) - slack
    if distance <= 0:
        return 1.0
    if total > MOST_SAMPLED:
        return _normal_p(distance, len(a) * len(b) / (total - 1) * float(scores.var()))
    if total > MOST_EXACT:  # sorted, so that the order of the runs does not matter
        return _sampled_p(_sampled_sides(total, min(len(a), len(b))), np.sort(scores), distance)
    # Meet in the middle: each choice of a side is a subset of the first half with one of the second.
    left, left_sizes = _subset_sums(scores[: total // 2])
    right, right_sizes = _subset_sums(scores[total // 2 :])
    beyond = sum(
        _count_beyond(left[left_sizes == size], right[right_sizes == len(a) - size], distance)
        for size in range(len(a) + 1)
    )
    return beyond / math.comb(total, len(a))


def sign_flip_p(differences: Floats) -> float:
    """The two-sided p-value of the mean of paired differences, each as likely to have the other sign."""
    total = len(differences)
    distance = abs(differences.sum()) - _ROUNDING * np.abs(differences).sum()
    if distance <= 0:
        return 1.0
    if total > MOST_SAMPLED:
        return _normal_p(distance, float((differences**2).sum()))
    if total > MOST_EXACT:
        return _sampled_p(_sampled_signs(total), np.sort(np.abs(differences)), distance)
    left, right = (2 * _subset_sums(half)[0] - half.sum() for half in np.array_split(differences, 2))
    return float(_count_beyond(left, right, distance) / 2**total)
