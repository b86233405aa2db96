"""Two configs, compared on matched seeds and partitions. A result is always `a` less `b`, or `a` over `b`."""

import itertools
from collections.abc import Hashable

import numpy as np
import xarray as xr
from numpy.typing import ArrayLike

from grokstore.stats._arguments import (
    REPEATS,
    Dims,
    Direction,
    Floats,
    each_setting,
    pair,
    reduced,
    tail,
    warn,
)
from grokstore.stats._bootstrap import DESIGN, REPLICATES, crossed_mean
from grokstore.stats._persistence import persistent
from grokstore.stats._resolution import are_times, check_resolution, restricted_times
from grokstore.stats._runs import Measurements, Runs
from grokstore.stats._sparse import Cells, Pools

MIN_CROSSINGS = 10


class Matched:
    """Runs that are matched across the dimension `along`, and repeated over `dim`."""

    def __init__(self, cube: xr.Dataset, along: str, dim: Dims) -> None:
        self.runs, self.along = Runs(cube), along
        self.dims = reduced(dim, [name for name in self.runs.cells.sizes if name != along], cube)
        self.pools: Pools = self.runs.cells.pool([along, *self.dims])
        self.design = _design(self.grid(np.ones(len(self.runs), bool)).any(along), self.dims)

    def grid(self, values: np.ndarray) -> xr.DataArray:
        return self.runs.cells.dataset({"values": values})["values"]

    def sides(self, values: np.ndarray) -> tuple[xr.DataArray, xr.DataArray]:
        return _sides(self.grid(values), self.along)

    def limits(
        self, test: Measurements, threshold: float, horizon: float | None, *, timed: bool = True
    ) -> tuple[Floats, dict[str, xr.Variable]]:
        """The horizon of each run, and the variables that show it for each comparison.

        A comparison is `timed` if it is of crossings, and not of how runs end.
        """
        crossing = test.crossing(threshold)
        horizons = test.horizons(self.pools, horizon, crossing, to_the_end=not timed)
        limit = horizons["horizon"][self.pools.owner]
        if timed:
            step = np.where(crossing <= limit, test.resolution(threshold), np.nan)
            check_resolution(self.pools, self.runs.cells.index[self.along], crossing, step)
        return limit, {name: self.pools.cells.scatter(values) for name, values in horizons.items()}


def _sides(values: xr.DataArray, along: str) -> tuple[xr.DataArray, xr.DataArray]:
    return values.isel({along: 0}, drop=True), values.isel({along: 1}, drop=True)


def _design(present: xr.DataArray, dims: list[Hashable]) -> xr.DataArray:
    """The cells that should be filled: every combination of the labels that are used at all."""
    design = xr.ones_like(present) & present.any(dims)
    for dim in dims:
        design = design & present.any([other for other in dims if other != dim])
    return design


def _report_missing(result: xr.Dataset) -> xr.Dataset:
    # Where no pair exists at all the result is NaN, which says as much by itself.
    if (result["missing_pairs"].where(result["pairs"] > 0) > 0).any():
        warn(
            "some pairs lack a run, or one that was watched long enough, and are left out; fast runs finish "
            "first, so the rest may not be typical: see `missing_pairs`"
        )
    return result


def spans(horizon: xr.Variable) -> tuple[xr.DataArray, xr.DataArray]:
    """The bounds of a difference between restricted times."""
    return -xr.DataArray(horizon), xr.DataArray(horizon)


def too_few(crossings: xr.DataArray, runs: xr.DataArray) -> xr.DataArray:
    """Whether restricted times are so often the horizon that intervals on them fail."""
    return (crossings < MIN_CROSSINGS) & (2 * crossings < runs)


