"""A table's row for a set of runs: crossings, the median, the means of time, and accuracy."""

import numpy as np
import xarray as xr
from numpy.typing import ArrayLike

from grokstore.stats._accuracy import accuracies
from grokstore.stats._arguments import REPEATS, Columns, Dims, Direction, Interval
from grokstore.stats._conditional import conditional_mean
from grokstore.stats._measurements import Measurements
from grokstore.stats._median import median_columns
from grokstore.stats._notes import Notes, joined, note_counts
from grokstore.stats._pooled import Pooled
from grokstore.stats._restricted import restricted_mean
from grokstore.stats._runs import Runs
from grokstore.stats._times import Times
from grokstore.stats._watch import Watch, over_thresholds_and_horizons


def summary(
    cube: xr.Dataset,
    dim: Dims = REPEATS,
    horizon: ArrayLike | None = None,
    *,
    threshold: ArrayLike | None = None,
    variable: str = "test_acc",
    direction: Direction = None,
    level: float = 0.95,
    interval: Interval = "bounded",
) -> xr.Dataset:
    """The outcomes of a set of runs. Reduces `epoch` and `dim`.

    An estimate is NaN while an undecided run could still move it. Its `_min` and `_max` then give the least
    and the most that it can be, and `note` gives the reason. `_lo` and `_hi` are confidence intervals. A run
    that several groups share counts once. Where there is no run, counts are 0 and estimates NaN.

    Args:
        cube: A store's cube, a selection from one, or a Dataset of metrics along `epoch`.
        dim: The dimensions to reduce.
        horizon: The last epoch that counts. A list becomes a dimension. The default is one for all the rows
            of a group: the furthest of theirs. A row's is the shortest that its runs declare, or the end of
            the longest log.
        threshold: The level that a crossing passes, by default the group's. A list becomes a dimension.
        variable: The metric to read.
        direction: "above" or "below". The default is below for a name that ends in "loss", and else above.
        level: The confidence level.
        interval: "bounded" or "normal", as in `rmst`.

    Returns:
        A Dataset with these variables.

        - `runs`: the cells that are present.
        - `crossings`: those strictly past the threshold by the horizon. NaN if early stopping ended some runs
          short of the threshold. With `crossings_min` and `crossings_max`.
        - `undecided`: those that have not crossed and were not watched to the horizon, so may still cross.
        - `unfinished`: those that neither reached the horizon, stopped early nor diverged, crossed or not.
        - `diverged`: those that diverged by the horizon.
        - `median`, with `_min`, `_max`, `_lo` and `_hi`: the median crossing time. Its exact interval needs
          six runs at the 95% level, and is 0 to infinity with fewer.
        - `time_min`, `time_max`: the range of the runs' times. `time_max` is infinite if one has not crossed.
        - `conditional_mean`, with `_min` and `_max`, and `conditional_sd`: the mean and sample SD of the
          times of the runs that crossed.
        - `rmst`, with `_min`, `_max`, `_se`, `_lo` and `_hi`, and `extrapolated`: as in `rmst`.
        - `best_mean`, `best_sd`, `final_mean`, `final_sd`: best and final accuracy, as in `accuracy`. NaN
          while a run is unfinished.
        - `horizon`, `horizon_inferred`: the horizon used, and whether it is only a log's last step.
        - `independent`: False where partitions cross seeds. Standard errors and intervals are NaN there.
        - `note`: the reasons for NaN, or "". `rmst_note` is the short reason for that of `rmst`.

    Examples:
        >>> cube = grokstore.example().cube(group="depth", config="sphere-fourier", depth=1)
        >>> row = stats.summary(cube)
        >>> [row[name].item() for name in ("crossings", "median_lo", "median", "median_hi")]
        [10, 400.0, 700.0, 1000.0]
    """
    series = Measurements.of(Runs(cube), variable, direction)

    def compute(watch: Watch, horizon: float | None) -> xr.Dataset:
        pooled = Pooled.of(Times.of(watch), dim, horizon)
        pools = pooled.pools
        brackets = pooled.brackets
        unfinished = ~series.ended(brackets.horizon, pooled.inferred & brackets.crossed)
        columns = _counts(pooled)
        columns["unfinished"] = pools.count(unfinished)
        columns["diverged"] = pools.count(series.diverged_by(brackets.horizon))
        columns |= median_columns(pooled, level)
        columns["time_min"] = pools.least(brackets.earliest)
        columns["time_max"] = pools.most(brackets.upper)
        for name, values in conditional_mean(pools, brackets).items():
            columns[f"conditional_{name}" if name in ("mean", "sd") else f"conditional_mean_{name}"] = values
        for name, values in restricted_mean(pooled, pools, brackets, level, interval).items():
            columns[name if name in ("rmst", "extrapolated") else f"rmst_{name}"] = values
        columns["rmst_note"] = np.where(np.isnan(columns["rmst"]), _rmst_note(pooled), "")

        reached = accuracies(series, brackets.horizon, ~unfinished)
        for name in ("best", "final"):
            columns[f"{name}_mean"] = np.where(pools.any(unfinished), np.nan, pools.mean(reached[name]))
            columns[f"{name}_sd"] = np.where(pools.any(unfinished), np.nan, pools.sd(reached[name]))
        going_on = note_counts(
            pools.count(unfinished & brackets.crossed), pools.sizes, "crossed but unfinished"
        )
        columns |= pooled.context()
        columns["note"] = joined([*pooled.notes(), going_on])
        return pools.cells.dataset(columns)

    result = over_thresholds_and_horizons(series, threshold, direction, horizon, compute)
    return result.assign_attrs(level=level, interval=interval)


def _counts(pooled: Pooled) -> Columns:
    pools = pooled.pools
    crossings = pools.count(pooled.brackets.crossed)
    undecided = pools.count(pooled.brackets.undecided)
    stopped_short = pools.any(pooled.stopped_short)
    return {
        "runs": pools.sizes,
        "crossings": np.where(stopped_short, np.nan, crossings) if stopped_short.any() else crossings,
        "crossings_min": crossings,
        "crossings_max": crossings + undecided,
        "undecided": undecided,
    }


def _rmst_note(pooled: Pooled) -> Notes:
    brackets = pooled.brackets
    watched_to = pooled.pools.least(np.where(brackets.undecided, brackets.earliest, np.nan))
    notes = [
        "past the threshold when first seen"
        if np.isnan(epoch)
        else f"watched only to epoch {epoch:,.0f} of {horizon:,.0f}"
        for epoch, horizon in zip(watched_to, pooled.horizon, strict=True)
    ]
    return np.array(notes, object)
