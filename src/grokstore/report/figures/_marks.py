"""The marks that stand for runs and their summaries, each with its entry in the legend."""

import math
from collections import Counter
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.lines import Line2D
from numpy.typing import ArrayLike

from grokstore.report.figures._axes import Along
from grokstore.report.figures._colours import FAINT, GREY, INK
from grokstore.report.figures._labels import plain
from grokstore.report.figures._legend import NAME, entry
from grokstore.report.figures._run_sets import Floats, RunSet, crossed, shortfall

CROSSED = "first crossing"
CENSORED = "no crossing seen"
LATE = "crossed before it was first seen"
DIVERGED = "diverged"
NEVER = "diverged: at its horizon"
DASHES = ((), (4, 1.5), (1, 1.2), (5, 1.2, 1, 1.2), (8, 2), (2, 2.5), (5, 1, 1, 1, 1, 1), (8, 1.2, 3, 1.2))
BAND: dict[str, Any] = {"color": FAINT, "alpha": 0.6, "linewidth": 0, "zorder": 0}
"""The shading of every other row or column."""


def line_styles(colours: Sequence[str]) -> list[Any]:
    """A line style for each colour in turn, which differs wherever a colour repeats."""
    repeats = Counter[str]()
    styles = []
    for colour in colours:
        dashes = DASHES[repeats[colour] % len(DASHES)]
        repeats[colour] += 1
        styles.append((0, dashes) if dashes else "solid")
    return styles


def name_series(ax: Axes, series: Sequence[RunSet], counts: Sequence[str] | None = None) -> list[Any]:
    """Put the sets in the legend with their counts, and give the line style that tells each apart."""
    several_groups = len({run_set.group for run_set in series}) > 1
    counts = counts or [f"{crossed(run_set.runs)} crossed" for run_set in series]
    styles = line_styles([run_set.colour for run_set in series])
    for run_set, count, linestyle in zip(series, counts, styles, strict=True):
        name = f"{plain(run_set.group)} / {run_set.name}" if several_groups else run_set.name
        label = "\n".join(filter(None, [name, count, shortfall(run_set.runs, run_set.planned)]))
        entry(ax, label, NAME, color=run_set.colour, linestyle=linestyle, linewidth=1.8)
    return styles


def mark(ax: Axes, x: ArrayLike, y: ArrayLike, label: str, colour: str, marker: str, **style: Any) -> None:
    """Draw points, and explain them in the legend if there are any. Triangles and diamonds are hollow."""
    if not np.size(x):
        return
    style = {"marker": marker, "linestyle": "", "markersize": 4.2, "markeredgewidth": 0.9, **style}
    if marker in "<>^D":
        style["markerfacecolor"] = "white"
    elif marker == "o":
        style |= {"markeredgecolor": "white", "markeredgewidth": 0.35}
    ax.add_line(Line2D(np.ravel(x), np.ravel(y), color=colour, gid=label, zorder=3, **style))
    entry(ax, label, color=INK if colour == INK else GREY, **style)


def spread(count: int, width: float) -> Floats:
    """Offsets that set runs side by side, so that none hides another with the same value."""
    return (np.arange(count) - (count - 1) / 2) * width / max(count, 5)


def _oriented(along: Along, times: Any, places: Any) -> tuple[Any, Any]:
    """As (x, y)."""
    return (times, places) if along == "x" else (places, times)


def mark_crossings(ax: Axes, along: Along, runs: pd.DataFrame, across: Floats, colour: str) -> None:
    """Each run at its crossing or, as censored, at the epoch to which it was watched."""
    event = runs["event"].to_numpy() == 1
    diverged = runs["diverged"].to_numpy()
    late = runs["late"].to_numpy()
    for label, marker, chosen in (
        (CROSSED, "o", event & ~late),
        (LATE, "<" if along == "x" else "v", late),
        (CENSORED, ">" if along == "x" else "^", ~event & ~diverged),
        (NEVER, "x", ~event & diverged),
    ):
        x, y = _oriented(along, runs["time"].to_numpy()[chosen], across[chosen])
        mark(ax, x, y, label, colour, marker)


