"""The figures that any group gets, wherever it has the data. Each kind is a method of `GroupPlots`."""

from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import replace
from functools import cached_property, partial
from itertools import islice

import xarray as xr
from matplotlib.axes import Axes

from grokstore.errors import GrokstoreError
from grokstore.report.crossing import metric_name
from grokstore.report.figures import _curves, _panels, _spectra
from grokstore.report.figures._branches import branch_pages
from grokstore.report.figures._crossings import draw_crossings, row_label
from grokstore.report.figures._legend import NARROW
from grokstore.report.figures._panels import Page
from grokstore.report.figures._phases import draw_phases, phase_axes
from grokstore.report.figures._progress import progress_measures
from grokstore.report.figures._run_sets import (
    FigureOptions,
    NothingToDraw,
    RunSet,
    is_grid,
    is_number,
    split,
    swept,
    values_along,
    without_controls,
)
from grokstore.report.figures._scaling import BRANCH_EPOCH, MOST_SHADES, Sweep, draw_scaling
from grokstore.report.figures._survival import draw_kaplan_meier
from grokstore.report.plots import Plot, file_stem, hashed_stem, retrain_command
from grokstore.report.results import Results, metric_names
from grokstore.runs import METRICS, Origin
from grokstore.store.store import Store
from grokstore.study import Config

Progress = Callable[[Store, str], xr.Dataset]
"""Gives a run's progress measures."""

MOST_PROGRESS_RUNS = 3
SPECTRA_A_PAGE = 20
CROSSINGS_A_PAGE = 32


class GroupPlots:
    """The plots of one group that has runs."""

    def __init__(
        self, results: Results, group: str, options: FigureOptions, progress: Progress | None
    ) -> None:
        self._results = results
        self._group = group
        self._options = options
        self._progress_of = progress
        self._cube = results.cube(results.stored[group], embeddings=True)

    def __iter__(self) -> Iterator[Plot]:
        if self._series:
            yield from self._branches()
            yield from self._phases()
            yield from self._scaling()
            yield self._crossings()
            yield from self._curves()
        yield from self._metrics()
        if self._series:
            yield from self._spectra()
            yield from self._progress()

    @cached_property
    def _series(self) -> list[RunSet]:
        """The group's sets of runs. Empty if no run measured the metric of the crossing."""
        try:
            return split(self._cube, **self._options)
        except NothingToDraw:
            return []

    def _plot(
        self,
        kind: str,
        title: str,
        caption: str,
        pages: Callable[[], Sequence[Page]],
        *,
        overview: bool = False,
        expected: bool = False,
    ) -> Plot:
        group = self._group
        name = f"{kind}-{file_stem(group)}"
        remedy = retrain_command(group) if group in self._results.planned else []
        return Plot(name, kind, group, f"{title} of {group}", caption, pages, overview, expected, remedy)

    def _stem(self, name: str, siblings: Collection[str]) -> str:
        """A setting's or metric's part of a file name, with hyphens for underscores unless that is ambiguous.

        It is if a sibling is spelled so, or if the name's end and the group's name spell another group.
        """
        stem = name.replace("_", "-")
        if stem != name and ("-" in name or stem in siblings):
            return hashed_stem(name)
        ending = f"-{stem}-{self._group}"
        longer = (other for other in self._results.groups if len(other) > len(self._group))
        if file_stem(stem) != stem or any(ending.endswith(f"-{other}") for other in longer):
            return hashed_stem(name)
        return stem

    def _branches(self) -> Iterator[Plot]:
        if any(run_set.is_arm for run_set in self._series):
            caption = "Each seed's run of the parent, and each arm from the epoch at which it leaves."
            pages = partial(branch_pages, self._series)
            yield self._plot("branches", "Branches", caption, pages, overview=True)

    def _phases(self) -> Iterator[Plot]:
        if not is_grid(self._series):
            return
        rows = len(values_along(self._series, phase_axes(self._series)[1]))

        def pages() -> list[Page]:
            height = min(8, max(_panels.plot_height(), 0.8 + 0.3 * rows))
            return _panels.single(partial(draw_phases, self._series), height)

        caption = "A stripe for each run, in the colour of its phase."
        yield self._plot("phase-diagram", "Phases", caption, pages, overview=True)

    def _scaling(self) -> Iterator[Plot]:
        series = without_controls(self._series)
        axes = swept(series, [BRANCH_EPOCH] if series is not self._series else [])
        if len(axes) > 1 and not _is_crossed(series, axes):
            return
        for setting in axes:
            fewest = 2 if setting == BRANCH_EPOCH else 3
            law = "" if setting == BRANCH_EPOCH else " The law is fitted with the censored runs."
            if is_number(series, setting) and len(values_along(series, setting)) >= fewest:
                plot = self._plot(
                    f"scaling-{self._stem(setting, axes)}",
                    f"Crossing time against {setting}",
                    f"Each run's first crossing.{law}",
                    partial(_scaling_pages, series, setting),
                    overview=True,
                )
                yield replace(plot, overview_pages=2)  # so that one column still shows a dozen lines

    def _crossings(self) -> Plot:
        def pages() -> list[Page]:
            return [_crossings_page(part) for part in _panels.chunks(self._series, CROSSINGS_A_PAGE)]

        caption = (
            "Each run's first crossing, and each config's median. Five runs or fewer give it no interval."
        )
        return self._plot("crossings", "Crossings", caption, pages, overview=True)

    def _curves(self) -> Iterator[Plot]:
        series = self._series
        variable = series[0].crossing["variable"]
        name = metric_name(variable)
        yield self._plot(
            "learning-curves",
            "Learning curves",
            f"The {name} of each run, with its first crossing.",
            partial(_panels.pages, _curves.draw_learning_curves, series),
            overview=True,
        )
        yield self._plot(
            "kaplan-meier",
            "Kaplan–Meier curves",
            "The share of runs that have not yet crossed.",
            partial(_panels.shared_panels, draw_kaplan_meier, series),
        )

        def aligned() -> list[Page]:
            crossed = _curves.crossing_sets(variable, series)
            return _panels.pages(partial(_curves.draw_aligned, variable), crossed, "own")

        yield self._plot("aligned", "Aligned curves", f"The {name} of the runs that crossed.", aligned)

    def _metrics(self) -> Iterator[Plot]:
        def pages(metric: str) -> list[Page]:
            try:
                series = _curves.measuring(metric, self._series)
            except NothingToDraw:
                series = _curves.sets_for(metric, self._cube, **self._options)
            return _panels.pages(partial(_curves.draw_metric, metric), series)

        alone = not self._series  # these are then all that the group has to show
        caption = "Train and test loss of each run."
        yield self._plot("losses", "Losses", caption, partial(pages, "test_loss"), overview=alone)
        own = [name for name in metric_names(self._cube) if name not in METRICS]
        for name in sorted(own, key=lambda name: name.startswith("norm.")):
            kind = f"metric-{self._stem(name, own)}"
            yield self._plot(kind, name, "Its value in each run.", partial(pages, name), overview=alone)

    def _may_have_spectra(self) -> bool:
        """False if no stored run's task has a Fourier order, so that no training would give it a spectrum."""
        plan = self._results.planned.get(self._group)
        configs = plan.configs if plan else {}
        labels = {run.labels.config for run in self._results.stored[self._group]}
        return any(label not in configs or configs[label].fourier_order is not None for label in labels)

    def _spectra(self) -> Iterator[Plot]:
        series = self._series
        if not self._may_have_spectra():
            return

        def last() -> list[Page]:
            with_tables = [run_set for run_set in series if any(_spectra.held(run_set))] or series[:1]
            return [_spectra_page(part) for part in _panels.chunks(with_tables, SPECTRA_A_PAGE)]

        def over_time() -> list[Page]:
            _spectra.followed_run(series)
            return _panels.single(partial(_spectra.draw_spectrum_over_time, series))

        caption = "How the variance of each run's last token table divides among frequencies."
        yield self._plot("fourier-spectra", "Fourier spectra", caption, last, expected=True)
        yield self._plot("spectrum-over-time", "Spectrum over training", "One run's token table.", over_time)

    def _progress(self) -> Iterator[Plot]:
        if self._progress_of:
            caption = "The restricted loss keeps only the key frequencies k. The excluded loss removes them."
            pages = partial(_progress_pages, self._results.store, self._series, self._progress_of)
            yield self._plot("progress", "Progress measures", caption, pages)


