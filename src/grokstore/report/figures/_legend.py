"""Legends: their entries, and a place for them outside the Axes at any width."""

from collections.abc import Sequence
from typing import Any

from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.legend import Legend
from matplotlib.lines import Line2D
from matplotlib.transforms import ScaledTranslation, blended_transform_factory

from grokstore.report.figures._labels import one_line

NAME = "legend-name"
"""The kind of entry that names a set of runs."""
KEY = "legend-key"
"""The kind of entry that explains a mark. Panels share these."""

NARROW = 5.0  # inches, below which a legend does not fit beside a plot
_MOST_BESIDE = 0.36  # of the width
_MARGIN = 0.12  # inches that a legend beneath leaves free


def entry(ax: Axes, label: str, kind: str = KEY, **style: Any) -> None:
    """Add a legend entry, as a line without points. A mark is explained once."""
    if kind == NAME or label not in (line.get_label() for line in entries(ax, KEY)):
        ax.add_line(Line2D([], [], label=label, gid=kind, **style))


def entries(ax: Axes, kind: str) -> list[Line2D]:
    return [line for line in ax.lines if line.get_gid() == kind]


def _columns(ax: Axes) -> tuple[float, float]:
    """The left and right edge of the Axes' own part of its figure, as fractions of the figure's width."""
    spec = ax.get_subplotspec()
    if spec is None:
        return ax.get_position().x0, ax.get_position().x1
    spec = spec.get_topmost_subplotspec()
    count = spec.get_gridspec().ncols
    ratios = spec.get_gridspec().get_width_ratios()
    widths: list[float] = [1.0] * count if ratios is None else list(ratios)  # type: ignore[arg-type]
    return sum(widths[: spec.colspan.start]) / sum(widths), sum(widths[: spec.colspan.stop]) / sum(widths)


def room(ax: Axes) -> float:
    """The inches of width that the Axes has, with its labels and legend."""
    left, right = _columns(ax)
    return float((right - left) * ax.figure.bbox.width / ax.figure.dpi)


def is_narrow(ax: Axes) -> bool:
    return room(ax) < NARROW


def size(legend: Legend) -> tuple[float, float]:
    """Its width and height in inches."""
    box = legend.get_window_extent()
    return box.width / legend.figure.dpi, box.height / legend.figure.dpi


def _beside(ax: Axes, handles: Sequence[Artist], style: dict[str, Any]) -> bool:
    """Put the legend to the right of the Axes, and say whether it fits there."""
    legend = ax.legend(handles=handles, loc="upper left", bbox_to_anchor=(1, 1), **style)
    width, height = size(legend)
    return bool(width <= _MOST_BESIDE * room(ax) and height <= 1.1 * ax.bbox.height / ax.figure.dpi)


def _label_sets(handles: Sequence[Artist]) -> list[list[str]]:
    """The labels as they are, and with each on one line."""
    labels = [str(handle.get_label()) for handle in handles]
    joined = [
        one_line(label) if handle.get_gid() == NAME else label.replace("\n", " ")
        for handle, label in zip(handles, labels, strict=True)
    ]
    return [labels] if joined == labels else [labels, joined]


def _beneath(ax: Axes, handles: Sequence[Artist], style: dict[str, Any]) -> None:
    """Put the legend beneath the Axes' labels, in the arrangement of least height that fits the width."""
    labels_box = ax.xaxis.get_tightbbox()
    drop = (ax.bbox.y0 - labels_box.y0) / ax.figure.dpi if labels_box else 0
    lowered = ax.transAxes + ScaledTranslation(0, -drop - 0.03, ax.figure.dpi_scale_trans)
    style = style | {
        "loc": "upper center",
        "bbox_to_anchor": (sum(_columns(ax)) / 2, 0),
        "bbox_transform": blended_transform_factory(ax.figure.transSubfigure, lowered),
        "borderaxespad": 0,
        "borderpad": 0.1,
        "columnspacing": 1.0,
        "handletextpad": 0.5,
        "labelspacing": 0.3,
    }
    label_sets = _label_sets(handles)
    fitting = []
    for labels in label_sets:
        for columns in range(min(4, len(handles)), 0, -1):
            width, height = size(ax.legend(handles, labels, ncols=columns, **style))
            if width <= room(ax) - _MARGIN:
                fitting.append((height, columns, labels))
                break
    _, columns, labels = min(fitting, default=(0, 1, label_sets[0]))
    ax.legend(handles, labels, ncols=columns, **style).set_gid("beneath")


def height_beneath(ax: Axes) -> float:
    """The inches that the legend takes beneath the Axes: 0 if it is not there."""
    legend = ax.get_legend()
    return size(legend)[1] if legend and legend.get_gid() == "beneath" else 0


def tidy(ax: Axes) -> None:
    ax.spines[["top", "right"]].set_visible(False)


def finish(ax: Axes, *, below: bool = False, handles: Sequence[Artist] = ()) -> Axes:
    """Put the legend outside the Axes, where it covers nothing, and see that the figure has room for it."""
    tidy(ax)
    handles = handles or entries(ax, NAME) + entries(ax, KEY)
    narrow = is_narrow(ax)
    dashed = any(line.is_dashed() for line in entries(ax, NAME))
    # A mark in the middle of a short line would cover the gap that shows it to be dashed.
    marked = any(line.is_dashed() and line.get_marker() == "." for line in entries(ax, KEY))
    style: dict[str, Any] = {
        "frameon": False,
        "fontsize": 6.5 if narrow else "small",
        "handlelength": 4 if marked else 2.8 if dashed else 1.5,
    }
    if handles and (below or narrow or not _beside(ax, handles, style)):
        _beneath(ax, handles, style)
    figure = ax.figure.figure
    if figure.get_layout_engine() is None and all(other.get_subplotspec() for other in figure.axes):
        figure.set_layout_engine("tight")
    return ax