def _bar(ax: Axes, along: Along, times: Sequence[float], places: Sequence[float], label: str) -> None:
    x, y = _oriented(along, times, places)
    mark(ax, x, y, label, INK, "|" if along == "x" else "_", markersize=10, markeredgewidth=1.5)


def _interval(ax: Axes, along: Along, ends: Sequence[float], place: float, label: str) -> None:
    x, y = _oriented(along, ends, [place, place])
    ax.add_line(Line2D(x, y, gid="interval", zorder=4, color=INK, linewidth=0.8))
    entry(ax, label, color=INK, linewidth=0.8)


def _with_rmst(series: Sequence[RunSet], across: Sequence[float]) -> list[tuple[RunSet, float]]:
    """The sets whose RMST gets a mark, each with its place on the axis.

    Where nothing crossed the RMST is the horizon, and its mark would only hide the censored runs.
    """
    return [
        (run_set, place)
        for run_set, place in zip(series, across, strict=True)
        if run_set.summary["crossings_min"] > 0 and not math.isnan(run_set.summary["rmst"])
    ]


def _rmst_label(series: Sequence[RunSet]) -> str:
    horizons = {run_set.summary["horizon"] for run_set in series}
    label = f"RMST to epoch {horizons.pop():,.0f}" if len(horizons) == 1 else "RMST to each group's horizon"
    inferred = any(run_set.summary["horizon_inferred"] for run_set in series)
    return f"{label} (inferred)" if inferred else label


def mark_rmst(ax: Axes, along: Along, series: Sequence[RunSet], across: Sequence[float]) -> None:
    """Each set's RMST where it is known, with its interval where the runs are independent."""
    known = _with_rmst(series, across)
    times = [run_set.summary["rmst"] for run_set, _ in known]
    _bar(ax, along, times, [place for _, place in known], _rmst_label(series))
    for run_set, place in known:
        if run_set.summary["independent"]:
            ends = [run_set.summary["rmst_lo"], run_set.summary["rmst_hi"]]
            _interval(ax, along, ends, place, "its 95% interval")


def mark_medians(ax: Axes, series: Sequence[RunSet], rows: Sequence[float]) -> None:
    """Along x, each set's median with its interval, and its RMST. Call it once the x axis has its limits.

    An interval without an upper end runs to the edge. Five runs or fewer give none.
    """
    medians = np.array([run_set.summary["median"] for run_set in series])
    known = ~np.isnan(medians)
    _bar(ax, "x", list(medians[known]), list(np.array(rows)[known]), "median")
    edge = ax.get_xlim()[1]
    for run_set, row in zip(series, rows, strict=True):
        lo = run_set.summary["median_lo"]
        hi = run_set.summary["median_hi"]
        if run_set.summary["crossings_min"] > 0 and (lo > 0 or hi < math.inf):
            _interval(ax, "x", [lo, min(hi, edge)], row, "its 95% interval")
    with_rmst = _with_rmst(series, rows)
    times = [run_set.summary["rmst"] for run_set, _ in with_rmst]
    mark(ax, times, [row for _, row in with_rmst], _rmst_label(series), INK, "D", markersize=3.4)


def note(ax: Axes, along: Along, at: float, text: str, offset: float = 0, **style: Any) -> None:
    """A count, to the right of a row of marks that runs along x, or above a column that runs along y."""
    if along == "x":
        place = {"xy": (1, at), "xycoords": ("axes fraction", "data"), "xytext": (5 + offset, 0)}
        style = {"va": "center"} | place | style
    else:
        place = {"xy": (at, 1), "xycoords": ("data", "axes fraction"), "xytext": (0, 3 + offset)}
        style = {"ha": "center", "va": "bottom"} | place | style
    ax.annotate(text, textcoords="offset points", **{"fontsize": "small", **style})
