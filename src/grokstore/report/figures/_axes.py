"""The Axes that figures draw on, and their scales."""

import math
from collections.abc import Sequence
from typing import Any, Literal

import numpy as np
from matplotlib import rcParams
from matplotlib.axes import Axes
from matplotlib.ticker import FixedLocator, MaxNLocator, NullLocator, PercentFormatter

from grokstore.report.crossing import is_accuracy, is_loss
from grokstore.report.figures._colours import GREY
from grokstore.report.figures._labels import plain, short
from grokstore.report.figures._legend import entry, room
from grokstore.report.figures._run_sets import RunSet
from grokstore.runs import FRACTIONS

Along = Literal["x", "y"]
DOTTED: dict[str, Any] = {"color": GREY, "linewidth": 0.7, "linestyle": ":"}


def given_or_new(ax: Axes | None) -> Axes:
    """The Axes, or that of a new pyplot figure, which a notebook shows by itself."""
    if ax is not None:
        return ax
    from matplotlib import pyplot

    return pyplot.figure(layout="constrained").add_subplot()


def epoch_axis(ax: Axes, along: Along, series: Sequence[RunSet], *, linear: bool = False) -> None:
    """Span the epochs drawn so far from 0: evenly over a short range, and otherwise by decades.

    The decades start near the first regular evaluation, so that the gap after epoch 1 takes little room.
    """
    axis = ax.xaxis if along == "x" else ax.yaxis
    set_scale = ax.set_xscale if along == "x" else ax.set_yscale
    set_limits = ax.set_xlim if along == "x" else ax.set_ylim
    end = max(1.0, axis.get_data_interval()[1])
    epochs = series[0].epochs
    first_regular = epochs[epochs > 1].min(initial=end)
    start = 10.0 ** math.floor(math.log10(max(first_regular, end / 1e4, 1)))
    ems = ax.bbox.width / ax.figure.dpi * 72 / rcParams["font.size"] if along == "x" else math.inf
    if linear or end < 50 * start:
        set_scale("linear")
        ticks = MaxNLocator(4 if ems < 25 else 8, steps=[1, 2, 5, 10], integer=True, min_n_ticks=1)
        axis.set_major_locator(ticks)
        set_limits(0, end * 1.03)
    else:
        set_scale("symlog", linthresh=start, linscale=0.2)
        axis.set_major_locator(FixedLocator(_decades(start, end, roomy=ems >= 40)))
        set_limits(0, end * 1.25)
    axis.set_major_formatter(short)
    axis.set_minor_locator(NullLocator())


def _decades(start: float, end: float, roomy: bool) -> list[float]:
    steps = [1, 2, 5] if roomy and end <= 1000 * start else [1]
    ticks = [tick for tick in np.outer(start * 10.0 ** np.arange(6), steps).ravel() if tick <= end]
    if 5 * ticks[-1] <= end:
        ticks.append(5 * ticks[-1])
    return [0, *ticks] if roomy else ticks


def category_ticks(ax: Axes, places: Sequence[float], labels: Sequence[str], share: float = 0.75) -> None:
    """Label places along x, upright if they would collide. `share` is the Axes' part of its room."""
    per_label = share * room(ax) * 72 / len(labels)  # in points
    longest = max(len(line) for label in labels for line in label.split("\n"))
    font = rcParams["font.size"]
    if longest * 0.65 * font <= per_label:
        ax.set_xticks(places, labels)
        return
    stride = math.ceil(font / per_label)
    ax.set_xticks(places[::stride], labels[::stride], rotation=90, fontsize="small")


def percent_axis(ax: Axes, label: str) -> None:
    ax.set(ylim=(-0.04, 1.04), yticks=[0, 0.25, 0.5, 0.75, 1], ylabel=label)
    ax.yaxis.set_major_formatter(PercentFormatter(1, decimals=0))


def metric_axis(ax: Axes, variable: str, threshold: float | None = None) -> None:
    """The y axis for what is drawn of a metric: percent for an accuracy, and decades for a loss."""
    if variable in FRACTIONS:
        percent_axis(ax, "Accuracy" if is_accuracy(variable) else plain(variable))
    else:
        ax.set_ylabel(plain(variable))
        if is_loss(variable) and ax.dataLim.ymax > 0:
            ax.set_yscale("log", nonpositive="mask")
        ax.autoscale(axis="y")
    if threshold is not None:
        ax.axhline(threshold, zorder=1, **DOTTED)
        label = f"{100 * threshold:g}% threshold" if variable in FRACTIONS else f"threshold {threshold:g}"
        entry(ax, label, **DOTTED)
