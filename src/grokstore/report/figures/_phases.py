"""The phase diagram of a sweep of two settings."""

from collections.abc import Sequence
from typing import Any, Unpack

import xarray as xr
from matplotlib.axes import Axes
from matplotlib.patches import Patch, Rectangle

from grokstore import stats
from grokstore.report.figures._axes import GREY, INK, finish
from grokstore.report.figures._labels import plain
from grokstore.report.figures._run_sets import (
    NothingToDraw,
    Options,
    RunSet,
    crossed,
    spelled,
    split,
    swept,
    value_of,
)

# Runs that crossed are blue and those that never did are warm or grey, all light enough for black text.
STYLES: dict[str, tuple[str, dict[str, Any]]] = {
    "comprehension": ("comprehension", {"facecolor": "#bfe3f5"}),
    "grokking": ("grokking", {"facecolor": "#4f9fd4"}),
    "memorization": ("memorization: never crossed", {"facecolor": "#f3c673"}),
    "confusion": ("confusion: never memorised", {"facecolor": "#a9a9a9"}),
    "undecided": ("unfinished or undecided", {"facecolor": "white", "hatch": "////", "edgecolor": "#bbbbbb"}),
}


def axes_of(series: Sequence[RunSet], given: Sequence[str | None]) -> list[str]:
    """The settings for the axes: those given, and then the others that are swept."""
    varying = swept(series)
    names = [name for name in given if name]
    rest = [name for name in varying if name not in names]
    if not set(names) <= set(varying) or len(names) + len(rest) != len(given):
        raise NothingToDraw(
            f"this figure needs runs that differ in {len(given)} settings alone, and these differ in "
            f"{', '.join(varying) or 'none that tell them apart'}"
        )
    return [name or rest.pop(0) for name in given]


def phase_diagram(
    cube: xr.Dataset,
    ax: Axes,
    x: str | None = None,
    y: str | None = None,
    delay: float = 1_000,
    **options: Unpack[Options],
) -> Axes:
    """A cell for each pair of values of two settings, with a stripe in the colour of each run's phase.

    A cell says how many of its runs crossed, and their RMST. A planned run that is not stored leaves a gap.

    Args:
        cube: A store's cube, or a selection from one, in which two settings vary.
        ax: The Axes to draw on.
        x: The setting along x. The two are found by themselves.
        y: The setting along y.
        delay: As in `stats.phase`.
        **options: The keywords that all figures take.

    Returns:
        The same Axes.

    Examples:
        >>> ax = figures.phase_diagram(grokstore.example("field").cube(group="phases"), plt.figure().gca())
    """
    series = split(cube, **options)
    names = axes_of(series, [x, y])
    across, up = (sorted({value_of(each, name) for each in series}) for name in names)
    cells = {
        (across.index(value_of(each, names[0])), up.index(value_of(each, names[1]))): each for each in series
    }
    seen, size = set(), "small" if len(across) <= 8 else "xx-small"
    for column, row in ((column, row) for column in range(len(across)) for row in range(len(up))):
        ax.add_patch(
            Rectangle(
                (column - 0.47, row - 0.47),
                0.94,
                0.94,
                fill=False,
                edgecolor="#cccccc",
                linewidth=0.5,
                zorder=2,
            )
        )
        if (each := cells.get((column, row))) is None:
            ax.text(column, row, "not run", ha="center", va="center", color=GREY, fontsize=size)
            continue
        phases = sorted(
            each.rows(stats.phase(each.cube, delay=delay, **each.crossing)), key=list(STYLES).index
        )
        width = 0.94 / max(each.planned, len(each))
        for place, phase in enumerate(phases):
            corner = column - 0.47 + place * width, row - 0.47
            ax.add_patch(
                Rectangle(corner, width, 0.94, linewidth=0, antialiased=False, gid=phase, **STYLES[phase][1])
            )
        seen |= {*phases, *(["absent"] if len(each) < each.planned else [])}
        known = each.summary["crossings"] and not each.summary["undecided"]
        text = crossed(each.runs) + (f"\n{each.summary['rmst']:,.0f}" if known else "")
        ax.text(column, row, text, ha="center", va="center", color=INK, fontsize=size)
    ax.set_xticks(range(len(across)), [plain(spelled(value)) for value in across])
    ax.set_yticks(range(len(up)), [plain(spelled(value)) for value in up])
    ax.set(
        xlim=(-0.5, len(across) - 0.5),
        ylim=(-0.5, len(up) - 0.5),
        xlabel=plain(names[0]),
        ylabel=plain(names[1]),
    )
    ax.tick_params(length=0)
    ax.spines[:].set_visible(False)
    handles = [
        Patch(label=label, linewidth=0, **style) for phase, (label, style) in STYLES.items() if phase in seen
    ]
    if "absent" in seen or len(cells) < len(across) * len(up):
        handles.append(Patch(label="not run", fill=False, edgecolor="#cccccc"))
    handles.append(
        Patch(
            label=f"In a cell: runs crossed, and RMST.\nGrokking: over {delay:,.0f} epochs\nfrom "
            "memorising to crossing.",
            alpha=0,
        )
    )
    finish(ax).legend(
        handles=handles, loc="upper left", bbox_to_anchor=(1, 1), frameon=False, fontsize="small"
    )
    return ax
