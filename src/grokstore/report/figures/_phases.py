"""The phase diagram of a sweep along two axes."""

import math
from collections import defaultdict
from collections.abc import Collection, Sequence
from typing import Any, Unpack

import xarray as xr
from matplotlib import rcParams
from matplotlib.axes import Axes
from matplotlib.collections import PolyCollection
from matplotlib.patches import Patch

from grokstore import stats
from grokstore.report.design import CONFIG, spelled
from grokstore.report.figures._axes import category_ticks, given_or_new
from grokstore.report.figures._colours import GREY, INK
from grokstore.report.figures._labels import plain, short
from grokstore.report.figures._legend import finish, is_narrow, room
from grokstore.report.figures._run_sets import (
    FigureOptions,
    NothingToDraw,
    RunSet,
    crossed,
    is_number,
    split,
    swept,
    values_along,
)

# Runs that crossed are blue and those that never did are warm or grey, all light enough for black text.
STYLES: dict[str, tuple[str, dict[str, Any]]] = {
    "comprehension": ("comprehension", {"facecolor": "#bfe3f5"}),
    "grokking": ("grokking", {"facecolor": "#4f9fd4"}),
    "memorization": ("memorization: never crossed", {"facecolor": "#f3c673"}),
    "confusion": ("confusion: never memorised", {"facecolor": "#a9a9a9"}),
    "undecided": ("unfinished or undecided", {"facecolor": "white", "hatch": "////", "edgecolor": "#bbbbbb"}),
}
CELL = 0.94  # of the distance between cells
OUTLINE = "#cccccc"
SMALLEST_TEXT = 5.5  # points
MOST_FOR_BESIDE = 8  # columns. With more, the legend goes beneath

Corners = list[tuple[float, float]]


def phase_axes(series: Sequence[RunSet], x: str | None = None, y: str | None = None) -> tuple[str, str]:
    """The axes along x and y: those given, and then the swept ones, with names along y where they fit."""
    given = [axis for axis in (x, y) if axis]
    varying = swept(series, given)
    if len(varying) != 2 or not set(given) <= set(varying) or (x and x == y):
        raise NothingToDraw(
            "this figure needs runs that differ in 2 settings alone, and these differ in "
            f"{', '.join(varying) or 'none that tell them apart'}"
        )
    rest = [axis for axis in varying if axis not in given]
    rest.sort(key=lambda axis: not is_number(series, axis))
    return x or rest.pop(0), y or rest.pop(0)


def _rectangle(left: float, row: int, width: float) -> Corners:
    bottom = row - CELL / 2
    return [(left, bottom), (left + width, bottom), (left + width, bottom + CELL), (left, bottom + CELL)]


def _cell_text(run_set: RunSet, compact: bool) -> str:
    median = run_set.summary["median"]
    if math.isnan(median):
        return crossed(run_set.runs)
    shown = short(float(f"{median:.2g}")) if compact and median >= 1000 else f"{median:,.0f}"
    return f"{crossed(run_set.runs)}\n{shown}"


def _legend(seen: Collection[str], has_text: bool, delay: float | None) -> list[Patch]:
    handles = []
    for phase, (label, style) in STYLES.items():
        if phase == "grokking":
            rule = "3× later than" if delay is None else f"{delay:,.0f} epochs after"
            label = f"grokking: crossed over\n{rule} memorising"
        if phase in seen:
            handles.append(Patch(label=label, linewidth=0, **style))
    if "absent" in seen:
        handles.append(Patch(label="not run", fill=False, edgecolor=OUTLINE))
    if has_text:
        handles.append(Patch(label="in a cell: runs crossed, and\nthe median epoch of all", alpha=0))
    return handles


def draw_phases(
    series: Sequence[RunSet], ax: Axes, x: str | None = None, y: str | None = None, delay: float | None = None
) -> None:
    x, y = phase_axes(series, x, y)
    across = values_along(series, x)
    up = values_along(series, y)
    cells = {(across.index(run_set.value(x)), up.index(run_set.value(y))): run_set for run_set in series}
    phases = stats.phase(series[0].whole.cube, delay=delay, **series[0].crossing)

    below = is_narrow(ax) or len(across) > MOST_FOR_BESIDE
    share = 0.8 if below else 0.6
    cell_width = share * room(ax) * 72 / len(across)  # in points
    cell_height = ax.bbox.height / ax.figure.dpi * 72 / len(up)
    points = min(0.83 * rcParams["font.size"], cell_width / 3.6, cell_height / 2.5)
    has_text = points >= SMALLEST_TEXT
    text: dict[str, Any] = {"ha": "center", "va": "center", "fontsize": points, "in_layout": False}

    stripes: dict[str, list[Corners]] = defaultdict(list)
    outlines = []
    seen = set()
    for column in range(len(across)):
        for row in range(len(up)):
            left = column - CELL / 2
            outlines.append(_rectangle(left, row, CELL))
            run_set = cells.get((column, row))
            if run_set is None or len(run_set) < run_set.planned:
                seen.add("absent")
            if run_set is None:
                if has_text and cell_width > 4.5 * points:
                    ax.text(column, row, "not run", color=GREY, **text)
                continue
            own = run_set.rows(phases).tolist()
            run_width = CELL / max(run_set.planned, len(run_set))
            for phase in STYLES:
                if count := own.count(phase):
                    stripes[phase].append(_rectangle(left, row, count * run_width))
                    left += count * run_width
            if has_text:
                ax.text(column, row, _cell_text(run_set, cell_width < 5 * points), color=INK, **text)
    for phase, corners in stripes.items():
        ax.add_collection(PolyCollection(corners, linewidth=0, gid=phase, **STYLES[phase][1]))
    ax.add_collection(PolyCollection(outlines, facecolor="none", edgecolor=OUTLINE, linewidth=0.5))

    category_ticks(ax, range(len(across)), [plain(spelled(value)) for value in across], share)
    stride = math.ceil(rcParams["font.size"] / cell_height)
    ax.set_yticks(range(0, len(up), stride), [plain(spelled(value)) for value in up[::stride]])
    ax.set(xlim=(-0.5, len(across) - 0.5), ylim=(-0.5, len(up) - 0.5))
    ax.set(xlabel="" if x == CONFIG else plain(x), ylabel="" if y == CONFIG else plain(y))
    ax.tick_params(length=0)
    ax.spines[:].set_visible(False)
    finish(ax, below=below, handles=_legend({*seen, *stripes}, has_text, delay))


def phase_diagram(
    cube: xr.Dataset,
    ax: Axes | None = None,
    x: str | None = None,
    y: str | None = None,
    delay: float | None = None,
    **options: Unpack[FigureOptions],
) -> Axes:
    """A cell for each pair of values of two settings, with a stripe in the colour of each run's phase.

    A cell that has the room says how many of its runs crossed, and the median epoch of all its runs.
    A planned run that is not stored leaves a gap.

    Args:
        cube: A store's cube, or a selection from one, in which two settings vary.
        ax: The Axes to draw on. By default, that of a new figure.
        x: The setting along x, which may be `depth`, or `config` for the configs' own names. By default the
            two are found by themselves.
        y: The setting along y.
        delay: As in `stats.phase`. By default, grokking is a crossing over three times as late as memorising.
        **options: The keywords that all figures take.

    Returns:
        The Axes.

    Examples:
        >>> ax = figures.phase_diagram(grokstore.example("field").cube(group="phases"))
    """
    series = split(cube, **options)
    x, y = phase_axes(series, x, y)
    ax = given_or_new(ax)
    draw_phases(series, ax, x, y, delay)
    return ax
