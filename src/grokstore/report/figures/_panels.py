"""Whole figures: one Axes, or a grid of panels where one would be crowded."""

import math
import re
import textwrap
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from dataclasses import replace
from functools import partial
from itertools import groupby
from typing import Literal, TypeVar

import matplotlib
from matplotlib.axes import Axes
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure

from grokstore.report.design import DEPTH
from grokstore.report.figures._axes import epoch_axis
from grokstore.report.figures._colours import BLUE, GREY, PALETTE
from grokstore.report.figures._legend import KEY, NAME, NARROW, entries, finish, height_beneath, size, tidy
from grokstore.report.figures._run_sets import RunSet, is_grid, name_along, swept, values_along

Page = Callable[[], Figure]
"""A figure that is not drawn until it is wanted."""
Panel = Sequence[RunSet]
Draw = Callable[[Panel, Axes], None]
Scale = Literal["epochs", "even epochs", "own"]
"""What the panels' x axis is: epochs, epochs without decades, or whatever they drew."""
Item = TypeVar("Item")

WIDTH = 7.0  # inches: the text width of a two-column page
TOGETHER = 8  # the most curves in one panel
ROWS = 4  # the most in one figure, but for a sweep's own grid
_SWEEP_ROWS = 6
_LEFT = 0.66  # inches beside a grid, for the y axis
_RIGHT = 0.1


def style(width: float = WIDTH) -> AbstractContextManager[None]:
    """The settings under which figures of this width are drawn and saved. The user's own font is kept."""
    return matplotlib.rc_context(
        {
            "figure.figsize": (width, 1.1 + 0.33 * width),
            "font.size": 7.5 if width < NARROW else 8.5,
            "axes.linewidth": 0.7,
            "figure.autolayout": False,
            "figure.constrained_layout.use": False,
            "savefig.bbox": "standard",
            "text.usetex": False,
            "text.parse_math": True,
            "pdf.fonttype": 42,  # journals refuse the default, Type 3
        }
    )


def page_width() -> float:
    return float(matplotlib.rcParams["figure.figsize"][0])


def plot_height() -> float:
    """The usual height of one plot with its labels, in inches."""
    return float(matplotlib.rcParams["figure.figsize"][1])


def chunks(items: Sequence[Item], most: int) -> list[Sequence[Item]]:
    return [items[start : start + most] for start in range(0, len(items), most)]


def _characters(inches: float, points: float) -> int:
    """About how many characters of this size fit in this width."""
    return int(inches * 72 / (0.56 * points))


def remark(figure: Figure, text: str) -> None:
    """Add a strip above the figure, with a text at its right."""
    points = 6.5
    lines = textwrap.wrap(text, _characters(figure.get_figwidth() - 0.2, points))
    before = figure.get_figheight()
    after = before + 0.12 * len(lines) + 0.03
    figure.set_figheight(after)
    top = None
    if not figure.get_layout_engine():
        margins = figure.subplotpars
        figure.subplots_adjust(bottom=margins.bottom * before / after, top=margins.top * before / after)
        top = 1 - 0.04 / after
    figure.suptitle("\n".join(lines), x=0.99, y=top, ha="right", fontsize=points, color=GREY)


def column(draws: Sequence[Callable[[Axes], object]], height: float | None = None) -> Figure:
    """Plots above one another, each with its own legend. The figure grows by those that lie beneath."""
    figure = Figure(figsize=(page_width(), (height or plot_height()) * len(draws)), layout="constrained")
    FigureCanvasAgg(figure)  # which keeps one renderer for measuring text
    axes = figure.subplots(len(draws), squeeze=False)[:, 0]
    for draw, ax in zip(draws, axes, strict=True):
        draw(ax)
    figure.set_figheight(figure.get_figheight() + sum(map(height_beneath, axes)))
    return figure


def single(draw: Callable[[Axes], object], height: float | None = None) -> list[Page]:
    return [partial(column, [draw], height)]


def with_legend(draw: Draw, series: Panel, ax: Axes) -> None:
    draw(series, ax)
    finish(ax)


def _at_equals(text: str, most: int) -> list[str]:
    """A setting that is too long for a line, with its value on the next."""
    return text.replace(" = ", " =\n", 1).split("\n") if len(text) > most else [text]


