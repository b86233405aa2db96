"""What became of each run: its phase, and one row of a tidy table."""

from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from numpy.typing import NDArray

from grokstore.stats._arguments import LABELS, Direction, Floats, numbers, warn
from grokstore.stats._crossing import accuracies
from grokstore.stats._runs import Measurements, Runs
from grokstore.stats._settings import setting_names


def _phases(
    test: Measurements, threshold: float, train_threshold: float, delay: float
) -> tuple[Floats, NDArray[Any]]:
    """Each run's memorisation and phase."""
    if numbers("delay", delay).ndim or numbers("threshold", threshold).ndim or delay < 0:
        raise ValueError("delay and threshold must each be one number, and delay 0 or more")
    runs, crossing = test.runs, test.crossing(threshold)
    memorization, train_watched, train_horizon = np.full((3, len(runs)), np.nan)
    if "train_acc" in runs.cube:
        train = runs.watch("train_acc", train_threshold)
        memorization = train.crossing(train_threshold)
        train_watched, train_horizon = train.watched, train.horizon
    never = np.isnan(crossing) & (test.watched >= test.horizon) & ~test.cut_short(threshold)
    cases = {
        "grokking": crossing - memorization > delay,
        "comprehension": (crossing - delay <= np.fmin(memorization, np.fmax(train_watched, 0))),
        "memorization": never & ~np.isnan(memorization),
        "confusion": never & (train_watched >= train_horizon),
    }
    return memorization, np.select(list(cases.values()), list(cases), "undecided").astype(object)


def phase(
    cube: xr.Dataset,
    threshold: float = 0.95,
    *,
    train_threshold: float = 0.99,
    delay: float = 1_000,
    variable: str = "test_acc",
    direction: Direction = None,
) -> xr.DataArray:
    """Each run's phase, after Liu et al. 2022. Reduces `epoch`.

    - "grokking": it crossed more than `delay` epochs after memorising.
    - "comprehension": it crossed otherwise.
    - "memorization": it memorised, and was watched to its horizon without crossing.
    - "confusion": it was watched to its horizon, and neither memorised nor crossed.
    - "undecided": anything else, such as an unfinished run, one without `train_acc`, or a log without a
      horizon that ends before another run crosses.

    Args:
        cube: A store's cube, a selection from one, or a Dataset of metrics along `epoch`.
        threshold: The level that a crossing passes.
        train_threshold: The training accuracy that counts as memorised.
        delay: The epochs from memorising to crossing, beyond which a run has grokked.
        variable: The metric that crosses.
        direction: As in `first_crossing`.

    Returns:
        The phase of each run, and "" for an empty cell.

    Examples:
        >>> cube = grokstore.example().cube(group="depth", config="baseline", depth=1)
        >>> stats.phase(cube).to_series().value_counts().to_dict()
        {'memorization': 6, 'grokking': 4}
    """
    runs = Runs(cube)
    _, phases = _phases(runs.watch(variable, threshold, direction), threshold, train_threshold, delay)
    return runs.cells.dataset({"phase": phases})["phase"].assign_attrs(threshold=threshold, delay=delay)


def outcomes(
    cube: xr.Dataset,
    threshold: float = 0.95,
    *,
    unique: bool = False,
    train_threshold: float = 0.99,
    delay: float = 1_000,
    variable: str = "test_acc",
    direction: Direction = None,
) -> pd.DataFrame:
    """A tidy table with a row for each run that is present.

    A mean of `crossing` leaves out the runs that did not cross, and one of `time` takes them as crossing
    where they were censored. Give `time` and `event` to a survival method, or use `summary`.

    Args:
        cube: A store's cube, a selection from one, or a Dataset of metrics along `epoch`.
        threshold: The level that a crossing passes.
        unique: Keep one row for each trajectory, from the run that went furthest. Otherwise repeats warn.
        train_threshold: The training accuracy that counts as memorised.
        delay: As in `phase`.
        variable: The metric that crosses.
        direction: As in `first_crossing`.

    Returns:
        The labels, the ids, `status`, the horizon, the settings that any run has, and these columns.

        - `crossing`: NaN if none was seen.
        - `time`, `event`: as in `first_crossing`.
        - `memorization`, `delay`: as in `grokking_delay`, so a delay with `event` 0 is censored.
        - `phase`: as in `phase`.
        - `best`, `final`: as in `accuracy`, so NaN for an unfinished run.

    Examples:
        >>> cube = grokstore.example().cube(group="depth", config="baseline", depth=1)
        >>> int(stats.outcomes(cube).event.sum())
        4
    """
    runs = Runs(cube)
    test = runs.watch(variable, threshold, direction)
    memorization, phases = _phases(test, threshold, train_threshold, delay)
    crossing, reached = test.crossing(threshold), accuracies(test, test.own_horizons(None))
    time = np.where(np.isnan(crossing), test.watched, crossing)
    names = [*LABELS, *runs.cells.sizes, "run_id", "trajectory_id", "origin", "status"]
    names += ["horizon", "horizon_inferred"]
    about = {name: runs.field(str(name)) for name in dict.fromkeys(names) if name in runs.cube.variables}
    results = {
        "crossing": crossing,
        "time": time,
        "event": np.where(np.isnan(time), np.nan, ~np.isnan(crossing)),
        "memorization": memorization,
        "delay": np.where(np.isnan(crossing), np.maximum(time - memorization, 0), time - memorization),
        "phase": phases,
        "best": reached["best"],
        "final": reached["final"],
    }
    scalars = [name for name, coord in runs.cube.coords.items() if not coord.ndim]
    settings = {
        f"{name}_setting" if name in results else name: runs.field(str(name))
        for name in [*setting_names(runs.cube), *scalars]
        if name not in about
    }
    known = {name: values for name, values in settings.items() if (pd.notna(values) & (values != "")).any()}
    table = pd.DataFrame(about | results | known)
    if "trajectory_id" in table:
        # Runs from elsewhere are known by their histories, which are equal for any two that diverge at once.
        longest_first = table[["trajectory_id", *known]].iloc[np.argsort(-runs.last_epoch, kind="stable")]
        repeats = longest_first.duplicated().sort_index()
        if unique:
            return table[~repeats].reset_index(drop=True)
        if repeats.any():
            warn(
                f"{repeats.sum():,} rows repeat another's trajectory, as when groups share a "
                "config; select one group, or pass unique=True"
            )
    return table
