"""Figures with a column of runs for each value of a setting: the depth, or the soft penalty."""

import math
import re
from collections.abc import Sequence
from typing import Unpack

import numpy as np
import pandas as pd
import xarray as xr
from matplotlib.axes import Axes

from grokstore.report.crossing import metric_name
from grokstore.report.figures._axes import epoch_axis, given_or_new, metric_axis
from grokstore.report.figures._colours import INK, shades
from grokstore.report.figures._crossings import PARTIAL, is_partial, starred_count
from grokstore.report.figures._labels import plain
from grokstore.report.figures._legend import NAME, entry, finish, room
from grokstore.report.figures._marks import BAND, DIVERGED, mark, mark_crossings, mark_rmst, note, spread
from grokstore.report.figures._run_sets import (
    FigureOptions,
    NothingToDraw,
    RunSet,
    one_group,
    shortfall,
    split,
)

LINE = 10  # the height of a line of counts, in points


def _columns(ax: Axes, names: list[str]) -> None:
    for column in range(0, len(names), 2):
        ax.axvspan(column - 0.5, column + 0.5, **BAND)
    ax.set_xticks(range(len(names)), names)
    ax.set_xlim(-0.5, len(names) - 0.5)
    ax.tick_params("x", length=0)


def _counts_heading(ax: Axes) -> None:
    note(ax, "y", -0.5, "Crossed ", ha="right", fontweight="bold")


def _count(ax: Axes, column: int, columns: int, run_set: RunSet, line: int = 0, colour: str = INK) -> None:
    """Above a column, how many runs crossed: on two lines where the columns are too narrow for one."""
    text = starred_count(run_set)
    if room(ax) / columns < 0.36:
        note(ax, "y", column, text.replace("/", "\n/"), 1.5 * LINE * line, color=colour, fontsize=5.5)
    else:
        note(ax, "y", column, text, LINE * line, color=colour)


def depth(cube: xr.Dataset, ax: Axes | None = None, **options: Unpack[FigureOptions]) -> Axes:
    """Each run's crossing against depth, with a line through each config's RMST.

    Of a cube with several groups it shows `depth`.

    Args:
        cube: A store's cube, or a selection from one.
        ax: The Axes to draw on. By default, that of a new figure.
        **options: The keywords that all figures take.

    Returns:
        The Axes.

    Examples:
        >>> cube = grokstore.example().cube(group="depth")
        >>> ax = figures.depth(cube)
    """
    series = one_group(split(cube, **options), "depth")
    ax = given_or_new(ax)
    depths = sorted({run_set.depth for run_set in series})
    configs = list(dict.fromkeys(run_set.config for run_set in series))
    width = 0.9 / len(configs)
    places = {
        run_set: depths.index(run_set.depth)
        + width * (configs.index(run_set.config) - (len(configs) - 1) / 2)
        for run_set in series
    }
    for index, config in enumerate(configs):
        own = {run_set: x for run_set, x in places.items() if run_set.config == config}
        first = next(iter(own))
        missing = shortfall(pd.concat([run_set.runs for run_set in own]), first.planned * len(depths))
        label = plain(config) + (f"\n{missing}" if missing else "")
        entry(ax, label, NAME, color=first.colour, linewidth=1.8)
        line = np.full((len(depths), 2), np.nan)  # it breaks where the RMST is not known
        for run_set, x in own.items():
            column = depths.index(run_set.depth)
            mark_crossings(ax, "y", run_set.runs, x + spread(len(run_set), 0.75 * width), run_set.colour)
            _count(ax, column, len(depths), run_set, len(configs) - 1 - index, run_set.colour)
            line[column] = x, run_set.summary["rmst"]
        ax.plot(*line.T, color=first.colour, linewidth=1.1, zorder=2, gid="rmst")
    mark_rmst(ax, "y", series, list(places.values()))
    if any(map(is_partial, series)):
        entry(ax, PARTIAL, linestyle="")
    _columns(ax, list(map(str, depths)))
    _counts_heading(ax)
    epoch_axis(ax, "y", series)
    ax.set(xlabel="Layers", ylabel="Epoch of the first crossing")
    return finish(ax, below=True)


