"""Survival analysis of one set of runs: the restricted mean and the Kaplan–Meier curve."""

import math

import numpy as np
import xarray as xr
from numpy.typing import ArrayLike

from grokstore.sparse.cells import check_size
from grokstore.stats._arguments import (
    REPEATS,
    Columns,
    Dims,
    Direction,
    Floats,
    Interval,
    check_choice,
    normal_quantile,
)
from grokstore.stats._bounded import least_share
from grokstore.stats._crossing import first_crossing
from grokstore.stats._kaplan_meier import Curves
from grokstore.stats._median import median_columns
from grokstore.stats._notes import joined
from grokstore.stats._pooled import Pooled
from grokstore.stats._restricted import restricted_mean, warn_if_extrapolated
from grokstore.stats._sources import Source
from grokstore.stats._times import Times


def rmst(
    time: xr.Dataset | xr.DataArray,
    event: xr.DataArray | None = None,
    horizon: ArrayLike | None = None,
    dim: Dims = "seed",
    *,
    level: float = 0.95,
    interval: Interval = "bounded",
    threshold: ArrayLike | None = None,
    variable: str = "test_acc",
    direction: Direction = None,
) -> xr.Dataset:
    """Restricted mean crossing time: the mean of min(T, horizon).

    Args:
        time: A cube; a result of `first_crossing` or `grokking_delay`; or crossing and censoring times.
        event: With an array of times, 1 for a crossing and 0 for a censored run.
        horizon: The last epoch that counts, by default as in `summary`. A list becomes a dimension. Times of
            your own have no horizon, and need one if any is censored.
        dim: The dimensions to reduce.
        level: The confidence level.
        interval: "bounded" is Gaffke's, which holds at any number of runs. "normal" gives what R's survRM2
            does: the area under the Kaplan–Meier curve, with an interval that is too narrow at ten runs.
        threshold: For a cube, as in `summary`.
        variable: For a cube, the metric to read.
        direction: For a cube, as in `first_crossing`.

    Returns:
        A Dataset with these variables.

        - `rmst`: NaN while a run is undecided. With `interval="normal"`, only if the curve ends too early.
        - `rmst_min`, `rmst_max`: what it is if the undecided runs cross at once, or never.
        - `lo`, `hi`: its interval. The bounded one exists for any runs, undecided ones too.
        - `se`: Greenwood's standard error. NaN when nothing crossed, and for a single run.
        - `extrapolated`: fewer than ten runs that were watched for longer would stand in for a greater number
          of undecided ones, which is over a fifth of all. With `interval="normal"` it draws a warning.
        - `runs`, `horizon`, `horizon_inferred`, `independent`, `note`: as in `summary`.

    Examples:
        >>> cube = grokstore.example().cube(group="depth", config="baseline", depth=1)
        >>> result = stats.rmst(cube)
        >>> [round(result[name].item()) for name in ("lo", "rmst", "hi")]
        [32753, 47540, 49366]
    """

    def compute(times: Times, horizon: float | None) -> xr.Dataset:
        pooled = Pooled.of(times, dim, horizon)
        columns = restricted_mean(pooled, pooled.pools, pooled.brackets, level, interval)
        columns["rmst_min"] = columns.pop("min")
        columns["rmst_max"] = columns.pop("max")
        columns |= {"runs": pooled.pools.sizes, **pooled.context(), "note": joined(pooled.notes())}
        return pooled.pools.cells.dataset(columns)

    result = Source.of(time, event, threshold, variable, direction).compute(horizon, compute)
    return result.assign_attrs(level=level, interval=interval)


