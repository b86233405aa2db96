"""Figures with a line for each run. Runs are not averaged: they end at different epochs, and jump."""

import warnings
from collections.abc import Sequence
from typing import Any, Unpack

import numpy as np
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection

from grokstore import stats
from grokstore.report.figures import _axes
from grokstore.report.figures._axes import entry, epoch_axis, finish, mark, metric_axis, name_series
from grokstore.report.figures._labels import plain
from grokstore.report.figures._run_sets import (
    UNREACHABLE,
    Floats,
    NothingToDraw,
    Options,
    RunSet,
    crossed,
    one_group,
    split,
)

FEW = 15  # evaluations, up to which each is marked


def _lines(ax: Axes, histories: Sequence[Floats], gid: str, **style: Any) -> None:
    ax.add_collection(LineCollection([each for each in histories if len(each)], gid=gid, **style))


def _draw_runs(ax: Axes, series: RunSet, variable: str, linestyle: Any) -> list[Floats]:
    """Each run's line, with a mark at its crossing and, if it has none or diverged, at its end."""
    histories = series.histories(variable)
    alpha = 0.9 if len(series) < 4 else 0.55
    _lines(ax, histories, variable, color=series.colour, linestyle=linestyle, linewidth=0.9, alpha=alpha)
    if 0 < max(map(len, histories)) <= FEW:  # a line alone would pass for measurements
        x, y = np.concatenate(histories).T
        mark(ax, x, y, "an evaluation", series.colour, ".", markersize=3, markeredgewidth=0)
    if series.crossing["threshold"] == UNREACHABLE:
        return histories
    points: dict[tuple[str, str], list[Floats]] = {
        (_axes.CROSSED, "o"): [],
        (_axes.CENSORED, ">"): [],
        (_axes.DIVERGED, "x"): [],
    }
    crossings, censored, broken = points.values()
    for history, (_, run) in zip(histories, series.runs.iterrows(), strict=True):
        if run["event"]:
            crossings.extend(history[history[:, 0] == run["time"]])
        if run["diverged"]:
            broken.extend(history[-1:])
        elif not run["event"]:
            censored.extend(history[-1:])
    for (label, marker), found in points.items():
        x, y = np.reshape(found, (-1, 2)).T
        mark(ax, x, y, label, series.colour, marker)
    return histories


def draw_learning_curves(series: Sequence[RunSet], ax: Axes) -> None:
    rule = series[0].crossing
    draw_metric(rule["variable"], series, ax, rule["threshold"])


def draw_metric(variable: str, series: Sequence[RunSet], ax: Axes, threshold: float | None = None) -> None:
    """A metric of the test set comes with its twin of the training set, dashed."""
    twin = "train_" + variable.removeprefix("test_")
    noun = {"test_acc": "accuracy", "test_loss": "loss"}.get(variable)
    for each, linestyle in zip(series, name_series(ax, series), strict=True):
        entry(ax, f"test {noun}" if noun else plain(variable), color=_axes.GREY, linewidth=0.9)
        if noun and any(map(len, train := each.histories(twin))):
            style: dict[str, Any] = {"linewidth": 0.6, "linestyle": (0, (2, 2))}
            _lines(ax, train, twin, color=each.colour, alpha=0.4, zorder=1.5, **style)
            entry(ax, f"train {noun}", color=_axes.GREY, **style)
        _draw_runs(ax, each, variable, linestyle)
    metric_axis(ax, variable, threshold)
    epoch_axis(ax, "x", series)
    ax.set(xlabel="Epoch", ylabel=noun.capitalize() if noun else ax.get_ylabel())


def learning_curves(cube: xr.Dataset, ax: Axes, **options: Unpack[Options]) -> Axes:
    """Each run's test and train accuracy, with its first crossing or the epoch at which it is censored.

    Args:
        cube: A store's cube, or a selection from one.
        ax: The Axes to draw on.
        **options: The keywords that all figures take.

    Returns:
        The same Axes.

    Examples:
        >>> cube = grokstore.example().cube(group="depth", depth=1)
        >>> ax = figures.learning_curves(cube, plt.figure().gca())
    """
    draw_learning_curves(split(cube, **options), ax)
    return finish(ax)


def metric_curves(cube: xr.Dataset, ax: Axes, metric: str = "test_loss", **options: Unpack[Options]) -> Axes:
    """Any metric of each run over training. A loss is on a log axis, and the test loss has its twin.

    Args:
        cube: A store's cube, or a selection from one.
        ax: The Axes to draw on.
        metric: What to draw.
        **options: The keywords that all figures take.

    Returns:
        The same Axes.

    Examples:
        >>> cube = grokstore.example().cube(group="depth", depth=1)
        >>> figures.metric_curves(cube, plt.figure().gca()).get_yscale()
        'log'
    """
    draw_metric(metric, sets_for(metric, cube, **options), ax)
    return finish(ax)


def sets_for(metric: str, cube: xr.Dataset, **options: Unpack[Options]) -> list[RunSet]:
    """The sets that measured a metric. If no run has a test accuracy, they have no crossings."""
    try:
        return measuring(metric, split(cube, **options))
    except NothingToDraw:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "some runs stopped early", stats.StatsWarning)
            options.update({"variable": metric, "threshold": UNREACHABLE, "direction": "above"})
            return split(cube, **options)


def measuring(metric: str, series: Sequence[RunSet]) -> list[RunSet]:
    if not (found := [each for each in series if any(map(len, each.histories(metric)))]):
        raise NothingToDraw(f"no run measured {metric}")
    return found