def _penalty(run_set: RunSet) -> float:
    """λ. A history from elsewhere has no settings, so a label such as "soft-0.1" is read instead."""
    if (penalty := run_set.value("penalty")) is not None:
        return float(penalty)
    labelled = re.fullmatch(r"soft-(\d+(?:\.\d+)?)", run_set.config)
    return float(labelled[1]) if labelled else 0


def _hard_reference(everything: Sequence[RunSet], soft: Sequence[RunSet]) -> RunSet | None:
    """Of the sets of `sphere-fourier` with the sweep's depth and partitions, the most finished."""
    partitions = {partition for run_set in soft for partition in run_set.runs["partition"]}
    candidates = [
        run_set
        for run_set in everything
        if run_set.config == "sphere-fourier"
        and run_set.depth == soft[0].depth
        and set(run_set.runs["partition"]) == partitions
    ]
    return max(candidates, key=lambda run_set: (~run_set.runs["unfinished"]).sum(), default=None)


def _draw_best(ax: Axes, column: int, run_set: RunSet, colour: str) -> None:
    """Each run's best value, and their mean and SD once all have finished."""
    runs = run_set.runs
    x = column + spread(len(runs), 0.6)
    for label, marker, chosen in (
        ("a run's best", "o", ~runs["unfinished"] & ~runs["diverged"]),
        ("unfinished: best so far", "^", runs["unfinished"]),
        (DIVERGED, "x", runs["diverged"]),
    ):
        mark(ax, x[chosen], runs["best_so_far"][chosen], label, colour, marker)
    mean = run_set.summary["best_mean"]
    sd = run_set.summary["best_sd"]
    if not math.isnan(mean):
        mark(ax, [column], [mean], "mean ± SD", INK, "_", markersize=12)
        ax.plot([column] * 2, [mean - sd, mean + sd], color=INK, linewidth=0.8, zorder=4, gid="sd")


def soft_penalty(cube: xr.Dataset, ax: Axes | None = None, **options: Unpack[FigureOptions]) -> Axes:
    """Each run's best test accuracy against the penalty λ, with the mean and SD.

    Of several groups with a penalty it shows `soft`. If the cube has `sphere-fourier` at the same depth and
    on as many partitions, in any group, the set with the most finished runs is the hard reference.

    Args:
        cube: A store's cube, or a selection from one.
        ax: The Axes to draw on. By default, that of a new figure.
        **options: The keywords that all figures take.

    Returns:
        The Axes.

    Examples:
        >>> store, log = grokstore.open("mine.h5", "a"), {"epoch": [0, 100], "test_acc": [0.0, 0.4]}
        >>> _ = store.add_history(log, group="soft", config="soft-1", seed=1, partition=0, depth=1)
        >>> ax = figures.soft_penalty(store.cube())
    """
    everything = split(cube, **options)
    series = [run_set for run_set in everything if _penalty(run_set) > 0]
    if not series:
        raise NothingToDraw("no run has a soft penalty")
    series = sorted(one_group(series, "soft"), key=_penalty)
    ax = given_or_new(ax)
    given = options.get("colours") or {}
    colours = [
        given.get(run_set.config, shade) for run_set, shade in zip(series, shades(len(series)), strict=True)
    ]
    names = [f"{_penalty(run_set):g}" for run_set in series]
    if len(set(names)) < len(names):
        names = [f"{name}\n{run_set.name}" for name, run_set in zip(names, series, strict=True)]
    if (hard := _hard_reference(everything, series)) is not None:
        series.append(hard)
        colours.append(hard.colour)
        names.append("hard")
        label = f"hard: sphere-fourier, of group {plain(hard.group)}"
        entry(ax, label, NAME, color=hard.colour, marker="s", linestyle="")

    for column, (run_set, colour) in enumerate(zip(series, colours, strict=True)):
        _draw_best(ax, column, run_set, colour)
        _count(ax, column, len(series), run_set)
    if any(map(is_partial, series)):
        entry(ax, PARTIAL, linestyle="")
    _columns(ax, names)
    _counts_heading(ax)
    rule = series[0].crossing
    metric_axis(ax, rule["variable"], rule["threshold"])
    ax.set(xlabel="Penalty λ", ylabel=f"Best {plain(metric_name(rule['variable']))}")
    return finish(ax, below=True)
