"""Crossing time against one setting, with its power law."""

import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Unpack

import numpy as np
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.ticker import LogLocator, NullLocator

from grokstore import stats
from grokstore.report.design import spelled
from grokstore.report.figures._axes import given_or_new
from grokstore.report.figures._colours import BLUE, GREY, INK, PALETTE, shades
from grokstore.report.figures._labels import plain, short
from grokstore.report.figures._legend import NAME, entry, finish, room
from grokstore.report.figures._marks import line_styles, mark_crossings, spread
from grokstore.report.figures._run_sets import (
    APART,
    FigureOptions,
    Floats,
    NothingToDraw,
    RunSet,
    is_number,
    name_along,
    split,
    swept,
    values_along,
    without_controls,
)

Line = Sequence[RunSet]
"""The sets that differ in the setting along x alone, in its order."""

BRANCH_EPOCH = "branch_epoch"
MOST_SHADES = 5  # of one colour map that a reader can tell apart


@dataclass(frozen=True)
class Sweep:
    """The x axis of a scaling figure: by logarithm if every value is positive, and otherwise by rank."""

    setting: str
    values: Sequence[float]
    others: Sequence[str]  # the axes that tell the lines apart

    @classmethod
    def of(cls, series: Sequence[RunSet], setting: str | None = None) -> "Sweep":
        axes = swept(series, [setting] if setting else [])
        choices = [axis for axis in axes if is_number(series, axis)]
        setting = setting or next(iter(choices), "")
        if setting not in choices:
            raise NothingToDraw(f"the swept numbers of these runs are: {', '.join(choices) or 'none'}")
        return cls(setting, values_along(series, setting), [axis for axis in axes if axis != setting])

    @property
    def logarithmic(self) -> bool:
        return self.values[0] > 0

    @property
    def places(self) -> Floats:
        """The values on the even scale along which runs are set apart."""
        return np.log(self.values) if self.logarithmic else np.arange(len(self.values), dtype=float)

    @property
    def gap(self) -> float:
        return float(np.diff(self.places).min())

    def on_axis(self, places: Floats) -> Floats:
        return np.exp(places) if self.logarithmic else places

    def lines(self, series: Sequence[RunSet]) -> list[Line]:
        orders = [values_along(series, axis) for axis in self.others]
        lines = defaultdict(list)
        for run_set in sorted(series, key=lambda run_set: run_set.value(self.setting)):
            ranks = (
                order.index(run_set.value(axis)) for axis, order in zip(self.others, orders, strict=True)
            )
            lines[tuple(ranks)].append(run_set)
        return [lines[ranks] for ranks in sorted(lines)]


def _law(line: Line, setting: str) -> tuple[xr.Dataset | None, str]:
    """The law of one line's runs, if there is one to show, and its words in the legend."""
    if setting == BRANCH_EPOCH:  # which is a part of the crossing, and no power of it
        return None, "arms"
    cube = line[0].whole.cube
    labels = {dim: sorted({getattr(run_set, dim) for run_set in line}) for dim in APART if dim in cube.dims}
    try:
        law = stats.scaling_law(cube.sel(labels), setting, **line[0].crossing).squeeze()
    except ValueError:
        return None, "no exponent can be fitted"
    if math.isnan(law["exponent"]):
        return None, "the trend turns"
    if law["fit_p"] < 0.01:
        return None, "no power law fits"
    if math.isnan(law["lo"]):  # as where partitions cross seeds
        return law, f"exponent {law['exponent']:.2f}".replace("-", "−")
    return law, f"exponent {law['exponent']:.2f} [{law['lo']:.2f}, {law['hi']:.2f}]".replace("-", "−")


def _draw_line(
    sweep: Sweep, line: Line, ax: Axes, offset: float, width: float, style: dict[str, Any], alone: bool
) -> None:
    """One line's runs, `offset` from their values and spread over `width`, with its law or its medians."""
    places = sweep.places[[sweep.values.index(run_set.value(sweep.setting)) for run_set in line]]
    for run_set, place in zip(line, places + offset, strict=True):
        across = sweep.on_axis(place + spread(len(run_set), width))
        mark_crossings(ax, "y", run_set.runs, across, style["color"])
    law, words = _law(line, sweep.setting)
    if law is None:
        style = style | {"linewidth": 0.7, "marker": "_", "markersize": 7}
        ax.plot(sweep.on_axis(places), [run_set.summary["median"] for run_set in line], gid="median", **style)
        entry(ax, "medians", color=GREY, linewidth=0.7, marker="_", markersize=7)
    else:
        style = style | {"linewidth": 1.5}
        if alone:  # and so free to stand out from its runs, which are often dense enough to hide it
            style |= {"color": INK, "linewidth": 1.0, "zorder": 4}
        fitted = np.exp(law["intercept"].item() + law["exponent"].item() * places)
        ax.plot(sweep.on_axis(places), fitted, gid="law", **style)
        entry(ax, "power law [95% interval]", color=GREY, linewidth=1.5)
    entry(ax, "\n".join(filter(None, [name_along(line[0].point, sweep.others), words])), NAME, **style)


