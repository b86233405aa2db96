"""Is a faster than b? The time ratio of two configs, its exact interval and an exact p-value."""

import math
from collections.abc import Hashable, Sequence

import numpy as np
import xarray as xr
from numpy.typing import ArrayLike

from grokstore.stats._arguments import REPEATS, Columns, Dims, Direction, Floats, Ints, tail
from grokstore.stats._brackets import Brackets, known
from grokstore.stats._notes import joined, note_where
from grokstore.stats._ranks import MannWhitney, midrank_p
from grokstore.stats._sides import Sides, select_sides
from grokstore.stats._sources import Source
from grokstore.stats._times import Times

Strata = list[tuple[Brackets, Brackets]]
"""The runs of a and of b, in each stratum that has both."""
_ESTIMATES = ("ratio_min", "ratio_max", "ratio_lo", "ratio_hi", "p", "a_faster")
_COUNTS = ("a_wins", "b_wins", "pairs")


def compare(
    cube: xr.Dataset,
    a: Hashable,
    b: Hashable,
    *,
    along: str = "config",
    within: str | Sequence[Hashable] | None = None,
    dim: Dims = REPEATS,
    threshold: ArrayLike | None = None,
    horizon: ArrayLike | None = None,
    variable: str = "test_acc",
    direction: Direction = None,
    level: float = 0.95,
) -> xr.Dataset:
    """How many times as long `a` takes to cross as `b`, with an exact interval and an exact p-value.

    Everything is taken over the pairs of one run of `a` and one of `b`, as in the Mann–Whitney test and the
    Hodges–Lehmann estimate. Runs that have not crossed, are paused, or were evaluated on other grids all
    count, for as much as is known of them. The interval assumes that one multiplier separates the two sides.
    Three seeds a side cannot give p below 0.1.

    Args:
        cube: A store's cube, a selection from one, a Dataset of metrics along `epoch`, or a result of
            `first_crossing` or `grokking_delay`.
        a: The first label. A config may go by its own name, such as "adam" for "adam,alpha=0.3".
        b: The label to compare it with.
        along: The dimension, setting or param that has both labels.
        within: Dimensions, settings or params whose values are strata. Runs are paired only within a stratum,
            and the result is one for all strata. Without it, pooling anything but repeats is refused.
        dim: The dimensions along which runs repeat.
        threshold: The level that a crossing passes, by default the group's. A list becomes a dimension.
        horizon: The last epoch that counts, by default as in `summary`. A list becomes a dimension.
        variable: The metric to read.
        direction: As in `first_crossing`.
        level: The confidence level.

    Returns:
        A Dataset with these variables.

        - `ratio`: the median of the pairs' ratios of times. Above 1, `a` is slower. NaN if runs that have not
          crossed could move it; `ratio_min` and `ratio_max` are then the least and the most that it can be.
        - `ratio_lo`, `ratio_hi`: its open interval. It is 0 to infinity with too few runs.
        - `p`: the two-sided p-value that neither is faster. It is the exact permutation test of the midranks
          if all runs were decided on one grid. Otherwise it counts only the pairs whose order is certain.
        - `a_faster`: the chance that a run of `a` crosses before one of `b`, with a tie as half. NaN unless
          all runs were decided on one grid.
        - `a_wins`, `b_wins`, `pairs`: the pairs in which each is surely faster, and all of them.
        - `runs_a`, `runs_b`, `crossings_a`, `crossings_b`: the runs of each side, and the crossings seen.
        - `horizon`, `horizon_inferred`, `independent`, `note`: as in `summary`.

    Examples:
        >>> cube = grokstore.example().cube(group="frequencies")
        >>> result = stats.compare(cube, "sphere", "sphere-fourier")
        >>> [round(result[name].item(), 4) for name in ("ratio_lo", "ratio", "ratio_hi", "p")]
        [1.0, 1.6667, 3.5, 0.0036]
    """
    source = Source.of(cube, None, threshold, variable, direction)
    side_chance = tail(level)

    def compute(times: Times, horizon: float | None) -> xr.Dataset:
        sides = Sides.of(times, along, dim, horizon, within, ranked=True)
        return sides.pooled.pools.cells.dataset(_columns(sides, side_chance))

    result = source.selected(select_sides(source.data, a, b, along)).compute(horizon, compute)
    return result.assign_attrs(a=a, b=b, level=level)


