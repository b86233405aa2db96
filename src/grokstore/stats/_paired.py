"""Two configs, compared on matched seeds and partitions. A result is always `a` less `b`."""

from collections.abc import Hashable

import numpy as np
import xarray as xr
from numpy.typing import ArrayLike

from grokstore.stats._accuracy import PENDING
from grokstore.stats._arguments import REPEATS, Dims, Direction, reduced
from grokstore.stats._crossed import (
    DESIGN,
    PENDING_NOTE,
    REPLICATES,
    Designs,
    known_and_pending,
    mean_columns,
    sign_flip_column,
)
from grokstore.stats._matched import Matched, PairedInterval, both_sides, full_design, pair, too_few
from grokstore.stats._measurements import Measurements
from grokstore.stats._notes import joined, note_where
from grokstore.stats._persistence import persistent
from grokstore.stats._runs import Runs
from grokstore.stats._sources import Source
from grokstore.stats._times import Times, are_times, events_of
from grokstore.stats._watch import Watch, over_thresholds_and_horizons

_ABSENT = "pairs that lack a run are left out"


def paired_advantage(
    cube: xr.Dataset,
    a: Hashable,
    b: Hashable,
    *,
    threshold: ArrayLike | None = None,
    horizon: ArrayLike | None = None,
    dims: Dims = DESIGN,
    along: str = "config",
    level: float = 0.95,
    interval: PairedInterval = "bounded",
    replicates: int = REPLICATES,
    seed: int = 0,
    variable: str = "test_acc",
    direction: Direction = None,
) -> xr.Dataset:
    """The mean of min(T_a, horizon) − min(T_b, horizon) over matched runs. It is positive when `b` is faster.

    The paper's is `paired_advantage(cube, "baseline", "sphere-fourier", interval="bootstrap")`. Pass
    `dims="seed"` for intervals within each partition.

    Args:
        cube: A store's cube, a selection from one, or a Dataset of metrics along `epoch`.
        a: The first label.
        b: The label to compare it with.
        threshold: The level that a crossing passes, by default the group's. A list becomes a dimension.
        horizon: The last epoch that counts, by default the shortest on either side. A list becomes a
            dimension.
        dims: The one or two crossed dimensions to reduce.
        along: The dimension that has both labels.
        level: The confidence level.
        interval: Which interval is `lo` and `hi`: "bounded", "bootstrap" or "welch". Only the first holds its
            level at few seeds, or when few runs cross.
        replicates: The number of bootstrap samples.
        seed: The bootstrap's random seed.
        variable: The metric to read.
        direction: As in `first_crossing`.

    Returns:
        A Dataset with these variables.

        - `estimate`, `sd`: the mean and sample SD of the differences. NaN while a run is undecided, or if the
          grids differ; `estimate_min` and `estimate_max` then bound the mean.
        - `lo`, `hi`: the interval. All three are also there as `bounded_lo`, `bootstrap_lo`, `welch_lo` and
          so on, as `crossed_bootstrap` defines them. The bounded one exists for undecided runs too.
        - `p`: the two-sided p-value, from flipping the differences' signs, that the two configs' times have
          one distribution. It can be small where the means are equal, so judge those by the interval. In a
          crossed design it flips whole partitions, and whole seeds, and is the larger of the two.
        - `pairs`: the pairs in which both restricted times are known.
        - `missing_pairs`: the rest of the design. One with an absent run is left out.
        - `crossings_a`, `crossings_b`: the crossings among the pairs.
        - `few_crossings`: on one side fewer than ten runs and fewer than half crossed.
        - `by_partition`, `pairs_by_partition`: the mean and the number of pairs within each partition.
        - `difference`, `missing`: each pair's value, and whether it is one of the missing.
        - `horizon`, `horizon_inferred`, `note`: as in `summary`.

    Examples:
        >>> cube = grokstore.example().cube(group="frequencies")
        >>> round(stats.paired_advantage(cube, "sphere", "sphere-fourier").estimate.item())
        580
    """
    source = Source.of(cube, None, threshold, variable, direction)

    def compute(times: Times, horizon: float | None) -> xr.Dataset:
        return _advantage(Matched.of(times, along, dims, horizon), level, interval, replicates, seed)

    result = source.selected(pair(source.data, a, b, along)).compute(horizon, compute)
    return result.set_coords(PENDING).assign_attrs(a=a, b=b)


