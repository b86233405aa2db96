"""Figures with a line for each run. Runs are not averaged: they end at different epochs, and jump."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any, Unpack

import numpy as np
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from numpy.typing import NDArray

from grokstore import stats
from grokstore.report.crossing import metric_name
from grokstore.report.figures._axes import epoch_axis, given_or_new, metric_axis
from grokstore.report.figures._colours import GREY, INK
from grokstore.report.figures._labels import plain
from grokstore.report.figures._legend import entry, finish
from grokstore.report.figures._marks import CENSORED, CROSSED, DIVERGED, LATE, mark, name_series
from grokstore.report.figures._run_sets import (
    UNREACHABLE,
    FigureOptions,
    Floats,
    NothingToDraw,
    RunSet,
    crossed,
    one_group,
    split,
)

FEW = 15  # evaluations, up to which each is marked


def draw_lines(ax: Axes, histories: Sequence[Floats], gid: str, **style: Any) -> None:
    ax.add_collection(LineCollection([history for history in histories if len(history)], gid=gid, **style))


def _mark_evaluations(ax: Axes, histories: Sequence[Floats], colour: str) -> None:
    """Put a dot at each evaluation if there are few, so that the line is not taken for measurements."""
    if 0 < max(map(len, histories), default=0) <= FEW:
        x, y = np.concatenate(histories).T
        mark(ax, x, y, "an evaluation", colour, ".", markersize=3, markeredgewidth=0)


def mark_outcomes(ax: Axes, run_set: RunSet, histories: Sequence[Floats]) -> None:
    """A mark at each run's crossing and, if it has none or diverged, at its end."""
    points: dict[tuple[str, str], list[Floats]] = defaultdict(list)  # by label and marker
    for history, run in zip(histories, run_set.runs.itertuples(), strict=True):
        if run.event:
            points[(LATE, "<") if run.late else (CROSSED, "o")].extend(history[history[:, 0] == run.time])
        if run.diverged:
            points[DIVERGED, "x"].extend(history[-1:])
        elif not run.event:
            points[CENSORED, ">"].extend(history[-1:])
    for (label, marker), found in points.items():
        x, y = np.reshape(found, (-1, 2)).T
        mark(ax, x, y, label, run_set.colour, marker)


def _draw_runs(ax: Axes, run_set: RunSet, variable: str, linestyle: Any) -> list[Floats]:
    """Draw each run's line with its marks, and give the histories."""
    histories = run_set.histories(variable)
    alpha = 0.9 if len(run_set) < 4 else 0.55
    draw_lines(ax, histories, variable, color=run_set.colour, linestyle=linestyle, linewidth=0.9, alpha=alpha)
    _mark_evaluations(ax, histories, run_set.colour)
    if run_set.crossing["threshold"] != UNREACHABLE:
        mark_outcomes(ax, run_set, histories)
    return histories


def draw_learning_curves(series: Sequence[RunSet], ax: Axes) -> None:
    rule = series[0].crossing
    draw_metric(rule["variable"], series, ax, rule["threshold"])


def draw_metric(variable: str, series: Sequence[RunSet], ax: Axes, threshold: float | None = None) -> None:
    """Draw a metric of each run. Test accuracy and loss come with their training values, dashed."""
    twin = "train_" + variable.removeprefix("test_")
    noun = {"test_acc": "accuracy", "test_loss": "loss"}.get(variable)
    for run_set, linestyle in zip(series, name_series(ax, series), strict=True):
        entry(ax, plain(metric_name(variable)), color=GREY, linewidth=0.9)
        if noun and any(map(len, train := run_set.histories(twin))):
            style: dict[str, Any] = {"linewidth": 0.6, "linestyle": (0, (2, 2))}
            draw_lines(ax, train, twin, color=run_set.colour, alpha=0.4, zorder=1.5, **style)
            entry(ax, f"train {noun}", color=GREY, **style)
        _draw_runs(ax, run_set, variable, linestyle)
    metric_axis(ax, variable, threshold)
    epoch_axis(ax, "x", series)
    ax.set(xlabel="Epoch", ylabel=noun.capitalize() if noun else ax.get_ylabel())