def _colours(sweep: Sweep, lines: Sequence[Line]) -> list[str]:
    if len(lines) == 1:
        return [BLUE]
    if len(lines) <= MOST_SHADES and len(sweep.others) == 1 and is_number(lines[0], sweep.others[0]):
        return shades(len(lines))
    own = [line[0].colour for line in lines]
    return own if len(set(own)) == len(own) else [PALETTE[i % len(PALETTE)] for i in range(len(lines))]


def _x_ticks(sweep: Sweep, ax: Axes) -> None:
    """A tick at each value that has room for its label."""
    labels = [spelled(value) for value in sweep.values]
    span = sweep.places[-1] - sweep.places[0] + sweep.gap
    needed = span * 0.085 * (max(map(len, labels)) + 1) / (0.65 * room(ax))
    kept = [0]
    for position, place in enumerate(sweep.places):
        if place - sweep.places[kept[-1]] >= needed:
            kept.append(position)
    ax.set_xticks(sweep.on_axis(sweep.places[kept]), [labels[position] for position in kept])
    ax.xaxis.set_minor_locator(NullLocator())


def draw_scaling(sweep: Sweep, series: Sequence[RunSet], ax: Axes) -> None:
    lines = sweep.lines(series)
    colours = _colours(sweep, lines)
    width = 0.3 * sweep.gap
    for line, colour, linestyle, offset in zip(
        lines, colours, line_styles(colours), spread(len(lines), width), strict=True
    ):
        line_style = {"color": colour, "linestyle": linestyle}
        _draw_line(sweep, line, ax, offset, width / len(lines), line_style, alone=len(lines) == 1)
    times = np.concatenate([run_set.runs["time"].to_numpy() for run_set in series]).clip(min=1)
    margin = max(0.4 * sweep.gap, 0.06 * np.ptp(sweep.places))
    ends = np.array([sweep.places[0] - margin, sweep.places[-1] + margin])
    if sweep.setting == BRANCH_EPOCH:
        style: dict[str, Any] = {"color": GREY, "linewidth": 0.7, "linestyle": ":"}
        ax.plot(np.exp(ends), np.exp(ends), gid="branch", **style)
        entry(ax, "the epoch of the branch", **style)
    ax.set(xscale="log" if sweep.logarithmic else "linear", yscale="log")
    ax.set(xlim=sweep.on_axis(ends), ylim=(times.min() / 1.4, times.max() * 1.4))
    ax.set(
        xlabel=plain(sweep.setting),
        ylabel="First crossing" if room(ax) < 2.5 else "Epoch of the first crossing",
    )
    _x_ticks(sweep, ax)
    ax.yaxis.set_major_locator(
        LogLocator(subs=(1, 2, 5) if times.max() < 300 * times.min() else (1,), numticks=12)
    )
    ax.yaxis.set_major_formatter(short)
    ax.yaxis.set_minor_locator(NullLocator())


def scaling(
    cube: xr.Dataset, ax: Axes | None = None, setting: str | None = None, **options: Unpack[FigureOptions]
) -> Axes:
    """Each run's crossing against a setting, with the censored runs and the law of `stats.scaling_law`.

    A further swept setting, or several configs, get a line and a law each. Where no power law fits, or none
    can be fitted, a thin line joins the medians instead.

    Args:
        cube: A store's cube, or a selection from one, in which a number is swept.
        ax: The Axes to draw on. By default, that of a new figure.
        setting: The one along x, which may be `depth`. By default, the first swept number.
        **options: The keywords that all figures take.

    Returns:
        The Axes.

    Examples:
        >>> ax = figures.scaling(grokstore.example().cube(group="logit-scale"))
    """
    series = without_controls(split(cube, **options))
    sweep = Sweep.of(series, setting)
    ax = given_or_new(ax)
    draw_scaling(sweep, series, ax)
    return finish(ax)
