"""What happens after the first crossing."""

from dataclasses import replace

import numpy as np
import xarray as xr
from numpy.typing import ArrayLike

from grokstore.stats._accuracy import own_horizons
from grokstore.stats._arguments import LABELS, Columns, Direction, Flags, Floats, is_accuracy, numbers
from grokstore.stats._measurements import Measurements
from grokstore.stats._runs import Runs
from grokstore.stats._watch import Watch, over_thresholds_and_horizons


def _relapsing(watch: Watch, crossing: Floats, limit: Floats) -> Flags:
    """The evaluations at or below the threshold, after each run's crossing and up to its limit."""
    series = watch.series
    return (series.epoch > series.spread(crossing)) & series.through(limit) & ~watch.past


def _answer(yes: Flags, otherwise_no: Flags) -> Floats:
    """1 for yes, 0 for no, and NaN where neither is known."""
    return np.where(yes, 1.0, np.where(otherwise_no, 0.0, np.nan))


def persistent(watch: Watch, limit: Floats) -> Floats:
    """Whether each run is above the threshold at its limit; NaN if it was not watched so far."""
    series = watch.series
    known = series.watched >= limit
    above = series.last(watch.past, series.through(limit)) == 1
    return _answer(known & above & ~series.diverged_by(limit), known)


def persistence(
    cube: xr.Dataset,
    threshold: ArrayLike | None = None,
    *,
    horizon: ArrayLike | None = None,
    variable: str = "test_acc",
    direction: Direction = None,
) -> xr.Dataset:
    """Whether each run stays above the threshold, up to the horizon (by default its own). Reduces `epoch`.

    A relapse is an evaluation after the first crossing with `test_acc` at or below the threshold. Divergence
    after a crossing is one relapse that never ends. Answers are 1, 0, or NaN for an empty cell or an unknown,
    so `.sum("seed")` counts the yeses and `.count("seed")` the runs that can tell. Of a run that ended before
    the horizon, by early stopping too, only what follows from the evaluations seen is known.

    Args:
        cube: A store's cube, a selection from one, or a Dataset of metrics along `epoch`.
        threshold: The level that a crossing passes, by default the group's. A list becomes a dimension.
        horizon: The last epoch that counts. A list becomes a dimension.
        variable: The metric to read.
        direction: As in `first_crossing`.

    Returns:
        A Dataset with these variables.

        - `crossed`: it crossed.
        - `relapses`: the number of relapses. For a run that ended early, those seen, or NaN if none was.
        - `relapsed`: it had at least one.
        - `immediate`: it crossed and never relapsed.
        - `sustained_crossing`: the first epoch from which every evaluation is above; NaN if it ends below.
        - `persistent`: it is above at the horizon.
        - `test_only`: it relapsed, but `train_acc` stayed above the threshold after the crossing. NaN for a
          relapsed run that did not record `train_acc`.
        - `horizon`, `horizon_inferred`: as in `summary`.

    Examples:
        >>> cube = xr.Dataset({"test_acc": ("epoch", [0.1, 0.99, 0.5, 0.99])}, {"epoch": [0, 100, 200, 300]})
        >>> stats.persistence(cube).sustained_crossing.item()
        300.0
    """
    runs = Runs(cube)
    series = Measurements.of(runs, variable, direction)
    train = Measurements.of(runs, "train_acc") if "train_acc" in cube and variable == "test_acc" else None

    def compute(watch: Watch, horizon: float | None) -> xr.Dataset:
        horizons = own_horizons(runs, horizon)
        # The end of a log that stopped early stands for no horizon, even if it is the longest.
        limit = np.where(horizons["horizon_inferred"] & series.stopped, np.inf, horizons["horizon"])
        return runs.cells.dataset(_persistence(watch, train, limit) | horizons)

    return over_thresholds_and_horizons(series, threshold, direction, horizon, compute)


