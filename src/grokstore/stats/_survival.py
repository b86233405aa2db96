"""Survival analysis of crossing times, as `first_crossing` returns them."""

import math
from collections.abc import Hashable

import numpy as np
import xarray as xr
from numpy.typing import ArrayLike

from grokstore.stats._arguments import (
    REPEATS,
    Dims,
    Interval,
    chosen,
    each_horizon,
    normal_quantile,
    pair,
    warn,
)
from grokstore.stats._bounded import least_share
from grokstore.stats._kaplan_meier import Curves, check_extrapolation, check_independence
from grokstore.stats._resolution import check_resolution
from grokstore.stats._sparse import Cells, check_size

PAPER_HORIZON = 50_000.0
CARRIED = ["horizon", "horizon_inferred", "trajectory_id", "resolution"]


def _lost_censored(time: xr.DataArray, event: xr.DataArray) -> bool:
    """Whether the runs without a time are those that did not cross."""
    if "resolution" not in time.coords or "horizon" not in time.coords:
        return "trajectory_id" not in time.coords and bool((time.isnull() & (event == 0)).any())
    masked, crossed = (
        time.variable.isnull() & time["horizon"].variable.notnull(),
        time["resolution"].notnull(),
    )
    return bool(masked.any() and time.notnull().any() and not (masked & crossed.variable).any())


class _Sample:
    """Times and events, pooled over the dimensions to reduce."""

    def __init__(
        self,
        time: xr.DataArray,
        event: xr.DataArray,
        dim: Dims,
        sides: tuple[Hashable, Hashable, str] | None = None,
    ) -> None:
        if not isinstance(time, xr.DataArray) or not isinstance(event, xr.DataArray):
            raise ValueError("time and event must be DataArrays, such as those that first_crossing returns")
        if set(time.dims) != set(event.dims):
            raise ValueError(f"time has dimensions {time.dims} but event has {event.dims}; select both alike")
        time, event = xr.align(time, event, join="exact", copy=False)
        if sides:
            time, event = pair(time, *sides), pair(event, *sides)
            if dim is not None:
                dim = [sides[2], *([dim] if isinstance(dim, str) else dim)]
        timed = time.drop_vars(CARRIED, errors="ignore").notnull()
        self.from_cube = {"horizon", "trajectory_id"} <= time.coords.keys()
        if self.from_cube:  # the horizon, as a coordinate, stays NaN when an empty cell is filled
            timed = timed & time["horizon"].variable.notnull()
        cells = Cells.where(timed)
        times, events = cells.gather(time).astype(np.float64), cells.gather(event)
        if not np.isin(events, (0, 1)).all():
            raise ValueError(
                "event must be 1 for a crossing or 0 for a censored run wherever there is a time"
            )
        if ((times < 0) | np.isinf(times)).any():
            raise ValueError(
                "time must be finite and not negative; give a censored run its last epoch, and count a "
                "negative delay as none with .clip(min=0)"
            )
        if events.all() and _lost_censored(time, event):
            warn(
                "every run that did not cross has a NaN time, so is left out as an empty cell; if it is "
                "censored, give it the epoch to which it was watched"
            )

        def carried(name: str, default: float | str) -> np.ndarray:
            return cells.gather(time[name]) if name in time.coords else np.full(len(cells), default)

        self.pools = cells.pool(dim)
        self.time, self.event = self.pools.take(times), self.pools.take(events) == 1
        self._own = carried("horizon", PAPER_HORIZON), carried("horizon_inferred", False) == 1
        self._crossing = np.where(events == 1, times, np.nan)
        self._overrun = bool((times > self._own[0]).any())
        self.independent = check_independence(cells, self.pools, carried("trajectory_id", ""))
        self._side = self.pools.take(cells.index[sides[2]]) if sides else None
        if sides:
            check_resolution(self.pools, cells.index[sides[2]], times, carried("resolution", np.nan))

    def context(self, horizon: float | None) -> dict[str, np.ndarray]:
        if horizon is None and self.from_cube and self._overrun:
            warn("some times lie past their own run's horizon, as after a change of units; pass horizon=")
        return self.pools.horizons(horizon, *self._own, self._crossing) | {"independent": self.independent}

    def curves(self, side: int | None = None) -> Curves:
        return Curves(
            self.time if side is None else np.where(self._side == side, self.time, np.nan), self.event
        )