def draw_aligned(metric: str, series: Sequence[RunSet], ax: Axes) -> None:
    for each, linestyle in zip(series, name_series(ax, series), strict=True):
        pairs = zip(each.histories(metric), each.runs["time"], each.runs["event"], strict=True)
        shifted = [history - [time, 0] for history, time, event in pairs if event]
        _lines(ax, shifted, metric, color=each.colour, linestyle=linestyle, linewidth=0.9, alpha=0.6)
        if 0 < max(map(len, shifted), default=0) <= FEW:
            x, y = np.concatenate(shifted).T
            mark(ax, x, y, "an evaluation", each.colour, ".", markersize=3, markeredgewidth=0)
    ax.axvline(0, color=_axes.GREY, linewidth=0.7, zorder=1)
    metric_axis(
        ax, metric, series[0].crossing["threshold"] if metric == series[0].crossing["variable"] else None
    )
    ax.autoscale(axis="x")
    ax.set(
        xlabel="Epochs from the crossing", ylabel="Test accuracy" if metric == "test_acc" else plain(metric)
    )


def crossing_sets(metric: str, series: Sequence[RunSet]) -> list[RunSet]:
    if not (found := [each for each in measuring(metric, series) if each.runs["event"].any()]):
        raise NothingToDraw("no run crossed")
    return found


def aligned_curves(cube: xr.Dataset, ax: Axes, metric: str = "test_acc", **options: Unpack[Options]) -> Axes:
    """A metric of each run against the epochs from its crossing. The legend counts the runs that crossed.

    Args:
        cube: A store's cube, or a selection from one.
        ax: The Axes to draw on.
        metric: What to draw.
        **options: The keywords that all figures take.

    Returns:
        The same Axes.

    Examples:
        >>> cube = grokstore.example().cube(group="depth", config="baseline", depth=1)
        >>> ax = figures.aligned_curves(cube, plt.figure().gca(), "effective_dim")
    """
    draw_aligned(metric, crossing_sets(metric, split(cube, **options)), ax)
    return finish(ax)


def effective_dim(cube: xr.Dataset, ax: Axes, **options: Unpack[Options]) -> Axes:
    """Figure S3: the effective dimensionality of each run's token table over training.

    Of a cube with several groups it shows `representation`.

    Args:
        cube: A store's cube, or a selection from one.
        ax: The Axes to draw on.
        **options: The keywords that all figures take.

    Returns:
        The same Axes.

    Examples:
        >>> cube = grokstore.example().cube(group="representation")
        >>> ax = figures.effective_dim(cube, plt.figure().gca())
    """
    series = measuring("effective_dim", one_group(split(cube, **options), "representation"))
    for each, linestyle in zip(series, name_series(ax, series), strict=True):
        _draw_runs(ax, each, "effective_dim", linestyle)
    epoch_axis(ax, "x", series)
    ax.set(xlabel="Epoch", ylabel="Effective dimensionality of the token table")
    ax.set_ylim(0, 1.06 * ax.dataLim.ymax)
    return finish(ax)


def _relapse_counts(series: RunSet) -> str:
    answers = stats.persistence(series.cube, **series.crossing)
    lines = [f"{crossed(series.runs)} crossed"]
    for name, words in (("relapsed", "relapsed"), ("persistent", "above at the horizon")):
        # The share among the runs that can tell would mislead, since a yes is known sooner than a no.
        unknown = len(series) - answers[name].count().item()
        lines.append(f"{answers[name].sum().item():.0f}/{len(series)} {words}")
        lines[-1] += f", {unknown} unknown" if unknown > 0 else ""
    return "\n".join(lines)


def draw_relapses(series: Sequence[RunSet], ax: Axes) -> None:
    styles = name_series(ax, series, [_relapse_counts(each) for each in series])
    for each, linestyle in zip(series, styles, strict=True):
        histories = _draw_runs(ax, each, each.crossing["variable"], linestyle)
        by_run = dict(zip(each.runs[["seed", "partition"]].itertuples(False, None), histories, strict=True))
        episodes = stats.relapse_episodes(each.cube, **each.crossing).to_dataframe()
        stretches = []
        for _, episode in episodes.iterrows():
            history = by_run[episode["seed"], episode["partition"]]
            stretch = history[(history[:, 0] >= episode["start"]) & (history[:, 0] <= episode["end"])]
            if len(stretch):  # a divergence has no accuracy, and is marked as such
                stretches.append(stretch)
        _lines(ax, stretches, "relapse", color=_axes.INK, linewidth=0.9, zorder=2.5)
        x, y = np.reshape([stretch[0] for stretch in stretches], (-1, 2)).T
        mark(ax, x, y, "start of a relapse", _axes.INK, "v", markersize=3.2)
        if any(len(stretch) > 1 for stretch in stretches):
            entry(ax, "still relapsed", color=_axes.INK, linewidth=0.9)
    rule = series[0].crossing
    metric_axis(ax, rule["variable"], rule["threshold"])
    if rule["variable"] == "test_acc":
        ax.set_ylabel("Test accuracy")
    epoch_axis(ax, "x", series, linear=True)
    ax.set_xlabel("Epoch")


def relapses(cube: xr.Dataset, ax: Axes, **options: Unpack[Options]) -> Axes:
    """Figure S2: each run's test accuracy, with its relapses marked.

    Of a cube with several groups it shows `partitions`, and of one with several depths, two layers.

    Args:
        cube: A store's cube, or a selection from one.
        ax: The Axes to draw on.
        **options: The keywords that all figures take.

    Returns:
        The same Axes.

    Examples:
        >>> cube = grokstore.example().cube(group="partitions", depth=1)
        >>> ax = figures.relapses(cube, plt.figure().gca())
    """
    series = one_group(split(cube, **options), "partitions")
    draw_relapses([each for each in series if each.depth == 2] or series, ax)
    return finish(ax)
