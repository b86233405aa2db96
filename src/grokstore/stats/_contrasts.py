"""Two independent samples, compared by their means. A result is `a` less `b`, or `a` over `b`."""

from collections.abc import Hashable

import numpy as np
import xarray as xr
from numpy.typing import ArrayLike

from grokstore.stats._arguments import (
    REPEATS,
    Columns,
    Dims,
    Direction,
    Flags,
    Floats,
    Interval,
    check_choice,
    normal_quantile,
    tail,
)
from grokstore.stats._brackets import known
from grokstore.stats._conditional import conditional_mean
from grokstore.stats._grids import UNLIKE_GRIDS
from grokstore.stats._notes import joined, note_where
from grokstore.stats._permutation import two_sample_p
from grokstore.stats._restricted import restricted_mean
from grokstore.stats._sides import Sides, select_sides
from grokstore.stats._sources import Source, without_event
from grokstore.stats._times import Times

_CONTRASTS = ("difference", "ratio", "lost_ratio")


def rmst_contrast(
    time: xr.Dataset | xr.DataArray,
    event: xr.DataArray | Hashable = None,
    a: Hashable = None,
    b: Hashable = None,
    horizon: ArrayLike | None = None,
    dim: Dims = REPEATS,
    *,
    along: str = "config",
    level: float = 0.95,
    interval: Interval = "bounded",
    threshold: ArrayLike | None = None,
    variable: str = "test_acc",
    direction: Direction = None,
) -> xr.Dataset:
    """The RMST of `a` against that of `b`, as two independent samples.

    Call it as `rmst_contrast(cube, a, b)` or as `rmst_contrast(time, event, a, b)`. Any valid interval for a
    mean is wide at ten seeds, so `compare` says more.

    Args:
        time: A cube; a result of `first_crossing` or `grokking_delay`; or crossing and censoring times.
        event: With an array of times, 1 for a crossing and 0 for a censored run.
        a: The first label.
        b: The label to compare it with.
        horizon: The last epoch that counts, by default the shortest on either side. A list becomes a
            dimension.
        dim: The dimensions to reduce.
        along: The dimension, setting or param that has both labels.
        level: The confidence level.
        interval: "bounded" joins the two sides' bounded intervals, and gives the permutation test of the
            difference. Its null is that both sides have one distribution, so judge the means by the interval.
            "normal" gives the large-sample intervals and p-values of R's survRM2.
        threshold: For a cube, as in `summary`.
        variable: For a cube, the metric to read.
        direction: For a cube, as in `first_crossing`.

    Returns:
        A Dataset with these variables.

        - `difference`: RMST(a) − RMST(b).
        - `ratio`: RMST(a) / RMST(b).
        - `lost_ratio`: the ratio of horizon − RMST, which is the mean time spent after the crossing.
        - Each of the three again with `_lo`, `_hi` and `_p` added: its interval and two-sided p-value. And
          with `_min` and `_max`: its bounds, for when it is NaN because a run is undecided or the grids
          differ.
        - `rmst_a`, `rmst_b`, `runs_a`, `runs_b`, `extrapolated`: as in `rmst`.
        - `horizon`, `horizon_inferred`, `independent`, `note`: as in `summary`.

    Examples:
        >>> cube = grokstore.example().cube(group="depth", depth=1)
        >>> round(stats.rmst_contrast(cube, "baseline", "sphere-fourier").difference.item())
        46780
    """
    event, a, b = without_event(time, event, a, b)
    source = Source.of(time, event, threshold, variable, direction)
    check_choice("interval", interval, "bounded", "normal")
    each_level = 1 - tail(level)  # two intervals that each miss half as often hold together

    def compute(times: Times, horizon: float | None) -> xr.Dataset:
        sides = Sides.of(times, along, dim, horizon)
        pooled = sides.pooled
        horizons = pooled.horizon
        brackets = pooled.brackets.blurred(sides.unlike[pooled.pools.owner])
        first = restricted_mean(pooled, sides.a, brackets, each_level, interval)
        second = restricted_mean(pooled, sides.b, brackets, each_level, interval)
        estimates = _contrasts(first["rmst"], second["rmst"], horizons)
        extremes = _spans(first, second, "min", "max", horizons)
        if interval == "bounded":
            p = _permutation_p(sides, ~np.isnan(estimates["difference"]))
            intervals = _spans(first, second, "lo", "hi", horizons) | {f"{name}_p": p for name in _CONTRASTS}
        else:
            intervals = _normal_intervals(first, second, horizons, level)
        columns = {name: np.where(np.isfinite(values), values, np.nan) for name, values in estimates.items()}
        columns |= intervals | extremes | {"rmst_a": first["rmst"], "rmst_b": second["rmst"]}
        columns["extrapolated"] = first["extrapolated"] | second["extrapolated"]
        columns |= sides.context()
        columns["note"] = joined([*sides.notes(), note_where(sides.unlike, UNLIKE_GRIDS)])
        return pooled.pools.cells.dataset(columns)

    result = source.selected(select_sides(source.data, a, b, along)).compute(horizon, compute)
    return result.assign_attrs(a=a, b=b, level=level, interval=interval)


