"""Whole figures: one Axes, or a grid of panels where one would be crowded."""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager
from itertools import groupby
from typing import Literal

import matplotlib
from matplotlib.axes import Axes
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure

from grokstore.report.figures._axes import GREY, KEY, NAME, entries, epoch_axis, finish, tidy
from grokstore.report.figures._labels import plain
from grokstore.report.figures._run_sets import RunSet

Draw = Callable[[Sequence[RunSet], Axes], None]
Scale = Literal["epochs", "even epochs", "frequency"]
WIDTH = 7.0  # inches: the text width of a two-column page
PANEL_HEIGHT = {1: 1.9, 2: 1.9, 3: 1.35, 4: 1.05}  # by the number of columns
ROWS = 4  # the most in one figure


def style() -> AbstractContextManager[None]:
    """The settings under which figures are drawn and saved. The user's own font is kept."""
    return matplotlib.rc_context(
        {
            "font.size": 8.5,
            "axes.linewidth": 0.7,
            "figure.autolayout": False,
            "figure.constrained_layout.use": False,
            "savefig.bbox": "standard",
            "text.usetex": False,
            "text.parse_math": True,
            "pdf.fonttype": 42,  # journals refuse the default, Type 3
        }
    )


def blank(height: float) -> Figure:
    figure = Figure(figsize=(WIDTH, height), layout="constrained")
    FigureCanvasAgg(figure)
    return figure


def remark(figure: Figure, text: str) -> None:
    """A line in the top right corner."""
    top = None if figure.get_layout_engine() else 1 - 0.04 / figure.get_figheight()
    figure.suptitle(text, x=0.99, y=top, ha="right", fontsize="small", color=GREY)


def _name_panel(ax: Axes, columns: int) -> float:
    """Name the panel's series above it, and give the height that this takes, in inches."""
    names = entries(ax, NAME)
    if columns == 1:
        for line in names:
            parts = str(line.get_label()).split("\n")
            width = 2 if len(";  ".join(parts)) > 105 else len(parts)
            line.set_label(
                "\n".join(";  ".join(parts[at : at + width]) for at in range(0, len(parts), width))
            )
    legend = ax.legend(
        handles=names,
        loc="lower left",
        bbox_to_anchor=(0, 1),
        frameon=False,
        fontsize=7 if columns < 3 else 6,
        borderaxespad=0,
        borderpad=0.2,
        handlelength=1,
        handletextpad=0.5,
        labelspacing=0.25,
    )
    return legend.get_window_extent().height / ax.figure.dpi


def _grid(draw: Draw, panels: Sequence[Sequence[RunSet]], columns: int, scale: Scale) -> Figure:
    """Panels on common scales. Each names its own series above it, and all share one key.

    The margins are set in inches, since a layout engine takes several times as long as the drawing.
    """
    rows = math.ceil(len(panels) / columns)
    figure = Figure(figsize=(WIDTH, 1))
    FigureCanvasAgg(figure)  # which keeps one renderer for measuring text
    axes = [figure.add_subplot(rows, columns, index + 1) for index in range(len(panels))]
    for ax, series in zip(axes, panels, strict=True):
        draw(series, ax)
        tidy(ax)
    right = max(ax.dataLim.xmax for ax in axes)
    xlim = 0, max(ax.get_xlim()[1] for ax in axes)
    ylim = min(ax.get_ylim()[0] for ax in axes), max(ax.get_ylim()[1] for ax in axes)
    for index, ax in enumerate(axes):
        ax.set(xlim=xlim, ylim=ylim)
        if scale != "frequency":
            ax.update_datalim([(right, 0)], updatey=False)
            epoch_axis(ax, "x", panels[0], linear=scale == "even epochs")
        size = "small" if columns > 2 else "medium"
        ax.tick_params(labelsize=size, labelleft=index % columns == 0)
        ax.set_ylabel("" if index % columns else ax.get_ylabel(), size=size)
        ax.set_xlabel("" if index + columns < len(axes) else ax.get_xlabel(), size=size)
    marks = {line.get_label(): line for ax in axes for line in entries(ax, KEY)}
    key = figure.legend(
        handles=marks.values(),
        loc="lower center",
        ncols=5 if len(marks) <= 5 else 3,
        columnspacing=1.2,
        frameon=False,
        fontsize="small",
    )

    names = max(_name_panel(ax, columns) for ax in axes)
    panel, between = PANEL_HEIGHT[columns], names + 0.3
    top, bottom = names + 0.22, key.get_window_extent().height / figure.dpi + 0.5
    height = top + rows * panel + (rows - 1) * between + bottom
    figure.set_figheight(height)
    figure.subplots_adjust(0.1, bottom / height, 0.98, 1 - top / height, 0.03 * columns, between / panel)
    return figure


def stacked(draw: Draw, series: Sequence[RunSet]) -> Figure:
    """A wide panel for each series, over evenly spaced epochs."""
    return _grid(draw, [[each] for each in series], 1, "even epochs")


def pages(draw: Draw, series: Sequence[RunSet], most: int, scale: Scale = "epochs") -> Iterator[Figure]:
    """A panel for each depth or, at a depth with more than `most` configs, for each config."""
    panels: list[list[RunSet]] = []
    longest = max(len(plain(each.config)) + 11 * each.name_depth for each in series)
    by_depth = [list(each) for _, each in groupby(series, lambda each: each.depth)]
    for together in by_depth:
        fits = len(together) <= (most if len(by_depth) == 1 else min(most, 3)) and longest <= 60
        panels += [together] if fits else [[each] for each in together]
    if len(panels) == 1:
        figure = blank(3.5)
        ax = figure.add_subplot()
        draw(panels[0], ax)
        finish(ax)
        yield figure
        return
    columns = 2 if len(panels) in (2, 4) else 3 if len(panels) in (3, 5, 6, 9) else 4
    columns = min(columns, 4 if longest < 26 else 2)
    page = ROWS * columns
    for start in range(0, len(panels), page):
        yield _grid(draw, panels[start : start + page], columns, scale)
