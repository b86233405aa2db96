"""Which of a store's figures to draw, and drawing them."""

import sys
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

from grokstore.errors import GrokstoreError
from grokstore.report.figures import _panels
from grokstore.report.figures._colours import config_colours
from grokstore.report.figures._run_sets import FigureOptions, NothingToDraw, config_order
from grokstore.report.group_figures import GroupPlots, Progress
from grokstore.report.plots import Drawn, Plot, Skipped, file_stem, train_command
from grokstore.report.results import Results
from grokstore.report.rows.runs import reporting
from grokstore.report.status import count_runs
from grokstore.text import counted, listing, printable, suggestion

SMALL = 40
"""The most configs, counted at each depth and in each group, for which every kind of figure is drawn."""
MOST_GROUPS = 20
MOST_PER_GROUP = 16


@dataclass(frozen=True)
class Choice:
    """The plots to draw."""

    plots: Sequence[Plot]
    first_pages: bool = False  # whether to stop at each plot's `overview_pages`
    rest: str = ""  # what is left out, and how to get it


class Catalogue:
    """The figures of a store. Draw and save them inside `_panels.style()`."""

    def __init__(
        self, results: Results, progress: Progress | None = None, colours: Mapping[str, str] | None = None
    ) -> None:
        self.results = results
        self._progress = progress
        self._colours = config_colours(map(self._configs, results.groups), colours)

    def _configs(self, group: str) -> list[str]:
        plan = self.results.planned.get(group)
        stored = sorted({run.labels.config for run in self.results.stored.get(group, [])}, key=config_order)
        return list(dict.fromkeys([*(plan.configs if plan else ()), *stored]))

    def options(self, group: str) -> FigureOptions:
        """The keywords for a figure of this group."""
        plan = self.results.planned.get(group)
        planned = len(plan.seeds) * len(plan.partitions) if plan else None
        return {"planned": planned, "colours": self._colours, **self.results.crossing(group)}

    def plots(self, group: str) -> list[Plot]:
        if group in self.results.stored:
            with reporting():
                return list(GroupPlots(self.results, group, self.options(group), self._progress))
        name = f"group-{file_stem(group)}"
        title = f"The figures of {group}"
        return [Plot(name, name, group, title, "", no_runs, True, True, train_command(group))]

    def choose(
        self,
        groups: Sequence[str],
        others: Sequence[Plot] = (),
        only: Sequence[str] = (),
        everything: bool = False,
    ) -> Choice:
        """`others`, then the groups' own: all of them, those that `only` names, or a bounded overview."""
        if not (only or everything):
            return self._overview(groups, others)
        plots = [*others, *(plot for group in groups for plot in self.plots(group))]
        return Choice(_named(plots, only) if only else plots)

    def _overview(self, groups: Sequence[str], others: Sequence[Plot]) -> Choice:
        started = [group for group in groups if group in self.results.stored]
        runs = (run.labels for group in started for run in self.results.stored[group])
        large = len({(run.group, run.config, run.depth) for run in runs}) > SMALL
        later = started[MOST_GROUPS:]
        chosen = list(others)
        left_out = []
        for group in groups:
            if group not in later:
                plots = self.plots(group)
                kept = [plot for plot in plots if plot.overview or not large][:MOST_PER_GROUP]
                chosen += kept
                left_out += [plot.kind for plot in plots if plot not in kept]
        missing = [
            *(["each figure's further pages"] if large else []),
            *([f"the kinds {listing(left_out, most=8)}"] if left_out else []),
            *([f"{counted(len(later), 'group')} ({listing(later)})"] if later else []),
        ]
        rest = (
            f"This is an overview, without {'; '.join(missing)}. For the rest, give "
            "`grokstore report figures` --only NAME, a smaller selection by --group or --where, or --all."
        )
        return Choice(chosen, large, rest if missing else "")

    def draw(self, choice: Choice) -> Iterator[Drawn | Skipped]:
        """Draw the plots one page at a time, with progress on standard error."""
        total = sum(plot.group in self.results.stored for plot in choice.plots)
        number = 0
        for plot in choice.plots:
            number += plot.group in self.results.stored
            try:
                with reporting():
                    pages = plot.pages()
                shown = pages[: plot.overview_pages] if choice.first_pages else pages
                for page, make in enumerate(shown, 1):
                    with reporting():
                        drawn = Drawn(plot, make(), page, len(pages))
                    print(printable(f"[{number}/{total}] {drawn.title}"), file=sys.stderr, flush=True)
                    if remark := self._remark(plot.group):
                        _panels.remark(drawn.figure, remark)
                    yield drawn
            except NothingToDraw as error:
                if plot.expected:
                    yield Skipped(plot, str(error))

    def _remark(self, group: str) -> str:
        """What a reader of the figure alone must know: whose runs these are, and that some are missing."""
        count = count_runs(self.results, group)
        partial = f"Partial: {count['done']:,} of {count['runs']:,} runs of the group are done."
        return " ".join(filter(None, [self.results.credit, partial if count["done"] < count["runs"] else ""]))


def no_runs() -> list[_panels.Page]:
    raise NothingToDraw("no runs")


def _named(plots: Sequence[Plot], only: Sequence[str]) -> list[Plot]:
    """The plots with one of these names, kinds, or first words of a kind, such as "scaling"."""

    def is_named(plot: Plot, name: str) -> bool:
        return name == plot.name or f"{plot.kind}-".startswith(f"{name}-")

    for name in only:
        if not any(is_named(plot, name) for plot in plots):
            kinds = [plot.kind for plot in plots]
            raise GrokstoreError(
                f"these runs have no figure {name!r}.{suggestion(name, kinds)} "
                f"Choose from: {listing(kinds, most=30)}"
            )
    return [replace(plot, expected=True) for plot in plots if any(is_named(plot, name) for name in only)]
