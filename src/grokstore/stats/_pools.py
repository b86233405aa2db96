"""The sets of runs that a reduction turns into one value each."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from grokstore.sparse.cells import Cells
from grokstore.stats._arguments import Dims, Flags, Floats, Ints, reduced


@dataclass(frozen=True, eq=False)
class Pools:
    """Rows, sorted into pools. Each pool is one cell of the result."""

    cells: Cells  # one for each pool
    owner: Ints  # (row,), the pool of each row
    member: Flags  # (row,), False for a row that does not count

    @classmethod
    def of(cls, rows: Cells, dim: Dims) -> "Pools":
        """Put together the rows that differ only along these dimensions."""
        gone = reduced(dim, list(rows.sizes), rows.labels)
        sizes = {name: size for name, size in rows.sizes.items() if name not in gone}
        position = np.zeros(len(rows), np.intp)
        for name, size in sizes.items():
            position = position * size + rows.index[name]
        flat, owner = np.unique(position, return_inverse=True)
        cells = Cells(sizes, rows.labels.drop_dims(gone, errors="ignore"), flat)
        return cls(cells, owner, np.ones(len(rows), bool))

    def only(self, rows: Flags) -> "Pools":
        """The same pools, in which only these rows count."""
        return replace(self, member=self.member & rows)

    def __len__(self) -> int:
        return len(self.cells)

    @cached_property
    def sizes(self) -> Ints:
        return self.count(self.member)

    @cached_property
    def _slots(self) -> Ints:
        """The rows of each pool as (pool, member), padded with -1."""
        rows = np.flatnonzero(self.member)
        slots = np.full((len(self), self.sizes.max(initial=1)), -1)
        filled = np.arange(slots.shape[1]) < self.sizes[:, None]
        slots[filled] = rows[np.argsort(self.owner[rows], kind="stable")]
        return slots

    def __iter__(self) -> Iterator[Ints]:
        """The rows of each pool in turn."""
        for slots, size in zip(self._slots, self.sizes, strict=True):
            yield slots[:size]

    def take(self, values: NDArray[Any]) -> Floats:
        """One value a row, as (pool, member) padded with NaN."""
        return np.where(self._slots >= 0, values[self._slots], np.nan)

    def count(self, flags: Flags) -> Ints:
        return np.bincount(self.owner[flags & self.member], minlength=len(self))

    def any(self, flags: Flags) -> Flags:
        return self.count(flags) > 0

    def least(self, values: NDArray[Any]) -> Floats:
        """Each pool's least value that is not NaN."""
        return np.asarray(np.fmin.reduce(self.take(values), axis=1))

    def most(self, values: NDArray[Any]) -> Floats:
        return np.asarray(np.fmax.reduce(self.take(values), axis=1))

    def mean(self, values: Floats) -> Floats:
        """The mean of the values that are not NaN."""
        count = self.count(~np.isnan(values))
        return np.asarray(np.nansum(self.take(values), axis=1) / np.where(count > 0, count, np.nan))

    def sd(self, values: Floats) -> Floats:
        """The sample SD of the values that are not NaN; NaN if one is infinite."""
        count = self.count(~np.isnan(values))
        mean = self.mean(values)
        finite = np.isfinite(mean)
        squares = np.nansum((self.take(values) - np.where(finite, mean, np.nan)[:, None]) ** 2, axis=1)
        return np.asarray(np.sqrt(squares / np.where((count > 1) & finite, count - 1, np.nan)))


def codes(*labels: NDArray[Any]) -> Ints:
    """A small number for each row, which is the same for two rows if all their labels are."""
    combined = np.zeros(len(labels[0]), np.intp)
    for values in labels:
        own, distinct = pd.factorize(values, use_na_sentinel=False)
        combined = pd.factorize(combined * len(distinct) + own)[0]
    return combined


def distinct_within(sets: Ints, values: NDArray[Any]) -> Ints:
    """For each row, how many different values the rows of its set hold."""
    first_of_its_kind = ~pd.Index(codes(sets, values)).duplicated()
    return np.bincount(sets[first_of_its_kind], minlength=sets.max(initial=0) + 1)[sets]
