"""What the figures' Axes have in common: scales, the marks for runs, and the legend."""

import math
from collections import Counter
from collections.abc import Sequence
from typing import Any, Literal

import numpy as np
import pandas as pd
from matplotlib import rcParams
from matplotlib.axes import Axes
from matplotlib.lines import Line2D
from matplotlib.ticker import FixedLocator, MaxNLocator, NullLocator, PercentFormatter
from numpy.typing import ArrayLike

from grokstore.report.figures._labels import plain
from grokstore.report.figures._run_sets import Floats, RunSet, crossed, layers, shortfall
from grokstore.runs import FRACTIONS

Direction = Literal["x", "y"]
INK, GREY, FAINT = "#1a1a1a", "#666666", "#ebebeb"
DASHES = ((), (4, 1.5), (1, 1.2), (5, 1.2, 1, 1.2), (8, 2), (2, 2.5), (5, 1, 1, 1, 1, 1), (8, 1.2, 3, 1.2))
NAME, KEY = "legend-name", "legend-key"
"""The two kinds of legend entry: a series, and the meaning of a mark. Panels share the second kind."""


def _short(epoch: float, _position: object = None) -> str:
    for unit, suffix in ((1e6, "M"), (1e3, "K")):
        if epoch >= unit:
            return f"{epoch / unit:g}{suffix}"
    return f"{epoch:g}"


def epoch_axis(ax: Axes, along: Direction, series: Sequence[RunSet], *, linear: bool = False) -> None:
    """Span the epochs drawn so far from 0: evenly over a short range, and otherwise by decades.

    The decades start near the first regular evaluation, so that the gap after epoch 1 takes little room.
    """
    axis = ax.xaxis if along == "x" else ax.yaxis
    end = max(1.0, axis.get_data_interval()[1])
    epochs = series[0].cube["epoch"].values.ravel()
    start = 10.0 ** math.floor(math.log10(max(epochs[epochs > 1].min(initial=end), end / 1e4, 1)))
    room = ax.bbox.width / ax.figure.dpi * 72 / rcParams["font.size"] if along == "x" else math.inf  # in ems
    set_scale = ax.set_xscale if along == "x" else ax.set_yscale
    if linear or end < 50 * start:
        set_scale("linear")
        axis.set_major_locator(
            MaxNLocator(4 if room < 25 else 8, steps=[1, 2, 5, 10], integer=True, min_n_ticks=1)
        )
        limits = 0, end * 1.03
    else:
        set_scale("symlog", linthresh=start, linscale=0.2)
        steps = [1] if room < 40 or end > 1000 * start else [1, 2, 5]
        ticks = [tick for tick in np.outer(start * 10.0 ** np.arange(6), steps).ravel() if tick <= end]
        ticks += [5 * ticks[-1]] * bool(5 * ticks[-1] <= end)
        axis.set_major_locator(FixedLocator(ticks if room < 40 else [0, *ticks]))
        limits = 0, end * 1.25
    axis.set_major_formatter(_short)
    axis.set_minor_locator(NullLocator())
    ax.set(**{f"{along}lim": limits})


def percent_axis(ax: Axes, label: str, threshold: float | None = None) -> None:
    ax.set(ylim=(-0.04, 1.04), yticks=[0, 0.25, 0.5, 0.75, 1], ylabel=label)
    ax.yaxis.set_major_formatter(PercentFormatter(1, decimals=0))
    if threshold is not None:
        style: dict[str, Any] = {"color": GREY, "linewidth": 0.7, "linestyle": ":"}
        ax.axhline(threshold, zorder=1, **style)
        entry(ax, f"{100 * threshold:g}% threshold", **style)


def metric_axis(ax: Axes, variable: str, threshold: float | None = None) -> None:
    """The y axis for what is drawn of a metric: percent for an accuracy, and decades for a loss."""
    if variable in FRACTIONS:
        return percent_axis(ax, plain(variable) if variable == "fve_top5" else "Accuracy", threshold)
    ax.set_ylabel(plain(variable))
    if variable.lower().endswith("loss") and ax.dataLim.ymax > 0:
        ax.set_yscale("log", nonpositive="mask")
    ax.autoscale(axis="y")
    if threshold is not None:
        ax.axhline(threshold, zorder=1, color=GREY, linewidth=0.7, linestyle=":")
        entry(ax, f"threshold {threshold:g}", color=GREY, linewidth=0.7, linestyle=":")


def entry(ax: Axes, label: str, kind: str = KEY, **style: Any) -> None:
    """Add a legend entry, as a line without points. A mark is explained once."""
    if kind == NAME or label not in (line.get_label() for line in entries(ax, KEY)):
        ax.add_line(Line2D([], [], label=label, gid=kind, **style))


def entries(ax: Axes, kind: str) -> list[Line2D]:
    return [line for line in ax.lines if line.get_gid() == kind]


def name_series(ax: Axes, series: Sequence[RunSet], counts: Sequence[str] | None = None) -> list[Any]:
    """Put the series in the legend with their counts, and give the line style that tells each apart."""
    groups = {each.group for each in series}
    repeats, styles = Counter[str](), []
    for index, each in enumerate(series):
        name = (f"{plain(each.group)} / " if len(groups) > 1 else "") + plain(each.config)
        name += f", {layers(each.depth)}" if each.name_depth else ""
        count = counts[index] if counts else f"{crossed(each.runs)} crossed"
        dashes = DASHES[repeats[each.colour] % len(DASHES)]
        repeats[each.colour] += 1
        styles.append((0, dashes) if dashes else "solid")
        label = "\n".join(filter(None, [name, count, shortfall(each.runs, each.planned)]))
        entry(ax, label, NAME, color=each.colour, linestyle=styles[-1], linewidth=1.8)
    return styles


