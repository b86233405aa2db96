"""The cube as netCDF, at a cost that follows the runs.

The variables are dense to a reader. But they are stored in chunks, and a chunk without a value is never
written: HDF5 gives the fill value for it.
"""

import io
import math
from collections.abc import Mapping, Sequence
from typing import Any, BinaryIO

import h5netcdf
import h5py
import numpy as np
import pandas as pd
import xarray as xr
from numpy.typing import NDArray

from grokstore.exchange.exporting.selected import SelectedRun
from grokstore.study import Labels

Positions = NDArray[np.intp]
"""Places in a variable, as (dimension, point)."""

_LARGEST_CHUNK = 2**17  # values
_CHUNK_OVERHEAD = 10_000  # writing a chunk at all costs about as much as this many numbers in it
_TEXT_OVERHEAD = 300  # and as this many strings
_EPOCH_CHUNKS = (4096, 256, 16)


def write_netcdf(cube: xr.Dataset, runs: Sequence[SelectedRun], out: BinaryIO) -> None:
    """Write a cube as netCDF. `runs` are the runs that it holds."""
    # netCDF would take a slash for a group.
    slashed = [str(name) for name in cube.variables if "/" in str(name)]
    cube = cube.rename({name: name.replace("/", "\N{DIVISION SLASH}") for name in slashed})
    by_dimension = zip(Labels._fields, zip(*(run.labels for run in runs), strict=True), strict=True)
    cells = np.array([cube.indexes[dim].get_indexer(pd.Index(labels)) for dim, labels in by_dimension])
    evaluations = np.vstack(
        [
            cells.repeat([len(run.measured.epochs) for run in runs], axis=1),
            cube["epoch"].values.searchsorted(np.concatenate([run.measured.epochs for run in runs])),
        ]
    )
    shape = tuple(cube.sizes[dim] for dim in (*Labels._fields, "epoch"))
    numbers = _Layout(cells, shape[:-1], _CHUNK_OVERHEAD)
    texts = _Layout(cells, shape[:-1], _TEXT_OVERHEAD)
    metrics = _Layout(evaluations, shape, _CHUNK_OVERHEAD)
    variables = {str(name): array.variable for name, array in cube.data_vars.items()}
    layouts = {}
    for name, variable in variables.items():
        if variable.dims == Labels._fields:
            layouts[name] = texts if variable.dtype.kind in "OU" else numbers
        elif variable.dims[-1] == "epoch":
            layouts[name] = metrics

    buffer = io.BytesIO()  # HDF5 does not survive a full disk
    cube.drop_vars(variables).to_netcdf(buffer, engine="h5netcdf")
    with h5netcdf.File(buffer, "a") as file:
        for name, variable in variables.items():
            _declare(file, name, variable, layouts[name].chunk if name in layouts else _one_table(variable))
    with h5py.File(buffer, "a") as file:
        for name, variable in variables.items():
            if name in layouts:
                layouts[name].write(variable, file[name])
            else:
                _write_token_tables(variable, cells, file[name])
    out.write(buffer.getbuffer())


def _declare(file: Any, name: str, variable: xr.Variable, chunk: tuple[int, ...]) -> None:
    """Create an empty variable that xarray reads back with the same type."""
    options: dict[str, Any] = {"chunks": chunk, "compression": "gzip", "compression_opts": 1}
    attributes: Mapping[Any, Any] = variable.attrs
    dtype: Any = variable.dtype
    if variable.dtype.kind == "f":
        options["fillvalue"] = variable.dtype.type(np.nan)
    elif variable.dtype.kind == "b":
        dtype = np.int8
        attributes = {**attributes, "dtype": "bool"}
    else:
        dtype = h5py.string_dtype()
        options = {"chunks": chunk}  # netCDF cannot compress strings
    created = file.create_variable(name, variable.dims, dtype, **(options if variable.size else {}))
    created.attrs.update(attributes)


class _Layout:
    """The chunks of the variables that have values at the same positions."""

    def __init__(self, positions: Positions, shape: tuple[int, ...], overhead: int) -> None:
        self._shape = shape
        self.chunk = _cheapest_chunk(positions, shape, overhead)
        numbers = _chunk_numbers(positions, shape, self.chunk)
        order = np.argsort(numbers, kind="stable")
        self._positions = positions[:, order]
        self._starts = np.flatnonzero(np.diff(numbers[order], prepend=-1))

    def write(self, variable: xr.Variable, dataset: Any) -> None:
        points = {
            dim: xr.Variable("point", at) for dim, at in zip(variable.dims, self._positions, strict=True)
        }
        values = variable.isel(points).values
        is_number = values.dtype.kind == "f"
        empty = {"f": np.nan, "b": 0}.get(values.dtype.kind, "")
        for start, stop in zip(self._starts, [*self._starts[1:], len(values)], strict=True):
            part = values[start:stop]
            if np.isnan(part).all() if is_number else (part == empty).all():
                continue
            corner = self._positions[:, start] // self.chunk * self.chunk
            end = np.minimum(corner + self.chunk, self._shape)
            block = np.full(end - corner, empty, dataset.dtype)
            block[tuple(self._positions[:, start:stop] - corner[:, None])] = part
            dataset[tuple(map(slice, corner, end))] = block


def _chunk_numbers(positions: Positions, shape: tuple[int, ...], chunk: tuple[int, ...]) -> NDArray[np.intp]:
    """A number for the chunk that each position lies in."""
    numbers = np.zeros(positions.shape[1], np.intp)
    for at, size, length in zip(positions, shape, chunk, strict=True):
        if length < size:
            numbers = numbers * math.ceil(size / length) + at // length
    return numbers


def _cheapest_chunk(positions: Positions, shape: tuple[int, ...], overhead: int) -> tuple[int, ...]:
    """The chunk shape that stores values at these positions in the least space.

    Large chunks suit a full cube, and small ones a sparse one.
    """
    labels = len(Labels._fields)
    epochs = [(min(length, shape[-1]),) for length in _EPOCH_CHUNKS] if len(shape) > labels else [()]
    candidates = {
        (1,) * single + shape[single:labels] + tail for single in range(labels + 1) for tail in epochs
    }

    def cost(chunk: tuple[int, ...]) -> int:
        written = len(np.unique(_chunk_numbers(positions, shape, chunk)))
        return written * (overhead + math.prod(chunk))

    return min(sorted(chunk for chunk in candidates if math.prod(chunk) <= _LARGEST_CHUNK), key=cost)


def _one_table(tables: xr.Variable) -> tuple[int, ...]:
    return (1,) * (tables.ndim - 2) + tables.shape[-2:]


def _write_token_tables(tables: xr.Variable, cells: Positions, dataset: Any) -> None:
    """Write the token tables that the runs have, one checkpoint at a time.

    `tables` has the five labels, and then checkpoint, token and feature.
    """
    for cell in map(tuple, cells.T.tolist()) if tables.size else ():
        own = tables[cell].values
        for checkpoint in np.flatnonzero(~np.isnan(own).all(axis=(1, 2))):
            dataset[(*cell, checkpoint)] = own[checkpoint]
