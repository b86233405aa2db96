"""When things happen in each run, and how well it ends."""

import numpy as np
import xarray as xr
from numpy.typing import ArrayLike

from grokstore.stats._arguments import Floats, each_horizon, each_threshold
from grokstore.stats._runs import ACCURACIES, Runs, Series


def first_crossing(cube: xr.Dataset, threshold: ArrayLike = 0.95, variable: str = "test_acc") -> xr.Dataset:
    """The first evaluation of each run that is strictly above the threshold. Reduces `epoch`.

    Returns
        time: the epoch of the crossing. For a run that did not cross, the epoch at which it is censored:
            its last evaluation in the selection, or its horizon if it diverged.
        event: 1 if it crossed and 0 if not.

    Both are NaN for an empty cell, and for a run that never measured the variable. Each run's `horizon`,
    `horizon_inferred` and `trajectory_id` come along as coordinates, for `rmst` and its relatives. A list of
    thresholds becomes a dimension.
    """
    runs = Runs(cube)
    series = runs.watch(variable, threshold)

    def compute(threshold: float) -> xr.Dataset:
        crossing = series.crossing(threshold)
        time = np.where(np.isnan(crossing), series.watched, crossing)
        event = np.where(np.isnan(time), np.nan, ~np.isnan(crossing))
        return runs.cells.dataset({"time": time, "event": event})

    result = each_threshold(threshold, compute).assign_attrs(variable=variable)
    return result.assign_coords(
        horizon=runs.cells.scatter(runs.horizon),
        horizon_inferred=runs.cells.scatter(runs.inferred),
        trajectory_id=runs.cells.scatter(runs.field("trajectory_id", "").astype(object)),
    )


def accuracies(series: Series, limit: Floats) -> dict[str, Floats]:
    runs, seen, ended = series.runs, series.through(limit), series.ended(limit)
    best, latest = series.highest(seen), series.last(series.value, seen)
    if series.name in ACCURACIES:
        # Leaving a diverged run out, or keeping its last good value, would flatter its config.
        broken = runs.diverged & (runs.last_epoch <= limit)
        best, latest = np.where(broken, np.fmax(best, 0), best), np.where(broken, 0, latest)
    return {
        "best": np.where(ended, best, np.nan),
        "final": np.where(ended, latest, np.nan),
        "best_so_far": best,
        "latest": latest,
    }


def accuracy(cube: xr.Dataset, variable: str = "test_acc", *, horizon: ArrayLike | None = None) -> xr.Dataset:
    """Each run's best and final accuracy up to the horizon, by default its own. Reduces `epoch`.

    Returns
        best, final: the highest and the last value; NaN while the run is unfinished. An early-stopped run
            ends where it stopped. A diverged run's final accuracy is 0.
        best_so_far, latest: the same, for unfinished runs too.
        horizon, horizon_inferred: as in `summary`.
    """
    runs = Runs(cube)
    series = runs.series(variable)

    def compute(horizon: float | None) -> xr.Dataset:
        horizons = runs.own_horizons(horizon)
        return runs.cells.dataset(accuracies(series, horizons["horizon"]) | horizons)

    return each_horizon(horizon, compute).assign_attrs(variable=variable)


def grokking_delay(
    cube: xr.Dataset, threshold: ArrayLike = 0.95, *, train_threshold: float = 0.99
) -> xr.Dataset:
    """The time each run takes to memorise, and the delay from there to its crossing. Reduces `epoch`.

    Returns
        memorization: the first epoch with `train_acc` strictly above `train_threshold`.
        crossing: the first epoch with `test_acc` strictly above `threshold`.
        delay: crossing − memorization.

    Each is NaN where it was not seen, so a mean of them is conditional on success.
    """
    runs = Runs(cube)
    test = runs.watch("test_acc", threshold)
    memorization = runs.watch("train_acc", train_threshold).crossing(train_threshold)

    def compute(threshold: float) -> xr.Dataset:
        crossing = test.crossing(threshold)
        return runs.cells.dataset(
            {"memorization": memorization, "crossing": crossing, "delay": crossing - memorization}
        )

    return each_threshold(threshold, compute).assign_attrs(train_threshold=train_threshold)


def fourier_timing(cube: xr.Dataset, threshold: ArrayLike = 0.95, *, gain: float = 0.05) -> xr.Dataset:
    """When `fve_top5` rises in each run, relative to the crossing. Reduces `epoch`.

    The rise is measured from the run's own start, since a Fourier start begins higher than a random one.

    Returns
        rise: the first epoch at which `fve_top5` exceeds its first value by more than `gain`.
        crossing: the first epoch with `test_acc` strictly above `threshold`.
        lead: crossing − rise, which is positive when the Fourier structure comes first.
        fve_initial, fve_at_crossing, fve_peak: its first value, that at the crossing, and its highest.

    Each is NaN where it was not seen. An early-stopped run cannot show a rise that comes after its stop.
    """
    if not 0 < gain < 1:
        raise ValueError(f"gain is a share of the variance between 0 and 1, such as 0.05, not {gain!r}")
    runs = Runs(cube)
    test, fve = runs.watch("test_acc", threshold), runs.series("fve_top5")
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
                "fve_peak": fve.highest(fve.through(runs.last_epoch)),
            }
        )

    return each_threshold(threshold, compute).assign_attrs(gain=gain)
