"""What projection does under each setting of the readout and the decay."""

from itertools import product
from typing import NamedTuple, Unpack

import xarray as xr
from matplotlib.axes import Axes

from grokstore.report.figures._axes import epoch_axis, given_or_new
from grokstore.report.figures._colours import GREEN, GREY, VERMILION
from grokstore.report.figures._crossings import PARTIAL, is_partial, starred_count
from grokstore.report.figures._legend import NAME, entry, finish, is_narrow
from grokstore.report.figures._marks import BAND, mark_crossings, mark_rmst, note, spread
from grokstore.report.figures._run_sets import (
    FigureOptions,
    NothingToDraw,
    RunSet,
    crossed,
    one_group,
    shortfall,
    split,
)

PROJECTION = ("no projection (N0)", "projection (N1)")


class Band(NamedTuple):
    """The levels that a pair of rows shares, each 0 or 1."""

    decay: int
    readout: int
    scale: int

    def config(self, projection: int) -> str:
        return f"N{projection}C{self.readout}T{self.scale}W{self.decay}"

    def label(self, narrow: bool) -> str:
        code = f"C{self.readout} T{self.scale} W{self.decay}"
        readout = "unit" if self.readout else "linear"
        words = f"{readout} readout, scale {10 if self.scale else 1}, {'decay' if self.decay else 'no decay'}"
        return code if narrow else f"{code}\n{words}"


BANDS = [Band(*levels) for levels in product((0, 1), repeat=3)]
COLOURS = {band.config(0): VERMILION for band in BANDS} | {band.config(1): GREEN for band in BANDS}
"""Those of `baseline` and `sphere`, which are among the unprojected and the projected configs."""


def _count(run_set: RunSet, narrow: bool) -> str:
    if narrow:
        return starred_count(run_set)
    missing = shortfall(run_set.runs, run_set.planned)
    return crossed(run_set.runs) + (f" ({missing})" if missing else "")


def factorial(cube: xr.Dataset, ax: Axes | None = None, **options: Unpack[FigureOptions]) -> Axes:
    """Each run's crossing in the 16 configs `N0C0T0W0` to `N1C1T1W1`, with their RMST.

    Of a cube with several groups it shows `factorial`, and of one with several depths, the least.

    Args:
        cube: A store's cube, or a selection from one.
        ax: The Axes to draw on. By default, that of a new figure.
        **options: The keywords that all figures take.

    Returns:
        The Axes.

    Examples:
        >>> cube = grokstore.example().cube(group="factorial")
        >>> ax = figures.factorial(cube)
    """
    options["colours"] = {**COLOURS, **(options.get("colours") or {})}
    series = one_group(split(cube, **options), "factorial")
    by_config = {run_set.config: run_set for run_set in series if run_set.depth == series[0].depth}
    if by_config.keys().isdisjoint(COLOURS):
        raise NothingToDraw("no run has a config from N0C0T0W0 to N1C1T1W1")
    ax = given_or_new(ax)
    narrow = is_narrow(ax)

    rows: dict[RunSet, float] = {}
    named = set()
    for (position, band), projection in product(enumerate(BANDS), (0, 1)):
        row = position + 0.46 * (projection - 0.5)
        run_set = by_config.get(band.config(projection))
        if run_set is None:
            note(ax, "x", row, f"N{projection}  not run", color=GREY)
            continue
        rows[run_set] = row
        named.add((projection, run_set.colour))
        mark_crossings(ax, "x", run_set.runs, row + spread(len(run_set), 0.36), run_set.colour)
        note(ax, "x", row, f"N{projection}  {_count(run_set, narrow)}")
    for projection, colour in sorted(named):
        entry(ax, PROJECTION[projection], NAME, color=colour, marker="s", linestyle="")
    mark_rmst(ax, "x", list(rows), list(rows.values()))
    if narrow and any(map(is_partial, rows)):
        entry(ax, PARTIAL, linestyle="")
    note(ax, "x", -0.72, "Crossed", fontweight="bold", annotation_clip=False)

    for position in range(0, len(BANDS), 2):
        ax.axhspan(position - 0.5, position + 0.5, **BAND)
    ax.axhline(len(BANDS) / 2 - 0.5, color=GREY, linewidth=0.6)
    ax.set_yticks(range(len(BANDS)), [band.label(narrow) for band in BANDS], fontsize="small")
    ax.tick_params("y", length=0)
    ax.set(ylim=(len(BANDS) - 0.5, -0.5), xlabel="Epoch of the first crossing")
    epoch_axis(ax, "x", series)
    return finish(ax, below=True)