def paired_advantage(
    cube: xr.Dataset,
    a: Hashable,
    b: Hashable,
    *,
    threshold: ArrayLike = 0.95,
    horizon: ArrayLike | None = None,
    dims: Dims = DESIGN,
    along: str = "config",
    level: float = 0.95,
    replicates: int = REPLICATES,
    seed: int = 0,
    variable: str = "test_acc",
    direction: Direction = None,
) -> xr.Dataset:
    """min(T_a, horizon) − min(T_b, horizon) over matched runs, which is positive when `b` is faster.

    The paper's is `paired_advantage(cube, "baseline", "sphere-fourier")`. The horizon defaults to the
    shortest on either side. Pass `dims="seed"` for intervals within each partition.

    Args:
        cube: A store's cube, a selection from one, or a Dataset of metrics along `epoch`.
        a: The first label.
        b: The label to compare it with.
        threshold: The level that a crossing passes. A list becomes a dimension.
        horizon: The last epoch that counts. A list becomes a dimension.
        dims: The one or two crossed dimensions to reduce.
        along: The dimension that has both labels.
        level: The confidence level.
        replicates: The number of bootstrap samples.
        seed: The bootstrap's random seed.
        variable: The metric to read.
        direction: As in `first_crossing`.

    Returns:
        A Dataset with these variables.

        - `estimate`, `sd`, `lo`, `hi`, `welch_lo`, `welch_hi`, `bounded_lo`, `bounded_hi`: as in
          `crossed_bootstrap`, with bounds of ± the horizon.
        - `pairs`: the pairs in which both restricted times are known.
        - `missing_pairs`: the rest of the design, where a run is absent or undecided. They draw a warning.
        - `crossings_a`, `crossings_b`: the crossings among the pairs.
        - `few_crossings`: on one side fewer than ten runs and fewer than half crossed, so only the bounded
          interval holds. It draws a warning.
        - `by_partition`, `pairs_by_partition`: the mean and the number of pairs within each partition.
        - `difference`, `missing`: each pair's value, and whether it is one of the missing.
        - `horizon`, `horizon_inferred`: as in `summary`.

    Examples:
        >>> cube = grokstore.example().cube(group="frequencies")
        >>> round(stats.paired_advantage(cube, "sphere", "sphere-fourier").estimate.item())
        580
    """
    matched = Matched(pair(cube, a, b, along), along, dims)
    test = matched.runs.watch(variable, threshold, direction)
    within = [name for name in matched.dims if name != "partition"]

    def compute(threshold: float, horizon: float | None) -> xr.Dataset:
        limit, shown = matched.limits(test, threshold, horizon)
        first, second = matched.sides(test.restricted(threshold, limit))
        difference = first - second
        known = difference.notnull()
        missing = matched.design & ~known
        result = crossed_mean(difference, matched.dims, level, replicates, seed, spans(shown["horizon"]))
        pairs = result["n"]
        crossed = [
            (side & known).sum(matched.dims) for side in matched.sides(test.crossing(threshold) <= limit)
        ]
        result = result.drop_vars(["n", "missing", "ties"]).assign(shown)
        return result.assign(
            pairs=pairs,
            missing_pairs=missing.sum(matched.dims),
            crossings_a=crossed[0],
            crossings_b=crossed[1],
            few_crossings=too_few(crossed[0], pairs) | too_few(crossed[1], pairs),
            by_partition=difference.mean(within),
            pairs_by_partition=known.sum(within),
            difference=difference,
            missing=missing,
        )

    result = _report_missing(each_setting(threshold, horizon, compute))
    if result["few_crossings"].any():
        warn("too few runs cross on one side for any but the bounded interval to hold; see `few_crossings`")
    return result.assign_attrs(a=a, b=b)


