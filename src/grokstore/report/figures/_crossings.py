"""Each run's crossing, with the median of each config."""

from collections.abc import Sequence
from typing import Unpack

import xarray as xr
from matplotlib.axes import Axes

from grokstore.report.figures._axes import epoch_axis, given_or_new
from grokstore.report.figures._colours import BLUE
from grokstore.report.figures._labels import one_line, plain
from grokstore.report.figures._legend import entry, finish, is_narrow
from grokstore.report.figures._marks import BAND, mark_crossings, mark_medians, note, spread
from grokstore.report.figures._run_sets import FigureOptions, RunSet, crossed, shortfall, split

PARTIAL = "* runs are missing or unfinished"


def row_label(run_set: RunSet, narrow: bool) -> str:
    """Its name on as few lines as the page allows."""
    joined = one_line(run_set.name)
    return joined if len(joined) <= (24 if narrow else 48) else run_set.name


def is_partial(run_set: RunSet) -> bool:
    return len(run_set) < run_set.planned or bool(run_set.runs["unfinished"].any())


def starred_count(run_set: RunSet) -> str:
    return crossed(run_set.runs) + ("*" if is_partial(run_set) else "")


def draw_crossings(series: Sequence[RunSet], ax: Axes) -> None:
    narrow = is_narrow(ax)
    several_groups = len({run_set.group for run_set in series}) > 1
    distinct = len({run_set.colour for run_set in series}) == len({run_set.config for run_set in series})
    labels = []
    for row, run_set in enumerate(series):
        if row % 2 == 0:
            ax.axhspan(row - 0.5, row + 0.5, **BAND)
        colour = run_set.colour if distinct else BLUE  # colours that repeat would suggest a likeness
        mark_crossings(ax, "x", run_set.runs, row + spread(len(run_set), 0.75), colour)
        missing = shortfall(run_set.runs, run_set.planned)
        if narrow or not missing:
            note(ax, "x", row, starred_count(run_set))
        else:
            note(ax, "x", row, f"{crossed(run_set.runs)} ({missing})")
        group = f"{plain(run_set.group)} / " if several_groups else ""
        labels.append(group + row_label(run_set, narrow))
    epoch_axis(ax, "x", series)
    mark_medians(ax, series, range(len(series)))
    if narrow and any(map(is_partial, series)):
        entry(ax, PARTIAL, linestyle="")
    note(ax, "x", -0.5, "Crossed", va="bottom", fontweight="bold")
    ax.set_yticks(range(len(series)), labels, fontsize="small")
    ax.tick_params("y", length=0)
    ax.set(ylim=(len(series) - 0.5, -0.5), xlabel="Epoch of the first crossing")
    finish(ax, below=True)


def crossings(cube: xr.Dataset, ax: Axes | None = None, **options: Unpack[FigureOptions]) -> Axes:
    """A row for each config: every run's crossing, their median with its 95% interval, and their RMST.

    Five runs or fewer give the median no interval, and their marks show the range.

    Args:
        cube: A store's cube, or a selection from one.
        ax: The Axes to draw on. By default, that of a new figure.
        **options: The keywords that all figures take.

    Returns:
        The Axes.

    Examples:
        >>> ax = figures.crossings(grokstore.example().cube(group="frequencies"))
    """
    series = split(cube, **options)
    ax = given_or_new(ax)
    draw_crossings(series, ax)
    return ax
