"""Fourier spectra of the token tables."""

from collections.abc import Sequence
from typing import NamedTuple, Unpack

import numpy as np
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.ticker import MaxNLocator, NullLocator

from grokstore import stats
from grokstore.report.figures._axes import finish, mark, name_series
from grokstore.report.figures._run_sets import Floats, NothingToDraw, Options, RunSet, split
from grokstore.text import counted

FLOOR = 1e-4  # where the logarithmic axis ends; smaller shares are drawn there


class Spectrum(NamedTuple):
    epoch: int
    points: Floats  # (frequency, (k, share of the power))


def last_spectra(series: RunSet) -> list[Spectrum]:
    """The spectrum at each run's last checkpoint, for the runs that have a finite token table."""
    if "token_embedding" not in series.cube:
        raise ValueError("this cube has no token tables; make it with store.cube(..., embeddings=True)")
    tables = series.cube["token_embedding"]
    if not tables.size:
        return []
    epochs = tables["checkpoint"].values.ravel()
    held = ~np.isnan(series.rows(tables.isel(token=0, feature=0))).reshape(len(series), -1)
    last = {run: np.where(held[run], epochs, -1).argmax() for run in np.flatnonzero(held.any(axis=1))}
    if not last:
        return []
    places = [{dim: at[run] for dim, at in series.places.items()} | {"checkpoint": last[run]} for run in last]
    stack = np.stack([tables.variable.isel(place, missing_dims="ignore").values for place in places])
    dims = ["run", *(dim for dim in tables.dims if dim in ("token", "feature"))]
    coords = {
        name: tables[name].variable for name in ("token", "modulus", "operation") if name in tables.coords
    }
    power = stats.fourier_spectrum(xr.DataArray(stack, coords, dims))
    return [
        Spectrum(int(epochs[at]), np.column_stack([power["frequency"], shares])[~np.isnan(shares)])
        for at, shares in zip(last.values(), power.values, strict=True)
        if not np.isnan(shares).all()
    ]


def _ages(spectra: Sequence[Spectrum], runs: int) -> str:
    first, last = min(each.epoch for each in spectra), max(each.epoch for each in spectra)
    tables = f"{counted(len(spectra), 'run')}, epoch {first:,}" + (f"–{last:,}" if last > first else "")
    return tables + (f"\n{runs - len(spectra)} without a table" if runs > len(spectra) else "")


def with_spectra(series: Sequence[RunSet]) -> dict[RunSet, list[Spectrum]]:
    found = {each: spectra for each in series if (spectra := last_spectra(each))}
    if not found:
        raise NothingToDraw("no run has a token table, as in imported runs and slim stores")
    return found


def draw_spectra(spectra: dict[RunSet, list[Spectrum]], series: Sequence[RunSet], ax: Axes) -> None:
    styles = name_series(ax, series, [_ages(spectra[each], len(each)) for each in series])
    for each, linestyle in zip(series, styles, strict=True):
        lines = [np.maximum(spectrum.points, FLOOR) for spectrum in spectra[each]]
        alpha = 0.8 if len(lines) < 4 else 0.35
        ax.add_collection(
            LineCollection(
                lines, color=each.colour, linestyle=linestyle, linewidth=0.6, alpha=alpha, gid="power"
            )
        )
        x, y = np.concatenate([line[np.argsort(line[:, 1])[-5:]] for line in lines]).T
        mark(ax, x, y, "a run's five strongest", each.colour, "o", markersize=3.4)
    ticks = [step * FLOOR * 10**decade for decade in range(5) for step in (1, 3)][:-1]
    ax.set_yscale("log")
    ax.set_yticks(ticks, [("≤" if tick == FLOOR else "") + f"{100 * tick:g}%" for tick in ticks])
    ax.yaxis.set_minor_locator(NullLocator())
    ax.xaxis.set_major_locator(MaxNLocator(6, steps=[1, 2, 5, 10], integer=True))
    lowest = min(run.points[:, 1].min() for runs in spectra.values() for run in runs)
    highest = max(run.points[:, 1].max() for runs in spectra.values() for run in runs)
    ax.set_ylim(min(max(lowest, FLOOR), 0.01) / 1.3, max(highest, 0.03) * 1.3)
    ax.set_xlim(0, 1 + max(run.points[-1, 0] for runs in spectra.values() for run in runs))
    ax.set(xlabel="Frequency k", ylabel="Share of power at ±k")


def fourier_spectra(cube: xr.Dataset, ax: Axes, **options: Unpack[Options]) -> Axes:
    """The spectrum of each run's token table at its last checkpoint, from a cube with `embeddings=True`.

    For another age, select it first: `cube.sel(checkpoint=1000)`.

    Args:
        cube: A store's cube, or a selection from one.
        ax: The Axes to draw on.
        **options: The keywords that all figures take.

    Returns:
        The same Axes.

    Examples:
        >>> cube = grokstore.example().cube(group="representation", embeddings=True)
        >>> ax = figures.fourier_spectra(cube, plt.figure().gca())
    """
    spectra = with_spectra(split(cube, **options))
    draw_spectra(spectra, list(spectra), ax)
    return finish(ax)
