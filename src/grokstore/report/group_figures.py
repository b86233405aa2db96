"""The figures that any group gets, wherever it has the data."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import NamedTuple, Unpack

import numpy as np
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from grokstore.errors import GrokstoreError
from grokstore.report.figures import _curves, _panels, _spectra
from grokstore.report.figures._labels import file_stem, plain
from grokstore.report.figures._phases import phase_diagram
from grokstore.report.figures._progress import progress_measures
from grokstore.report.figures._run_sets import NothingToDraw, Options, RunSet, is_grid, split, swept, value_of
from grokstore.report.figures._scaling import numeric, scaling
from grokstore.report.figures._survival import draw_kaplan_meier
from grokstore.runs import METRICS, Origin
from grokstore.store.store import Store
from grokstore.study import Config

Progress = Callable[[Store, str], xr.Dataset]
"""Gives a run's progress measures."""

MOST_METRICS, MOST_RUNS, SETS_A_PAGE = 8, 3, 20


class Kind(NamedTuple):
    stem: str  # of its files
    title: str
    caption: str
    make: Callable[[], Iterator[Figure]]
    expected: bool = False  # so that its absence is worth a line


def kinds(
    store: Store, cube: xr.Dataset, progress: Progress | None, **options: Unpack[Options]
) -> Iterator[Kind]:
    try:
        series = split(cube, **options)
    except NothingToDraw:
        series = []
    sweep = swept(series) if series else []
    grid = bool(series) and is_grid(series)
    if grid:
        draw = partial(phase_diagram, cube, **options)
        yield Kind(
            "phase-diagram",
            "Phases",
            "A stripe for each run, in the colour of its phase.",
            partial(_panels.single, draw, 3.8),
        )
    for name in numeric(series) if grid or len(sweep) == 1 else ():
        if len({value_of(each, name) for each in series}) > 2:
            caption = "Each run's first crossing. The law is fitted with the censored runs."
            draw = partial(scaling, cube, setting=name, **options)
            yield Kind(
                f"scaling-{_stem(name)}",
                f"Crossing time against {name}",
                caption,
                partial(_panels.single, draw, 3.8),
            )
    if series:
        curves = partial(_panels.pages, _curves.draw_learning_curves, series, 2)
        yield Kind(
            "learning-curves",
            "Learning curves",
            "Accuracy of each run, with its first crossing.",
            curves,
            True,
        )
        survival = partial(_panels.shared_panels, draw_kaplan_meier, series)
        yield Kind(
            "kaplan-meier",
            "Kaplan–Meier curves",
            "The share of runs that have not yet crossed.",
            survival,
            True,
        )
        yield Kind(
            "aligned", "Aligned curves", "Test accuracy of the runs that crossed.", partial(_aligned, series)
        )
    losses = partial(_metric, "test_loss", cube, options)
    yield Kind("losses", "Losses", "Train and test loss of each run.", losses)
    own = [
        str(name) for name, array in cube.data_vars.items() if "epoch" in array.dims and name not in METRICS
    ]
    for name in sorted(own, key=lambda name: name.startswith("norm."))[:MOST_METRICS]:
        yield Kind(
            f"metric-{_stem(name)}", name, "Its value in each run.", partial(_metric, name, cube, options)
        )
    if series:
        caption = (
            "How the variance of each run's token table divides among frequencies, at its last checkpoint."
        )
        yield Kind("fourier-spectra", "Fourier spectra", caption, partial(_last_spectra, series), True)
        course = partial(_panels.single, partial(_spectra.draw_spectrum_over_time, series), 3.6)
        yield Kind("spectrum-over-time", "Spectrum over training", "The token table of one run.", course)
    if series and progress:
        caption = "The restricted loss keeps only the key frequencies k. The excluded loss removes them."
        yield Kind("progress", "Progress measures", caption, partial(_progress, store, series, progress))


def _stem(name: str) -> str:
    return file_stem(name if "-" in name else name.replace("_", "-"))


def _metric(name: str, cube: xr.Dataset, options: Options) -> Iterator[Figure]:
    return _panels.pages(partial(_curves.draw_metric, name), _curves.sets_for(name, cube, **options), 2)


def _aligned(series: list[RunSet]) -> Iterator[Figure]:
    return _panels.pages(
        partial(_curves.draw_aligned, "test_acc"), _curves.crossing_sets("test_acc", series), 2, "lags"
    )


def _last_spectra(series: list[RunSet]) -> Iterator[Figure]:
    series = [each for each in series if any(_spectra.held(each))] or series[:1]
    for start in range(0, len(series), SETS_A_PAGE):
        page = series[start : start + SETS_A_PAGE]
        yield from _panels.single(partial(_spectra.draw_spectra, page), max(2.8, 1 + 0.42 * len(page)))


def _progress(store: Store, series: list[RunSet], progress: Progress) -> Iterator[Figure]:
    """For the first few runs that have enough full checkpoints. A report never runs the user's code."""
    panels: list[Callable[[Axes], object]] = []
    titles = []
    for each in series:
        for run_id, places, (_, own) in zip(
            each.rows(each.cube["run_id"]), _spectra.held(each), each.runs.iterrows(), strict=True
        ):
            if len(panels) == MOST_RUNS or len(places) < _spectra.FEW_CHECKPOINTS:
                continue
            run = store.records.get_run(run_id)
            if run.origin == Origin.TRAINED and run.checkpoints and not Config(**run.settings).own_code:
                try:
                    measures = progress(store, run_id)
                except GrokstoreError:  # a task without such measures
                    continue
                panels.append(
                    partial(progress_measures, measures, crossing=own["time"] if own["event"] else None)
                )
                titles.append(f"{plain(each.config)}, seed {own['seed']}")
    if panels:
        figure = _panels.blank(0.3 + 2.1 * len(panels))
        for draw, title, ax in zip(
            panels, titles, np.ravel(figure.subplots(len(panels), squeeze=False)), strict=True
        ):
            draw(ax)
            ax.set_title(title, fontsize="medium", loc="left")
        yield figure