def _wrapped(text: str, most: int) -> str:
    """In lines of this many characters, of which none ends inside an interval."""
    joined = re.sub(r"(\[\S+,) (\S+\])", "\\1\N{NO-BREAK SPACE}\\2", text)
    return textwrap.fill(joined, most, break_long_words=False).replace("\N{NO-BREAK SPACE}", " ")


def _name_panel(ax: Axes, width: float) -> float:
    """Name the panel's sets above it, and give the height that this takes. Both are in inches."""
    points = 7 if width > 2.5 else 6
    most = _characters(width, points) - 2
    names = entries(ax, NAME)
    for line in names:
        parts = str(line.get_label()).split("\n")
        if len(joined := ";  ".join(parts)) <= most:
            parts = [joined]
        elif most > 80:
            parts = [";  ".join(pair) for pair in chunks(parts, 2)]
        parts = [piece for part in parts for piece in _at_equals(part, most)]
        line.set_label("\n".join(_wrapped(part, most) for part in parts))
    legend = ax.legend(
        handles=names,
        loc="lower left",
        bbox_to_anchor=(0, 1),
        frameon=False,
        fontsize=points,
        borderaxespad=0,
        borderpad=0.2,
        handlelength=1,
        handletextpad=0.5,
        labelspacing=0.25,
    )
    return size(legend)[1]


def _shared_key(figure: Figure, axes: Sequence[Axes]) -> float:
    """Explain every panel's marks once, at the bottom, and give the height that this takes in inches."""
    marks = {line.get_label(): line for ax in axes for line in entries(ax, KEY)}
    points = 6.5 if figure.get_figwidth() < NARROW else 7
    for columns in range(min(6, len(marks)), 0, -1):
        key = figure.legend(
            handles=marks.values(),
            loc="lower center",
            ncols=columns,
            columnspacing=1.0,
            handlelength=1.5,
            handletextpad=0.5,
            frameon=False,
            fontsize=points,
        )
        width, height = size(key)
        if width <= figure.get_figwidth() or columns == 1:
            return height
        key.remove()
    return 0


def _share_scales(axes: Sequence[Axes], series: Panel, scale: Scale) -> None:
    left = min(ax.get_xlim()[0] for ax in axes)
    right = max(ax.get_xlim()[1] for ax in axes)
    bottom = min(ax.get_ylim()[0] for ax in axes)
    top = max(ax.get_ylim()[1] for ax in axes)
    last_epoch = max(ax.dataLim.xmax for ax in axes)
    for ax in axes:
        ax.set_ylim(bottom, top)
        if scale == "own":
            ax.set_xlim(left, right)
        else:
            ax.update_datalim([(last_epoch, 0)], updatey=False)
            epoch_axis(ax, "x", series, linear=scale == "even epochs")


def grid(draw: Draw, panels: Sequence[Panel], columns: int, scale: Scale) -> Figure:
    """Panels on common scales, where an empty one is a gap. Each is named above, and all share one key.

    The margins are set in inches, since a layout engine takes several times as long as the drawing.
    """
    rows = math.ceil(len(panels) / columns)
    width = page_width()
    figure = Figure(figsize=(width, 1))
    FigureCanvasAgg(figure)
    axes = {
        place: figure.add_subplot(rows, columns, place + 1) for place, panel in enumerate(panels) if panel
    }
    for place, ax in axes.items():
        draw(panels[place], ax)
        tidy(ax)
    _share_scales(list(axes.values()), panels[min(axes)], scale)

    panel_width = (width - _LEFT - _RIGHT) / columns
    labels = "medium" if panel_width > 2.5 else "small"
    for place, ax in axes.items():
        leftmost = place % columns == 0 or place - 1 not in axes
        lowest = place + columns not in axes
        ax.tick_params(labelsize=labels, labelleft=leftmost)
        ax.set_ylabel(ax.get_ylabel() if leftmost else "", size=labels)
        ax.set_xlabel(ax.get_xlabel() if lowest else "", size=labels)

    names = max(_name_panel(ax, panel_width) for ax in axes.values())
    panel_height = min(1.9, 0.35 + 0.47 * panel_width)
    between = names + 0.3
    top = names + 0.08
    bottom = _shared_key(figure, list(axes.values())) + 0.45
    height = top + rows * panel_height + (rows - 1) * between + bottom
    figure.set_figheight(height)
    figure.subplots_adjust(
        left=_LEFT / width,
        right=1 - _RIGHT / width,
        bottom=bottom / height,
        top=1 - top / height,
        wspace=0.2 / panel_width,
        hspace=between / panel_height,
    )
    return figure


