"""Every figure that a store can give, with its name and caption, or the reason that it gives none."""

import warnings
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from matplotlib.axes import Axes
from matplotlib.figure import Figure

from grokstore import stats
from grokstore.errors import GrokstoreError
from grokstore.report.figures import _panels
from grokstore.report.figures._colours import config_colours
from grokstore.report.figures._curves import draw_relapses, effective_dim
from grokstore.report.figures._factorial import factorial
from grokstore.report.figures._labels import file_stem, plain
from grokstore.report.figures._partitions import partitions
from grokstore.report.figures._run_sets import NothingToDraw, Options, config_order, split
from grokstore.report.figures._sweeps import depth, soft_penalty
from grokstore.report.group_figures import Progress, kinds
from grokstore.report.status import folded, group_status
from grokstore.store.store import Store
from grokstore.text import unknown


@dataclass(frozen=True)
class Entry:
    name: str  # of its files, without a suffix
    title: str
    group: str
    caption: str


@dataclass(frozen=True)
class Drawn:
    entry: Entry
    figure: Figure
    warnings: Sequence[str]  # from `stats`


@dataclass(frozen=True)
class Skipped:
    entry: Entry
    reason: str
    command: Sequence[str]  # the words of the one that fills it, if any can; they hold no path


FACTORIAL = Entry(
    "figure-1-factorial",
    "Figure 1. The factorial",
    "factorial",
    "Each run's first crossing, without and with projection, under each setting of the readout (C), the "
    "logit scale (T) and weight decay (W).",
)
PARTITIONS = Entry(
    "figure-2-partitions",
    "Figure 2. Independent partitions",
    "partitions",
    "Each run's first crossing by depth and partition. The paired advantage is the mean of min(T, horizon) "
    "for the first config less that for the second; its interval is the bounded one, Gaffke's.",
)
DEPTH = Entry(
    "figure-3-depth",
    "Figure 3. Depth",
    "depth",
    "Each run's first crossing against depth. Lines join the restricted mean crossing times (RMST), which "
    "count the runs that never crossed.",
)
SOFT = Entry(
    "figure-s1-soft-penalty",
    "Figure S1. The soft penalty",
    "soft",
    "Each run's best test accuracy against the weight of the penalty on the hidden norm.",
)
RELAPSES = Entry(
    "figure-s2-relapses",
    "Figure S2. Two-layer trajectories",
    "partitions",
    "Test accuracy of each two-layer run. A relapse is an evaluation at or below the threshold after the "
    "first crossing.",
)
DIMENSION = Entry(
    "figure-s3-effective-dim",
    "Figure S3. Effective dimensionality",
    "representation",
    "The exponential of the entropy of the token table's variance shares, for each run over training.",
)
PAPER_FIGURES = (FACTORIAL, PARTITIONS, DEPTH, SOFT, RELAPSES, DIMENSION)


