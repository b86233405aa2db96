"""An xarray array that remembers what was selected, and builds only that when it is read."""

import math
import os
from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import xarray as xr
from numpy.typing import DTypeLike, NDArray
from xarray.core import indexing

from grokstore.errors import StoreError

Index = NDArray[np.intp]
Shape = tuple[int, ...]
Gather = Callable[[Sequence[Index], Shape], NDArray[Any]]
"""Builds an array of this shape from an index array for each stored dimension; they broadcast to it."""

MAX_GB = 1.0


class Points(NamedTuple):
    """The values of an array of (run, epoch) that are not NaN, in order of run and then of epoch."""

    run: NDArray[np.integer[Any]]
    epoch: NDArray[np.float64]
    value: NDArray[np.floating[Any]]

    def only(self, mask: NDArray[np.bool_]) -> "Points":
        return self if mask.all() else Points(self.run[mask], self.epoch[mask], self.value[mask])


def _check_size(shape: Shape, dtype: np.dtype[Any]) -> None:
    setting = os.environ.get("GROKSTORE_MAX_GB") or MAX_GB
    try:
        limit = float(setting)
    except ValueError:
        raise StoreError(f"GROKSTORE_MAX_GB must be a number of gigabytes, not {setting!r}.") from None
    size = math.prod(shape) * dtype.itemsize / 1e9
    if size > limit:
        raise StoreError(
            f"This read would build an array of {size:,.3g} GB ({' × '.join(map(str, shape))}), and the "
            f"limit is {limit:g} GB. Select first, as in store.cube(group=...) or .sel(config=...), or use "
            "grokstore.stats, which reads only the cells that are present. GROKSTORE_MAX_GB sets the limit."
        )


class LazyArray(indexing.ExplicitlyIndexedNDArrayMixin):
    """A selection from a sparse array.

    xarray's own lazy wrapper expands every index to the size of the result after a pointwise selection,
    which costs six times the memory of the values. Here an index keeps length 1 along each axis that it
    does not vary on.
    """

    __slots__ = ("_dtype", "_gather", "_keys", "_shape")

    def __init__(
        self, gather: Gather, dtype: DTypeLike, shape: Shape, keys: Sequence[Index] | None = None
    ) -> None:
        self._gather = gather
        self._dtype = np.dtype(dtype)
        self._shape = shape
        self._keys = np.indices(shape, dtype=np.intp, sparse=True) if keys is None else keys

    @property
    def shape(self) -> Shape:
        return self._shape

    @property
    def dtype(self) -> np.dtype[Any]:
        return self._dtype

    def get_duck_array(self) -> NDArray[Any]:
        _check_size(self._shape, self._dtype)
        if 0 in self._shape:
            return np.empty(self._shape, self._dtype)
        # The extra axis spares the gatherers the case of a scalar.
        return self._gather([key[None] for key in self._keys], (1, *self._shape)).reshape(self._shape)

    def flatnonzero(self) -> Index:
        """As NumPy's, but without building the array if its source can list its filled cells."""
        find = getattr(self._gather, "flatnonzero", None)
        found: Index | None = find(self._keys, self._shape) if find and 0 not in self._shape else None
        return np.flatnonzero(self.get_duck_array()) if found is None else found

    def points(self, labels: NDArray[Any]) -> "Points | None":
        """The values that are not NaN, without building the array. None if its source cannot list them.

        The array is (row, column), and `labels` are those of its columns.
        """
        find = getattr(self._gather, "points", None)
        return find(self._keys, self._shape, labels) if find else None

    def shows_whole_rows(self, axis: int, labels: NDArray[Any]) -> bool:
        """Whether this axis still has all the columns of the source, in order and under these labels."""
        check = getattr(self._gather, "has_all_columns", None)
        return bool(check and check(self._keys, axis, labels))

    def skips_values(self, labels: NDArray[Any]) -> bool:
        """Whether this array of (row, column) has relabelled its columns, or skips values before its last."""
        check = getattr(self._gather, "skips_values", None)
        return bool(check and check(self._keys, labels))

    async def async_get_duck_array(self) -> NDArray[Any]:
        return self.get_duck_array()

    def __getitem__(self, indexer: indexing.ExplicitIndexer) -> "LazyArray":
        return self._oindex_get(indexer)

    def _oindex_get(self, indexer: indexing.ExplicitIndexer) -> "LazyArray":
        picks = self._picks(indexer)
        axes = [axis for axis, pick in enumerate(picks) if pick.ndim]
        return self._take(
            [pick.reshape([-1 if other == axis else 1 for other in axes]) for axis, pick in enumerate(picks)]
        )

    def _vindex_get(self, indexer: indexing.ExplicitIndexer) -> "LazyArray":
        # As in xarray, the axes of the index arrays come first and the sliced axes follow.
        picks = self._picks(indexer)
        sliced = [axis for axis, key in enumerate(indexer.tuple) if isinstance(key, slice)]
        lead = max((pick.ndim for axis, pick in enumerate(picks) if axis not in sliced), default=0)
        return self._take(
            [
                pick.reshape([1] * lead + [len(pick) if other == axis else 1 for other in sliced])
                if axis in sliced
                else pick.reshape(pick.shape + (1,) * len(sliced))
                for axis, pick in enumerate(picks)
            ]
        )

    def transpose(self, order: Sequence[int]) -> "LazyArray":
        shape = tuple(self._shape[axis] for axis in order)
        return LazyArray(self._gather, self._dtype, shape, [key.transpose(order) for key in self._keys])

    def _picks(self, indexer: indexing.ExplicitIndexer) -> list[Index]:
        return [
            np.asarray(np.arange(size)[key]) for size, key in zip(self._shape, indexer.tuple, strict=True)
        ]

    def _take(self, picks: list[Index]) -> "LazyArray":
        shape = np.broadcast_shapes(*(pick.shape for pick in picks))
        first = np.zeros((1,) * len(shape), np.intp)
        keys = []
        for key in self._keys:
            # A key that does not vary along an axis keeps length 1 there.
            index = [first if size == 1 else pick for size, pick in zip(key.shape, picks, strict=True)]
            keys.append(np.asarray(key[tuple(index)]))
        return LazyArray(self._gather, self._dtype, shape, keys)

    def __repr__(self) -> str:
        return f"LazyArray(shape={self._shape}, dtype={self._dtype})"


def lazy_variable(
    gather: Gather, dtype: DTypeLike, sizes: Mapping[Hashable, int], *, cached: bool
) -> xr.Variable:
    """Wrapped as `open_dataset` wraps a variable, so that it can be selected from and written to.

    A `cached` one keeps its values once it has been read whole.
    """
    wrappers: Any = indexing  # which have no annotations
    data = wrappers.CopyOnWriteArray(LazyArray(gather, dtype, tuple(sizes.values())))
    return xr.Variable(tuple(sizes), wrappers.MemoryCachedArray(data) if cached else data)


def lazy_array_of(variable: xr.Variable) -> LazyArray | None:
    """The lazy array inside a variable, or None once the variable has been loaded or changed."""
    data: Any = variable._data
    while isinstance(data, indexing.CopyOnWriteArray | indexing.MemoryCachedArray):
        data = data.array
    return data if isinstance(data, LazyArray) else None
