"""Survival analysis of crossing times, as `first_crossing` returns them."""

import math
from collections.abc import Hashable

import numpy as np
import xarray as xr
from numpy.typing import ArrayLike

from grokstore.stats._arguments import REPEATS, Dims, each_horizon, normal_quantile, pair, warn
from grokstore.stats._kaplan_meier import Curves, check_independence
from grokstore.stats._sparse import Cells, check_size

PAPER_HORIZON = 50_000.0
CARRIED = ["horizon", "horizon_inferred", "trajectory_id"]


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
        cells = Cells.where(time.drop_vars(CARRIED, errors="ignore").notnull())
        times, events = cells.gather(time).astype(np.float64), cells.gather(event)
        if not np.isin(events, (0, 1)).all():
            raise ValueError(
                "event must be 1 for a crossing or 0 for a censored run wherever there is a time"
            )
        if ((times < 0) | np.isinf(times)).any():
            raise ValueError("time must be finite and not negative; give a censored run its last epoch")
        if "trajectory_id" not in time.coords and events.all() and (time.isnull() & (event == 0)).any():
            warn(
                "every run that did not cross has a NaN time, so is left out as an empty cell; if it is "
                "censored, give it the epoch to which it was watched"
            )

        def carried(name: str, default: float | str) -> np.ndarray:
            return cells.gather(time[name]) if name in time.coords else np.full(len(cells), default)

        self.pools = cells.pool(dim)
        self.time, self.event = self.pools.take(times), self.pools.take(events) == 1
        self._own = carried("horizon", PAPER_HORIZON), carried("horizon_inferred", False) == 1
        self.independent = check_independence(cells, self.pools, carried("trajectory_id", ""))
        self._side = self.pools.take(cells.index[sides[2]]) if sides else None

    def context(self, horizon: float | None) -> dict[str, np.ndarray]:
        return self.pools.horizons(horizon, *self._own) | {"independent": self.independent}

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
) -> xr.Dataset:
    """Restricted mean crossing time: the area under the Kaplan–Meier curve up to the horizon.

    With complete runs it is the mean of min(T, horizon). The horizon defaults to the shortest among the runs
    reduced, or to 50,000 for times that do not come from `first_crossing`. A list becomes a dimension.

    Returns
        rmst: NaN where the curve does not reach the horizon, or there is no run.
        se, lo, hi: Greenwood's standard error and the normal interval, as in R's survRM2. NaN when nothing
            crossed by the horizon, and for a single run.
        note: why `rmst` is NaN although there are runs, such as "watched only to epoch 1,000 of 50,000".
        runs: how many runs were reduced.
        horizon, horizon_inferred: the horizon used, and whether it is only a log's last step.
        independent: False, with a warning, where a trajectory repeats or partitions cross seeds.
    """
    sample = _Sample(time, event, dim)
    curves = sample.curves()

    def compute(horizon: float | None) -> xr.Dataset:
        context = sample.context(horizon) | {"runs": curves.runs}
        return sample.pools.cells.dataset(curves.rmst(context["horizon"], level) | context)

    return each_horizon(horizon, compute).assign_attrs(level=level)


def kaplan_meier(
    time: xr.DataArray, event: xr.DataArray, dim: Dims = REPEATS, *, level: float = 0.95
) -> xr.Dataset:
    """The share of runs that have not yet crossed, along a new `time` dimension.

    `time` holds 0 and every epoch at which some run crossed or was censored. A value holds until the next
    time, so draw it with `step(where="post")`. A curve is NaN beyond its last run, unless it fell to zero.

    Returns
        survival, se: the estimate and Greenwood's standard error.
        lo, hi: the pointwise band on the log scale, which is R's default. NaN where the estimate is zero,
            and for a curve in which nothing crossed.
        at_risk, events, censored: the runs watched up to each time, and those that cross or leave at it.
        median, median_lo, median_hi: where the curve and its band fall to one half, without the `time`
            dimension; NaN if they do not.
        runs: how many runs each curve has.
    """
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
    }
    return sample.pools.cells.dataset(columns, ["time"]).assign_coords(time=times).assign_attrs(level=level)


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

    Returns
        difference: RMST(a) − RMST(b).
        ratio: RMST(a) / RMST(b).
        lost_ratio: the ratio of horizon − RMST, which is the mean time spent after the crossing.
        Each of the three again with `_lo`, `_hi` and `_p` added: its interval and two-sided p-value.
            These are NaN where either side's RMST has no standard error.
        rmst_a, rmst_b, runs_a, runs_b, horizon, horizon_inferred, independent: as in `rmst`.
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
        columns: dict[str, np.ndarray] = {}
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

    return each_horizon(horizon, compute).assign_attrs(a=a, b=b, level=level)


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

    Returns
        z: positive when `a` crosses sooner.
        chi2, p: its square, and the two-sided p-value. All three are NaN when a side has no run or
            nothing crossed.
        runs_a, runs_b, independent: as in `rmst`.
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