class Catalogue:
    """The figures of a store. Draw and save them inside `_panels.style()`."""

    def __init__(self, store: Store, study: Path | None = None, progress: Progress | None = None) -> None:
        self._store, self._progress = store, progress
        self._known = {name: group for name, group in store.records.planned(study).items() if group.configs}
        self._status = group_status(store, study)
        self._stored = [run.labels for run in store.records.index().values()]
        configs = {name: list(group.configs) for name, group in self._known.items()}
        for group, config in sorted({run[:2] for run in self._stored}, key=lambda run: config_order(run[1])):
            configs.setdefault(group, []).append(config)
        self.groups = [*self._known, *sorted(configs.keys() - self._known.keys())]
        self.folded = folded(self._status)
        self._colours = config_colours(dict.fromkeys(configs[group]) for group in self.groups)

    def choose(self, groups: Sequence[str]) -> list[str]:
        """These groups, checked, or all of them if none is named."""
        for group in groups:
            if group not in self.groups:
                raise GrokstoreError(unknown("group", group, self.groups))
        return list(dict.fromkeys(groups or [group for group in self.groups if group not in self.folded]))

    def paper_figures(self, groups: Sequence[str]) -> Iterator[Drawn | Skipped]:
        makers: dict[Entry, Callable[[], Iterator[Figure]]] = {
            FACTORIAL: partial(self._single, factorial, "factorial", 5.4),
            PARTITIONS: partial(self._single, partitions, "partitions", 5.2),
            DEPTH: partial(self._single, depth, "depth", 4.4),
            SOFT: self._soft,
            RELAPSES: self._relapses,
            DIMENSION: partial(self._single, effective_dim, "representation", 3.5),
        }
        for entry in PAPER_FIGURES:
            if entry.group in groups:
                yield from self._make(entry, makers[entry], ["--depth", "2"] if entry is RELAPSES else [])

    def group_figures(self, group: str) -> Iterator[Drawn | Skipped]:
        if not self._has(group):
            yield Skipped(
                Entry(f"group-{file_stem(group)}", f"Curves and spectra of {group}", group, ""),
                "no runs",
                _train(group),
            )
            return
        with warnings.catch_warnings():  # each figure's own statistics warn of the same
            warnings.simplefilter("ignore", stats.StatsWarning)
            cube = self._store.cube(group=group, embeddings=True)
            found = list(kinds(self._store, cube, self._progress, **self._options(group)))
        for kind in found:
            entry = Entry(f"{kind.stem}-{file_stem(group)}", f"{kind.title} of {group}", group, kind.caption)
            for item in self._make(entry, kind.make):
                if kind.expected or isinstance(item, Drawn):
                    yield item

    def _make(
        self, entry: Entry, make: Callable[[], Iterator[Figure]], narrow: Sequence[str] = ()
    ) -> Iterator[Drawn | Skipped]:
        if not self._has(entry.group):
            yield Skipped(entry, "no runs", _train(entry.group, *narrow))
            return
        try:
            with warnings.catch_warnings(record=True) as caught:
                warnings.simplefilter("always", stats.StatsWarning)
                figures = list(make())
        except NothingToDraw as error:
            yield Skipped(entry, str(error), self._refill(entry, narrow))
            return
        count = self._status[entry.group]
        done = f"Partial: {count['done']:,} of {count['runs']:,} runs of the group are done."
        warned = list(dict.fromkeys(str(warning.message) for warning in caught))
        for page, figure in enumerate(figures, 1):
            # Groups can show the same trajectories, so each figure of a group names it.
            remarks = [] if entry in PAPER_FIGURES else [f"Group {plain(entry.group)}."]
            if remarks := remarks + ([done] if count["done"] < count["runs"] else []):
                _panels.remark(figure, " ".join(remarks))
            name = entry.name + (f"_p{page}" if page > 1 else "")
            title = entry.title + (f" ({page} of {len(figures)})" if len(figures) > 1 else "")
            yield Drawn(Entry(name, title, entry.group, entry.caption), figure, warned)

    def _has(self, group: str, **labels: object) -> bool:
        wanted = {"group": group, **labels}.items()
        return any(wanted <= run._asdict().items() for run in self._stored)

    def _options(self, group: str) -> Options:
        known = self._known.get(group)
        return {
            "planned": len(known.seeds) * len(known.partitions) if known else None,
            "colours": self._colours,
        }

    def _single(self, draw: Callable[..., Axes], group: str, height: float) -> Iterator[Figure]:
        figure = _panels.blank(height)
        draw(self._store.cube(group=group), figure.add_subplot(), **self._options(group))
        yield figure

    def _soft(self) -> Iterator[Figure]:
        """The hard reference is not one of the group's own configs."""
        wanted = {run.config for run in self._stored if run.group == "soft" or run.config == "sphere-fourier"}
        figure = _panels.blank(3.8)
        soft_penalty(self._store.cube(config=wanted), figure.add_subplot(), **self._options("soft"))
        yield figure

    def _relapses(self) -> Iterator[Figure]:
        if not self._has("partitions", depth=2):
            raise NothingToDraw("no two-layer runs")
        cube = self._store.cube(group="partitions", depth=2)
        yield _panels.stacked(draw_relapses, split(cube, **self._options("partitions")))

    def _refill(self, entry: Entry, narrow: Sequence[str]) -> list[str]:
        """Runs that are done never gain the weights or measures that they lack, so they need a new store."""
        if entry.group not in self._known:
            return []
        missing = narrow or (self._status[entry.group]["missing"] and entry in (FACTORIAL, SOFT))
        return _train(entry.group, *(narrow if missing else ["--store", "retrained.h5"]))


def _train(group: str, *options: str) -> list[str]:
    return ["grokstore", "train", "--group", group, *options]
