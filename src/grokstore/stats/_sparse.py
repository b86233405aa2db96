"""From a mostly empty labelled array to rows of its filled cells, and back."""

import math
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from numpy.typing import NDArray
from xarray.core import indexing

from grokstore.stats._arguments import Dims, Flags, Floats, Ints, reduced, warn
from grokstore.stats._scattered import Scattered

MAX_VALUES = 2**27
"""The most values in one variable of a result: a gibibyte of floats. A whole result may have twice that."""

LAZY_CELLS = 2**20
"""The variables of a result with more cells than this are built when they are read."""

BLOCK = 2**19
"""Values read at once. A lazy array may hold an index for each dimension of each."""

_EMPTY = {"f": np.nan, "i": 0, "b": False, "O": ""}


def check_size(values: int, limit: int = MAX_VALUES) -> None:
    if values > limit:
        raise ValueError(
            f"this would take {values:,} values, mostly for empty cells, and the limit is {limit:,}; "
            "select first, such as with store.cube(group=...)"
        )


def backing(variable: xr.Variable) -> Any:
    """The array under xarray's caching wrappers. A store's lazy one can be read without its empty cells."""
    data: Any = variable._data
    while isinstance(data, indexing.CopyOnWriteArray | indexing.MemoryCachedArray):
        data = data.array
    return data


@dataclass(frozen=True, eq=False)
class Cells:
    """The filled cells of a labelled grid. Each is one row of the arrays that statistics work on."""

    sizes: Mapping[Hashable, int]
    labels: xr.Dataset  # coordinates only
    flat: Ints  # (row,), each cell's position in the flattened grid

    @classmethod
    def where(cls, filled: xr.DataArray) -> "Cells":
        data = backing(filled.variable)
        flat = data.flatnonzero() if hasattr(data, "flatnonzero") else np.flatnonzero(filled.values)
        return cls(dict(filled.sizes), filled.coords.to_dataset(), flat)

    def only(self, rows: Flags) -> "Cells":
        return self if rows.all() else Cells(self.sizes, self.labels, self.flat[rows])

    def __len__(self) -> int:
        return len(self.flat)

    @cached_property
    def index(self) -> dict[Hashable, Ints]:
        """Each row's position along each dimension."""
        if not self.sizes:
            return {}
        return dict(zip(self.sizes, np.unravel_index(self.flat, tuple(self.sizes.values())), strict=True))

    def points(self, dims: Sequence[Hashable], rows: slice = slice(None)) -> dict[Hashable, xr.Variable]:
        """The indexers that select these cells from an array with these dimensions."""
        return {dim: xr.Variable("_row", at[rows]) for dim, at in self.index.items() if dim in dims}

    def gather(self, array: xr.DataArray, rows: slice = slice(None)) -> NDArray[Any]:
        """The array at these cells, as (row, its other dimensions). A lazy array is read only there."""
        count = len(self.flat[rows])
        others = {dim: size for dim, size in array.sizes.items() if dim not in self.sizes}
        if not count or not all(others.values()):
            return np.empty((count, *others.values()), array.dtype)
        points = self.points(array.dims, rows)
        if not points:
            return np.broadcast_to(array.values, (count, *others.values()))
        return array.variable.isel(points).compute().transpose("_row", *others).values

    def scatter(self, values: NDArray[Any], extra: Sequence[Hashable] = ()) -> xr.Variable:
        """Rows back on the grid. An empty cell gets NaN, 0, False or "", according to the type."""
        cells, rest = math.prod(self.sizes.values()), values.shape[1:]
        check_size(cells * math.prod(rest))
        dims, shape = (*self.sizes, *extra[: len(rest)]), (*self.sizes.values(), *rest)
        empty = _EMPTY[values.dtype.kind]
        if cells > LAZY_CELLS:
            return xr.Variable(dims, Scattered(values, list(self.index.values()), shape, empty).lazily())
        grid = np.full((cells, *rest), empty, values.dtype)
        grid[self.flat] = values
        return xr.Variable(dims, grid.reshape(shape), fastpath=True)

    def dataset(self, columns: Mapping[str, NDArray[Any]], extra: Sequence[Hashable] = ()) -> xr.Dataset:
        each = [math.prod(self.sizes.values()) * math.prod(values.shape[1:]) for values in columns.values()]
        check_size(sum(each), 2 * MAX_VALUES)
        return self.labels.assign({name: self.scatter(values, extra) for name, values in columns.items()})

    def pool(self, dim: Dims) -> "Pools":
        """Put together the rows that differ only along these dimensions."""
        gone = reduced(dim, list(self.sizes), self.labels)
        sizes = {name: size for name, size in self.sizes.items() if name not in gone}
        position = np.zeros(len(self), np.int64)
        for name, size in sizes.items():
            position = position * size + self.index[name]
        flat, owner, counts = np.unique(position, return_inverse=True, return_counts=True)
        slots = np.full((len(flat), counts.max(initial=1)), -1)
        slots[np.arange(slots.shape[1]) < counts[:, None]] = np.argsort(owner, kind="stable")
        return Pools(Cells(sizes, self.labels.drop_dims(gone, errors="ignore"), flat), owner, slots)


