"""What happens after the first crossing."""

from dataclasses import replace

import numpy as np
import xarray as xr
from numpy.typing import ArrayLike

from grokstore.stats._arguments import LABELS, Direction, Flags, Floats, each_setting, is_accuracy, numbers
from grokstore.stats._runs import Measurements, Runs


def _relapsing(series: Measurements, threshold: float, crossing: Floats, limit: Floats) -> Flags:
    """The evaluations at or below the threshold, after each run's crossing and up to its limit."""
    return (series.epoch > crossing[series.run]) & series.through(limit) & ~series.past(threshold)


def _answer(yes: Flags, no: Flags) -> Floats:
    return np.where(yes, 1.0, np.where(no, 0.0, np.nan))


def persistent(test: Measurements, threshold: float, limit: Floats) -> Floats:
    """Whether each run is above the threshold at its limit; NaN if it was not watched so far."""
    runs, known = test.runs, test.watched >= limit
    above = test.last(test.past(threshold), test.through(limit)) == 1
    return _answer(known & above & ~(test.diverged & (runs.last_epoch <= limit)), known)


def persistence(
    cube: xr.Dataset,
    threshold: ArrayLike = 0.95,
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
        threshold: The level that a crossing passes. A list becomes a dimension.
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
    test = runs.watch(variable, threshold, direction)
    train = runs.series("train_acc") if "train_acc" in cube and variable == "test_acc" else None

    def compute(threshold: float, horizon: float | None) -> xr.Dataset:
        horizons = test.own_horizons(horizon)
        limit = horizons["horizon"]
        if horizon is None:  # the end of a run that stopped or was cut short stands for no horizon
            early = runs.inferred & (runs.status == "stopped") | test.cut_short(threshold)
            limit = np.where(early, np.inf, limit)
        known = test.watched >= limit
        crossing = test.crossing(threshold)
        crossed = crossing <= limit
        broke = crossed & test.diverged & (runs.last_epoch <= limit)
        below = _relapsing(test, threshold, crossing, limit)
        relapses = test.count(below) + broke
        relapsed = relapses > 0

        stays = persistent(test, threshold, limit)
        last_relapse = np.nan_to_num(test.last(test.epoch, below), nan=-1)
        sustained = test.first(test.epoch, test.past(threshold) & (test.epoch > last_relapse[test.run]))

        train_fell, train_seen = broke, np.zeros_like(broke)
        if train is not None:
            train_fell = broke | (train.count(_relapsing(train, threshold, crossing, limit)) > 0)
            train_seen = train.count((train.epoch > crossing[train.run]) & train.through(limit)) > 0
            train_seen &= train.shown_to >= np.minimum(limit, test.shown_to)
        return runs.cells.dataset(
            {
                "crossed": _answer(crossed, known),
                "relapses": np.where(known | relapsed, relapses, np.nan),
                "relapsed": _answer(relapsed, known),
                "immediate": _answer(known & crossed & ~relapsed, known | relapsed),
                "sustained_crossing": np.where(stays == 1, sustained, np.nan),
                "persistent": stays,
                "test_only": _answer(
                    known & relapsed & train_seen & ~train_fell, np.where(relapsed, train_fell, known)
                ),
                **horizons,
            }
        )

    return each_setting(threshold, horizon, compute)


def relapse_episodes(
    cube: xr.Dataset, threshold: ArrayLike = 0.95, *, variable: str = "test_acc", direction: Direction = None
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
    runs = Runs(cube)
    test = runs.watch(variable, threshold, direction)
    broken = np.flatnonzero(test.diverged)
    at = np.searchsorted(test.run, broken, side="right")
    run, epoch = np.insert(test.run, at, broken), np.insert(test.epoch, at, runs.last_epoch[broken])
    value = np.insert(test.value, at, np.inf if test.below else 0 if is_accuracy(variable) else -np.inf)
    series = replace(test, run=run, epoch=epoch, value=value)
    continues = np.append(run[1:] == run[:-1], False)[: len(run)]
    names = [name for name in dict.fromkeys([*LABELS, *runs.cells.sizes]) if name in runs.cube.coords]
    labels = {name: runs.cells.gather(runs.cube[name]) for name in names}

    def compute(threshold: float) -> xr.Dataset:
        below = _relapsing(series, threshold, test.crossing(threshold), runs.horizon)
        # A run's first evaluation is never a relapse, so no stretch spans two runs.
        steps = np.diff(below.astype(np.int8), prepend=0, append=0)
        first, last = np.flatnonzero(steps == 1), np.flatnonzero(steps == -1) - 1
        owner, following = run[first], np.minimum(last + 1, len(run) - 1)
        diverged = test.diverged[owner] & ~continues[last]
        columns = {
            "start": epoch[first],
            "end": np.where(diverged, test.watched[owner], epoch[last]),
            "recovery": np.where(
                continues[last] & series.past(threshold)[following], epoch[following], np.nan
            ),
            "evaluations": last - first + 1,
            "lowest": (np.fmax if test.below else np.fmin).reduceat(np.where(below, value, np.nan), first),
            "diverged": diverged,
        }
        coords = {name: values[owner] for name, values in labels.items()}
        coords["threshold"] = np.full(len(owner), threshold)
        return xr.Dataset(
            {name: ("episode", values) for name, values in columns.items()},
            {name: ("episode", values) for name, values in coords.items()},
        )

    thresholds = numbers("threshold", threshold).ravel().tolist()
    return xr.concat([compute(each) for each in thresholds], "episode")