def kaplan_meier(
    time: xr.Dataset | xr.DataArray,
    event: xr.DataArray | None = None,
    dim: Dims = REPEATS,
    *,
    level: float = 0.95,
    interval: Interval = "bounded",
    threshold: ArrayLike | None = None,
    variable: str = "test_acc",
    direction: Direction = None,
) -> xr.Dataset:
    """The share of runs that have not yet crossed, along a new `time` dimension.

    `time` holds 0 and every epoch at which some run crossed or was censored. A value holds until the next
    time, so draw it with `step(where="post")`. A curve is NaN beyond its last run, unless it fell to zero.

    Args:
        time: A cube; a result of `first_crossing` or `grokking_delay`; or crossing and censoring times.
        event: With an array of times, 1 for a crossing and 0 for a censored run.
        dim: The dimensions to reduce.
        level: The confidence level.
        interval: "bounded" holds at any number of runs. "normal" gives what R's `survfit` does.
        threshold: For a cube, as in `summary`.
        variable: For a cube, the metric to read.
        direction: For a cube, as in `first_crossing`.

    Returns:
        A Dataset with these variables.

        - `survival`, `se`: the estimate and Greenwood's standard error. They are NaN after a run stopped
          early without crossing, or if one was first seen past the threshold. By default they are also NaN
          from where a few runs would stand in for many undecided ones.
        - `survival_min`, `survival_max`: the share if every censored run crosses at once, or never.
        - `lo`, `hi`: Clopper and Pearson's pointwise band around those two. With `interval="normal"` it is
          the band on the log scale, which is NaN where the estimate is zero or nothing crossed.
        - `at_risk`, `events`, `censored`: the runs watched up to each time, and those that cross or leave at
          it.
        - `median`, with `_min`, `_max`, `_lo` and `_hi`: as in `summary`. With `interval="normal"`, the
          median and its interval are where the curve and its band fall to one half, and NaN if they do not.
        - `runs`, `extrapolated`, `independent`, `note`: as in `rmst`.

    Examples:
        >>> cube = grokstore.example().cube(group="depth", config="baseline", depth=1)
        >>> round(stats.kaplan_meier(cube).survival.min().item(), 2)
        0.6
    """
    check_choice("interval", interval, "bounded", "normal")
    source = Source.of(time, event, threshold, variable, direction)
    if np.ndim(threshold if threshold is not None else 0):  # so that all thresholds share one axis of times
        source = Source.of(first_crossing(source.data, threshold, variable, direction=direction))

    def compute(times: Times, _: float | None) -> xr.Dataset:
        pooled = Pooled.of(times, dim, np.inf).cut_at_own_horizons()
        brackets = pooled.brackets
        ends = np.concatenate([brackets.earliest, brackets.upper[brackets.untimed]])
        axis = np.union1d(ends, [0])
        check_size(7 * len(axis) * math.prod(pooled.pools.cells.sizes.values()))
        columns = _curve(pooled, axis, level, interval)
        return pooled.pools.cells.dataset(columns, ["time"]).assign_coords(time=axis)

    return source.compute(None, compute).assign_attrs(level=level, interval=interval)


def _curve(pooled: Pooled, axis: Floats, level: float, interval: Interval) -> Columns:
    pools = pooled.pools
    brackets = pooled.brackets
    curves = Curves(pools, brackets)
    runs = curves.runs[:, None]
    gone = curves.gone_by(axis)
    crossed = curves.after(gone, np.cumsum(curves.event, axis=1, dtype=np.int32), 0)
    events = np.diff(crossed, axis=1, prepend=0)
    leaving = np.diff(gone, axis=1, prepend=0)
    at_risk = runs - gone + leaving

    extrapolated_from = curves.extrapolated_from(np.full(len(pools), np.inf))
    first_stop = pools.least(np.where(pooled.stopped_short, brackets.earliest, np.inf))
    known_to = np.where(pools.any(brackets.untimed), -1, np.minimum(curves.known_to, first_stop))
    if interval == "bounded":
        known_to = np.minimum(known_to, extrapolated_from)
    survival = np.where(axis <= known_to[:, None], curves.after(gone, curves.survival, 1), np.nan)
    log_se = np.sqrt(curves.after(gone, np.cumsum(curves.greenwood, axis=1), 0))
    log_se[~(survival > 0) | ~events.any(axis=1, keepdims=True)] = np.nan

    # A run that is censored at a time has not crossed by then. One first seen past the threshold may have.
    untimed = pools.count(brackets.untimed)[:, None]
    surely_waiting = at_risk - events - untimed * (axis == 0)
    last_untimed = pools.most(np.where(brackets.untimed, brackets.upper, np.nan))
    surely_crossed = crossed + untimed * (axis >= last_untimed[:, None])
    medians = median_columns(pooled, level)
    if interval == "bounded":
        watched = axis <= np.maximum(curves.known_to, pools.most(brackets.latest_restricted))[:, None]
        lo = np.where(watched, least_share(surely_waiting, runs, level), np.nan)
        hi = np.where(watched, 1 - least_share(surely_crossed, runs, level), np.nan)
    else:
        warn_if_extrapolated(np.isfinite(extrapolated_from))
        spread = np.exp(normal_quantile(level) * log_se)
        lo = survival / spread
        hi = np.minimum(survival * spread, 1)
        medians["median"] = np.where(curves.median() <= known_to, curves.median(), np.nan)
        for name, band in (("median_lo", lo), ("median_hi", hi)):
            medians[name] = pooled.if_independent(np.fmin.reduce(np.where(band <= 0.5, axis, np.nan), axis=1))
    return {
        "survival": survival,
        "survival_min": surely_waiting / runs,
        "survival_max": 1 - surely_crossed / runs,
        "se": pooled.if_independent(survival * log_se),
        "lo": pooled.if_independent(lo),
        "hi": pooled.if_independent(hi),
        "at_risk": at_risk,
        "events": events,
        "censored": leaving - events,
        **medians,
        "runs": curves.runs,
        "extrapolated": np.isfinite(extrapolated_from),
        "independent": pooled.independent,
        "note": joined(pooled.notes()),
    }
