"""Whole figures: one Axes, or a grid of panels where one would be crowded."""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager
from dataclasses import replace
from itertools import groupby
from typing import Literal

import matplotlib
from matplotlib.axes import Axes
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure

from grokstore.report.figures._axes import GREY, KEY, NAME, entries, epoch_axis, finish, tidy
from grokstore.report.figures._colours import BLUE, PALETTE
from grokstore.report.figures._labels import plain
from grokstore.report.figures._run_sets import RunSet, crossed, is_grid, shortfall, spelled, swept, value_of

Draw = Callable[[Sequence[RunSet], Axes], None]
Scale = Literal["epochs", "even epochs", "lags"]
Sweep = Sequence[str]  # the names of the swept settings

WIDTH = 7.0  # inches: the text width of a two-column page
PANEL_HEIGHT = {1: 1.9, 2: 1.9, 3: 1.35, 4: 1.05, 5: 0.9, 6: 0.8}  # by the number of columns
TOGETHER = 8  # the most curves in one panel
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


def _name_by_settings(ax: Axes, series: Sequence[RunSet], sweep: Sweep) -> None:
    """In a sweep's grid, the values say more than the config's long label."""
    for line, each in zip(entries(ax, NAME), series, strict=True):
        values = [plain(f"{name} = {spelled(value_of(each, name))}") for name in sweep]
        line.set_label(
            "\n".join(
                filter(None, [*values, f"{crossed(each.runs)} crossed", shortfall(each.runs, each.planned)])
            )
        )


def _grid(
    draw: Draw, panels: Sequence[Sequence[RunSet]], columns: int, scale: Scale, sweep: Sweep | None = None
) -> Figure:
    """Panels on common scales, where an empty one is a gap. Each is named above, and all share one key.

    The margins are set in inches, since a layout engine takes several times as long as the drawing.
    """
    rows = math.ceil(len(panels) / columns)
    figure = Figure(figsize=(WIDTH, 1))
    FigureCanvasAgg(figure)  # which keeps one renderer for measuring text
    places = [index for index, series in enumerate(panels) if series]
    axes = [figure.add_subplot(rows, columns, index + 1) for index in places]
    for ax, series in zip(axes, filter(None, panels), strict=True):
        draw(series, ax)
        tidy(ax)
    right = max(ax.dataLim.xmax for ax in axes)
    xlim = (
        min(ax.get_xlim()[0] for ax in axes) if scale == "lags" else 0,
        max(ax.get_xlim()[1] for ax in axes),
    )
    ylim = min(ax.get_ylim()[0] for ax in axes), max(ax.get_ylim()[1] for ax in axes)
    for index, ax in zip(places, axes, strict=True):
        ax.set(xlim=xlim, ylim=ylim)
        if scale != "lags":
            ax.update_datalim([(right, 0)], updatey=False)
            epoch_axis(ax, "x", panels[places[0]], linear=scale == "even epochs")
        size = "small" if columns > 2 else "medium"
        ax.tick_params(labelsize=size, labelleft=(first := index % columns == 0 or index - 1 not in places))
        ax.set_ylabel("" if not first else ax.get_ylabel(), size=size)
        ax.set_xlabel("" if index + columns in places else ax.get_xlabel(), size=size)
    marks = {line.get_label(): line for ax in axes for line in entries(ax, KEY)}
    key = figure.legend(
        handles=marks.values(),
        loc="lower center",
        ncols=5 if len(marks) <= 5 else 3,
        columnspacing=1.2,
        frameon=False,
        fontsize="small",
    )

    for ax, series in zip(axes, filter(None, panels), strict=True) if sweep else ():
        _name_by_settings(ax, series, sweep or ())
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


def single(draw: Callable[[Axes], object], height: float) -> Iterator[Figure]:
    figure = blank(height)
    draw(figure.add_subplot())
    yield figure


def shared_panels(draw: Draw, series: Sequence[RunSet]) -> Iterator[Figure]:
    """Curves to be compared: in one panel, or in one for each value of a setting or each eight configs."""
    sweep, apart = swept(series), None
    panels = [list(series[at : at + TOGETHER]) for at in range(0, len(series), TOGETHER)]
    if len(panels) > 1 and (is_grid(series) or "depth" in sweep):
        apart = "depth" if "depth" in sweep else sweep[0]
        values = sorted({value_of(each, apart) for each in series})
        panels = [[each for each in series if value_of(each, apart) == value] for value in values]
    named = [name for name in sweep if name != apart] if is_grid(series) and "depth" not in sweep else []
    for start in range(0, len(panels), ROWS):
        page = panels[start : start + ROWS]
        lines = [
            sum(2 + (len(named) - 1 if named else plain(each.config).count("\n")) for each in p) for p in page
        ]
        heights = [max(2.4, 0.15 * count + 0.9) for count in lines]
        figure = blank(sum(heights))
        axes = figure.subplots(len(page), squeeze=False, height_ratios=heights)[:, 0]
        for panel, ax in zip(page, axes, strict=True):
            if named or len({each.colour for each in panel}) < len(panel):
                panel = [replace(each, colour=PALETTE[i % len(PALETTE)]) for i, each in enumerate(panel)]
            draw(panel, ax)
            if named:
                _name_by_settings(ax, panel, named)
            if named and apart:
                ax.set_title(
                    plain(f"{apart} = {spelled(value_of(panel[0], apart))}"), fontsize="medium", loc="left"
                )
            finish(ax)
        for ax in axes:
            ax.update_datalim([(max(other.dataLim.xmax for other in axes), 0)], updatey=False)
            epoch_axis(ax, "x", page[0])
        yield figure


def pages(draw: Draw, series: Sequence[RunSet], most: int, scale: Scale = "epochs") -> Iterator[Figure]:
    """A panel for each depth or, at a depth with more than `most` configs, for each config.

    A sweep of two settings has a column for each value of the one, and a row for each value of the other.
    """
    if len(series) > most and is_grid(series) and "depth" not in (sweep := swept(series)):
        across, up = (sorted({value_of(each, name) for each in series}) for name in sweep)
        if len(across) in PANEL_HEIGHT:
            cells = {
                tuple(value_of(each, name) for name in sweep): [replace(each, colour=BLUE)] for each in series
            }
            grid = [cells.get((x, y), []) for y in reversed(up) for x in across]
            page = 6 * len(across)
            yield from (
                _grid(draw, grid[at : at + page], len(across), scale, sweep)
                for at in range(0, len(grid), page)
            )
            return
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
