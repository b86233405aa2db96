"""Whole figures: one Axes, or a grid of panels where one would be crowded."""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager
from itertools import groupby

import matplotlib
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from grokstore.report.figures._axes import KEY, NAME, entries, epoch_axis, finish, tidy
from grokstore.report.figures._series import Series

Draw = Callable[[Sequence[Series], Axes], None]
WIDTH = 7.0  # inches: the text width of a two-column page
PAGE = 16  # the most panels in one figure


def style() -> AbstractContextManager[None]:
    """The settings under which figures are drawn and saved. The user's own font is kept."""
    return matplotlib.rc_context(
        {
            "font.size": 8.5,
            "axes.linewidth": 0.7,
            "text.usetex": False,
            "text.parse_math": True,
            "pdf.fonttype": 42,  # journals refuse the default, Type 3
        }
    )


def blank(height: float) -> Figure:
    return Figure(figsize=(WIDTH, height), layout="constrained")


def _grid(draw: Draw, panels: Sequence[Sequence[Series]], columns: int, linear: bool | None) -> Figure:
    """Panels on common scales. Each names its own series above it, and all share one key."""
    rows = math.ceil(len(panels) / columns)
    figure = blank(1)
    grid = figure.add_gridspec(rows, columns)
    axes = [figure.add_subplot(grid[index]) for index in range(len(panels))]
    lines = 0
    for ax, series in zip(axes, panels, strict=True):
        draw(series, ax)
        tidy(ax)
        names = entries(ax, NAME)
        if columns == 1:
            for line in names:
                line.set_label(str(line.get_label()).replace("\n", ";  "))
        lines = max(lines, sum(str(line.get_label()).count("\n") + 1 for line in names))
        ax.legend(
            handles=names,
            loc="lower left",
            bbox_to_anchor=(0, 1),
            frameon=False,
            fontsize="small" if columns < 3 else 6.2,
            borderaxespad=0,
            borderpad=0.2,
            handlelength=1,
            handletextpad=0.5,
            labelspacing=0.25,
        )
    right = max(ax.dataLim.xmax for ax in axes)
    xlim = 0, max(ax.get_xlim()[1] for ax in axes)
    ylim = min(ax.get_ylim()[0] for ax in axes), max(ax.get_ylim()[1] for ax in axes)
    for index, ax in enumerate(axes):
        ax.set(xlim=xlim, ylim=ylim)
        if linear is not None:
            ax.update_datalim([(right, 0)], updatey=False)
            epoch_axis(ax, "x", panels[0], linear=linear)
        ax.tick_params(labelsize="small" if columns > 2 else "medium", labelleft=index % columns == 0)
        if index % columns:
            ax.set_ylabel("")
        elif columns > 2:
            ax.yaxis.label.set_fontsize("small")
        if index + columns < len(axes):
            ax.set_xlabel("")
    key = {line.get_label(): line for ax in axes for line in entries(ax, KEY)}
    figure.legend(handles=key.values(), loc="outside lower center", ncols=4, frameon=False, fontsize="small")
    figure.set_figheight(0.8 + rows * ({1: 2.1, 2: 2.1, 3: 1.55, 4: 1.25}[columns] + 0.12 * lines))
    return figure


def stacked(draw: Draw, series: Sequence[Series]) -> Figure:
    """A wide panel for each series, over evenly spaced epochs."""
    return _grid(draw, [[each] for each in series], 1, linear=True)


def pages(draw: Draw, series: Sequence[Series], most: int, *, epochs: bool = True) -> Iterator[Figure]:
    """A panel for each depth or, at a depth with more than `most` configs, for each config."""
    panels: list[list[Series]] = []
    by_depth = [list(each) for _, each in groupby(series, lambda each: each.depth)]
    for together in by_depth:
        fits = len(together) <= (most if len(by_depth) == 1 else min(most, 3))
        panels += [together] if fits else [[each] for each in together]
    if len(panels) == 1:
        figure = blank(3.5)
        ax = figure.add_subplot()
        draw(panels[0], ax)
        finish(ax)
        yield figure
        return
    columns = 2 if len(panels) in (2, 4) else 3 if len(panels) in (3, 5, 6, 9) else 4
    # Long labels need wide panels.
    columns = min(columns, 2) if max(len(each.config) for each in series) > 18 else columns
    page = min(PAGE, 4 * columns)
    for start in range(0, len(panels), page):
        yield _grid(draw, panels[start : start + page], columns, False if epochs else None)