def mark(ax: Axes, x: ArrayLike, y: ArrayLike, label: str, colour: str, marker: str, **style: Any) -> None:
    """Draw points, and explain them in the legend if there are any. Triangles are hollow."""
    if np.size(x):
        style = {"marker": marker, "linestyle": "", "markersize": 4.2, "markeredgewidth": 0.9, **style}
        if marker in ">^":
            style["markerfacecolor"] = "white"
        elif marker == "o":
            style |= {"markeredgecolor": "white", "markeredgewidth": 0.35}
        ax.add_line(Line2D(np.ravel(x), np.ravel(y), color=colour, gid=label, zorder=3, **style))
        entry(ax, label, color=GREY if colour != INK else INK, **style)


CROSSED, CENSORED, DIVERGED = "first crossing", "censored: no crossing seen", "diverged"
NEVER = "diverged: censored at its horizon"


def spread(count: int, width: float) -> Floats:
    """Offsets that set runs side by side, so that none hides another with the same value."""
    return (np.arange(count) - (count - 1) / 2) * width / max(count, 5)


def mark_crossings(ax: Axes, along: Direction, runs: pd.DataFrame, across: Floats, colour: str) -> None:
    """Each run at its crossing or, as censored, at the epoch to which it was watched."""
    event, diverged = runs["event"].to_numpy() == 1, runs["diverged"].to_numpy()
    for label, marker, chosen in (
        (CROSSED, "o", event),
        (CENSORED, ">" if along == "x" else "^", ~event & ~diverged),
        (NEVER, "x", ~event & diverged),
    ):
        time, place = runs["time"].to_numpy()[chosen], across[chosen]
        x, y = (time, place) if along == "x" else (place, time)
        mark(ax, x, y, label, colour, marker)


def mark_rmst(ax: Axes, along: Direction, series: Sequence[RunSet], across: Sequence[float]) -> None:
    """Each series' RMST where it is known, with its bounded interval where the runs are independent.

    Where nothing crossed it is the horizon, and the mark would only hide the censored runs.
    """
    known = [(each.summary, at) for each, at in zip(series, across, strict=True)]
    known = [(row, at) for row, at in known if row["crossings"] and not math.isnan(row["rmst"])]
    horizons = {row["horizon"] for row, _ in known}
    label = f"RMST to epoch {horizons.pop():,.0f}" if len(horizons) == 1 else "RMST to each shortest horizon"
    label += " (a log's last step)" if any(row["horizon_inferred"] for row, _ in known) else ""
    style: dict[str, Any] = {"color": INK, "linewidth": 0.8}
    times, places = [row["rmst"] for row, _ in known], [at for _, at in known]
    x, y = (times, places) if along == "x" else (places, times)
    mark(ax, x, y, label, INK, "|" if along == "x" else "_", markersize=10, markeredgewidth=1.5)
    for row, at in known:
        if row["independent"]:
            ends = [row["rmst_lo"], row["rmst_hi"]]
            x, y = (ends, [at, at]) if along == "x" else ([at, at], ends)
            ax.add_line(Line2D(x, y, gid="interval", zorder=4, **style))
            entry(ax, "its 95% bounded interval", **style)


def note(ax: Axes, along: Direction, at: float, text: str, offset: float = 0, **style: Any) -> None:
    """A count, to the right of a row of marks that runs along x, or above a column that runs along y."""
    if along == "x":
        place = {"xy": (1, at), "xycoords": ("axes fraction", "data"), "xytext": (5 + offset, 0)}
        style = {"va": "center"} | place | style
    else:
        place = {"xy": (at, 1), "xycoords": ("data", "axes fraction"), "xytext": (0, 3 + offset)}
        style = {"ha": "center", "va": "bottom"} | place | style
    ax.annotate(text, textcoords="offset points", fontsize="small", **style)


def tidy(ax: Axes) -> None:
    ax.spines[["top", "right"]].set_visible(False)


def finish(ax: Axes, *, below: bool = False) -> Axes:
    """Put the legend outside the Axes, where it covers nothing, and see that the figure has room for it."""
    tidy(ax)
    handles = entries(ax, NAME) + entries(ax, KEY)
    style: dict[str, Any] = {"frameon": False, "fontsize": "small"}
    if any(line.is_dashed() for line in entries(ax, NAME)):
        style["handlelength"] = 4
    if below:
        style |= {"loc": "upper center", "bbox_to_anchor": (0.5, 0), "borderaxespad": 4.6}
        for columns in (3, 2, 1):
            if (
                ax.legend(handles=handles, ncols=columns, **style).get_window_extent().width
                < 1.1 * ax.bbox.width
            ):
                break
    else:
        columns = 1 + sum(str(line.get_label()).count("\n") + 1 for line in handles) // 26
        ax.legend(handles=handles, loc="upper left", bbox_to_anchor=(1, 1), ncols=columns, **style)
    figure = ax.figure.figure
    if figure.get_layout_engine() is None and all(each.get_subplotspec() for each in figure.axes):
        figure.set_layout_engine("tight")
    return ax
