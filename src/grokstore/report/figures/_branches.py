"""The picture of an intervention: a parent's curve, and the arms that leave it."""

import json
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import NamedTuple, Unpack

import numpy as np
import xarray as xr
from matplotlib.axes import Axes

from grokstore.report.crossing import metric_name
from grokstore.report.figures._axes import epoch_axis, given_or_new, metric_axis
from grokstore.report.figures._colours import GREY, PALETTE, shades
from grokstore.report.figures._curves import draw_lines, mark_outcomes
from grokstore.report.figures._labels import plain
from grokstore.report.figures._legend import NAME, entry, finish
from grokstore.report.figures._marks import mark, name_series
from grokstore.report.figures._panels import TOGETHER, Page, chunks, column
from grokstore.report.figures._run_sets import FigureOptions, Floats, NothingToDraw, RunSet, split
from grokstore.report.figures._scaling import MOST_SHADES
from grokstore.study import Config
from grokstore.study.params import with_params_spread
from grokstore.study.unused_settings import without_unused

PARENT_COLOUR = "#444444"
ARM_COLOURS = tuple(colour for colour in PALETTE if colour != PARENT_COLOUR)


class Family(NamedTuple):
    """The arms of one parent at one depth in one group, in the order in which they leave."""

    parent: RunSet | None  # if the cube has its runs too
    arms: Sequence[RunSet]


def families(series: Sequence[RunSet]) -> list[Family]:
    """Every set of arms. Its parent is looked for by its settings, first in the same group."""
    arms: dict[tuple[str, int, str], list[RunSet]] = defaultdict(list)
    for run_set in series:
        if run_set.is_arm:
            arms[run_set.group, run_set.depth, run_set.value("parent")].append(run_set)
    if not arms:
        raise NothingToDraw("no run is a branch")
    found = []
    for (group, depth, parent), members in arms.items():
        settings = with_params_spread(without_unused(Config(**json.loads(parent)).model_dump(mode="json")))
        candidates = [
            run_set for run_set in series if run_set.depth == depth and _has_settings(run_set, settings)
        ]
        nearest = min(candidates, key=lambda run_set: run_set.group != group, default=None)
        found.append(Family(nearest, sorted(members, key=lambda arm: arm.value("branch_epoch"))))
    return found


def _has_settings(run_set: RunSet, settings: dict[str, object]) -> bool:
    """Whether the set is of this config. A cube shows lists as JSON, and leaves out empty values."""
    for name, value in settings.items():
        shown = run_set.value(name)
        if isinstance(value, list | dict) and isinstance(shown, str):
            shown = json.loads(shown)
        if shown != (None if value == "" else value) and not name.startswith("data_"):
            return False
    return True


def draw_branches(family: Family, ax: Axes, metric: str | None = None) -> None:
    rule = family.arms[0].crossing
    metric = metric or rule["variable"]
    colours = _colours(family.arms)
    arms = [replace(arm, colour=colour) for arm, colour in zip(family.arms, colours, strict=True)]
    parents = [replace(family.parent, colour=PARENT_COLOUR)] if family.parent is not None else []
    style = {"linewidth": 0.9, "alpha": 0.9 if len(arms[0]) < 4 else 0.6}
    if not parents:
        entry(ax, "their parent", NAME, color=PARENT_COLOUR, linewidth=1.8)
    linestyles = name_series(ax, [*parents, *arms])[len(parents) :]

    draw_lines(ax, _stems(family, metric), "parent", color=PARENT_COLOUR, zorder=1.8, **style)
    for arm, linestyle in zip(arms, linestyles, strict=True):
        epoch = arm.value("branch_epoch")
        parts = [_after(history, epoch) for history in arm.histories(metric) if (history[:, 0] > epoch).any()]
        draw_lines(ax, parts, "arm", color=arm.colour, linestyle=linestyle, **style)
        heights = [np.interp(epoch, part[:, 0], part[:, 1]) for part in parts]
        mark(ax, [epoch] * len(parts), heights, "where an arm leaves", arm.colour, "D", markersize=3.4)
    for run_set in (*arms, *parents):  # so that a crossing before a branch shows as the parent's
        mark_outcomes(ax, run_set, run_set.histories(metric))

    entry(ax, plain(metric_name(metric)), color=GREY, linewidth=0.9)
    metric_axis(ax, metric, rule["threshold"] if metric == rule["variable"] else None)
    if metric == "test_acc":
        ax.set_ylabel("Test accuracy")
    epoch_axis(ax, "x", [*parents, *arms])
    ax.set_xlabel("Epoch")


def _after(history: Floats, epoch: float) -> Floats:
    """An arm's own part, from the last evaluation that is its parent's."""
    shared = np.count_nonzero(history[:, 0] <= epoch)
    return history[max(shared - 1, 0) :]


def _stems(family: Family, metric: str) -> list[Floats]:
    """The most that is known of the parent for each seed and partition: its run, or an arm's start."""
    known = [(arm, arm.value("branch_epoch")) for arm in family.arms]
    if family.parent is not None:
        known.append((family.parent, np.inf))
    stems: dict[tuple[object, object], Floats] = {}
    for run_set, last_epoch in known:
        for history, run in zip(run_set.histories(metric), run_set.runs.itertuples(), strict=True):
            stem = history[history[:, 0] <= last_epoch]
            longest = stems.get((run.seed, run.partition))
            if len(stem) and (longest is None or stem[-1, 0] > longest[-1, 0]):
                stems[run.seed, run.partition] = stem
    return list(stems.values())


def _colours(arms: Sequence[RunSet]) -> list[str]:
    """Shades in order where each arm leaves at its own epoch, and otherwise colours that imply no order."""
    if 1 < len(arms) == len({arm.value("branch_epoch") for arm in arms}) <= MOST_SHADES:
        return shades(len(arms))
    return [ARM_COLOURS[position % len(ARM_COLOURS)] for position in range(len(arms))]


def _draw_panel(family: Family, ax: Axes) -> None:
    draw_branches(family, ax)
    finish(ax)


def branch_pages(series: Sequence[RunSet]) -> list[Page]:
    """A page for each parent, and for each few of its arms."""
    return [
        partial(column, [partial(_draw_panel, family._replace(arms=arms))])
        for family in families(series)
        for arms in chunks(family.arms, TOGETHER - 1)
    ]


def branches(
    cube: xr.Dataset, ax: Axes | None = None, metric: str | None = None, **options: Unpack[FigureOptions]
) -> Axes:
    """Each seed's run of a parent, with each arm from the epoch at which it leaves.

    The parent goes on to its own end if the cube has it, and is otherwise drawn as far as its arms share it.

    Args:
        cube: A store's cube, or a selection from one, with the branches of one parent at one depth.
        ax: The Axes to draw on. By default, that of a new figure.
        metric: What to draw. By default, the variable of the crossing.
        **options: The keywords that all figures take.

    Returns:
        The Axes.

    Examples:
        >>> ax = figures.branches(grokstore.example("field").cube(group="decay-on"))
    """
    family, *others = families(split(cube, **options))
    if others:
        raise ValueError(
            "this figure shows the arms of one parent at one depth in one group, and the cube has "
            f"{1 + len(others)} such sets; select one, as in store.cube(group=..., depth=..., config=[...])"
        )
    if metric is not None and not any(
        len(history) for arm in family.arms for history in arm.histories(metric)
    ):
        raise NothingToDraw(f"no run measured {metric}")
    ax = given_or_new(ax)
    draw_branches(family, ax, metric)
    return finish(ax)