def _columns(sides: Sides, side_chance: float) -> Columns:
    pooled = sides.pooled
    pools = pooled.pools
    brackets = pooled.brackets
    rankable = ~pools.any(brackets.undecided | brackets.untimed) & ~sides.unlike
    found: Columns = {name: np.full(len(pools), np.nan) for name in _ESTIMATES}
    found |= {name: np.zeros(len(pools), int) for name in _COUNTS}
    compared = np.zeros(len(pools), int)
    for pool, rows in enumerate(pools):
        if strata := _strata(sides, rows):
            compared[pool] = sum(len(a) + len(b) for a, b in strata)
            for name, value in _compare(strata, rankable[pool], side_chance).items():
                found[name][pool] = value
    for name in ("ratio_lo", "ratio_hi", "p"):
        found[name] = pooled.if_independent(found[name])
    ratio = known(found["ratio_min"], found["ratio_max"])
    censored = pools.any(~brackets.crossed & ~brackets.undecided)
    notes = [
        *sides.notes(),
        note_where(sides.both & (compared < pools.sizes), "strata that have only one side are left out"),
        note_where(
            np.isnan(ratio) & (compared > 0) & censored, "too many runs did not cross to fix the ratio"
        ),
        note_where(sides.unlike, "the runs were evaluated at different epochs, so p counts only sure wins"),
    ]
    return {
        "ratio": ratio,
        **found,
        "crossings_a": sides.a.count(brackets.crossed),
        "crossings_b": sides.b.count(brackets.crossed),
        **sides.context(),
        "note": joined(notes),
    }


def _strata(sides: Sides, rows: Ints) -> Strata:
    strata = []
    for number in np.unique(sides.stratum[rows]):
        own = rows[sides.stratum[rows] == number]
        a = sides.pooled.brackets[own[sides.side[own] == 0]]
        b = sides.pooled.brackets[own[sides.side[own] == 1]]
        if len(a) and len(b):
            strata.append((a, b))
    return strata


def _compare(strata: Strata, rankable: bool, side_chance: float) -> dict[str, float]:
    """The variables of one comparison."""
    null = MannWhitney(tuple((len(a), len(b)) for a, b in strata))
    pairs = null.pairs
    depth = null.depth(side_chance)
    a_wins = sum(_wins(a, b) for a, b in strata)
    b_wins = sum(_wins(b, a) for a, b in strata)
    least = _Ratios([(a.earliest, b.upper) for a, b in strata], undefined=0)
    most = _Ratios([(a.upper, b.earliest) for a, b in strata], undefined=math.inf)
    lowest = _Ratios([(a.lower, b.upper) for a, b in strata], undefined=0)
    highest = _Ratios([(a.upper, b.lower) for a, b in strata], undefined=math.inf)
    if rankable:
        p = midrank_p([(a.upper, b.upper) for a, b in strata])
    else:
        p = min(1, 2 * null.cdf(pairs - max(a_wins, b_wins)))
    return {
        "ratio_min": least.median(),
        "ratio_max": most.median(),
        "ratio_lo": lowest.smallest(depth) if depth else 0,
        "ratio_hi": highest.smallest(pairs + 1 - depth) if depth else math.inf,
        "p": p,
        "a_faster": (pairs + a_wins - b_wins) / (2 * pairs) if rankable else math.nan,
        "a_wins": a_wins,
        "b_wins": b_wins,
        "pairs": pairs,
    }


def _wins(first: Brackets, second: Brackets) -> int:
    """The pairs in which the run of `first` surely crossed before that of `second`."""
    # A time that is known exactly, such as a crossing at epoch 0, does not lose to its equal.
    after = np.where(second.lower == second.upper, np.nextafter(second.lower, -np.inf), second.lower)
    return int(np.sort(first.upper).searchsorted(after, "right").sum())


class _Ratios:
    """Every ratio of a numerator to a denominator of its stratum, in order. Equal times go together."""

    def __init__(self, strata: list[tuple[Floats, Floats]], undefined: float) -> None:
        """`undefined` stands for 0/0: the end that keeps a bound safe."""
        ratios = []
        counts = []
        for numerators, denominators in strata:
            top, top_counts = np.unique(numerators, return_counts=True)
            bottom, bottom_counts = np.unique(denominators, return_counts=True)
            with np.errstate(divide="ignore", invalid="ignore"):
                ratios.append(np.divide.outer(top, bottom).ravel())
            counts.append(np.outer(top_counts, bottom_counts).ravel())
        values = np.concatenate(ratios)
        values[np.isnan(values)] = undefined
        order = np.argsort(values)
        self._values = values[order]
        self._ranks = np.cumsum(np.concatenate(counts)[order])
        self._undefined = undefined

    def smallest(self, rank: int) -> float:
        """The rank-th smallest, counted from 1."""
        return float(self._values[self._ranks.searchsorted(rank)])

    def median(self) -> float:
        """The median ratio. Two middle values give their geometric mean."""
        pairs = int(self._ranks[-1])
        below = self.smallest((pairs + 1) // 2)
        above = self.smallest(pairs // 2 + 1)
        if below == above:
            return below
        return self._undefined if (below, above) == (0, math.inf) else math.sqrt(below * above)
