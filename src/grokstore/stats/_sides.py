"""The two sides of a comparison of independent samples, and its strata."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import xarray as xr
from numpy.typing import NDArray

from grokstore.sparse.cells import Cells
from grokstore.stats._arguments import REPEATS, Columns, Dims, Flags, Ints, dim_names, quoted, reduced
from grokstore.stats._grids import unlike_grids
from grokstore.stats._notes import Notes, note_where
from grokstore.stats._pooled import Pooled, repeats
from grokstore.stats._pools import Pools, codes, distinct_within
from grokstore.stats._settings import SIDE, in_use, label_name, own_name, setting_names, warn_of_confounders
from grokstore.stats._times import Times


def select_sides(source: xr.Dataset, a: Hashable, b: Hashable, along: str) -> xr.Dataset:
    """The part of the source that has the label `a` or `b`, with a coordinate that says which."""
    if along not in source.dims and (along not in source.coords or not source[along].ndim):
        choices = [*source.dims, *setting_names(source)]
        raise ValueError(f"cannot compare along {along!r}; choose among {quoted(choices)}")
    if a == b:
        raise ValueError(f"both sides of the comparison are {a!r}; name two different values of {along}")
    coord = source[along]
    labels = coord.values.ravel().tolist()
    side = np.full(len(labels), -1)
    for number, wanted in enumerate((a, b)):
        matches = np.array([label == wanted for label in labels], bool)
        if not matches.any() and along == "config":
            matches = np.array([own_name(label) == wanted for label in labels], bool)
        if not matches.any():
            raise ValueError(f"there is no {along} {wanted!r}; choose among {quoted(labels)}")
        if (side[matches] >= 0).any():
            raise ValueError(f"{a!r} and {b!r} name some of the same configs; give their whole labels")
        side[matches] = number
    if along == "config" and a not in labels and b not in labels:
        _check_like_with_like(labels, side)
    if coord.ndim > 1:
        raise ValueError(f"{along} varies along {quoted(coord.dims)}; compare along one of those instead")
    return source.assign_coords({SIDE: (coord.dims, side)}).isel({coord.dims[0]: np.flatnonzero(side >= 0)})


def _check_like_with_like(labels: list[Any], side: Ints) -> None:
    """Warn if two own names hide that their configs share no point of the sweep."""
    swept = [str(label).removeprefix(own_name(label)).strip(",") for label in labels]
    of_a = {point for point, number in zip(swept, side, strict=True) if number == 0}
    of_b = {point for point, number in zip(swept, side, strict=True) if number == 1}
    if of_a.isdisjoint(of_b):
        warn_of_confounders([min(of_a), min(of_b)])


@dataclass(frozen=True, eq=False)
class Sides:
    """The pooled runs of a source from `select_sides`."""

    pooled: Pooled
    side: Ints  # (row,), 0 for a and 1 for b
    stratum: Ints  # (row,)

    @classmethod
    def of(
        cls,
        times: Times,
        along: str,
        dim: Dims,
        horizon: float | None,
        within: str | Sequence[Hashable] | None = None,
        *,
        ranked: bool = False,
    ) -> "Sides":
        cells = times.cells
        labels = cells.labels
        strata = [] if within is None else dim_names(within)
        side = cells.gather(labels[SIDE])
        by_name = {name: _stratum_labels(cells, name, along) for name in strata}
        if "group" in by_name and repeats(times, side).any():
            del by_name["group"]  # groups that share runs are one sample, with each run once
        stratum = codes(np.zeros(len(cells), int), *by_name.values())
        # A seed that recurs in every partition ties those strata together, so they count as one sample.
        apart = [side, *(values for name, values in by_name.items() if name != "partition")]
        used = {*labels[SIDE].dims}
        for name in strata:
            used.update(labels[name].dims if name in labels.coords else [name])
        repeated = reduced(dim, list(cells.sizes), labels)
        pooled = Pooled.of(times, list({*used, *repeated}), horizon, apart=apart, ranked=ranked)
        sample = codes(pooled.pools.owner, side, stratum)
        _refuse_mixed_samples(cells, sample, [name for name in repeated if name not in used])
        if along in setting_names(labels):
            warn_of_confounders(_differing_settings(cells, codes(pooled.pools.owner, stratum), along))
        return cls(pooled, side, stratum)

    @cached_property
    def a(self) -> Pools:
        return self.pooled.pools.only(self.side == 0)

    @cached_property
    def b(self) -> Pools:
        return self.pooled.pools.only(self.side == 1)

    @property
    def both(self) -> Flags:
        """The pools that have runs on both sides."""
        return (self.a.sizes > 0) & (self.b.sizes > 0)

    @cached_property
    def unlike(self) -> Flags:
        """The pools in which runs of one stratum were evaluated on different grids."""
        pools = self.pooled.pools
        sets = [
            rows[self.stratum[rows] == number] for rows in pools for number in np.unique(self.stratum[rows])
        ]
        unlike = np.zeros(len(pools), bool)
        owners = np.array([pools.owner[rows[0]] for rows in sets], int)
        unlike[owners[unlike_grids(self.pooled, sets, self.side)]] = True
        return unlike & self.both

    def context(self) -> Columns:
        return {"runs_a": self.a.sizes, "runs_b": self.b.sizes, **self.pooled.context()}

    def notes(self) -> list[Notes]:
        return [note_where(~self.both, "one side has no run"), *self.pooled.notes()]


def _stratum_labels(cells: Cells, name: Hashable, along: str) -> NDArray[Any]:
    values = cells.label(name)
    if values is None or name == along:
        choices = [choice for choice in (*cells.sizes, *setting_names(cells.labels)) if choice != along]
        raise ValueError(f"cannot stratify by {name!r}; choose among {quoted(choices)}")
    if name == "config" and along in setting_names(cells.labels):
        return np.array([own_name(label) for label in values], object)
    return values


def _varies(sets: Ints, values: NDArray[Any] | None) -> bool:
    return values is not None and bool((distinct_within(sets, values) > 1).any())


def _differing_settings(cells: Cells, sets: Ints, but: Hashable = None) -> list[Hashable]:
    """The settings that are not the same throughout some set of rows."""
    differing = []
    for name in setting_names(cells.labels):
        values = cells.label(name)
        if name == but or values is None:
            continue
        used = in_use(name, values)
        if used.any() and _varies(sets[used], values[used]):
            differing.append(name)
    return differing


def _refuse_mixed_samples(cells: Cells, sample: Ints, repeated: list[Hashable]) -> None:
    """Refuse a side of a comparison whose runs are not all repeats of one experiment."""
    varying = [name for name in repeated if name != "group" and _varies(sample, cells.index[name])]
    # Runs may repeat along a dimension of any name, but only along one besides seeds and partitions.
    mixed = [name for name in varying if name not in REPEATS] if len(varying) > 1 else []
    if _varies(sample, cells.label("depth")):
        mixed = ["depth"]
    if _varies(sample, cells.label(label_name(cells.labels))):
        mixed = _differing_settings(cells, sample) or ["config"]
    if mixed:
        raise ValueError(
            f"a side of this comparison would pool runs that differ in {quoted(mixed)}, which changes their "
            f"times; stratify, as in compare(..., within={mixed[0]!r}), or select one value"
        )