def rmst(
    time: xr.DataArray,
    event: xr.DataArray,
    horizon: ArrayLike | None = None,
    dim: Dims = "seed",
    *,
    level: float = 0.95,
    interval: Interval = "normal",
) -> xr.Dataset:
    """Restricted mean crossing time: the area under the Kaplan–Meier curve up to the horizon.

    With complete runs it is the mean of min(T, horizon). The horizon defaults to that of `summary`, or to
    50,000 for times that do not come from `first_crossing`. A list becomes a dimension.

    Args:
        time: Crossing or censoring times, as from `first_crossing`.
        event: 1 for a crossing and 0 for a censored run.
        horizon: The last epoch that counts. A list becomes a dimension.
        dim: The dimensions to reduce.
        level: The confidence level.
        interval: "normal" or "bounded".

    Returns:
        A Dataset with these variables.

        - `rmst`: NaN where the curve does not reach the horizon, or there is no run.
        - `se`: Greenwood's standard error. NaN when nothing crossed by the horizon, for a single run, and
          where it would be 0 although some runs are undecided.
        - `lo`, `hi`: by default the normal interval from `se`, as in R's survRM2, which is too narrow at ten
          runs. With `interval="bounded"`, Gaffke's, which uses only that a restricted time lies between 0 and
          the horizon. It exists for any runs, and lets an undecided one cross at once or never.
        - `extrapolated`: True, with a warning, where fewer than ten runs that were watched for longer stand
          in for a greater number of undecided ones, which is over a fifth of all; or where they all tie.
        - `note`: why `rmst` is NaN although there are runs, such as "watched only to epoch 1,000 of 50,000".
        - `runs`: how many runs were reduced.
        - `horizon`, `horizon_inferred`: the horizon used, and whether it is only a log's last step.
        - `independent`: False, with a warning, where a trajectory repeats or partitions cross seeds.

    Examples:
        >>> cube = grokstore.example().cube(group="depth", config="baseline", depth=1)
        >>> times = stats.first_crossing(cube)
        >>> result = stats.rmst(times.time, times.event, interval="bounded")
        >>> [round(result[name].item()) for name in ("lo", "rmst", "hi")]
        [32753, 47540, 49366]
    """
    sample = _Sample(time, event, dim)
    curves = sample.curves()

    def compute(horizon: float | None) -> xr.Dataset:
        context = sample.context(horizon) | {"runs": curves.runs}
        return sample.pools.cells.dataset(curves.rmst(context["horizon"], level, interval) | context)

    result = each_horizon(horizon, compute)
    check_extrapolation(result["extrapolated"])
    return result.assign_attrs(level=level, interval=interval)


