"""A store's contents in the formats of other tools."""

import io
import json
import sys
import warnings
from collections.abc import Mapping
from typing import Any, BinaryIO

import pandas as pd
import safetensors.numpy
import xarray as xr

from grokstore import stats
from grokstore.errors import StoreError
from grokstore.runs import metric_names
from grokstore.store.schema.session import reading
from grokstore.store.store import Store
from grokstore.study import Labels
from grokstore.text import printable, text_cell


def _as_text(cell: Any) -> Any:
    if isinstance(cell, tuple | dict):
        return json.dumps(cell)
    return text_cell(cell) if isinstance(cell, str) else cell


def write_runs(runs: pd.DataFrame, out: BinaryIO) -> None:
    cells = (
        runs.map(_as_text).rename(columns=text_cell).convert_dtypes()
    )  # so that a setting unknown for one run stays an integer
    out.write(cells.to_csv(index=False, lineterminator="\n").encode())


def write_outcomes(cube: xr.Dataset, out: BinaryIO) -> None:
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", stats.StatsWarning)
        write_runs(stats.outcomes(cube), out)
    for warning in caught:
        print(printable(f"Warning: {warning.message}."), file=sys.stderr)


def write_histories(store: Store, runs: pd.DataFrame, out: BinaryIO) -> None:
    """A row for each evaluation of each run."""
    stored = {run_id: store.records.get_run(run_id, measured=True) for run_id in runs["run_id"]}
    names = metric_names(name for run in stored.values() for name in run.history.names)
    for number, (run_id, run) in enumerate(stored.items()):
        labels = {name: _as_text(value) for name, value in run.labels._asdict().items()}
        metrics = {text_cell(name): run.history[name] for name in names}
        frame = pd.DataFrame({**labels, "run_id": run_id, "epoch": run.history.epochs, **metrics})
        out.write(frame.to_csv(index=False, header=not number, lineterminator="\n").encode())


def write_netcdf(cube: xr.Dataset, out: BinaryIO) -> None:
    """The dense variables go in one at a time, and compressed: most of a cube is empty."""
    slashed = {
        name: str(name).replace("/", "\N{DIVISION SLASH}") for name in cube.variables if "/" in str(name)
    }
    cube = cube.rename(slashed)  # netCDF would take a slash for a group
    dense = [str(name) for name, variable in cube.data_vars.items() if variable.ndim > len(Labels._fields)]
    buffer = io.BytesIO()  # HDF5 does not survive a full disk
    try:
        cube.drop_vars(dense).to_netcdf(buffer, engine="h5netcdf")
        for name in dense:
            part = xr.Dataset({name: cube[name].variable.compute()})
            part.to_netcdf(buffer, "a", engine="h5netcdf", encoding={name: {"zlib": True, "complevel": 1}})
    except StoreError as error:
        raise StoreError(f"{error}\nHere, select with --group or --config, or use --histories.") from error
    out.write(buffer.getbuffer())


def write_checkpoint(store: Store, run_id: str, epoch: int | None, out: BinaryIO) -> None:
    """The weights under their checkpoint names, with what is needed to build the model as metadata."""
    with reading(store.path):  # one lock, so that the weights and the record agree
        weights, run = store.checkpoint(run_id, epoch), store.records.get_run(run_id)
    about: Mapping[str, Any] = {
        "format": "pt",
        "run_id": run_id,
        **run.labels._asdict(),
        "epoch": max(run.checkpoints) if epoch is None else epoch,
        "settings": json.dumps(run.settings or run.params),
    }
    out.write(safetensors.numpy.save(weights, {name: str(value) for name, value in about.items()}))
