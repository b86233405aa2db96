"""Figure 1: what projection does under each setting of the readout and the decay."""

from itertools import product
from typing import Unpack

import xarray as xr
from matplotlib.axes import Axes

from grokstore.report.figures import _axes
from grokstore.report.figures._axes import entry, epoch_axis, finish, mark_crossings, mark_rmst, note, spread
from grokstore.report.figures._run_sets import NothingToDraw, Options, crossed, one_group, shortfall, split

PROJECTION = ("no projection (N0)", "projection (N1)")


def factorial(cube: xr.Dataset, ax: Axes, **options: Unpack[Options]) -> Axes:
    """Figure 1: each run's crossing in the 16 configs `N0C0T0W0` to `N1C1T1W1`, with their RMST.

    Of a cube with several groups it shows `factorial`, and of one with several depths, the least.

    Args:
        cube: A store's cube, or a selection from one.
        ax: The Axes to draw on.
        **options: The keywords that all figures take.

    Returns:
        The same Axes.

    Examples:
        >>> cube = grokstore.example().cube(group="factorial")
        >>> ax = figures.factorial(cube, plt.figure().gca())
    """
    series = one_group(split(cube, **options), "factorial")
    by_config = {each.config: each for each in series if each.depth == series[0].depth}
    bands = list(product((0, 1), repeat=3))
    rows = {
        f"N{n}C{c}T{t}W{w}": (n, band + 0.46 * (n - 0.5))
        for band, (w, c, t) in enumerate(bands)
        for n in (0, 1)
    }
    shown = {by_config[label]: row for label, row in rows.items() if label in by_config}
    if not shown:
        raise NothingToDraw("no run has a config from N0C0T0W0 to N1C1T1W1")

    for n, colour in sorted({(n, each.colour) for each, (n, _) in shown.items()}):
        entry(ax, PROJECTION[n], _axes.NAME, color=colour, marker="s", linestyle="")
    for label, (n, y) in rows.items():
        if each := by_config.get(label):
            mark_crossings(ax, "x", each.runs, y + spread(len(each), 0.36), each.colour)
            missing = shortfall(each.runs, each.planned)
            note(ax, "x", y, f"N{n}  {crossed(each.runs)}" + (f" ({missing})" if missing else ""))
        else:
            note(ax, "x", y, f"N{n}  not run", color=_axes.GREY)
    mark_rmst(ax, "x", list(shown), [y for _, y in shown.values()])
    note(ax, "x", -0.72, "Crossed", fontweight="bold", annotation_clip=False)

    for band in range(0, len(bands), 2):
        ax.axhspan(band - 0.5, band + 0.5, color=_axes.FAINT, alpha=0.6, linewidth=0, zorder=0)
    ax.axhline(len(bands) / 2 - 0.5, color=_axes.GREY, linewidth=0.6)
    names = [
        f"C{c} T{t} W{w}\n{('linear', 'unit')[c]} readout, scale {(1, 10)[t]}, {('no decay', 'decay')[w]}"
        for w, c, t in bands
    ]
    ax.set_yticks(range(len(bands)), names, fontsize="small")
    ax.tick_params("y", length=0)
    ax.set(ylim=(len(bands) - 0.5, -0.5), xlabel="Epoch of the first crossing")
    epoch_axis(ax, "x", series)
    return finish(ax, below=True)
