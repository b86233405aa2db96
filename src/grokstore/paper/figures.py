"""The paper's numbered figures, and the colours of its configs."""

from collections.abc import Callable, Iterator, Sequence
from functools import cache, partial
from typing import NamedTuple

from matplotlib.axes import Axes

from grokstore.report import figures
from grokstore.report.figure_catalogue import Catalogue, no_runs
from grokstore.report.figures import _factorial, _panels
from grokstore.report.figures._colours import config_colours, shades
from grokstore.report.figures._curves import draw_relapses
from grokstore.report.figures._panels import Page
from grokstore.report.figures._run_sets import NothingToDraw, split
from grokstore.report.plots import Plot, retrain_command, train_command
from grokstore.report.status import count_runs
from grokstore.study import paper


@cache
def colours() -> dict[str, str]:
    """The colour of each of the paper's configs, which is the same in every report."""
    groups = paper().groups
    given = dict(_factorial.COLOURS)
    for sweep in (groups["soft"].configs, groups["logit-scale"].configs):
        given.update(zip(sweep, shades(len(sweep)), strict=True))
    return config_colours((group.configs for group in groups.values()), given)


def _whole_group(
    draw: Callable[..., Axes], height: float | None, catalogue: Catalogue, group: str
) -> list[Page]:
    cube = catalogue.results.cube(catalogue.results.stored[group])
    return _panels.single(partial(draw, cube, **catalogue.options(group)), height)


def _partitions(catalogue: Catalogue, group: str) -> list[Page]:
    labels = [run.labels for run in catalogue.results.stored[group]]
    rows = len({run.depth for run in labels}) * (1 + len({run.partition for run in labels}))
    return _whole_group(figures.partitions, 1.2 + 0.28 * rows, catalogue, group)


def _soft_penalty(catalogue: Catalogue, group: str) -> list[Page]:
    """The figure of the soft penalty, with `sphere-fourier` from any group as its hard reference."""
    stored = catalogue.results.stored
    hard = [run for runs in stored.values() for run in runs if run.labels.config == "sphere-fourier"]
    cube = catalogue.results.cube([*stored[group], *hard])
    return _panels.single(partial(figures.soft_penalty, cube, **catalogue.options(group)))


def _relapses(catalogue: Catalogue, group: str) -> list[Page]:
    runs = [run for run in catalogue.results.stored[group] if run.labels.depth == 2]
    if not runs:
        raise NothingToDraw(f"no two-layer runs in {group}")
    series = split(catalogue.results.cube(runs), **catalogue.options(group))
    return [partial(_panels.grid, draw_relapses, _panels.chunks(series, 1), 1, "even epochs")]


class Numbered(NamedTuple):
    name: str
    title: str
    group: str
    caption: str
    pages: Callable[[Catalogue, str], list[Page]]
    selection: Sequence[str] = ()  # the options of `train` that give the runs it shows


FIGURES = (
    Numbered(
        "figure-1-factorial",
        "Figure 1. The factorial",
        "factorial",
        "Each run's first crossing, without and with projection, under each setting of the readout (C), the "
        "logit scale (T) and weight decay (W).",
        partial(_whole_group, figures.factorial, 4.6),
    ),
    Numbered(
        "figure-2-partitions",
        "Figure 2. Independent partitions",
        "partitions",
        "Each run's first crossing by depth and partition. The paired advantage is the mean of "
        "min(T, horizon) for the first config less that for the second. Its interval is the bounded one.",
        _partitions,
    ),
    Numbered(
        "figure-3-depth",
        "Figure 3. Depth",
        "depth",
        "Each run's first crossing against depth. Lines join the restricted mean crossing times (RMST), "
        "which count the runs that never crossed.",
        partial(_whole_group, figures.depth, None),
    ),
    Numbered(
        "figure-s1-soft-penalty",
        "Figure S1. The soft penalty",
        "soft",
        "Each run's best test accuracy against the weight of the penalty on the hidden norm. "
        "The hard reference also has another readout, so the two differ in more than the constraint.",
        _soft_penalty,
    ),
    Numbered(
        "figure-s2-relapses",
        "Figure S2. Two-layer trajectories",
        "partitions",
        "Test accuracy of each two-layer run. A relapse is an evaluation at or below the threshold after the "
        "first crossing.",
        _relapses,
        ["--depth", "2"],
    ),
    Numbered(
        "figure-s3-effective-dim",
        "Figure S3. Effective dimensionality",
        "representation",
        "The exponential of the entropy of the token table's variance shares, for each run over training.",
        partial(_whole_group, figures.effective_dim, None),
    ),
)


def plots(catalogue: Catalogue, groups: Sequence[str]) -> Iterator[Plot]:
    """The numbered figures of these groups."""
    for figure in FIGURES:
        group = figure.group
        if group not in groups:
            continue
        pages = partial(figure.pages, catalogue, group) if group in catalogue.results.stored else no_runs
        missing = count_runs(catalogue.results, group)["missing"]
        remedy = train_command(group, *figure.selection) if missing else retrain_command(group)
        yield Plot(
            figure.name, figure.name, group, figure.title, figure.caption, pages, expected=True, remedy=remedy
        )
