"""Histories on a common clock that starts at each run's crossing."""

import numpy as np
import xarray as xr

from grokstore.sparse.cells import check_size
from grokstore.sparse.lazy import Points
from grokstore.stats._arguments import Direction
from grokstore.stats._measurements import Measurements
from grokstore.stats._runs import Runs
from grokstore.stats._watch import Watch


def align(
    cube: xr.Dataset,
    threshold: float | None = None,
    variable: str = "test_acc",
    *,
    direction: Direction = None,
) -> xr.Dataset:
    """Every metric along `lag`, the epochs from each run's crossing, in place of `epoch`.

    Runs begin and end at different lags, so a mean over seeds is of all of them only where `count` says so.

    Args:
        cube: A store's cube, a selection from one, or a Dataset of metrics along `epoch`.
        threshold: The level that a crossing passes, by default the group's.
        variable: The metric that crosses.
        direction: As in `first_crossing`.

    Returns:
        The metrics, which are NaN throughout for a run that was not seen to cross, and these coordinates.

        - `crossing`: each run's.
        - `runs`, `left_out`: how many runs crossed, and how many did not.

    Examples:
        >>> aligned = stats.align(grokstore.example().cube(group="depth", config="baseline", depth=1))
        >>> aligned.test_acc.sel(lag=0).count().item(), aligned.left_out.item()
        (4, 6)
    """
    runs = Runs(cube)
    watch = Watch.read(runs, variable, threshold, direction)
    lagged = {}
    for name in runs.metrics:
        series = watch.series if name == variable else Measurements.of(runs, name)
        lag = series.epoch - series.spread(watch.crossing)
        lagged[name] = Points(series.run, lag, series.value).only(~np.isnan(lag))
    lags = np.unique(np.concatenate([points.epoch for points in lagged.values()]))
    check_size(len(runs) * len(lags) * len(lagged))
    columns = {name: np.full((len(runs), len(lags)), np.nan) for name in lagged}
    for name, points in lagged.items():
        columns[name][points.run, lags.searchsorted(points.epoch)] = points.value
    crossed = int((~np.isnan(watch.crossing)).sum())
    return runs.cells.dataset(columns, ["lag"]).assign_coords(
        lag=lags if (lags % 1).any() else lags.astype(np.int64),
        crossing=runs.cells.scatter(watch.crossing),
        runs=crossed,
        left_out=len(runs) - crossed,
    )
