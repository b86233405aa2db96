"""Where the runs lie in a grid that is mostly empty, and a lazy array's source of one value for each."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from grokstore.sparse.lazy import Index, Shape


class Placement:
    """Which run lies in each cell of a grid. The runs are in the order of their cells."""

    def __init__(self, positions: Sequence[Index], shape: Shape) -> None:
        self.ndim = len(shape)
        self._shape = shape
        self._positions = positions
        self._places = np.append(self._flat(positions), np.iinfo(np.intp).max)

    def _flat(self, keys: Sequence[Index]) -> Index:
        flat = keys[0]
        for key, size in zip(keys[1:], self._shape[1:], strict=True):
            flat = flat * size + key
        return flat

    def runs(self, keys: Sequence[Index]) -> Index:
        """The run at each of these positions in the grid, or -1."""
        flat = self._flat(keys)
        found = np.searchsorted(self._places, flat)
        found[self._places[found] != flat] = -1
        return found

    def located(self, keys: Sequence[Index], shape: Shape) -> tuple[Index, Index] | None:
        """The runs in a selection and their flat places in it, at a cost that follows the runs.

        None unless each axis of the selection picks from one dimension alone, and each label at most once.
        """
        strides = [math.prod(shape[axis + 1 :]) for axis in range(len(shape))]
        free = {axis for axis, size in enumerate(shape) if size > 1}
        flat = np.zeros(len(self._places) - 1, np.intp)
        inside = np.ones(len(flat), bool)
        for key, position, size in zip(keys, self._positions, self._shape, strict=True):
            axes = [axis for axis, length in enumerate(key.shape) if length > 1]
            if len(axes) > 1 or not free.issuperset(axes) or len(np.unique(key)) < key.size:
                return None
            free -= set(axes)
            place = np.full(size, -1)
            place[key.ravel()] = np.arange(key.size)
            inside &= place[position] >= 0
            flat += place[position] * (strides[axes[0]] if axes else 0)
        return None if free else (np.flatnonzero(inside), flat[inside])

    def pieces(
        self, keys: Sequence[Index], out: NDArray[Any]
    ) -> Iterator[tuple[int, NDArray[Any], tuple[Index, ...], list[Index]]]:
        """Split a selection by run, so that each run's part can be filled in one step.

        For each run it gives a view of `out`, the run's places in that view, and the keys of the dimensions
        beyond the grid at those places.
        """
        runs = self.runs(keys[: self.ndim])
        # The axes along which the run changes come first, so that one index picks all of a run's values.
        varying = [0, *(axis for axis, size in enumerate(runs.shape) if size > 1)]
        order = varying + [axis for axis in range(runs.ndim) if axis not in varying]
        view = out.transpose(order)
        inner_keys = [key.transpose(order) for key in keys[self.ndim :]]
        runs = runs.reshape([runs.shape[axis] for axis in varying])

        filled = np.nonzero(runs >= 0)
        by_run = np.argsort(runs[filled], kind="stable")
        filled = tuple(index[by_run] for index in filled)
        selected, starts = np.unique(runs[filled], return_index=True)
        stops = [*starts[1:], len(by_run)]
        for run, start, stop in zip(selected.tolist(), starts, stops, strict=False):
            places = tuple(index[start:stop] for index in filled)
            yield run, view, places, [_key_at(key, places) for key in inner_keys]


def _key_at(key: Index, places: tuple[Index, ...]) -> Index:
    """A key at these places along its first axes. It has length 1 along an axis on which it does not vary."""
    at = tuple(index if size > 1 else 0 for index, size in zip(places, key.shape, strict=False))
    return np.asarray(key[at])


@dataclass(frozen=True, eq=False)
class PerCell:
    """Builds a selection from an array that has one value, or one small array, in each filled cell."""

    cells: Placement
    values: NDArray[Any]  # (run, ...), with one more row for the value of an empty cell

    def __call__(self, keys: Sequence[Index], shape: Shape) -> NDArray[Any]:
        located = self.cells.located(keys, shape) if self.values.ndim == 1 else None
        if located is None:
            runs = np.broadcast_to(self.cells.runs(keys[: self.cells.ndim]), shape)
            return np.asarray(self.values[(runs, *keys[self.cells.ndim :])])
        runs, places = located
        out = np.full(math.prod(shape), self.values[-1], self.values.dtype)
        out[places] = self.values[runs]
        return out.reshape(shape)

    def flatnonzero(self, keys: Sequence[Index], shape: Shape) -> Index | None:
        """The flat places of a selection's true flags, or None if only building it can tell."""
        if self.values.dtype != bool or self.values.ndim > 1:
            return None
        if (located := self.cells.located(keys, shape)) is None:
            return None
        runs, places = located
        return np.sort(places[self.values[runs]])
