"""Histories on a common clock that starts at each run's crossing."""

import numpy as np
import xarray as xr

from grokstore.stats._arguments import Direction, numbers
from grokstore.stats._runs import Runs
from grokstore.stats._sparse import check_size


def align(
    cube: xr.Dataset, threshold: float = 0.95, variable: str = "test_acc", *, direction: Direction = None
) -> xr.Dataset:
    """Every metric along `lag`, the epochs from each run's crossing, in place of `epoch`.

    Runs begin and end at different lags, so a mean over seeds is of all of them only where `count` says so.

    Args:
        cube: A store's cube, a selection from one, or a Dataset of metrics along `epoch`.
        threshold: The level that a crossing passes.
        variable: The metric that crosses.
        direction: As in `first_crossing`.

    Returns:
        The metrics, which are NaN throughout for a run that did not cross, and these coordinates.

        - `crossing`: each run's.
        - `runs`, `left_out`: how many runs crossed, and how many did not.

    Examples:
        >>> aligned = stats.align(grokstore.example().cube(group="depth", config="baseline", depth=1))
        >>> aligned.test_acc.sel(lag=0).count().item(), aligned.left_out.item()
        (4, 6)
    """
    if numbers("threshold", threshold).ndim:
        raise ValueError("align takes one threshold")
    runs = Runs(cube)
    watched = runs.watch(variable, threshold, direction)
    crossing, points = watched.crossing(threshold), {}
    for name in runs.metrics:
        series = watched if name == variable else runs.series(name)
        lag = series.epoch - crossing[series.run]
        points[name] = series.run[~np.isnan(lag)], lag[~np.isnan(lag)], series.value[~np.isnan(lag)]
    lags = np.unique(np.concatenate([lag for _, lag, _ in points.values()]))
    check_size(len(runs) * len(lags) * len(points))
    columns = {name: np.full((len(runs), len(lags)), np.nan) for name in points}
    for name, (run, lag, value) in points.items():
        columns[name][run, lags.searchsorted(lag)] = value
    crossed = int((~np.isnan(crossing)).sum())
    return runs.cells.dataset(columns, ["lag"]).assign_coords(
        lag=lags if (lags % 1).any() else lags.astype(np.int64),
        crossing=runs.cells.scatter(crossing),
        runs=crossed,
        left_out=len(runs) - crossed,
    )
