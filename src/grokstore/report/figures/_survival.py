"""Kaplan–Meier curves."""

from collections.abc import Sequence
from typing import Any, Unpack

import numpy as np
import xarray as xr
from matplotlib.axes import Axes

from grokstore import stats
from grokstore.report.figures._axes import epoch_axis, given_or_new, percent_axis
from grokstore.report.figures._colours import GREY
from grokstore.report.figures._legend import entry, finish
from grokstore.report.figures._marks import CENSORED, NEVER, mark, name_series
from grokstore.report.figures._run_sets import FigureOptions, RunSet, split

MOST_BANDS = 3  # more would hide the curves
BAND_LABEL = "95% pointwise band"


def _fill(ax: Axes, curve: xr.Dataset, lower: xr.DataArray, upper: xr.DataArray, **style: Any) -> None:
    """Shade between two step functions."""
    edges = np.repeat(curve["time"].values, 2)[1:-1]
    ax.fill_between(edges, np.repeat(lower.values[:-1], 2), np.repeat(upper.values[:-1], 2), **style)


def _draw_band(ax: Axes, curve: xr.Dataset, colour: str) -> None:
    _fill(ax, curve, curve["lo"], curve["hi"], color=colour, alpha=0.13, linewidth=0, gid="band")
    entry(ax, BAND_LABEL, color=GREY, alpha=0.2, linewidth=7, solid_capstyle="butt")


def _draw_bounds(ax: Axes, curve: xr.Dataset, colour: str) -> None:
    """Where the runs do not fix the curve, the least and the most that it can be."""
    unknown = curve["survival"].isnull()
    if unknown[:-1].any():
        lower = curve["survival_min"].where(unknown)
        _fill(
            ax,
            curve,
            lower,
            curve["survival_max"],
            facecolor="none",
            edgecolor=colour,
            hatch="//",
            linewidth=0,
        )
        entry(ax, "hatched: the curve is unknown", linestyle="")


def _mark_censored(ax: Axes, curve: xr.Dataset, run_set: RunSet) -> None:
    shown = curve["survival"].fillna(curve["survival_max"])
    leaving = run_set.runs[run_set.runs["event"] == 0]
    for label, marker, runs in (
        (CENSORED, ">", leaving[~leaving["diverged"]]),
        (NEVER, "x", leaving[leaving["diverged"]]),
    ):
        times = np.unique(runs["time"])
        heights = shown.values[np.searchsorted(curve["time"].values, times)]
        mark(ax, times, heights, label, run_set.colour, marker, markersize=5)


def draw_kaplan_meier(series: Sequence[RunSet], ax: Axes) -> None:
    # Later curves are thinner, so that curves which coincide all show.
    widths = np.linspace(2.2 if len(series) > 2 else 1.6, 1.1, len(series))
    for run_set, linestyle, width in zip(series, name_series(ax, series), widths, strict=True):
        curve = stats.kaplan_meier(run_set.cube, **run_set.crossing)
        # Every curve starts from all its runs, even if some cross at step 0.
        ax.plot(
            np.append(0, curve["time"].values),
            np.append(1, curve["survival"].values),
            drawstyle="steps-post",
            color=run_set.colour,
            linestyle=linestyle,
            linewidth=width,
            gid="survival",
        )
        if len(series) <= MOST_BANDS and len(run_set) > 1 and run_set.summary["independent"]:
            _draw_band(ax, curve, run_set.colour)
        _draw_bounds(ax, curve, run_set.colour)
        _mark_censored(ax, curve, run_set)
    percent_axis(ax, "Runs not yet crossed")
    epoch_axis(ax, "x", series)
    ax.set_xlabel("Epoch")


def kaplan_meier(cube: xr.Dataset, ax: Axes | None = None, **options: Unpack[FigureOptions]) -> Axes:
    """The share of runs that have not yet crossed, with a mark wherever one is censored.

    Up to three curves get their 95% pointwise band, unless partitions cross seeds, when it would not hold.

    Args:
        cube: A store's cube, or a selection from one.
        ax: The Axes to draw on. By default, that of a new figure.
        **options: The keywords that all figures take.

    Returns:
        The Axes.

    Examples:
        >>> cube = grokstore.example().cube(group="depth", depth=1)
        >>> ax = figures.kaplan_meier(cube)
    """
    series = split(cube, **options)
    ax = given_or_new(ax)
    draw_kaplan_meier(series, ax)
    return finish(ax)