def conditional_ratio(
    cube: xr.Dataset,
    a: Hashable,
    b: Hashable,
    *,
    threshold: ArrayLike = 0.95,
    horizon: ArrayLike | None = None,
    dim: Dims = REPEATS,
    along: str = "config",
    variable: str = "test_acc",
    direction: Direction = None,
) -> xr.Dataset:
    """The mean crossing time of `a` over that of `b`, each among its runs that crossed by the horizon.

    Table 1 of the paper is this for "N0C0T0W1" against "N1C0T0W1", and likewise for the other C and T.

    Args:
        cube: A store's cube, a selection from one, or a Dataset of metrics along `epoch`.
        a: The first label.
        b: The label to compare it with.
        threshold: The level that a crossing passes. A list becomes a dimension.
        horizon: The last epoch that counts. A list becomes a dimension.
        dim: The dimensions to reduce.
        along: The dimension that has both labels.
        variable: The metric to read.
        direction: As in `first_crossing`.

    Returns:
        A Dataset with these variables.

        - `ratio`: NaN unless both sides have a crossing.
        - mean_a, sd_a, crossings_a, undecided_a, runs_a, and the same for `b`: as in `summary`.
        - `horizon`, `horizon_inferred`: as in `summary`, by default the shortest on either side.

    Examples:
        >>> cube = grokstore.example().cube(group="depth", depth=1)
        >>> round(stats.conditional_ratio(cube, "baseline", "sphere-fourier").ratio.item(), 1)
        57.7
    """
    matched = Matched(pair(cube, a, b, along), along, dim)
    runs, pools = matched.runs, matched.pools
    test = runs.watch(variable, threshold, direction)

    def compute(threshold: float, horizon: float | None) -> xr.Dataset:
        limit, shown = matched.limits(test, threshold, horizon)
        crossing, undecided = test.crossing(threshold), np.isnan(test.restricted(threshold, limit))
        columns: dict[str, np.ndarray] = {}
        for position, name in enumerate("ab"):
            side = runs.cells.index[along] == position
            crossed = side & (crossing <= limit)
            mean, sd = pools.mean_and_sd(np.where(crossed, crossing, np.nan))
            columns |= {
                f"mean_{name}": mean,
                f"sd_{name}": sd,
                f"crossings_{name}": pools.count(crossed),
                f"undecided_{name}": pools.count(side & undecided),
                f"runs_{name}": pools.count(side),
            }
        ratio = columns["mean_a"] / np.where(columns["mean_b"] > 0, columns["mean_b"], np.nan)
        return pools.cells.dataset({"ratio": ratio, **columns}).assign(shown)

    return each_setting(threshold, horizon, compute).assign_attrs(a=a, b=b)


def matched_endpoints(
    cube: xr.Dataset,
    a: Hashable,
    b: Hashable,
    *,
    threshold: ArrayLike = 0.95,
    horizon: ArrayLike | None = None,
    dim: Dims = REPEATS,
    along: str = "config",
    variable: str = "test_acc",
    direction: Direction = None,
) -> xr.Dataset:
    """Matched pairs of runs, counted by which of the two is above the threshold at the horizon.

    Args:
        cube: A store's cube, a selection from one, or a Dataset of metrics along `epoch`.
        a: The first label.
        b: The label to compare it with.
        threshold: The level that a crossing passes. A list becomes a dimension.
        horizon: The last epoch that counts. A list becomes a dimension.
        dim: The dimensions to reduce.
        along: The dimension that has both labels.
        variable: The metric to read.
        direction: As in `first_crossing`.

    Returns:
        A Dataset with these variables.

        - `both`, `only_a`, `only_b`, `neither`, `pairs`: the four counts and their total.
        - `missing_pairs`: the pairs in which a run is absent or ended before the horizon. They draw a
          warning.
        - `horizon`, `horizon_inferred`: as in `summary`, by default the shortest on either side.

    Examples:
        >>> curves = [[[0.1, 0.99, 0.99]], [[0.1, 0.99, 0.5]]]
        >>> labels = {"config": ["steady", "shaky"], "epoch": [0, 100, 200]}
        >>> cube = xr.Dataset({"test_acc": (("config", "seed", "epoch"), curves)}, labels)
        >>> stats.matched_endpoints(cube, "steady", "shaky").only_a.item()
        1
    """
    matched = Matched(pair(cube, a, b, along), along, dim)
    test = matched.runs.watch(variable, threshold, direction)

    def compute(threshold: float, horizon: float | None) -> xr.Dataset:
        limit, shown = matched.limits(test, threshold, horizon, timed=False)
        first, second = matched.sides(persistent(test, threshold, limit))
        known = first.notnull() & second.notnull()
        outcomes = {"both": (1, 1), "only_a": (1, 0), "only_b": (0, 1), "neither": (0, 0)}
        flags = {name: (first == x) & (second == y) for name, (x, y) in outcomes.items()}
        flags |= {"pairs": known, "missing_pairs": matched.design & ~known}
        return xr.Dataset({name: flag.sum(matched.dims) for name, flag in flags.items()}).assign(shown)

    return _report_missing(each_setting(threshold, horizon, compute)).assign_attrs(a=a, b=b)


