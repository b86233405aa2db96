"""When things happen in each run: memorisation, the crossing, and the rise of Fourier structure."""

from dataclasses import replace

import numpy as np
import xarray as xr
from numpy.typing import ArrayLike

from grokstore.stats._accuracy import PENDING
from grokstore.stats._arguments import Columns, Direction, Floats
from grokstore.stats._brackets import Brackets
from grokstore.stats._measurements import Measurements
from grokstore.stats._runs import Runs
from grokstore.stats._times import CARRIED, Times
from grokstore.stats._watch import Watch, over_thresholds


def first_crossing(
    cube: xr.Dataset,
    threshold: ArrayLike | None = None,
    variable: str = "test_acc",
    *,
    direction: Direction = None,
) -> xr.Dataset:
    """The first evaluation of each run that is strictly past the threshold, by its horizon. Reduces `epoch`.

    Args:
        cube: A store's cube, a selection from one, or a Dataset of metrics along `epoch`.
        threshold: The level that a crossing passes, by default the group's. A list becomes a dimension.
        variable: The metric to read.
        direction: "above" or "below". The default is below for a name that ends in "loss", and else above.

    Returns:
        A Dataset with these variables, which are NaN for an empty cell and for a run without an evaluation.

        - `time`: the epoch of the crossing. For a run that did not cross, the epoch at which it is censored:
          its last evaluation in the selection, or its horizon if it diverged. NaN for a history that starts
          late and already past the threshold.
        - `event`: 1 if it crossed and 0 if not.

        Its coordinates carry what `rmst` and its relatives need to know of each run.

        - `state`: "crossed"; "censored" at its horizon; "undecided"; "stopped" early without crossing; or
          "late", if it was first seen past the threshold.
        - `resolution`: the epochs from the evaluation before the crossing, or from 0.
        - `horizon`, `horizon_inferred`, `trajectory_id`.

    Examples:
        >>> cube = grokstore.example().cube(group="depth", config="baseline", depth=1)
        >>> stats.first_crossing(cube).event.sum().item()
        4.0
    """
    runs = Runs(cube)
    series = Measurements.of(runs, variable, direction)

    def compute(watch: Watch) -> xr.Dataset:
        times = Times.of(watch).within_own_horizon()
        return runs.cells.dataset(times.columns("time", ~np.isnan(series.watched)))

    return _with_carried(over_thresholds(series, threshold, direction, compute))


def _with_carried(result: xr.Dataset) -> xr.Dataset:
    """Turn what is known of each run into coordinates. Most of it is the same at every threshold."""
    if "threshold" in result.dims:
        constant = ("horizon", "horizon_inferred", "trajectory_id")
        result = result.assign({name: result[name].isel(threshold=0, drop=True) for name in constant})
    return result.set_coords(CARRIED)


def delay_columns(test: Watch, train: Watch) -> Columns:
    """The variables and coordinates of `grokking_delay`."""
    runs = test.runs
    times = Times.of(test).within_own_horizon()
    crossing = times.brackets
    start = np.nan_to_num(train.crossing)
    # Without a memorisation that was seen, all that is known of a delay is that it ends by the crossing.
    seen = ~np.isnan(train.crossing)
    floor = np.where(crossing.crossed & ~crossing.untimed, -np.inf, 0)
    delays = Brackets(
        lower=np.where(seen, np.maximum(crossing.lower - start, floor), 0),
        earliest=np.where(seen, np.maximum(crossing.earliest - start, floor), 0),
        upper=crossing.upper - start,
        horizon=runs.horizon - start,
    )
    columns = replace(times, brackets=delays).columns("delay", seen & ~np.isnan(test.series.watched))
    # A run that was watched to its end without memorising has no delay, and is no part of a mean.
    may_memorise = ~train.series.ended(runs.horizon, crossing.crossed) & ~crossing.crossed
    has_delay = seen | train.late | may_memorise
    columns["state"] = np.where(has_delay, columns["state"], "")
    columns["horizon"] = np.where(has_delay, delays.horizon, np.nan)
    return {"memorization": train.crossing, "crossing": test.crossing, **columns}


def grokking_delay(
    cube: xr.Dataset,
    threshold: ArrayLike | None = None,
    *,
    train_threshold: float = 0.99,
    variable: str = "test_acc",
    direction: Direction = None,
) -> xr.Dataset:
    """The time each run takes to memorise, and the delay from there to its crossing. Reduces `epoch`.

    `delay` and `event` are NaN for a run that was not seen to memorise. Give the result to `rmst` for a mean,
    or to `compare`. It has the coordinates of `first_crossing`, with each horizon counted from memorisation.

    Args:
        cube: A store's cube, a selection from one, or a Dataset of metrics along `epoch`.
        threshold: The level that a crossing passes, by default the group's. A list becomes a dimension.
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
        >>> round(stats.rmst(stats.grokking_delay(cube)).rmst.item())
        46860
    """
    runs = Runs(cube)
    series = Measurements.of(runs, variable, direction)
    train = Watch.read(runs, "train_acc", train_threshold)

    def compute(test: Watch) -> xr.Dataset:
        return runs.cells.dataset(delay_columns(test, train))

    result = _with_carried(over_thresholds(series, threshold, direction, compute))
    return result.assign_attrs(train_threshold=train_threshold)


def fourier_timing(
    cube: xr.Dataset,
    threshold: ArrayLike | None = None,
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
        threshold: The level that a crossing passes, by default the group's. A list becomes a dimension.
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
    series = Measurements.of(runs, variable, direction)
    fve = Measurements.of(runs, "fve_top5")
    counted = fve.through(runs.horizon)
    initial: Floats = np.where(fve.starts_late, np.nan, fve.first(fve.value))
    rise = fve.first(fve.epoch, counted & (fve.value > fve.spread(initial) + gain))

    def compute(watch: Watch) -> xr.Dataset:
        columns = {
            "rise": rise,
            "crossing": watch.crossing,
            "lead": watch.crossing - rise,
            "fve_initial": initial,
            "fve_at_crossing": fve.first(fve.value, fve.epoch == fve.spread(watch.crossing)),
            "fve_peak": fve.best(counted),
            PENDING: np.ones(len(runs), bool),
        }
        return runs.cells.dataset(columns)

    return over_thresholds(series, threshold, direction, compute).set_coords(PENDING).assign_attrs(gain=gain)
