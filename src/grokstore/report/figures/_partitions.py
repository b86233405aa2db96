"""Two configs on matched seeds, in each partition and at each depth."""

from collections.abc import Mapping, Sequence
from typing import Unpack

import pandas as pd
import xarray as xr
from matplotlib.axes import Axes

from grokstore import stats
from grokstore.report.figures._axes import epoch_axis, given_or_new
from grokstore.report.figures._labels import plain
from grokstore.report.figures._legend import NAME, entry, finish, is_narrow
from grokstore.report.figures._marks import BAND, mark_crossings, note, spread
from grokstore.report.figures._run_sets import (
    FigureOptions,
    RunSet,
    crossed,
    layers,
    one_group,
    shortfall,
    split,
)

HEADING = 0.9  # the height of a depth's heading, in rows
COLUMN = 26  # the width of a column of counts, in points
PAIR = "#aaaaaa"


def _heading(series: Sequence[RunSet]) -> list[str]:
    """The depth and, for two configs, the paired advantage of the second. Each phrase may take a line."""
    first = series[0]
    if len(series) != 2:
        return [layers(first.depth)]
    cube = first.whole.cube
    both = cube.sel({dim: getattr(first, dim) for dim in ("group", "depth") if dim in cube.dims})
    result = stats.paired_advantage(both, first.config, series[1].config, **first.crossing).squeeze()
    pairs = result["pairs"].item()
    if not pairs or result["estimate"].isnull():
        return [f"{layers(first.depth)}: the advantage is not decided yet"]
    advantage = f"{layers(first.depth)}: paired advantage {result['estimate']:,.0f} epochs"
    horizon = f"to epoch {result['horizon']:,.0f}" + (" (inferred)" if result["horizon_inferred"] else "")
    if pairs < first.planned:
        return [advantage, f"{horizon}, in {pairs} of {first.planned} pairs"]
    return [advantage, f"{horizon}, 95% interval [{result['bounded_lo']:,.0f}, {result['bounded_hi']:,.0f}]"]


def _name_configs(ax: Axes, series: Sequence[RunSet], colours: Mapping[str, str]) -> None:
    for config, colour in colours.items():
        lines = [plain(config)]
        for run_set in series:
            missing = shortfall(run_set.runs, run_set.planned)
            if run_set.config == config and missing:
                lines.append(f"{layers(run_set.depth)}: {missing}")
        entry(ax, "\n".join(lines), NAME, color=colour, marker="s", linestyle="")


def _join_seeds(ax: Axes, runs: pd.DataFrame, heights: Mapping[int, float]) -> None:
    """A line between the runs of each seed, within one depth and partition."""
    ends = runs.groupby("seed")["time"].agg(["min", "max", "size"]).query("size > 1")
    if len(ends):
        across = [heights[seed] for seed in ends.index]
        ax.hlines(across, ends["min"], ends["max"], PAIR, linewidth=0.5, zorder=1, gid="pair")
        entry(ax, "same seed", color=PAIR, linewidth=0.5)


def partitions(cube: xr.Dataset, ax: Axes | None = None, **options: Unpack[FigureOptions]) -> Axes:
    """Each run's crossing, by depth and partition, with a line between runs of the same seed.

    Of a cube with several groups it shows `partitions`.

    Args:
        cube: A store's cube, or a selection from one.
        ax: The Axes to draw on. By default, that of a new figure.
        **options: The keywords that all figures take.

    Returns:
        The Axes.

    Examples:
        >>> cube = grokstore.example().cube(group="partitions")
        >>> ax = figures.partitions(cube)
    """
    series = one_group(split(cube, **options), "partitions")
    ax = given_or_new(ax)
    narrow = is_narrow(ax)
    runs = pd.concat([run_set.runs for run_set in series])
    seeds = sorted(set(runs["seed"]))
    colours = {run_set.config: run_set.colour for run_set in series}
    _name_configs(ax, series, colours)

    heading_height = HEADING * (1.5 if narrow else 1)
    top = -0.5  # of what is drawn next
    ticks: dict[float, int] = {}
    for depth in sorted(set(runs["depth"])):
        here = [run_set for run_set in series if run_set.depth == depth]
        heading = ("\n" if narrow else " ").join(_heading(here))
        place = ax.get_yaxis_transform()
        ax.text(0.01, top + 0.55 * heading_height, heading, transform=place, va="center", size="small")
        top += heading_height
        for row, partition in enumerate(sorted(set(runs["partition"]))):
            if row % 2 == 0:
                ax.axhspan(top, top + 1, **BAND)
            middle = top + 0.5
            top += 1
            ticks[middle] = partition
            heights = dict(zip(seeds, middle + spread(len(seeds), 0.8), strict=True))
            for run_set in here:
                own = run_set.runs[run_set.runs["partition"] == partition]
                mark_crossings(ax, "x", own, own["seed"].map(heights).to_numpy(), run_set.colour)
                offset = COLUMN * list(colours).index(run_set.config)
                note(ax, "x", middle, crossed(own) if len(own) else "–", offset, color=run_set.colour)
            _join_seeds(ax, runs[(runs["depth"] == depth) & (runs["partition"] == partition)], heights)
    note(ax, "x", -0.5, "Crossed", va="bottom", fontweight="bold")
    ax.set_yticks(list(ticks), list(map(str, ticks.values())))
    ax.tick_params("y", length=0)
    ax.set(ylim=(top, -0.5), ylabel="Partition seed", xlabel="Epoch of the first crossing")
    epoch_axis(ax, "x", series)
    return finish(ax, below=True)
