"""Figure 2: two configs on matched seeds, in each partition and at each depth."""

import warnings
from collections.abc import Sequence
from typing import Unpack

import pandas as pd
import xarray as xr
from matplotlib.axes import Axes

from grokstore import stats
from grokstore.report.figures import _axes
from grokstore.report.figures._axes import entry, epoch_axis, finish, mark_crossings, note, spread
from grokstore.report.figures._labels import plain
from grokstore.report.figures._run_sets import Options, RunSet, crossed, layers, one_group, shortfall, split
from grokstore.study import Protocol

HEADING = 0.9  # the height of a depth's heading, in rows
COLUMN = 26  # the width of a column of counts, in points


def _heading(cube: xr.Dataset, series: Sequence[RunSet]) -> str:
    """The depth and, for two configs, the paired advantage of the second."""
    first = series[0]
    if len(series) != 2:
        return layers(first.depth)
    both = cube.sel({dim: getattr(first, dim) for dim in ("group", "depth") if dim in cube.dims})
    with warnings.catch_warnings():  # the heading counts the pairs, and its interval holds
        warnings.filterwarnings("ignore", "some pairs lack|too few runs cross", stats.StatsWarning)
        result = stats.paired_advantage(both, first.config, series[1].config, **first.crossing)
    pairs, estimate, lo, hi = (
        result[name].item() for name in ("pairs", "estimate", "bounded_lo", "bounded_hi")
    )
    if not pairs:
        return f"{layers(first.depth)}: no pair is decided yet"
    text = f"{layers(first.depth)}: paired advantage {estimate:,.0f} epochs"
    if result["horizon_inferred"].item() or result["horizon"].item() != Protocol.horizon:
        text += f" to epoch {result['horizon'].item():,.0f}" + (
            " (inferred)" if result["horizon_inferred"].item() else ""
        )
    if pairs < first.planned:
        return f"{text} in {pairs} of {first.planned} pairs"
    return f"{text}, 95% bounded interval [{lo:,.0f}, {hi:,.0f}]"


def partitions(cube: xr.Dataset, ax: Axes, **options: Unpack[Options]) -> Axes:
    """Figure 2: each run's crossing, by depth and partition, with a line between runs of the same seed.

    Of a cube with several groups it shows `partitions`.

    Args:
        cube: A store's cube, or a selection from one.
        ax: The Axes to draw on.
        **options: The keywords that all figures take.

    Returns:
        The same Axes.

    Examples:
        >>> cube = grokstore.example().cube(group="partitions")
        >>> ax = figures.partitions(cube, plt.figure().gca())
    """
    series = one_group(split(cube, **options), "partitions")
    runs = pd.concat([each.runs for each in series])
    seeds = sorted(set(runs["seed"]))
    offsets = dict(zip(seeds, spread(len(seeds), 0.8), strict=True))
    colours = {each.config: each.colour for each in series}
    for config, colour in colours.items():
        missing = [
            f"{layers(each.depth)}: {text}"
            for each in series
            if each.config == config and (text := shortfall(each.runs, each.planned))
        ]
        entry(ax, "\n".join([plain(config), *missing]), _axes.NAME, color=colour, marker="s", linestyle="")

    y, ticks = -0.5, dict[float, int]()
    for depth in sorted(set(runs["depth"])):
        here = [each for each in series if each.depth == depth]
        heading = _heading(cube, here)
        ax.text(
            0.01, y + HEADING * 0.6, heading, transform=ax.get_yaxis_transform(), va="center", size="small"
        )
        y += HEADING
        for row, partition in enumerate(sorted(set(runs["partition"]))):
            if row % 2 == 0:
                ax.axhspan(y, y + 1, color=_axes.FAINT, alpha=0.6, linewidth=0, zorder=0)
            middle, y = y + 0.5, y + 1
            ticks[middle] = partition
            for each in here:
                own = each.runs[each.runs["partition"] == partition]
                mark_crossings(ax, "x", own, middle + own["seed"].map(offsets).to_numpy(), each.colour)
                column = COLUMN * list(colours).index(each.config)
                note(ax, "x", middle, crossed(own) if len(own) else "–", column, color=each.colour)
            matched = runs[(runs["depth"] == depth) & (runs["partition"] == partition)].groupby("seed")
            ends = matched["time"].agg(["min", "max", "size"]).query("size > 1")
            if len(ends):
                across = middle + ends.index.map(offsets).to_numpy()
                ax.hlines(across, ends["min"], ends["max"], "#aaaaaa", linewidth=0.5, zorder=1, gid="pair")
                entry(ax, "same seed", color="#aaaaaa", linewidth=0.5)
    note(ax, "x", HEADING * 0.6 - 0.5, "Crossed", fontweight="bold")
    ax.set_yticks(list(ticks), list(map(str, ticks.values())))
    ax.tick_params("y", length=0)
    ax.set(ylim=(y, -0.5), ylabel="Partition seed", xlabel="Epoch of the first crossing")
    epoch_axis(ax, "x", series)
    return finish(ax, below=True)