def kaplan_meier(
    time: xr.DataArray,
    event: xr.DataArray,
    dim: Dims = REPEATS,
    *,
    level: float = 0.95,
    interval: Interval = "normal",
) -> xr.Dataset:
    """The share of runs that have not yet crossed, along a new `time` dimension.

    `time` holds 0 and every epoch at which some run crossed or was censored. A value holds until the next
    time, so draw it with `step(where="post")`. A curve is NaN beyond its last run, unless it fell to zero.

    Args:
        time: Crossing or censoring times, as from `first_crossing`.
        event: 1 for a crossing and 0 for a censored run.
        dim: The dimensions to reduce.
        level: The confidence level.
        interval: "normal" or "bounded".

    Returns:
        A Dataset with these variables.

        - `survival`, `se`: the estimate and Greenwood's standard error.
        - `lo`, `hi`: the pointwise band on the log scale, which is R's default. NaN where the estimate is
          zero, and for a curve in which nothing crossed. With `interval="bounded"` it is Clopper and
          Pearson's, which is Gaffke's for a share, and lets a censored run cross at once or never.
        - `at_risk`, `events`, `censored`: the runs watched up to each time, and those that cross or leave at
          it.
        - `median`, `median_lo`, `median_hi`: where the curve and its band fall to one half, without the
          `time` dimension; NaN if they do not.
        - `runs`: how many runs each curve has.
        - `extrapolated`: as in `rmst`. It draws a warning for times that come from a cube.

    Examples:
        >>> cube = grokstore.example().cube(group="depth", config="baseline", depth=1)
        >>> times = stats.first_crossing(cube)
        >>> round(stats.kaplan_meier(times.time, times.event).survival.min().item(), 2)
        0.6
    """
    chosen("interval", interval, "normal", "bounded")
    sample = _Sample(time, event, dim)
    pool, member = np.nonzero(~np.isnan(sample.time))
    times = np.union1d(sample.time[pool, member], [0])
    check_size(5 * len(times) * math.prod(sample.pools.cells.sizes.values()))
    where = (pool, np.searchsorted(times, sample.time[pool, member]))
    events, leaving = np.zeros((2, len(sample.time), len(times)), np.int32)
    np.add.at(events, where, sample.event[pool, member])
    np.add.at(leaving, where, 1)
    at_risk = np.cumsum(leaving[:, ::-1], axis=1, dtype=np.int32)[:, ::-1]

    curves = sample.curves()
    survival = np.cumprod(1 - events / np.maximum(at_risk, 1), axis=1)
    survival[times > curves.known_to[:, None]] = np.nan
    log_se = np.sqrt(np.cumsum(events / np.maximum(at_risk, 1) / np.maximum(at_risk - events, 1), axis=1))
    log_se[~(survival > 0) | ~events.any(axis=1, keepdims=True)] = np.nan
    spread = np.exp(normal_quantile(level) * log_se)
    lo, hi = survival / spread, np.minimum(survival * spread, 1)
    if interval == "bounded":
        runs = curves.runs[:, None]
        lo = least_share(at_risk - events, runs, level)
        hi = 1 - least_share(np.cumsum(events, axis=1), runs, level)
        lo[np.isnan(survival)] = hi[np.isnan(survival)] = np.nan
    columns = {
        "survival": survival,
        "se": survival * log_se,
        "lo": lo,
        "hi": hi,
        "at_risk": at_risk,
        "events": events,
        "censored": leaving - events,
        "median": curves.median(),
        "median_lo": np.fmin.reduce(np.where(lo <= 0.5, times, np.nan), axis=1),
        "median_hi": np.fmin.reduce(np.where(hi <= 0.5, times, np.nan), axis=1),
        "runs": curves.runs,
        "extrapolated": curves.extrapolated(np.full(len(curves.runs), np.inf)),
    }
    if sample.from_cube:
        check_extrapolation(columns["extrapolated"])
    result = sample.pools.cells.dataset(columns, ["time"]).assign_coords(time=times)
    return result.assign_attrs(level=level, interval=interval)