def learning_curves(cube: xr.Dataset, ax: Axes | None = None, **options: Unpack[FigureOptions]) -> Axes:
    """Each run's test and train accuracy, with its first crossing or the epoch at which it is censored.

    Args:
        cube: A store's cube, or a selection from one.
        ax: The Axes to draw on. By default, that of a new figure.
        **options: The keywords that all figures take.

    Returns:
        The Axes.

    Examples:
        >>> cube = grokstore.example().cube(group="depth", depth=1)
        >>> ax = figures.learning_curves(cube)
    """
    series = split(cube, **options)
    ax = given_or_new(ax)
    draw_learning_curves(series, ax)
    return finish(ax)


def metric_curves(
    cube: xr.Dataset, ax: Axes | None = None, metric: str = "test_loss", **options: Unpack[FigureOptions]
) -> Axes:
    """Any metric of each run over training. A loss is on a log axis, and the test loss has its twin.

    Args:
        cube: A store's cube, or a selection from one.
        ax: The Axes to draw on. By default, that of a new figure.
        metric: What to draw.
        **options: The keywords that all figures take.

    Returns:
        The Axes.

    Examples:
        >>> cube = grokstore.example().cube(group="depth", depth=1)
        >>> figures.metric_curves(cube).get_yscale()
        'log'
    """
    series = sets_for(metric, cube, **options)
    ax = given_or_new(ax)
    draw_metric(metric, series, ax)
    return finish(ax)


def sets_for(metric: str, cube: xr.Dataset, **options: Unpack[FigureOptions]) -> list[RunSet]:
    """The sets that measured a metric. If no run has a test accuracy, they have no crossings."""
    try:
        return measuring(metric, split(cube, **options))
    except NothingToDraw:
        options.update({"variable": metric, "threshold": UNREACHABLE, "direction": "above"})
        return split(cube, **options)


def measuring(metric: str, series: Sequence[RunSet]) -> list[RunSet]:
    if not (found := [run_set for run_set in series if any(map(len, run_set.histories(metric)))]):
        raise NothingToDraw(f"no run measured {metric}")
    return found


def _timed(run_set: RunSet) -> NDArray[np.bool_]:
    """The runs whose crossing was seen."""
    return ((run_set.runs["event"] == 1) & ~run_set.runs["late"]).to_numpy()


def draw_aligned(metric: str, series: Sequence[RunSet], ax: Axes) -> None:
    for run_set, linestyle in zip(series, name_series(ax, series), strict=True):
        pairs = zip(run_set.histories(metric), run_set.runs["time"], _timed(run_set), strict=True)
        shifted = [history - [time, 0] for history, time, timed in pairs if timed]
        draw_lines(ax, shifted, metric, color=run_set.colour, linestyle=linestyle, linewidth=0.9, alpha=0.6)
        _mark_evaluations(ax, shifted, run_set.colour)
    ax.axvline(0, color=GREY, linewidth=0.7, zorder=1)
    rule = series[0].crossing
    metric_axis(ax, metric, rule["threshold"] if metric == rule["variable"] else None)
    ax.autoscale(axis="x")
    ax.set(xlabel="Epochs from crossing", ylabel="Test accuracy" if metric == "test_acc" else plain(metric))


def crossing_sets(metric: str, series: Sequence[RunSet]) -> list[RunSet]:
    if not (found := [run_set for run_set in measuring(metric, series) if _timed(run_set).any()]):
        raise NothingToDraw("no run crossed")
    return found


def aligned_curves(
    cube: xr.Dataset, ax: Axes | None = None, metric: str = "test_acc", **options: Unpack[FigureOptions]
) -> Axes:
    """A metric of each run against the epochs from its crossing. The legend counts the runs that crossed.

    Args:
        cube: A store's cube, or a selection from one.
        ax: The Axes to draw on. By default, that of a new figure.
        metric: What to draw.
        **options: The keywords that all figures take.

    Returns:
        The Axes.

    Examples:
        >>> cube = grokstore.example().cube(group="depth", config="baseline", depth=1)
        >>> ax = figures.aligned_curves(cube, metric="effective_dim")
    """
    series = crossing_sets(metric, split(cube, **options))
    ax = given_or_new(ax)
    draw_aligned(metric, series, ax)
    return finish(ax)