@dataclass(frozen=True, eq=False)
class Pools:
    """Rows in the sets that a reduction turns into one value each."""

    cells: Cells  # one for each pool
    owner: Ints  # (row,), the pool of each row
    slots: Ints  # (pool, member), the rows of each pool, padded with -1

    def take(self, values: NDArray[Any]) -> Floats:
        """One value a row, as (pool, member) padded with NaN."""
        return np.where(self.slots >= 0, values[self.slots], np.nan)

    def count(self, flags: Flags) -> Ints:
        return np.bincount(self.owner[flags], minlength=len(self.cells))

    def sizes(self) -> Ints:
        return np.bincount(self.owner, minlength=len(self.cells))

    def horizons(
        self, given: float | None, own: Floats, inferred: Flags, crossing: Floats, *, to_the_end: bool = False
    ) -> dict[str, NDArray[Any]]:
        """The horizon given, or else the shortest in each pool, and whether it is only a log's last step.

        A log that ends after its crossing has said when it crossed, so its end limits no other run, unless
        runs must be watched `to_the_end`. A pool of such logs alone has the horizon of the longest.
        """
        if given is not None:
            return {"horizon": np.full(len(self.cells), given), "horizon_inferred": self.sizes() < 0}
        settled = inferred & (crossing <= own) & (not to_the_end)
        limit = np.fmin.reduce(self.take(np.where(settled, np.nan, own)), axis=1)
        limit = np.where(np.isnan(limit), np.fmax.reduce(self.take(own), axis=1), limit)
        guessed = self.count(~inferred & (own == limit[self.owner])) == 0
        if (lost := guessed[self.owner] & (crossing > limit[self.owner])).any():
            warn(
                f"the horizon of {limit[self.owner][lost][0]:,.0f} is only the last step of a log, and "
                "crossings after it are not counted; pass horizon=, or give one when you add the runs"
            )
        return {"horizon": limit, "horizon_inferred": guessed}

    def distinct(self, values: NDArray[Any]) -> Ints:
        """How many different values each pool holds."""
        codes = pd.factorize(values)[0]
        return self.count(~pd.Index(codes * len(self.cells) + self.owner).duplicated())

    def mean_and_sd(self, values: Floats) -> tuple[Floats, Floats]:
        """The mean and sample SD of the values that are not NaN."""
        count, members = self.count(~np.isnan(values)), self.take(values)
        mean = np.nansum(members, axis=1) / np.where(count > 0, count, np.nan)
        squares = np.nansum((members - np.where(np.isinf(mean), np.nan, mean)[:, None]) ** 2, axis=1)
        return mean, np.sqrt(squares / np.where((count > 1) & np.isfinite(mean), count - 1, np.nan))