def _is_crossed(series: Sequence[RunSet], axes: Sequence[str]) -> bool:
    """Whether the axes are varied together, as opposed to one at a time from a common start."""
    return len(series) >= sum(len(values_along(series, axis)) for axis in axes)


def _scaling_pages(series: Sequence[RunSet], setting: str) -> list[Page]:
    """One plot for a few lines, and otherwise a panel for each."""
    sweep = Sweep.of(series, setting)
    lines = sweep.lines(series)
    draw = partial(draw_scaling, sweep)
    if len(lines) <= MOST_SHADES:
        return _panels.single(partial(_panels.with_legend, draw, series))
    return _panels.flowing(draw, lines, "own")


def _crossings_page(series: Sequence[RunSet]) -> Page:
    narrow = _panels.page_width() < NARROW
    lines = max(row_label(run_set, narrow).count("\n") + 1 for run_set in series)
    row_height = max(0.34 if len(series) <= 8 else 0.23, 0.12 * lines)
    return partial(_panels.column, [partial(draw_crossings, series)], 0.7 + row_height * len(series))


def _spectra_page(series: Sequence[RunSet]) -> Page:
    height = max(0.8 * _panels.plot_height(), 1 + 0.42 * len(series))
    return partial(_panels.column, [partial(_spectra.draw_spectra, series)], height)


def _draw_progress(measures: xr.Dataset, crossing: float | None, title: str, ax: Axes) -> None:
    ax.set_title(title, fontsize="medium", loc="left")
    progress_measures(measures, ax, crossing)


def _progress_panels(store: Store, run_set: RunSet, progress: Progress) -> Iterator[Callable[[Axes], None]]:
    """A panel of progress measures for each run with enough full checkpoints and none of the user's code."""
    run_ids = run_set.rows(run_set.whole.cube["run_id"])
    for run_id, tables, (_, own) in zip(
        run_ids, _spectra.held(run_set), run_set.runs.iterrows(), strict=True
    ):
        if len(tables) < _spectra.FEW_CHECKPOINTS:
            continue
        run = store.records.get_run(run_id)
        if run.origin != Origin.TRAINED or not run.checkpoints or Config(**run.settings).own_code:
            continue
        try:
            measures = progress(store, run_id)
        except GrokstoreError:  # a task without such measures
            continue
        crossing = own["time"] if own["event"] else None
        yield partial(_draw_progress, measures, crossing, f"{run_set.name}, seed {own['seed']}")


def _progress_pages(store: Store, series: Sequence[RunSet], progress: Progress) -> list[Page]:
    all_panels = (panel for run_set in series for panel in _progress_panels(store, run_set, progress))
    panels = list(islice(all_panels, MOST_PROGRESS_RUNS))
    if not panels:
        raise NothingToDraw(f"no run has {_spectra.FEW_CHECKPOINTS} full checkpoints of a modular task")
    return [partial(_panels.column, panels, 2.1)]