def flowing(draw: Draw, panels: Sequence[Panel], scale: Scale, most_columns: int = 4) -> list[Page]:
    """The panels in reading order, on as many pages as they need."""
    columns = {1: 1, 2: 2, 3: 3, 4: 2, 5: 3, 6: 3, 9: 3}.get(len(panels), 4)
    columns = min(columns, most_columns, max(1, int(page_width() / 1.5)))
    return [partial(grid, draw, page, columns, scale) for page in chunks(panels, ROWS * columns)]


def renamed(run_set: RunSet, axes: Sequence[str], colour: str) -> RunSet:
    """The set in this colour, named by its values on a sweep's axes in place of its config's label."""
    return replace(run_set, name=name_along(run_set.point, axes), colour=colour)


def _sweep_grid(draw: Draw, series: Panel, scale: Scale) -> list[Page]:
    """A column for each value of one axis and a row for each of the other, if the page has the columns."""
    axes = swept(series)
    across, up = (values_along(series, axis) for axis in axes)
    cells = {tuple(map(run_set.value, axes)): [renamed(run_set, axes, BLUE)] for run_set in series}
    if len(across) > page_width() / 1.1:
        return flowing(draw, [cells[x, y] for y in up for x in across if (x, y) in cells], scale)
    panels = [cells.get((x, y), []) for y in reversed(up) for x in across]
    return [
        partial(grid, draw, page, len(across), scale) for page in chunks(panels, _SWEEP_ROWS * len(across))
    ]


def pages(draw: Draw, series: Panel, scale: Scale = "epochs") -> list[Page]:
    """A panel for each depth or, at a depth with more than two configs, for each config."""
    if len(series) > 2 and is_grid(series) and DEPTH not in swept(series):
        return _sweep_grid(draw, series, scale)
    longest = max(len(line) for run_set in series for line in run_set.name.split("\n"))
    panels: list[Panel] = []
    for _, at_one_depth in groupby(series, lambda run_set: run_set.depth):
        together = list(at_one_depth)
        panels += [together] if len(together) <= 2 else chunks(together, 1)
    if len(panels) == 1:
        return single(partial(with_legend, draw, panels[0]))
    return flowing(draw, panels, scale, 4 if longest < 26 else 2)


def _compared(draw: Draw, panels: Sequence[Panel], titles: Sequence[str]) -> Figure:
    def draw_panel(panel: Panel, title: str, ax: Axes) -> None:
        ax.set_title(title, fontsize="medium", loc="left")
        with_legend(draw, panel, ax)

    draws = [partial(draw_panel, panel, title) for panel, title in zip(panels, titles, strict=True)]
    figure = column(draws, None if len(panels) == 1 else 0.75 * plot_height())
    _share_scales(figure.axes, panels[0], "epochs")
    return figure


def shared_panels(draw: Draw, series: Panel) -> list[Page]:
    """Curves to be compared: in one panel, or in one for each value of a setting or each eight configs."""
    axes = swept(series)
    crossed = is_grid(series)
    by_title = {"": list(series)}
    if len(series) > TOGETHER and (crossed or DEPTH in axes):
        apart = DEPTH if DEPTH in axes else axes[0]
        axes.remove(apart)
        by_title = {}
        for value in values_along(series, apart):
            members = [run_set for run_set in series if run_set.value(apart) == value]
            by_title[name_along(members[0].point, [apart])] = members
    panels = []
    titles = []
    for title, members in by_title.items():
        for panel in chunks(members, TOGETHER):
            if len({run_set.colour for run_set in panel}) < len(panel):
                panel = [
                    replace(run_set, colour=colour) for run_set, colour in zip(panel, PALETTE, strict=False)
                ]
            if crossed:
                panel = [renamed(run_set, axes, run_set.colour) for run_set in panel]
            panels.append(panel)
            titles.append(title)
    paged = zip(chunks(panels, ROWS), chunks(titles, ROWS), strict=True)
    return [partial(_compared, draw, page, its_titles) for page, its_titles in paged]
