"""From a mostly empty labelled array to one row for each filled cell, and back."""

import math
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import xarray as xr
from numpy.typing import NDArray

from grokstore.sparse.lazy import Index, LazyArray, Points, lazy_array_of, lazy_variable
from grokstore.sparse.placement import PerCell, Placement

MAX_VALUES = 2**27
"""The most values in one variable of a result: a gibibyte of floats. A whole result may have twice that."""

LAZY_CELLS = 2**19
"""The variables of a result with more values than this are built when they are read."""

BLOCK = 2**19
"""How many values are read at once from an array that may be large."""

_EMPTY = {"f": np.nan, "i": 0, "b": False, "O": ""}


def check_size(values: int, limit: int = MAX_VALUES) -> None:
    """Refuse a result of more values than the limit."""
    if values > limit:
        raise ValueError(
            f"this would take {values:,} values, mostly for empty cells, and the limit is {limit:,}; "
            "select first, such as with store.cube(group=...)"
        )


@dataclass(frozen=True, eq=False)
class Cells:
    """The filled cells of a labelled grid. Each is one row of the arrays that statistics work on."""

    sizes: Mapping[Hashable, int]
    labels: xr.Dataset  # coordinates only
    flat: Index  # (row,), each cell's position in the flattened grid, in rising order

    @classmethod
    def where(cls, filled: xr.DataArray) -> "Cells":
        """The cells in which an array of flags is true."""
        lazy = lazy_array_of(filled.variable)
        flat = np.flatnonzero(filled.values) if lazy is None else lazy.flatnonzero()
        return cls(dict(filled.sizes), filled.coords.to_dataset(), flat)

    def only(self, rows: NDArray[np.bool_]) -> "Cells":
        return self if rows.all() else Cells(self.sizes, self.labels, self.flat[rows])

    def __len__(self) -> int:
        return len(self.flat)

    @cached_property
    def index(self) -> dict[Hashable, Index]:
        """Each row's position along each dimension."""
        if not self.sizes:
            return {}
        return dict(zip(self.sizes, np.unravel_index(self.flat, tuple(self.sizes.values())), strict=True))

    def label(self, name: Hashable) -> NDArray[Any] | None:
        """Each row's value of a coordinate, or its position along a dimension without one, or None."""
        return self.gather(self.labels[name]) if name in self.labels.coords else self.index.get(name)

    def _indexers(self, dims: Sequence[Hashable], rows: slice = slice(None)) -> dict[Hashable, xr.Variable]:
        return {dim: xr.Variable("_row", at[rows]) for dim, at in self.index.items() if dim in dims}

    def gather(self, array: xr.DataArray, rows: slice = slice(None)) -> NDArray[Any]:
        """The array at these cells, as (row, its other dimensions). A lazy array is read only there."""
        count = len(self.flat[rows])
        others = {dim: size for dim, size in array.sizes.items() if dim not in self.sizes}
        if not count or not all(others.values()):
            return np.empty((count, *others.values()), array.dtype)
        indexers = self._indexers(array.dims, rows)
        if not indexers:
            return np.broadcast_to(array.values, (count, *others.values()))
        return array.variable.isel(indexers).compute().transpose("_row", *others).values

    def lazy_rows(self, array: xr.DataArray) -> LazyArray | None:
        """An array over these cells and `epoch` as (row, epoch), if it is still lazy."""
        if "epoch" not in array.dims or lazy_array_of(array.variable) is None:
            return None
        return lazy_array_of(array.variable.isel(self._indexers(array.dims)).transpose(..., "epoch"))

    def points(self, array: xr.DataArray, epochs: NDArray[np.float64]) -> Points:
        """The values that are not NaN, of an array over these cells and `epoch`."""
        lazy = self.lazy_rows(array)
        if lazy is not None and (points := lazy.points(epochs)) is not None:
            return points
        step = max(1, BLOCK // max(1, len(epochs)))
        parts = []
        for start in range(0, max(1, len(self)), step):
            block = self.gather(array, slice(start, start + step))
            block = block if "epoch" in array.dims else block[:, None]
            row, column = np.nonzero(~np.isnan(block))
            parts.append(Points((row + start).astype(np.int32), epochs[column], block[row, column]))
        return Points(*map(np.concatenate, zip(*parts, strict=True)))

    def scatter(self, values: NDArray[Any], extra: Sequence[Hashable] = ()) -> xr.Variable:
        """Put rows back on the grid. An empty cell gets NaN, 0, False or "", according to the type."""
        cells = math.prod(self.sizes.values())
        rest = values.shape[1:]
        check_size(cells * math.prod(rest))
        sizes = {**self.sizes, **dict(zip(extra, rest, strict=False))}
        empty = _EMPTY[values.dtype.kind]
        if self.sizes and cells * math.prod(rest) > LAZY_CELLS:
            placement = Placement(list(self.index.values()), tuple(self.sizes.values()))
            padded = np.concatenate([values, np.full((1, *rest), empty, values.dtype)])
            return lazy_variable(PerCell(placement, padded), values.dtype, sizes, cached=True)
        grid = np.full((cells, *rest), empty, values.dtype)
        grid[self.flat] = values
        return xr.Variable(tuple(sizes), grid.reshape(tuple(sizes.values())), fastpath=True)

    def dataset(self, columns: Mapping[str, NDArray[Any]], extra: Sequence[Hashable] = ()) -> xr.Dataset:
        """A Dataset over the grid, with a variable for each column. A coordinate of its name gives way."""
        values_per_cell = sum(math.prod(values.shape[1:]) for values in columns.values())
        check_size(math.prod(self.sizes.values()) * values_per_cell, 2 * MAX_VALUES)
        clashing = {name: f"{name}_setting" for name in columns if name in self.labels.coords}
        return self.labels.rename_vars(clashing).assign(
            {name: self.scatter(values, extra) for name, values in columns.items()}
        )