def _advantage(
    matched: Matched, level: float, interval: PairedInterval, replicates: int, seed: int
) -> xr.Dataset:
    brackets = matched.brackets
    least, most = matched.difference_bounds(brackets.latest_restricted)
    known = least == most
    pending = least < most
    difference = least.where(known)
    missing = matched.design & ~known
    pairs = known.sum(matched.dims)
    crossings_a, crossings_b = ((side & known).sum(matched.dims) for side in matched.sides(brackets.crossed))
    seeds = [name for name in matched.dims if name != "partition"]
    incomplete = (missing & ~pending).any(matched.dims)
    result = matched.mean(least, most, level, interval, replicates, seed)
    return result.assign(
        pairs=pairs,
        missing_pairs=missing.sum(matched.dims),
        crossings_a=crossings_a,
        crossings_b=crossings_b,
        few_crossings=too_few(crossings_a, pairs) | too_few(crossings_b, pairs),
        by_partition=difference.mean(seeds).where(~pending.any(seeds)),
        pairs_by_partition=known.sum(seeds),
        difference=difference,
        missing=missing,
        pending=pending,
    ).assign(matched.context(incomplete, _ABSENT, matched.time_notes()))


def matched_endpoints(
    cube: xr.Dataset,
    a: Hashable,
    b: Hashable,
    *,
    threshold: ArrayLike | None = None,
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
        threshold: The level that a crossing passes, by default the group's. A list becomes a dimension.
        horizon: The last epoch that counts, by default the shortest on either side. A list becomes a
            dimension.
        dim: The dimensions to reduce.
        along: The dimension that has both labels.
        variable: The metric to read.
        direction: As in `first_crossing`.

    Returns:
        A Dataset with these variables.

        - `both`, `only_a`, `only_b`, `neither`, `pairs`: the four counts and their total.
        - `missing_pairs`: the pairs in which a run is absent or ended before the horizon. Each count can
          still rise by as many.
        - `horizon`, `horizon_inferred`, `note`: as in `summary`.

    Examples:
        >>> curves = [[[0.1, 0.99, 0.99]], [[0.1, 0.99, 0.5]]]
        >>> labels = {"config": ["steady", "shaky"], "epoch": [0, 100, 200]}
        >>> cube = xr.Dataset({"test_acc": (("config", "seed", "epoch"), curves)}, labels)
        >>> stats.matched_endpoints(cube, "steady", "shaky").only_a.item()
        1
    """
    series = Measurements.of(Runs(pair(cube, a, b, along)), variable, direction)

    def compute(watch: Watch, horizon: float | None) -> xr.Dataset:
        matched = Matched.of(Times.of(watch), along, dim, horizon)
        first, second = matched.sides(persistent(watch, matched.pooled.brackets.horizon))
        known = first.notnull() & second.notnull()
        flags = {
            "both": (first == 1) & (second == 1),
            "only_a": (first == 1) & (second == 0),
            "only_b": (first == 0) & (second == 1),
            "neither": (first == 0) & (second == 0),
            "pairs": known,
            "missing_pairs": matched.design & ~known,
        }
        counts = xr.Dataset({name: flag.sum(matched.dims) for name, flag in flags.items()})
        uncounted = "pairs in which a run is absent or ended before the horizon are not counted"
        return counts.assign(matched.context(counts["missing_pairs"] > 0, uncounted, []))

    return over_thresholds_and_horizons(series, threshold, direction, horizon, compute).assign_attrs(a=a, b=b)


def matched_difference(
    values: xr.DataArray | xr.Dataset,
    a: Hashable,
    b: Hashable,
    *,
    dim: Dims = "seed",
    along: str = "config",
    level: float = 0.95,
    threshold: ArrayLike | None = None,
    variable: str = "test_acc",
    direction: Direction = None,
) -> xr.Dataset:
    """Any value of `a` less that of `b`, seed by seed, such as their effective dimensionality.

    Args:
        values: The values, with NaN where one is missing. A cube stands for its crossing times.
        a: The first label.
        b: The label to compare it with.
        dim: The one or two crossed dimensions to reduce.
        along: The dimension that has both labels.
        level: The confidence level.
        threshold: For a cube, as in `summary`.
        variable: For a cube, the metric to read.
        direction: For a cube, as in `first_crossing`.

    Returns:
        A Dataset with these variables.

        - `estimate`, `sd`: the mean and sample SD of the differences. NaN if a value waits on an unfinished
          run, or is the time of a run that did not cross. For times, `estimate_min` and `estimate_max` bound
          it.
        - `lo`, `hi`: the paired t interval, or Welch's for seeds crossed with partitions. For crossing times
          and delays, the bounded interval of `paired_advantage`.
        - `p`: as in `paired_advantage`.
        - `pairs`, `missing_pairs`: the pairs with both values, and the rest of the design.
        - `difference`: each pair's value.
        - `note`: as in `summary`.

    Examples:
        >>> cube = grokstore.example().cube(group="depth", depth=1)
        >>> best = stats.accuracy(cube).best
        >>> round(stats.matched_difference(best, "baseline", "sphere-fourier").estimate.item(), 2)
        -0.45
    """
    if isinstance(values, xr.DataArray) and not are_times(values):
        result = _value_difference(pair(values, a, b, along), along, dim, level)
    else:
        event = events_of(values) if isinstance(values, xr.DataArray) else None
        source = Source.of(values, event, threshold, variable, direction)
        result = source.selected(pair(source.data, a, b, along)).compute(
            None, lambda times, _: _time_difference(Matched.of(times, along, dim, None), level)
        )
    return result.set_coords(PENDING).assign_attrs(a=a, b=b, level=level)


def _value_difference(both: xr.DataArray, along: str, dim: Dims, level: float) -> xr.Dataset:
    values, waiting = known_and_pending(both, restricted=False)
    first, second = both_sides(values, along)
    present_a, present_b = both_sides(values.notnull() | waiting, along)
    difference = first - second
    known = difference.notnull()
    pending = present_a & present_b & ~known
    dims = reduced(dim, difference.dims, difference)
    missing = (full_design(present_a | present_b, dims) & ~known).sum(dims)

    designs = Designs(present_a | present_b, dims)
    unfinished = designs.any(pending)
    tables = np.where(unfinished[:, None, None], np.nan, designs.tables(difference))
    means = mean_columns(tables, level)
    incomplete = ~unfinished & (designs.cells.gather(missing) > 0)
    columns = {
        "estimate": means["estimate"],
        "sd": means["sd"],
        "lo": means["welch_lo"],
        "hi": means["welch_hi"],
        "p": sign_flip_column(tables),
        "note": joined([note_where(unfinished, PENDING_NOTE), note_where(incomplete, _ABSENT)]),
    }
    result = designs.cells.dataset(columns)
    return result.assign(pairs=known.sum(dims), missing_pairs=missing, difference=difference, pending=pending)


def _time_difference(matched: Matched, level: float) -> xr.Dataset:
    """The difference of the times themselves, which a run that did not cross leaves open."""
    brackets = matched.brackets
    least, most = matched.difference_bounds(brackets.upper)
    known = least == most
    pending = least < most
    settled = ~pending.any(matched.dims)
    missing = matched.design & ~known
    restricted = _advantage(matched, level, "bounded", 1, 0)[["estimate", "sd", "lo", "hi", "p"]].where(
        settled
    )
    paired = least.count(matched.dims)
    censored = matched.pooled.pools.any(~brackets.crossed & ~brackets.undecided)
    advice = note_where(censored, "some runs did not cross, so their times have no mean: use compare")
    context = matched.context(
        (missing & ~pending).any(matched.dims), _ABSENT, [*matched.time_notes(), advice]
    )
    return restricted.assign(
        estimate_min=least.sum(matched.dims) / paired.where(paired > 0),
        estimate_max=most.sum(matched.dims) / paired.where(paired > 0),
        pairs=known.sum(matched.dims),
        missing_pairs=missing.sum(matched.dims),
        difference=least.where(known),
        pending=pending,
        note=context["note"],
    )