def rmst_contrast(
    time: xr.DataArray,
    event: xr.DataArray,
    a: Hashable,
    b: Hashable,
    horizon: ArrayLike | None = None,
    dim: Dims = REPEATS,
    *,
    along: str = "config",
    level: float = 0.95,
) -> xr.Dataset:
    """The RMST of `a` against that of `b`, as two independent samples and as in R's survRM2.

    `a` and `b` are labels of the dimension `along`. The horizon defaults to the shortest on either side.

    Args:
        time: Crossing or censoring times, as from `first_crossing`.
        event: 1 for a crossing and 0 for a censored run.
        a: The first label.
        b: The label to compare it with.
        horizon: The last epoch that counts. A list becomes a dimension.
        dim: The dimensions to reduce.
        along: The dimension that has both labels.
        level: The confidence level.

    Returns:
        A Dataset with these variables.

        - `difference`: RMST(a) − RMST(b).
        - `ratio`: RMST(a) / RMST(b).
        - `lost_ratio`: the ratio of horizon − RMST, which is the mean time spent after the crossing.
        - Each of the three again with `_lo`, `_hi` and `_p` added: its interval and two-sided p-value. These
          are NaN where either side's RMST has no standard error.
        - `rmst_a`, `rmst_b`, `runs_a`, `runs_b`, `horizon`, `horizon_inferred`, `independent`,
          `extrapolated`: as in `rmst`.

    Examples:
        >>> cube = grokstore.example().cube(group="depth", depth=1)
        >>> times = stats.first_crossing(cube)
        >>> contrast = stats.rmst_contrast(times.time, times.event, "baseline", "sphere-fourier")
        >>> round(contrast.difference.item())
        46780
    """
    from scipy.special import ndtr

    sample = _Sample(time, event, dim, (a, b, along))
    curves_a, curves_b = sample.curves(0), sample.curves(1)
    z = normal_quantile(level)

    @np.errstate(divide="ignore", invalid="ignore")
    def compute(horizon: float | None) -> xr.Dataset:
        context = sample.context(horizon)
        limit = context["horizon"]
        first, second = curves_a.rmst(limit, level), curves_b.rmst(limit, level)
        x, y = first["rmst"], second["rmst"]
        columns: dict[str, np.ndarray] = {"extrapolated": first["extrapolated"] | second["extrapolated"]}
        for name, u, v in (("difference", x, y), ("ratio", x, y), ("lost_ratio", limit - x, limit - y)):
            if name == "difference":
                estimate, se = u - v, np.hypot(first["se"], second["se"])
                centre, lo, hi = estimate, estimate - z * se, estimate + z * se
            else:
                estimate, se = u / np.where(v > 0, v, np.nan), np.hypot(first["se"] / u, second["se"] / v)
                centre, lo, hi = np.log(estimate), estimate / np.exp(z * se), estimate * np.exp(z * se)
            p = 2 * ndtr(-np.abs(centre) / np.where(se > 0, se, np.nan))
            columns |= {name: estimate, f"{name}_lo": lo, f"{name}_hi": hi, f"{name}_p": p}
        columns |= {"rmst_a": x, "rmst_b": y, "runs_a": curves_a.runs, "runs_b": curves_b.runs}
        return sample.pools.cells.dataset(columns | context)

    result = each_horizon(horizon, compute)
    check_extrapolation(result["extrapolated"])
    return result.assign_attrs(a=a, b=b, level=level)


def logrank(
    time: xr.DataArray,
    event: xr.DataArray,
    a: Hashable,
    b: Hashable,
    dim: Dims = REPEATS,
    *,
    along: str = "config",
) -> xr.Dataset:
    """The log-rank test that `a` and `b`, two labels of the dimension `along`, cross at the same rate.

    Args:
        time: Crossing or censoring times, as from `first_crossing`.
        event: 1 for a crossing and 0 for a censored run.
        a: The first label.
        b: The label to compare it with.
        dim: The dimensions to reduce.
        along: The dimension that has both labels.

    Returns:
        A Dataset with these variables.

        - `z`: positive when `a` crosses sooner.
        - `chi2`, `p`: its square, and the two-sided p-value. All three are NaN when a side has no run or
          nothing crossed.
        - `runs_a`, `runs_b`, `independent`: as in `rmst`.

    Examples:
        >>> cube = grokstore.example().cube(group="depth", depth=1)
        >>> times = stats.first_crossing(cube)
        >>> stats.logrank(times.time, times.event, "baseline", "sphere-fourier").p.item() < 0.001
        True
    """
    import scipy.stats

    sample = _Sample(time, event, dim, (a, b, along))
    sides = sample.curves(0), sample.curves(1)
    z, p = np.full((2, len(sample.time)), np.nan)
    for pool in np.flatnonzero((sides[0].runs > 0) & (sides[1].runs > 0) & sample.event.any(axis=1)):
        x, y = (
            scipy.stats.CensoredData.right_censored(
                side.time[pool, : side.runs[pool]], ~side.event[pool, : side.runs[pool]]
            )
            for side in sides
        )
        with np.errstate(divide="ignore", invalid="ignore"):  # no variance when all cross at once
            test = scipy.stats.logrank(x, y)
        if np.isfinite(test.statistic):
            z[pool], p[pool] = test.statistic, test.pvalue
    columns = {"z": z, "chi2": z**2, "p": p, "runs_a": sides[0].runs, "runs_b": sides[1].runs}
    return sample.pools.cells.dataset(columns | {"independent": sample.independent}).assign_attrs(a=a, b=b)
