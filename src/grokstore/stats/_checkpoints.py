"""Every measure of the token tables at a cube's checkpoints."""

from collections.abc import Callable
from functools import partial
from typing import Literal

import numpy as np
import xarray as xr

from grokstore.sparse.cells import Cells
from grokstore.stats._arguments import quoted
from grokstore.stats._measurements import Measurements
from grokstore.stats._runs import Runs
from grokstore.stats._token_tables import (
    Frequencies,
    TableGeometry,
    finite_tables,
    token_tables,
    whole_numbers,
)


def geometry(
    cube: xr.Dataset, checkpoint: int | Literal["last"] | None = None, *, frequencies: Frequencies = None
) -> xr.Dataset:
    """Every measure of the token tables in a cube made with `embeddings=True`.

    By default the result keeps the `checkpoint` dimension. Name an epoch for that one alone, or "last" for
    each run's own last checkpoint, which differs from run to run under early stopping.

    All are NaN where a run has no such checkpoint.

    Args:
        cube: A cube with token tables.
        checkpoint: An epoch, "last", or None for all.
        frequencies: The frequencies of `fve_given`.

    Returns:
        A Dataset with these variables.

        - `effective_dim`, `rank_90`, `rank_99`, `fve_top5`, `norm_cv`: as the functions of the same names.
        - `fve_given`: the FVE of `frequencies`, if they are given.
        - `attention_entropy`, `test_acc`: the cube's values at the same epoch.
        - `checkpoint_epoch`: that epoch.

    Examples:
        >>> cube = grokstore.example().cube(group="representation", config="baseline", embeddings=True)
        >>> round(stats.geometry(cube, 50_000).effective_dim.mean().item(), 1)
        21.9
    """
    runs = Runs(cube)
    e = token_tables(cube)
    if checkpoint is not None and checkpoint != "last":
        if checkpoint not in (stored := e["checkpoint"].values.ravel().tolist()):
            raise ValueError(
                f"there is no checkpoint {checkpoint!r}; choose 'last' or among {quoted(stored)}"
            )
        e = e.sel(checkpoint=checkpoint) if "checkpoint" in e.dims else e
    epochs = e["checkpoint"].values.ravel()
    held = np.zeros((len(runs), len(epochs)), bool)
    if e.size:
        held = ~np.isnan(runs.cells.gather(e.isel(token=0, feature=0))).reshape(held.shape)
    if checkpoint == "last":
        held &= epochs == np.where(held, epochs, -1).max(axis=1, initial=-1, keepdims=True)
    run, column = np.nonzero(held)
    # A last axis of checkpoints gives each table its place; it is dropped again when each run has one.
    sizes = {**runs.cells.sizes, "checkpoint": len(epochs)}
    tables = Cells(sizes, runs.cells.labels, runs.cells.flat[run] * len(epochs) + column)

    measures: dict[str, Callable[[TableGeometry], float]] = {
        "effective_dim": TableGeometry.effective_dim,
        "rank_90": partial(TableGeometry.variance_rank, fraction=0.9),
        "rank_99": partial(TableGeometry.variance_rank, fraction=0.99),
        "fve_top5": TableGeometry.fve,
        "norm_cv": TableGeometry.norm_cv,
    }
    if frequencies is not None:
        measures["fve_given"] = partial(TableGeometry.fve, frequencies=whole_numbers(frequencies))
    columns = {name: np.full(len(tables), np.nan) for name in measures}
    for row, table in finite_tables(e, tables, cyclic=True):
        for name, measure in measures.items():
            columns[name][row] = measure(table)
    for name in ("attention_entropy", "test_acc"):
        if name in cube:
            series = Measurements.of(runs, name)
            at_checkpoints = np.full(held.shape, np.nan)
            for number in np.unique(column):
                at_checkpoints[:, number] = series.first(series.value, series.epoch == epochs[number])
            columns[name] = at_checkpoints[held]
    columns["checkpoint_epoch"] = epochs[column].astype(np.float64)
    if checkpoint is None and "checkpoint" in e.dims:
        return tables.dataset(columns).assign_coords(checkpoint=epochs)
    return Cells(runs.cells.sizes, runs.cells.labels, runs.cells.flat[run]).dataset(columns)
