"""Filling a selection of the cube from the runs that lie in it."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from grokstore.errors import StoreError
from grokstore.runs import History
from grokstore.store.cube.lazy import Index, Shape
from grokstore.store.schema.checkpoints import token_table
from grokstore.store.schema.record_table import Document
from grokstore.store.schema.session import reading


class Placement:
    """Which run lies in each cell. The runs are in order of their labels."""

    def __init__(self, positions: Sequence[Index], shape: Shape) -> None:
        self._shape, self._positions = shape, positions
        self._places = np.append(self._flat(positions), np.iinfo(np.intp).max)

    def _flat(self, keys: Sequence[Index]) -> Index:
        flat = keys[0]
        for key, size in zip(keys[1:], self._shape[1:], strict=True):
            flat = flat * size + key
        return flat

    def runs(self, keys: Sequence[Index]) -> Index:
        """The run at each of these positions along the five dimensions, or -1."""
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
        flat, inside = np.zeros(len(self._places) - 1, np.intp), np.ones(len(self._places) - 1, bool)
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
        """For each run selected: a view of `out`, its places in that view, and the remaining keys there."""
        runs = self.runs(keys[:5])
        varying = [0, *(axis for axis, size in enumerate(runs.shape) if size > 1)]
        order = varying + [axis for axis in range(runs.ndim) if axis not in varying]
        view, inner = out.transpose(order), [key.transpose(order) for key in keys[5:]]
        runs = runs.reshape([runs.shape[axis] for axis in varying])
        places = np.nonzero(runs >= 0)
        found = runs[places]
        by_run = np.argsort(found, kind="stable")
        edges = [*np.flatnonzero(np.diff(found[by_run], prepend=-1)).tolist(), len(found)]
        places = tuple(axis[by_run] for axis in places)
        for run, start, stop in zip(found[by_run][edges[:-1]].tolist(), edges, edges[1:], strict=False):
            where = tuple(axis[start:stop] for axis in places)
            there = [
                key[tuple(axis if size > 1 else 0 for axis, size in zip(where, key.shape, strict=False))]
                for key in inner
            ]
            yield run, view, where, there


@dataclass(frozen=True, eq=False)
class PerCell:
    cells: Placement
    values: NDArray[Any]  # one for each run, and last the value of an empty cell

    def __call__(self, keys: Sequence[Index], shape: Shape) -> NDArray[Any]:
        if (located := self.cells.located(keys, shape)) is None:
            return self.values[np.broadcast_to(self.cells.runs(keys), shape)]
        out = np.full(math.prod(shape), self.values[-1], self.values.dtype)
        out[located[1]] = self.values[located[0]]
        return out.reshape(shape)

    def flatnonzero(self, keys: Sequence[Index], shape: Shape) -> Index | None:
        if self.values.dtype != bool or (located := self.cells.located(keys, shape)) is None:
            return None
        return np.sort(located[1][self.values[located[0]]])


class Source(NamedTuple):
    """What a selection of (run, epoch) from a metric is made of."""

    metric: str
    histories: list[History | None]  # None for an empty cell
    epochs: NDArray[np.int64]
    every_epoch: bool  # as many as the cube has


@dataclass(frozen=True, eq=False)
class Metric:
    cells: Placement
    histories: Sequence[History]
    epochs: NDArray[np.int64]
    name: str

    def __call__(self, keys: Sequence[Index], shape: Shape) -> NDArray[Any]:
        out = np.full(shape, np.nan)
        for run, view, where, (epoch,) in self.cells.pieces(keys, out):
            history, wanted = self.histories[run], self.epochs[epoch]
            at = history.epochs[:-1].searchsorted(wanted)
            view[where] = np.where(history.epochs[at] == wanted, history[self.name][at], np.nan)
        return out

    def origin(self, keys: Sequence[Index], shape: Shape) -> Source | None:
        """None unless the last axis picks the epochs, and the others pick the runs."""
        *labels, epoch = keys
        if not shape or epoch.size != shape[-1] or epoch.shape[-1] != shape[-1]:
            return None
        if any(key.shape[-1] != 1 for key in labels):
            return None
        runs = np.broadcast_to(self.cells.runs(labels), (*shape[:-1], 1)).ravel().tolist()
        histories = [self.histories[run] if run >= 0 else None for run in runs]
        return Source(self.name, histories, self.epochs[epoch.ravel()], epoch.size == len(self.epochs))


@dataclass(frozen=True, eq=False)
class TokenTables:
    cells: Placement
    path: Path
    entries: Sequence[dict[int, Document]]  # each run's checkpoints that have a token table
    checkpoints: NDArray[np.int64]
    table_shape: tuple[int, int]

    def __call__(self, keys: Sequence[Index], shape: Shape) -> NDArray[Any]:
        out = np.full(shape, np.nan, np.float32)
        with reading(self.path) as session:
            for run, view, where, (checkpoint, token, feature) in self.cells.pieces(keys, out):
                wanted = self.checkpoints[checkpoint]
                epochs = np.intersect1d(wanted, list(self.entries[run])).astype(np.int64)
                if not len(epochs):
                    continue
                tables = np.full((len(epochs) + 1, *self.table_shape), np.nan, np.float32)
                for table, epoch in zip(tables, epochs.tolist(), strict=False):
                    entry = self.entries[run][epoch]
                    place = token_table(entry)
                    weights = session.pool.read_part(entry["sha256"], place.name, entry["tokens_sha256"])
                    if weights is None:
                        raise StoreError(
                            f"{self.path} has changed since this cube was made. Call cube() again."
                        )
                    rows = place.cut_from(weights)
                    table[: len(rows), : rows.shape[1]] = rows
                at = np.where(np.isin(wanted, epochs), epochs.searchsorted(wanted), -1)
                view[where] = tables[at, token, feature]
        return out
