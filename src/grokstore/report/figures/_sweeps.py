"""Figures with a column of runs for each value of a setting: the depth, or the soft penalty."""

import math
from typing import Unpack

import numpy as np
import pandas as pd
import xarray as xr
from matplotlib.axes import Axes

from grokstore.report.figures import _axes
from grokstore.report.figures._axes import entry, finish, mark, mark_crossings, note, spread
from grokstore.report.figures._labels import plain
from grokstore.report.figures._run_sets import (
    NothingToDraw,
    Options,
    RunSet,
    crossed,
    one_group,
    shortfall,
    split,
)
from grokstore.study import paper

LINE = 10  # the height of a line of counts, in points


def _columns(ax: Axes, names: list[str]) -> None:
    for column in range(0, len(names), 2):
        ax.axvspan(column - 0.5, column + 0.5, color=_axes.FAINT, alpha=0.6, linewidth=0, zorder=0)
    ax.set_xticks(range(len(names)), names)
    ax.set_xlim(-0.5, len(names) - 0.5)
    ax.tick_params("x", length=0)


def _partial(series: RunSet) -> bool:
    return len(series) < series.planned or bool(series.runs["unfinished"].any())


def _count(series: RunSet) -> str:
    return crossed(series.runs) + ("*" if _partial(series) else "")


def _counts_heading(ax: Axes) -> None:
    note(ax, "y", -0.5, "Crossed ", ha="right", fontweight="bold")


def depth(cube: xr.Dataset, ax: Axes, **options: Unpack[Options]) -> Axes:
    """Figure 3: each run's crossing against depth, with a line through each config's RMST.

    Of a cube with several groups it shows `depth`.

    Args:
        cube: A store's cube, or a selection from one.
        ax: The Axes to draw on.
        **options: The keywords that all figures take.

    Returns:
        The same Axes.

    Examples:
        >>> cube = grokstore.example().cube(group="depth")
        >>> ax = figures.depth(cube, plt.figure().gca())
    """
    series = one_group(split(cube, **options), "depth")
    depths = sorted({each.depth for each in series})
    configs = list(dict.fromkeys(each.config for each in series))
    width = 0.9 / len(configs)
    places = {
        each: depths.index(each.depth) + width * (configs.index(each.config) - (len(configs) - 1) / 2)
        for each in series
    }
    for index, config in enumerate(configs):
        own = {each: x for each, x in places.items() if each.config == config}
        first = next(iter(own))
        missing = shortfall(pd.concat([each.runs for each in own]), first.planned * len(depths))
        label = plain(config) + (f"\nat these depths: {missing}" if missing else "")
        entry(ax, label, _axes.NAME, color=first.colour, linewidth=1.8)
        line = np.full((len(depths), 2), np.nan)  # it breaks where the RMST is not known
        for each, x in own.items():
            column = depths.index(each.depth)
            mark_crossings(ax, "y", each.runs, x + spread(len(each), 0.75 * width), each.colour)
            note(ax, "y", column, _count(each), LINE * (len(configs) - 1 - index), color=each.colour)
            line[column] = x, each.summary["rmst"]
        ax.plot(*line.T, color=first.colour, linewidth=1.1, zorder=2, gid="rmst")
    _axes.mark_rmst(ax, "y", series, list(places.values()))
    if any(map(_partial, series)):
        entry(ax, "* runs are missing or unfinished", linestyle="")
    _columns(ax, list(map(str, depths)))
    _counts_heading(ax)
    _axes.epoch_axis(ax, "y", series)
    ax.set(xlabel="Layers", ylabel="Epoch of the first crossing")
    return finish(ax, below=True)


def _penalty(series: RunSet) -> float:
    """λ. A history from elsewhere has no settings, so its label is read as the paper's."""
    value = series.cube["penalty"].item() if "penalty" in series.cube.coords else math.nan
    known = paper().groups["soft"].configs.get(series.config)
    return known.penalty if math.isnan(value) and known else float(value)


def soft_penalty(cube: xr.Dataset, ax: Axes, **options: Unpack[Options]) -> Axes:
    """Figure S1: each run's best test accuracy against the penalty λ, with the mean and SD.

    Of several groups with a penalty it shows `soft`. If the cube has `sphere-fourier` at the same depth and
    on as many partitions, in any group, the set with the most finished runs is the hard reference.

    Args:
        cube: A store's cube, or a selection from one.
        ax: The Axes to draw on.
        **options: The keywords that all figures take.

    Returns:
        The same Axes.

    Examples:
        >>> store, log = grokstore.open("mine.h5", "a"), {"epoch": [0, 100], "test_acc": [0.0, 0.4]}
        >>> _ = store.add_history(log, group="soft", config="soft-1", seed=1, partition=0, depth=1)
        >>> ax = figures.soft_penalty(store.cube(), plt.figure().gca())
    """
    everything = split(cube, **options)
    if not (series := [each for each in everything if _penalty(each) > 0]):
        raise NothingToDraw("no run has a soft penalty")
    series = sorted(one_group(series, "soft"), key=_penalty)
    names = [f"{_penalty(each):g}" for each in series]
    if len(set(names)) < len(names):
        names = [f"{n}\n{plain(each.config)}\n{each.depth}L" for n, each in zip(names, series, strict=True)]
    partitions = {partition for each in series for partition in each.runs["partition"]}
    hard = [
        each
        for each in everything
        if (each.config, each.depth) == ("sphere-fourier", series[0].depth)
        and set(each.runs["partition"]) == partitions
    ]
    if hard:
        series.append(max(hard, key=lambda each: (~each.runs["unfinished"]).sum()))
        names.append("hard")
        label = f"hard: sphere-fourier, from {plain(series[-1].group)}"
        entry(ax, label, _axes.NAME, color=series[-1].colour, marker="s", linestyle="")

    for column, each in enumerate(series):
        x, runs = column + spread(len(each), 0.6), each.runs
        for label, marker, chosen in (
            ("a run's best", "o", ~runs["unfinished"] & ~runs["diverged"]),
            ("unfinished: best so far", "^", runs["unfinished"]),
            (_axes.DIVERGED, "x", runs["diverged"]),
        ):
            mark(ax, x[chosen], runs["best_so_far"][chosen], label, each.colour, marker)
        note(ax, "y", column, _count(each))
        if _partial(each):
            done = f"{(~runs['unfinished']).sum()} of {max(each.planned, len(each))}"
            note(ax, "y", column, done, LINE, color=_axes.GREY)
            entry(ax, "* partial: finished runs in grey", linestyle="")
        mean, sd = each.summary["best_mean"], each.summary["best_sd"]
        if not math.isnan(mean):
            mark(ax, [column], [mean], "mean ± SD of finished runs", _axes.INK, "_", markersize=12)
            ax.plot([column] * 2, [mean - sd, mean + sd], color=_axes.INK, linewidth=0.8, zorder=4, gid="sd")
    _columns(ax, names)
    _counts_heading(ax)
    rule = series[0].crossing
    _axes.metric_axis(ax, rule["variable"], rule["threshold"])
    ax.set_ylabel("Best test accuracy" if rule["variable"] == "test_acc" else f"Best {ax.get_ylabel()}")
    ax.set_xlabel("Penalty λ")
    return finish(ax, below="\n" not in names[0])