@np.errstate(divide="ignore", invalid="ignore")
def _contrasts(a: Floats, b: Floats, horizon: Floats) -> Columns:
    return {"difference": a - b, "ratio": a / b, "lost_ratio": (horizon - a) / (horizon - b)}


def _spans(a: Columns, b: Columns, low: str, high: str, horizon: Floats) -> Columns:
    """The range of each contrast, given the range from `low` to `high` of each side's RMST."""
    a_faster = _contrasts(a[low], b[high], horizon)
    b_faster = _contrasts(a[high], b[low], horizon)
    spans = {}
    for name in _CONTRASTS:
        falls_with_a = name == "lost_ratio"
        spans[f"{name}_{low}"] = (b_faster if falls_with_a else a_faster)[name]
        spans[f"{name}_{high}"] = (a_faster if falls_with_a else b_faster)[name]
    return spans


def _permutation_p(sides: Sides, decided: Flags) -> Floats:
    restricted = sides.pooled.brackets.latest_restricted
    p = np.full(len(decided), np.nan)
    for pool, (a, b) in enumerate(zip(sides.a, sides.b, strict=True)):
        if decided[pool] and sides.pooled.independent[pool]:
            p[pool] = two_sample_p(restricted[a], restricted[b])
    return p


@np.errstate(divide="ignore", invalid="ignore")
def _normal_intervals(a: Columns, b: Columns, horizon: Floats, level: float) -> Columns:
    """Wald intervals and p-values, for the ratios on the log scale."""
    from scipy.special import ndtr

    z = normal_quantile(level)
    estimates = _contrasts(a["rmst"], b["rmst"], horizon)
    errors = {
        "difference": np.hypot(a["se"], b["se"]),
        "ratio": np.hypot(a["se"] / a["rmst"], b["se"] / b["rmst"]),
        "lost_ratio": np.hypot(a["se"] / (horizon - a["rmst"]), b["se"] / (horizon - b["rmst"])),
    }
    columns = {}
    for name, se in errors.items():
        centre = estimates[name] if name == "difference" else np.log(estimates[name])
        for end, value in (("lo", centre - z * se), ("hi", centre + z * se)):
            columns[f"{name}_{end}"] = value if name == "difference" else np.exp(value)
        columns[f"{name}_p"] = 2 * ndtr(-np.abs(centre) / np.where(se > 0, se, np.nan))
    return columns


def conditional_ratio(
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
    """The mean crossing time of `a` over that of `b`, each among its runs that crossed by the horizon.

    Table 1 of the paper is this for "N0C0T0W1" against "N1C0T0W1", and likewise for the other C and T.

    Args:
        cube: A store's cube, a selection from one, or a Dataset of metrics along `epoch`.
        a: The first label.
        b: The label to compare it with.
        threshold: The level that a crossing passes, by default the group's. A list becomes a dimension.
        horizon: The last epoch that counts, by default the shortest on either side. A list becomes a
            dimension.
        dim: The dimensions to reduce.
        along: The dimension, setting or param that has both labels.
        variable: The metric to read.
        direction: As in `first_crossing`.

    Returns:
        A Dataset with these variables.

        - `ratio`: NaN unless both sides have a crossing, all runs are decided and they share a grid.
        - `ratio_min`, `ratio_max`: the least and the most that it can be.
        - `mean_a`, `sd_a`, `crossings_a`, `undecided_a`, `runs_a`, and the same for `b`: as in `summary`.
        - `horizon`, `horizon_inferred`, `independent`, `note`: as in `summary`.

    Examples:
        >>> cube = grokstore.example().cube(group="depth", depth=1)
        >>> round(stats.conditional_ratio(cube, "baseline", "sphere-fourier").ratio.item(), 1)
        57.7
    """
    source = Source.of(cube, None, threshold, variable, direction)

    def compute(times: Times, horizon: float | None) -> xr.Dataset:
        sides = Sides.of(times, along, dim, horizon)
        brackets = sides.pooled.brackets
        blurred = brackets.blurred(sides.unlike[sides.pooled.pools.owner])
        first = conditional_mean(sides.a, blurred)
        second = conditional_mean(sides.b, blurred)
        with np.errstate(divide="ignore", invalid="ignore"):
            least = first["min"] / second["max"]
            most = first["max"] / second["min"]
        settled = ~np.isnan(first["mean"]) & (second["mean"] > 0)
        columns = {
            "ratio": np.where(settled, known(least, most), np.nan),
            "ratio_min": least,
            "ratio_max": most,
        }
        for name, pools in (("a", sides.a), ("b", sides.b)):
            own = conditional_mean(pools, brackets)
            columns[f"mean_{name}"] = own["mean"]
            columns[f"sd_{name}"] = own["sd"]
            columns[f"crossings_{name}"] = pools.count(brackets.crossed)
            columns[f"undecided_{name}"] = pools.count(brackets.undecided)
        none_crossed = (columns["crossings_a"] == 0) | (columns["crossings_b"] == 0)
        notes = [note_where(none_crossed, "one side has no crossing"), *sides.pooled.open_notes()]
        columns |= sides.context()
        columns["note"] = joined([*notes, note_where(sides.unlike, UNLIKE_GRIDS)])
        return sides.pooled.pools.cells.dataset(columns)

    result = source.selected(select_sides(source.data, a, b, along)).compute(horizon, compute)
    return result.assign_attrs(a=a, b=b)
