"""Fourier spectra of the token tables, as heat maps."""

from collections.abc import Sequence
from typing import Unpack

import numpy as np
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.colors import LogNorm
from matplotlib.ticker import MaxNLocator
from numpy.typing import ArrayLike

from grokstore import stats
from grokstore.report.figures._axes import given_or_new
from grokstore.report.figures._colours import GREY
from grokstore.report.figures._legend import entry, finish
from grokstore.report.figures._run_sets import FigureOptions, Floats, NothingToDraw, RunSet, split

FLOOR = 1e-3  # where the colour scale ends; smaller shares take its colour
FEW_CHECKPOINTS = 4  # fewer show no course


def held(run_set: RunSet) -> list[list[int]]:
    """For each run, the places along `checkpoint` at which it has a token table, from first to last."""
    if "token_embedding" not in run_set.whole.cube:
        raise ValueError("this cube has no token tables; make it with store.cube(..., embeddings=True)")
    tables = run_set.whole.cube["token_embedding"]
    if not tables.size:
        return [[] for _ in range(len(run_set))]
    corners = run_set.rows(tables.isel(token=0, feature=0)).reshape(len(run_set), -1)
    order = np.argsort(tables["checkpoint"].values.ravel())
    return [order[~np.isnan(run[order])].tolist() for run in corners]


def spectra(run_set: RunSet, places: Sequence[tuple[int, int]]) -> tuple[list[int], Floats]:
    """The epochs and the spectra (table, frequency) of some (run, place along `checkpoint`)."""
    tables = run_set.cube["token_embedding"]
    runs, checkpoints = np.array(places).T
    positions = {dim: at[runs] for dim, at in run_set.cells.index.items()} | {"checkpoint": checkpoints}
    picks = {dim: xr.DataArray(at, dims="table") for dim, at in positions.items() if dim in tables.dims}
    chosen = tables.isel(picks) if picks else tables.expand_dims("table")
    epochs = tables["checkpoint"].values.ravel()[checkpoints]
    return epochs.tolist(), stats.fourier_spectrum(chosen.compute()).transpose("table", ...).values


def _heat(ax: Axes, power: Floats, edges: ArrayLike) -> None:
    if np.isnan(power).all():
        raise NothingToDraw("no run has a token table of numbers, as in imported runs and slim stores")
    top = int(np.flatnonzero(~np.isnan(power).all(axis=0))[-1]) + 1
    shares = np.maximum(power[:, :top], FLOOR)
    mesh = ax.pcolormesh(
        np.arange(top + 1) + 0.5, edges, shares, norm=LogNorm(FLOOR, 0.5), cmap="magma_r", rasterized=True
    )
    bar = ax.figure.colorbar(mesh, ax=ax, label="Share of the power at ±k", aspect=30, pad=0.02)
    bar.set_ticks([FLOOR, 0.01, 0.1, 0.5], labels=["≤0.1%", "1%", "10%", "≥50%"])
    ax.xaxis.set_major_locator(MaxNLocator(8, steps=[1, 2, 5, 10], integer=True))
    ax.set_xlabel("Frequency k")


def draw_spectra(series: Sequence[RunSet], ax: Axes) -> None:
    blocks = []
    names = []
    for run_set in series:
        if last := [(run, places[-1]) for run, places in enumerate(held(run_set)) if places]:
            epochs, power = spectra(run_set, last)
            ages = "–".join(f"{epoch:,}" for epoch in dict.fromkeys([min(epochs), max(epochs)]))
            shortfall = f", {len(last)} of {len(run_set)} runs" if len(last) < len(run_set) else ""
            blocks.append(power)
            names.append(f"{run_set.name}\nepoch {ages}{shortfall}")
    edges = np.cumsum([0, *map(len, blocks)])
    _heat(ax, np.concatenate(blocks or [np.zeros((0, 0))]), np.arange(edges[-1] + 1.0))
    ax.hlines(edges[1:-1], *ax.get_xlim(), color="white", linewidth=1.5)
    ax.set_yticks((edges[1:] + edges[:-1]) / 2, names, fontsize="x-small" if len(names) > 6 else "small")
    ax.set(ylim=(edges[-1], 0), ylabel="A row for each run")
    ax.tick_params(axis="y", length=0)


def fourier_spectra(cube: xr.Dataset, ax: Axes | None = None, **options: Unpack[FigureOptions]) -> Axes:
    """A heat map of run × frequency: the spectrum of each run's token table at its last checkpoint.

    For another age, select it first: `cube.sel(checkpoint=1000)`.

    Args:
        cube: A cube with `embeddings=True`, or a selection from one.
        ax: The Axes to draw on. By default, that of a new figure.
        **options: The keywords that all figures take.

    Returns:
        The Axes.

    Examples:
        >>> cube = grokstore.example().cube(group="representation", embeddings=True)
        >>> ax = figures.fourier_spectra(cube)
    """
    series = split(cube, **options)
    ax = given_or_new(ax)
    draw_spectra(series, ax)
    return ax


def followed_run(series: Sequence[RunSet]) -> tuple[RunSet, int, list[int]]:
    """A run with enough token tables, one that crossed if any did: its set, its position and its tables."""
    runs = [
        (run_set, run, places)
        for run_set in series
        for run, places in enumerate(held(run_set))
        if len(places) >= FEW_CHECKPOINTS
    ]
    if not runs:
        raise NothingToDraw(f"no run has {FEW_CHECKPOINTS} token tables; give its group checkpoint_every")
    crossed = [(run_set, run, places) for run_set, run, places in runs if run_set.runs["event"].iloc[run]]
    return (crossed or runs)[0]


def draw_spectrum_over_time(series: Sequence[RunSet], ax: Axes) -> None:
    run_set, run, places = followed_run(series)
    epochs, power = spectra(run_set, [(run, at) for at in places])
    _heat(ax, power, np.arange(len(epochs) + 1) - 0.5)  # a row for each checkpoint, however they are spaced
    ticks = range(len(epochs) - 1, -1, -max(1, round(len(epochs) / 8)))
    ax.set_yticks(ticks, [f"{epochs[at]:,}" for at in ticks])
    own = run_set.runs.iloc[run]
    if own["event"] and epochs[0] <= own["time"] <= epochs[-1]:
        ax.axhline(float(np.interp(own["time"], epochs, range(len(epochs)))), color=GREY, linestyle=":")
        entry(ax, "first crossing", color=GREY, linestyle=":")
        finish(ax, below=True)
    ax.set_ylabel("Epoch of the checkpoint")
    ax.set_title(f"{run_set.name}, seed {own['seed']}", fontsize="medium", loc="left")


def spectrum_over_time(cube: xr.Dataset, ax: Axes | None = None, **options: Unpack[FigureOptions]) -> Axes:
    """A heat map of epoch × frequency for one run's token table: the first that crossed, if any did.

    Args:
        cube: A cube with `embeddings=True`, or a selection from one.
        ax: The Axes to draw on. By default, that of a new figure.
        **options: The keywords that all figures take.

    Returns:
        The Axes.

    Examples:
        >>> cube = grokstore.example("field").cube(group="nanda", seed=1, embeddings=True)
        >>> ax = figures.spectrum_over_time(cube)
    """
    series = split(cube, **options)
    ax = given_or_new(ax)
    draw_spectrum_over_time(series, ax)
    return ax
