"""The paper's table row: crossings, conditional time, RMST and accuracy."""

import numpy as np
import xarray as xr
from numpy.typing import ArrayLike

from grokstore.stats._arguments import REPEATS, Dims, Direction, Interval, each_setting
from grokstore.stats._crossing import accuracies
from grokstore.stats._kaplan_meier import Curves, check_extrapolation, check_independence
from grokstore.stats._runs import Runs


def summary(
    cube: xr.Dataset,
    dim: Dims = REPEATS,
    horizon: ArrayLike | None = None,
    *,
    threshold: ArrayLike = 0.95,
    variable: str = "test_acc",
    direction: Direction = None,
    level: float = 0.95,
    interval: Interval = "normal",
) -> xr.Dataset:
    """The outcomes of a set of runs. Reduces `epoch` and `dim`.

    Nothing after the horizon counts. It defaults to the shortest among the runs reduced, apart from logs
    without a horizon that end after their crossing. A list of horizons or of thresholds becomes a dimension.
    Where there is no run, counts are 0 and estimates NaN. `direction` is as in `first_crossing`, and
    `interval` as in `rmst`.

    Args:
        cube: A store's cube, a selection from one, or a Dataset of metrics along `epoch`.
        dim: The dimensions to reduce.
        horizon: The last epoch that counts. A list becomes a dimension.
        threshold: The level that a crossing passes. A list becomes a dimension.
        variable: The metric to read.
        direction: "above" or "below". The default is below for a name that ends in "loss", and else above.
        level: The confidence level.
        interval: "normal" or "bounded".

    Returns:
        A Dataset with these variables.

        - `runs`: the cells that are present.
        - `crossings`: those strictly past the threshold by the horizon.
        - `undecided`: those that have not crossed and were not watched to the horizon, so may still cross.
        - `unfinished`: those that neither reached the horizon, stopped early nor diverged, crossed or not.
        - `diverged`: those that diverged by the horizon.
        - `conditional_mean`, `conditional_sd`: the mean and sample SD of the crossings seen. They are too
          early while any run is undecided.
        - `median`: the Kaplan–Meier median; NaN if the curve does not fall to one half by the horizon.
        - `rmst`, `rmst_se`, `rmst_lo`, `rmst_hi`: as in `rmst`.
        - `rmst_note`: why `rmst` is NaN although there are runs, and otherwise "".
        - `extrapolated`: as in `rmst`.
        - `best_mean`, `best_sd`, `final_mean`, `final_sd`: best and final accuracy, as in `accuracy`, over
          the runs that are not unfinished.
        - `horizon`, `horizon_inferred`: the horizon used, and whether it is only a log's last step.
        - `independent`: False, with a warning, where a trajectory repeats or partitions cross seeds.

    Examples:
        >>> cube = grokstore.example().cube(group="depth", config="baseline", depth=1)
        >>> row = stats.summary(cube)
        >>> row.crossings.item(), row.runs.item(), round(row.rmst.item())
        (4, 10, 47540)
    """
    runs = Runs(cube)
    pools = runs.cells.pool(dim)
    series = runs.watch(variable, threshold, direction)
    independent = check_independence(runs.cells, pools, runs.field("trajectory_id", ""))

    def compute(threshold: float, horizon: float | None) -> xr.Dataset:
        crossing = series.crossing(threshold)
        horizons = series.horizons(pools, horizon, crossing)
        of_each = {name: values[pools.owner] for name, values in horizons.items()}
        limit = of_each["horizon"]
        crossed = crossing <= limit
        time = np.where(crossed, crossing, np.minimum(np.nan_to_num(series.watched), limit))
        curves = Curves(pools.take(time), pools.take(crossed) == 1)
        columns: dict[str, np.ndarray] = {
            "runs": pools.sizes(),
            "crossings": pools.count(crossed),
            "undecided": pools.count(~crossed & (time < limit)),
            "unfinished": pools.count(~series.ended(limit, of_each["horizon_inferred"])),
            "diverged": pools.count(series.diverged & (runs.last_epoch <= limit)),
        }
        columns["conditional_mean"], columns["conditional_sd"] = pools.mean_and_sd(
            np.where(crossed, crossing, np.nan)
        )
        columns["median"] = curves.median()
        for name, values in curves.rmst(horizons["horizon"], level, interval).items():
            columns[name if name in ("rmst", "extrapolated") else f"rmst_{name}"] = values
        reached = accuracies(series, of_each)
        for name in ("best", "final"):
            columns[f"{name}_mean"], columns[f"{name}_sd"] = pools.mean_and_sd(reached[name])
        return pools.cells.dataset(columns | horizons | {"independent": independent})

    result = each_setting(threshold, horizon, compute)
    check_extrapolation(result["extrapolated"])
    return result.assign_attrs(variable=variable, direction=series.direction, level=level, interval=interval)
