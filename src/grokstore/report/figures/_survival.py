"""Kaplan–Meier curves."""

from collections.abc import Sequence
from typing import Unpack

import numpy as np
import xarray as xr
from matplotlib.axes import Axes

from grokstore import stats
from grokstore.report.figures import _axes
from grokstore.report.figures._axes import entry, epoch_axis, finish, mark, name_series, percent_axis
from grokstore.report.figures._run_sets import Options, RunSet, split

MOST_BANDS = 3  # more would hide the curves


def draw_kaplan_meier(series: Sequence[RunSet], ax: Axes) -> None:
    for index, (each, linestyle) in enumerate(zip(series, name_series(ax, series), strict=True)):
        time, event = (xr.DataArray(each.runs[name].to_numpy(), dims="run") for name in ("time", "event"))
        curve = stats.kaplan_meier(time, event, dim="run", interval="bounded")
        epochs, survival = curve["time"].values, curve["survival"].values
        # Every curve starts from all its runs, even if some cross at step 0. Later curves are thinner, so
        # that curves which coincide all show.
        ax.plot(
            np.append(0, epochs),
            np.append(1, survival),
            drawstyle="steps-post",
            color=each.colour,
            linestyle=linestyle,
            linewidth=1.1 + 1.1 * (len(series) - 1 - index) / max(len(series) - 1, 2),
            gid="survival",
        )
        if len(series) <= MOST_BANDS and len(each) > 1 and each.summary["independent"]:
            lo, hi = (np.repeat(curve[name].values[:-1], 2) for name in ("lo", "hi"))
            edges = np.repeat(epochs, 2)[1:-1]
            ax.fill_between(edges, lo, hi, color=each.colour, alpha=0.13, linewidth=0, gid="band")
            entry(
                ax,
                "95% pointwise band\n(Clopper–Pearson)",
                color=_axes.GREY,
                alpha=0.2,
                linewidth=7,
                solid_capstyle="butt",
            )
        leaving = each.runs[each.runs["event"] == 0]
        for label, marker, runs in (
            (_axes.CENSORED, ">", leaving[~leaving["diverged"]]),
            (_axes.NEVER, "x", leaving[leaving["diverged"]]),
        ):
            at = np.unique(runs["time"])
            mark(ax, at, survival[np.searchsorted(epochs, at)], label, each.colour, marker, markersize=5)
    percent_axis(ax, "Runs not yet crossed")
    epoch_axis(ax, "x", series)
    ax.set_xlabel("Epoch")


def kaplan_meier(cube: xr.Dataset, ax: Axes, **options: Unpack[Options]) -> Axes:
    """The share of runs that have not yet crossed, with a mark wherever one is censored.

    Up to three curves get their 95% pointwise band, unless partitions cross seeds, when it would not hold.

    Args:
        cube: A store's cube, or a selection from one.
        ax: The Axes to draw on.
        **options: The keywords that all figures take.

    Returns:
        The same Axes.

    Examples:
        >>> cube = grokstore.example().cube(group="depth", depth=1)
        >>> ax = figures.kaplan_meier(cube, plt.figure().gca())
    """
    draw_kaplan_meier(split(cube, **options), ax)
    return finish(ax)
