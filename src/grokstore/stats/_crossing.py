"""When things happen in each run, and how well it ends."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import xarray as xr
from numpy.typing import ArrayLike, NDArray

from grokstore.stats._arguments import Direction, Floats, each_horizon, each_threshold, is_accuracy, is_loss
from grokstore.stats._runs import Measurements, Runs


def _times(
    series: Measurements,
    threshold: ArrayLike,
    start: Floats,
    name: str,
    more: Mapping[str, Floats] | None = None,
) -> xr.Dataset:
    """The time from `start` to each crossing or censoring, with all that `rmst` needs to know of its run."""
    runs = series.runs
    timed = ~np.isnan(series.watched - start)

    def compute(threshold: float) -> xr.Dataset:
        crossing = series.crossing(threshold)
        columns = {} if more is None else {**more, "crossing": crossing}
        columns[name] = np.where(np.isnan(crossing), series.watched, crossing) - start
        columns["event"] = np.where(timed, ~np.isnan(crossing), np.nan)
        return runs.cells.dataset(columns | {"resolution": series.resolution(threshold)})

    result = each_threshold(threshold, compute).set_coords("resolution")
    return result.assign_coords(
        horizon=runs.cells.scatter(np.where(timed, series.horizon - start, np.nan)),
        horizon_inferred=runs.cells.scatter(runs.inferred),
        trajectory_id=runs.cells.scatter(runs.field("trajectory_id", "").astype(object)),
    )


def first_crossing(
    cube: xr.Dataset, threshold: ArrayLike = 0.95, variable: str = "test_acc", *, direction: Direction = None
) -> xr.Dataset:
    """The first evaluation of each run that is strictly past the threshold. Reduces `epoch`.

    Both are NaN for an empty cell, and for a run that never measured the variable. Each run's `horizon`,
    `horizon_inferred`, `trajectory_id` and `resolution`, the epochs since the evaluation before its crossing,
    come along as coordinates, for `rmst` and its relatives. A list of thresholds becomes a dimension.

    Args:
        cube: A store's cube, a selection from one, or a Dataset of metrics along `epoch`.
        threshold: The level that a crossing passes. A list becomes a dimension.
        variable: The metric to read.
        direction: "above" or "below". The default is below for a name that ends in "loss", and else above.

    Returns:
        A Dataset with these variables.

        - `time`: the epoch of the crossing. For a run that did not cross, the epoch at which it is censored:
          its last evaluation in the selection, or its horizon if it diverged.
        - `event`: 1 if it crossed and 0 if not.

    Examples:
        >>> cube = grokstore.example().cube(group="depth", config="baseline", depth=1)
        >>> stats.first_crossing(cube).event.sum().item()
        4.0
    """
    series = Runs(cube).watch(variable, threshold, direction)
    result = _times(series, threshold, np.zeros(len(series.runs)), "time")
    return result.assign_attrs(variable=variable, direction=series.direction)


def accuracies(series: Measurements, horizons: Mapping[str, NDArray[Any]]) -> dict[str, Floats]:
    limit = horizons["horizon"]
    seen, ended = series.through(limit), series.ended(limit, horizons["horizon_inferred"])
    best, latest = series.best(seen), series.last(series.value, seen)
    if is_accuracy(series.name) or is_loss(series.name):
        # Leaving a diverged run out, or keeping its last good value, would flatter its config.
        broken = series.diverged & (series.runs.last_epoch <= limit)
        worst = np.inf if is_loss(series.name) else 0
        best, latest = np.where(broken & np.isnan(best), worst, best), np.where(broken, worst, latest)
    return {
        "best": np.where(ended, best, np.nan),
        "final": np.where(ended, latest, np.nan),
        "best_so_far": best,
        "latest": latest,
    }


def accuracy(
    cube: xr.Dataset,
    variable: str = "test_acc",
    *,
    horizon: ArrayLike | None = None,
    direction: Direction = None,
) -> xr.Dataset:
    """Each run's best and final accuracy up to the horizon, by default its own. Reduces `epoch`.

    Args:
        cube: A store's cube, a selection from one, or a Dataset of metrics along `epoch`.
        variable: The metric to read.
        horizon: The last epoch that counts. A list becomes a dimension.
        direction: "above" or "below". The default is below for a name that ends in "loss", and else above.

    Returns:
        A Dataset with these variables.

        - `best`, `final`: the highest and the last value; NaN while the run is unfinished. With
          `direction="below"`, the default for a loss, the best is the lowest. An early-stopped run ends where
          it stopped. A diverged run's final accuracy is 0, and its final loss is infinite.
        - `best_so_far`, `latest`: the same, for unfinished runs too.
        - `horizon`, `horizon_inferred`: as in `summary`.

    Examples:
        >>> cube = grokstore.example().cube(group="depth", config="baseline", depth=1)
        >>> round(stats.accuracy(cube).best.mean().item(), 2)
        0.55
    """
    runs = Runs(cube)
    series = runs.series(variable, direction)

    def compute(horizon: float | None) -> xr.Dataset:
        horizons = series.own_horizons(horizon)
        return runs.cells.dataset(accuracies(series, horizons) | horizons)

    return each_horizon(horizon, compute).assign_attrs(variable=variable, direction=series.direction)


def grokking_delay(
    cube: xr.Dataset,
    threshold: ArrayLike = 0.95,
    *,
    train_threshold: float = 0.99,
    variable: str = "test_acc",
    direction: Direction = None,
) -> xr.Dataset:
    """The time each run takes to memorise, and the delay from there to its crossing. Reduces `epoch`.

    `delay` and `event` are NaN for a run that was not seen to memorise. Give them to `rmst` for a mean. They
    have the coordinates of `first_crossing`, with each run's horizon counted from its memorisation.

    Args:
        cube: A store's cube, a selection from one, or a Dataset of metrics along `epoch`.
        threshold: The level that a crossing passes. A list becomes a dimension.
        train_threshold: The training accuracy that counts as memorised.
        variable: The metric to read.
        direction: As in `first_crossing`.

    Returns:
        A Dataset with these variables.

        - `memorization`: the first epoch with `train_acc` strictly above `train_threshold`; NaN if none was
          seen.
        - `crossing`: the first epoch with `test_acc` strictly above `threshold`; NaN if none was seen.
        - `delay`: crossing − memorization. For a run that did not cross, the time for which it was watched
          after memorising, which its delay exceeds.
        - `event`: 1 if it crossed and 0 if not.

    Examples:
        >>> cube = grokstore.example().cube(group="depth", config="baseline", depth=1)
        >>> delays = stats.grokking_delay(cube)
        >>> round(stats.rmst(delays.delay, delays.event).rmst.item())
        46860
    """
    runs = Runs(cube)
    test = runs.watch(variable, threshold, direction)
    memorization = runs.watch("train_acc", train_threshold).crossing(train_threshold)
    result = _times(test, threshold, memorization, "delay", {"memorization": memorization})
    unseen = (result["event"] == 0) & (result["delay"] < 0)  # test_acc ends before the run memorised
    result["delay"] = result["delay"].where(~unseen, 0)
    return result.assign_attrs(train_threshold=train_threshold)


def fourier_timing(
    cube: xr.Dataset,
    threshold: ArrayLike = 0.95,
    *,
    gain: float = 0.05,
    variable: str = "test_acc",
    direction: Direction = None,
) -> xr.Dataset:
    """When `fve_top5` rises in each run, relative to the crossing. Reduces `epoch`.

    The rise is measured from the run's own start, since a Fourier start begins higher than a random one.

    Each is NaN where it was not seen. An early-stopped run cannot show a rise that comes after its stop.

    Args:
        cube: A store's cube, a selection from one, or a Dataset of metrics along `epoch`.
        threshold: The level that a crossing passes. A list becomes a dimension.
        gain: The rise in `fve_top5` that counts.
        variable: The metric to read.
        direction: As in `first_crossing`.

    Returns:
        A Dataset with these variables.

        - `rise`: the first epoch at which `fve_top5` exceeds its first value by more than `gain`.
        - `crossing`: the first epoch with `test_acc` strictly above `threshold`.
        - `lead`: crossing − rise, which is positive when the Fourier structure comes first.
        - `fve_initial`, `fve_at_crossing`, `fve_peak`: its first value, that at the crossing, and its
          highest.

    Examples:
        >>> cube = grokstore.example().cube(group="depth", config="baseline", depth=1)
        >>> stats.fourier_timing(cube).rise.sel(seed=2718).item()
        8200.0
    """
    if not 0 < gain < 1:
        raise ValueError(f"gain is a share of the variance between 0 and 1, such as 0.05, not {gain!r}")
    runs = Runs(cube)
    test, fve = runs.watch(variable, threshold, direction), runs.series("fve_top5")
    initial = fve.first(fve.value)
    rise = fve.first(fve.epoch, fve.value > initial[fve.run] + gain)

    def compute(threshold: float) -> xr.Dataset:
        crossing = test.crossing(threshold)
        return runs.cells.dataset(
            {
                "rise": rise,
                "crossing": crossing,
                "lead": crossing - rise,
                "fve_initial": initial,
                "fve_at_crossing": fve.first(fve.value, fve.epoch == crossing[fve.run]),
                "fve_peak": fve.best(fve.through(runs.last_epoch)),
            }
        )

    return each_threshold(threshold, compute).assign_attrs(gain=gain)