def _checked_times(times: xr.DataArray, along: str, dim: Dims) -> xr.DataArray:
    """Crossing times or delays, without any filled empty cell. Warns if they are not comparable."""
    times = restricted_times(times)
    cells = Cells.where(times.reset_coords(drop=True).notnull())
    step = cells.gather(times["resolution"])
    pools = cells.pool([along, *reduced(dim, [name for name in times.dims if name != along], times)])
    check_resolution(pools, cells.index[along], cells.gather(times), step)
    return times


def matched_difference(
    values: xr.DataArray,
    a: Hashable,
    b: Hashable,
    *,
    dim: Dims = "seed",
    along: str = "config",
    level: float = 0.95,
) -> xr.Dataset:
    """Any value of `a` less that of `b`, seed by seed, such as their effective dimensionality.

    Args:
        values: The values, with NaN where one is missing.
        a: The first label.
        b: The label to compare it with.
        dim: The dimensions to reduce.
        along: The dimension that has both labels.
        level: The confidence level.

    Returns:
        A Dataset with these variables.

        - `estimate`, `sd`: the mean and sample SD of the differences.
        - `lo`, `hi`: the paired t interval. For seeds crossed with partitions, give `difference` to
          `crossed_bootstrap` instead.
        - `pairs`, `missing_pairs`: the pairs with both values, and the rest of the design, which draw a
          warning.
        - `difference`: each pair's value.

    Examples:
        >>> cube = grokstore.example().cube(group="depth", depth=1)
        >>> best = stats.accuracy(cube).best
        >>> round(stats.matched_difference(best, "baseline", "sphere-fourier").estimate.item(), 2)
        -0.45
    """
    from scipy.special import stdtrit

    both = pair(values, a, b, along).astype(np.float64)
    if are_times(both):
        both = _checked_times(both, along, dim)
    first, second = _sides(both, along)
    difference = first - second
    dims = reduced(dim, difference.dims, difference)
    known = difference.notnull()
    varying = [known.any(set(dims) - {name}).sum([name]) > 1 for name in dims]
    if any((one & other).any() for one, other in itertools.combinations(varying, 2)):
        warn(
            "these pairs share seeds or partitions, so the interval may be too narrow; use crossed_bootstrap"
        )
    pairs, mean = known.sum(dims), difference.mean(dims)
    freedom = (pairs - 1).where(pairs > 1)
    sd = (((difference - mean) ** 2).sum(dims) / freedom) ** 0.5
    margin = xr.apply_ufunc(stdtrit, freedom, 1 - tail(level)) * sd / pairs**0.5
    result = xr.Dataset(
        {
            "estimate": mean,
            "sd": sd,
            "lo": mean - margin,
            "hi": mean + margin,
            "pairs": pairs,
            "missing_pairs": (_design(first.notnull() | second.notnull(), dims) & ~known).sum(dims),
            "difference": difference,
        }
    )
    return _report_missing(result).assign_attrs(a=a, b=b, level=level)
