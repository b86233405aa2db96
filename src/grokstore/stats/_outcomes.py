"""What became of each run, as one row of a tidy table."""

import numpy as np
import pandas as pd
import xarray as xr

from grokstore.stats._accuracy import accuracies, own_horizons
from grokstore.stats._arguments import LABELS, Columns, Direction, checked_horizon
from grokstore.stats._phase import memorisation, phases
from grokstore.stats._runs import Runs
from grokstore.stats._settings import setting_names
from grokstore.stats._times import Times
from grokstore.stats._watch import Watch


def outcomes(
    cube: xr.Dataset,
    threshold: float | None = None,
    *,
    unique: bool = False,
    train_threshold: float = 0.99,
    delay: float | None = None,
    horizon: float | None = None,
    variable: str = "test_acc",
    direction: Direction = None,
) -> pd.DataFrame:
    """A tidy table with a row for each run that is present.

    A mean of `crossing` leaves out the runs that did not cross, and pandas leaves a NaN out of any mean. Use
    `summary` and `compare` for sets of runs.

    Args:
        cube: A store's cube, a selection from one, or a Dataset of metrics along `epoch`.
        threshold: The level that a crossing passes, by default the group's.
        unique: Keep one row for each trajectory, from the run that went furthest.
        train_threshold: The training accuracy that counts as memorised.
        delay: As in `phase`.
        horizon: The last epoch that counts, by default each run's own.
        variable: The metric that crosses.
        direction: As in `first_crossing`.

    Returns:
        The labels, the ids, `status`, the horizon, the settings that any run has, and these columns.

        - `crossing`: NaN if none was seen.
        - `time`, `event`: the crossing and 1, or the horizon and 0. Both are NaN for an undecided run.
        - `time_min`, `time_max`: the least and the most that `time` can be.
        - `memorization`, `delay`: as in `grokking_delay`. A delay with `event` 0 is censored at the horizon.
        - `phase`: as in `phase`.
        - `best`, `final`: as in `accuracy`, so NaN for an unfinished run.
        - `repeat`: another row has the same trajectory, as when groups share a config, and is the one that
          `unique` keeps.

    Examples:
        >>> cube = grokstore.example().cube(group="depth", config="baseline", depth=1)
        >>> int(stats.outcomes(cube).event.sum())
        4
    """
    runs = Runs(cube)
    test = Watch.read(runs, variable, threshold, direction)
    horizons = own_horizons(runs, checked_horizon(horizon))
    results = _results(test, memorisation(runs, train_threshold), horizons, delay)
    names = dict.fromkeys([*LABELS, *runs.cells.sizes, "run_id", "trajectory_id", "origin", "status"])
    about = {name: runs.field(str(name)) for name in names if name in runs.cube.variables} | horizons
    scalars = [name for name, coord in runs.cube.coords.items() if not coord.ndim]
    settings = {
        f"{name}_setting" if name in (*results, "repeat") else name: runs.field(str(name))
        for name in [*setting_names(runs.cube), *scalars]
        if name not in about
    }
    known = {name: values for name, values in settings.items() if (pd.notna(values) & (values != "")).any()}
    table = pd.DataFrame(about | results | {"repeat": False} | known)
    if "trajectory_id" in table:
        # Runs from elsewhere are known by their histories, which are equal for any two that diverge at once.
        longest_first = table[["trajectory_id", *known]].iloc[np.argsort(-runs.last_epoch, kind="stable")]
        table["repeat"] = longest_first.duplicated().sort_index()
    return table[~table["repeat"]].reset_index(drop=True) if unique else table


def _results(test: Watch, train: Watch | None, horizons: Columns, delay: float | None) -> Columns:
    limit = horizons["horizon"]
    brackets = Times.of(test).brackets.until(limit)
    time = np.where(brackets.undecided | brackets.untimed, np.nan, brackets.earliest)
    memorised_at = np.full(len(limit), np.nan)
    if train is not None:
        memorised_at = np.where((train.first_past <= limit) & ~train.late, train.first_past, np.nan)
    ended = test.series.ended(limit, horizons["horizon_inferred"] & brackets.crossed)
    reached = accuracies(test.series, limit, ended)
    return {
        "crossing": np.where(brackets.crossed, time, np.nan),
        "time": time,
        "event": np.where(brackets.undecided, np.nan, brackets.crossed),
        "time_min": brackets.earliest,
        "time_max": brackets.latest_restricted,
        "memorization": memorised_at,
        "delay": time - memorised_at,
        "phase": phases(test, train, limit, delay),
        "best": reached["best"],
        "final": reached["final"],
    }