def _persistence(watch: Watch, train: Measurements | None, limit: Floats) -> Columns:
    test = watch.series
    crossing = watch.first_past
    crossed = crossing <= limit
    whole = (test.watched >= limit) & ~watch.late  # nothing is unseen, at either end
    broke = crossed & test.diverged_by(limit)
    below = _relapsing(watch, crossing, limit)
    relapses = test.count(below) + broke
    relapsed = relapses > 0

    stays = persistent(watch, limit)
    last_relapse = np.nan_to_num(test.last(test.epoch, below), nan=-1)
    sustained = test.first(test.epoch, watch.past & (test.epoch > test.spread(last_relapse)))

    train_fell = broke
    train_seen = np.zeros_like(broke)
    if train is not None:
        train_fell = broke | (train.count(_relapsing(Watch(train, watch.threshold), crossing, limit)) > 0)
        train_seen = train.count((train.epoch > train.spread(crossing)) & train.through(limit)) > 0
        train_seen &= train.shown_to >= np.minimum(limit, test.shown_to)
    return {
        "crossed": _answer(crossed, whole),
        "relapses": np.where(whole | relapsed, relapses, np.nan),
        "relapsed": _answer(relapsed, whole),
        "immediate": _answer(whole & crossed & ~relapsed, whole | relapsed),
        "sustained_crossing": np.where((stays == 1) & (relapsed | ~watch.late), sustained, np.nan),
        "persistent": stays,
        "test_only": _answer(
            whole & relapsed & train_seen & ~train_fell, np.where(relapsed, train_fell, whole)
        ),
    }


def relapse_episodes(
    cube: xr.Dataset,
    threshold: ArrayLike | None = None,
    *,
    variable: str = "test_acc",
    direction: Direction = None,
) -> xr.Dataset:
    """Every unbroken stretch of relapses, as a table along a new `episode` dimension.

    The run's labels and the threshold are coordinates of each episode, so `.to_dataframe()` lists them all.
    A missing evaluation neither starts nor ends an episode.

    Args:
        cube: A store's cube, a selection from one, or a Dataset of metrics along `epoch`.
        threshold: The level that a crossing passes, or a list of them.
        variable: The metric to read.
        direction: As in `first_crossing`.

    Returns:
        A Dataset with these variables.

        - `start`, `end`: the first and last epoch at or below the threshold.
        - `recovery`: the next epoch above it; NaN if none was seen.
        - `evaluations`: the number of relapses in the episode.
        - `lowest`: its worst value. Divergence counts as an accuracy of 0, or an infinite loss.
        - `diverged`: the episode ends in divergence, and so lasts to the horizon.

    Examples:
        >>> cube = xr.Dataset({"test_acc": ("epoch", [0.1, 0.99, 0.5, 0.99])}, {"epoch": [0, 100, 200, 300]})
        >>> stats.relapse_episodes(cube).lowest.item()
        0.5
    """
    series = Measurements.of(Runs(cube), variable, direction)
    levels = [None] if threshold is None else numbers("threshold", threshold).ravel().tolist()
    return xr.concat([_episodes(Watch.of(series, level, direction)) for level in levels], "episode")


def _with_divergence(series: Measurements) -> Measurements:
    """The measurements, with one more evaluation of the worst value where a run diverged."""
    broken = np.flatnonzero(series.diverged)
    if not len(broken):
        return series
    at = np.searchsorted(series.run, broken, side="right")
    lowest = 0 if is_accuracy(series.name) else -np.inf
    worst = np.inf if series.below else lowest
    return replace(
        series,
        run=np.insert(series.run, at, broken),
        epoch=np.insert(series.epoch, at, series.runs.diverged_at[broken]),
        value=np.insert(series.value, at, worst),
    )


def _episodes(watch: Watch) -> xr.Dataset:
    runs = watch.runs
    series = _with_divergence(watch.series)
    extended = Watch(series, watch.threshold)
    below = _relapsing(extended, watch.first_past, runs.horizon)
    # A run's first evaluation is never a relapse, so no stretch spans two runs.
    steps = np.diff(below.astype(np.int8), prepend=np.int8(0), append=np.int8(0))
    first = np.flatnonzero(steps == 1)
    last = np.flatnonzero(steps == -1) - 1
    owner = series.run[first]
    following = np.minimum(last + 1, len(series.run) - 1)
    continues = (following > last) & (series.run[following] == owner)
    diverged = series.diverged[owner] & ~continues
    evaluations = last - first + 1
    worst_of = np.fmax if series.below else np.fmin
    columns = {
        "start": series.epoch[first],
        "end": np.where(diverged, watch.series.watched[owner], series.epoch[last]),
        "recovery": np.where(continues & extended.past[following], series.epoch[following], np.nan),
        "evaluations": evaluations,
        "lowest": worst_of.reduceat(series.value[below], np.cumsum(evaluations) - evaluations),
        "diverged": diverged,
    }
    names = [name for name in dict.fromkeys([*LABELS, *runs.cells.sizes]) if name in runs.cube.coords]
    coords = {name: runs.cells.gather(runs.cube[name])[owner] for name in names}
    coords["threshold"] = watch.threshold[owner]
    return xr.Dataset(
        {name: ("episode", values) for name, values in columns.items()},
        {name: ("episode", values) for name, values in coords.items()},
    )