def effective_dim(cube: xr.Dataset, ax: Axes | None = None, **options: Unpack[FigureOptions]) -> Axes:
    """The effective dimensionality of each run's token table over training.

    Of a cube with several groups it shows `representation`.

    Args:
        cube: A store's cube, or a selection from one.
        ax: The Axes to draw on. By default, that of a new figure.
        **options: The keywords that all figures take.

    Returns:
        The Axes.

    Examples:
        >>> cube = grokstore.example().cube(group="representation")
        >>> ax = figures.effective_dim(cube)
    """
    series = measuring("effective_dim", one_group(split(cube, **options), "representation"))
    ax = given_or_new(ax)
    for run_set, linestyle in zip(series, name_series(ax, series), strict=True):
        _draw_runs(ax, run_set, "effective_dim", linestyle)
    epoch_axis(ax, "x", series)
    ax.set(xlabel="Epoch", ylabel="Effective dimensionality")
    ax.set_ylim(0, 1.06 * ax.dataLim.ymax)
    return finish(ax)


def _relapse_counts(run_set: RunSet) -> str:
    answers = stats.persistence(run_set.cube, **run_set.crossing)
    lines = [f"{crossed(run_set.runs)} crossed"]
    for name, words in (("relapsed", "relapsed"), ("persistent", "above at the horizon")):
        # The share among the runs that can tell would mislead, since a yes is known sooner than a no.
        unknown = len(run_set) - answers[name].count().item()
        lines.append(f"{answers[name].sum().item():.0f}/{len(run_set)} {words}")
        lines[-1] += f", {unknown} unknown" if unknown > 0 else ""
    return "\n".join(lines)


def draw_relapses(series: Sequence[RunSet], ax: Axes) -> None:
    styles = name_series(ax, series, [_relapse_counts(run_set) for run_set in series])
    for run_set, linestyle in zip(series, styles, strict=True):
        histories = _draw_runs(ax, run_set, run_set.crossing["variable"], linestyle)
        by_run = dict(
            zip(run_set.runs[["seed", "partition"]].itertuples(False, None), histories, strict=True)
        )
        episodes = stats.relapse_episodes(run_set.cube, **run_set.crossing).to_dataframe()
        stretches = []
        for _, episode in episodes.iterrows():
            history = by_run[episode["seed"], episode["partition"]]
            stretch = history[(history[:, 0] >= episode["start"]) & (history[:, 0] <= episode["end"])]
            if len(stretch):  # a divergence has no accuracy, and is marked as such
                stretches.append(stretch)
        draw_lines(ax, stretches, "relapse", color=INK, linewidth=0.9, zorder=2.5)
        x, y = np.reshape([stretch[0] for stretch in stretches], (-1, 2)).T
        mark(ax, x, y, "start of a relapse", INK, "v", markersize=3.2)
        if any(len(stretch) > 1 for stretch in stretches):
            entry(ax, "still relapsed", color=INK, linewidth=0.9)
    rule = series[0].crossing
    metric_axis(ax, rule["variable"], rule["threshold"])
    if rule["variable"] == "test_acc":
        ax.set_ylabel("Test accuracy")
    epoch_axis(ax, "x", series, linear=True)
    ax.set_xlabel("Epoch")


def relapses(cube: xr.Dataset, ax: Axes | None = None, **options: Unpack[FigureOptions]) -> Axes:
    """Each run's test accuracy, with its relapses marked.

    Of a cube with several groups it shows `partitions`, and of one with several depths, two layers.

    Args:
        cube: A store's cube, or a selection from one.
        ax: The Axes to draw on. By default, that of a new figure.
        **options: The keywords that all figures take.

    Returns:
        The Axes.

    Examples:
        >>> cube = grokstore.example().cube(group="partitions", depth=1)
        >>> ax = figures.relapses(cube)
    """
    series = one_group(split(cube, **options), "partitions")
    ax = given_or_new(ax)
    draw_relapses([run_set for run_set in series if run_set.depth == 2] or series, ax)
    return finish(ax)
