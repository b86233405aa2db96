"""A large and mostly empty variable of a result, which is built only as far as it is read."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray
from xarray.backends import BackendArray
from xarray.core import indexing

from grokstore.stats._arguments import Ints


class Scattered(BackendArray):
    """Rows of values, each at its own position along the leading axes of a grid."""

    def __init__(
        self, values: NDArray[Any], positions: Sequence[Ints], shape: tuple[int, ...], empty: object
    ) -> None:
        self._values, self._positions, self._empty = values.copy(), positions, empty
        self.shape, self.dtype = shape, values.dtype

    def lazily(self) -> Any:
        """Wrapped as a variable of `open_dataset` is, so that it can be selected from, kept and changed."""
        wrappers: Any = indexing  # which have no annotations
        return wrappers.MemoryCachedArray(wrappers.CopyOnWriteArray(wrappers.LazilyIndexedArray(self)))

    def __getitem__(self, key: indexing.ExplicitIndexer) -> Any:
        return indexing.explicit_indexing_adapter(key, self.shape, indexing.IndexingSupport.BASIC, self._read)

    def _read(self, key: tuple[int | slice, ...]) -> NDArray[Any]:
        picks = [np.arange(size)[each] for size, each in zip(self.shape, key, strict=True)]
        places = []
        for size, pick, position in zip(self.shape, picks, self._positions, strict=False):
            place = np.full(size, -1)
            place[pick.ravel()] = np.arange(pick.size)
            places.append(place[position])
        inside = np.flatnonzero(np.min(places, axis=0) >= 0)
        rows = self._values[np.ix_(inside, *(pick.ravel() for pick in picks[len(places) :]))]
        grid = np.full([pick.size for pick in picks], self._empty, self.dtype)
        grid[tuple(place[inside] for place in places)] = rows
        return grid.reshape([pick.size for pick in picks if pick.ndim])
