"""Runs that are matched by seed and partition across configs, and the mean of a contrast between them."""

from collections.abc import Hashable
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal

import numpy as np
import xarray as xr
from numpy.typing import NDArray

from grokstore.stats._arguments import Dims, Flags, Labelled, check_choice, quoted, reduced
from grokstore.stats._brackets import Brackets
from grokstore.stats._crossed import (
    Designs,
    bootstrap_ends,
    bounded_columns,
    mean_columns,
    sign_flip_column,
)
from grokstore.stats._grids import UNLIKE_GRIDS, unlike_grids
from grokstore.stats._notes import Notes, joined, note_where
from grokstore.stats._pooled import Pooled
from grokstore.stats._times import Times

PairedInterval = Literal["bounded", "bootstrap", "welch"]
MIN_CROSSINGS = 10


def pair(source: Labelled, a: Hashable, b: Hashable, along: str) -> Labelled:
    """The two sides of a matched comparison, in this order."""
    if along not in source.dims:
        raise ValueError(
            f"cannot compare along {along!r}; choose among the dimensions {quoted(source.dims)}, or make a "
            "setting one with by_settings"
        )
    labels = source[along].values.tolist()
    for label in (a, b):
        if label not in labels:
            raise ValueError(f"there is no {along} {label!r}; choose among {quoted(labels)}")
    if a == b:
        raise ValueError(f"both sides of the comparison are {a!r}; name two different values of {along}")
    return source.isel({along: [labels.index(a), labels.index(b)]})


def both_sides(values: xr.DataArray, along: str) -> tuple[xr.DataArray, xr.DataArray]:
    """The values of a and of b, without the coordinates that tell them apart."""
    values = values.drop_vars([name for name, coord in values.coords.items() if along in coord.dims])
    return values.isel({along: 0}, drop=True), values.isel({along: 1}, drop=True)


def full_design(present: xr.DataArray, dims: list[Hashable]) -> xr.DataArray:
    """The cells that should be filled: every combination of the labels that are used at all."""
    design = xr.ones_like(present) & present.any(dims)
    for dim in dims:
        design = design & present.any([other for other in dims if other != dim])
    return design


def too_few(crossings: xr.DataArray, runs: xr.DataArray) -> xr.DataArray:
    """Whether so few runs cross that the bootstrap and Welch's interval of restricted times fail."""
    return (crossings < MIN_CROSSINGS) & (2 * crossings < runs)


@dataclass(frozen=True, eq=False)
class Matched:
    """Runs that are matched across the dimension `along`, and repeated over `dims`."""

    pooled: Pooled
    along: str
    dims: list[Hashable]

    @classmethod
    def of(cls, times: Times, along: str, dim: Dims, horizon: float | None) -> "Matched":
        cells = times.cells
        dims = reduced(dim, [name for name in cells.sizes if name != along], cells.labels)
        pooled = Pooled.of(times, [along, *dims], horizon, apart=[cells.index[along]])
        if not pooled.pools.member.all():
            raise ValueError(
                "these pairs hold some runs twice, as when groups share a config; select one group"
            )
        return cls(pooled, along, dims)

    def grid(self, values: NDArray[Any]) -> xr.DataArray:
        """One value for each run, as a labelled array."""
        return self.pooled.times.cells.dataset({"values": values})["values"]

    def sides(self, values: NDArray[Any]) -> tuple[xr.DataArray, xr.DataArray]:
        return both_sides(self.grid(values), self.along)

    def difference_bounds(self, latest: NDArray[Any]) -> tuple[xr.DataArray, xr.DataArray]:
        """The least and the most that a's time less b's can be, given the latest that each time can be."""
        earliest_a, earliest_b = self.sides(self.brackets.earliest)
        latest_a, latest_b = self.sides(latest)
        return earliest_a - latest_b, latest_a - earliest_b

    @cached_property
    def design(self) -> xr.DataArray:
        present = self.grid(np.ones(len(self.pooled.brackets), bool))
        return full_design(present.any(self.along), self.dims)

    @cached_property
    def unlike(self) -> Flags:
        """The comparisons whose runs were evaluated on different grids."""
        return unlike_grids(self.pooled, list(self.pooled.pools), self.pooled.times.cells.index[self.along])

    @cached_property
    def brackets(self) -> Brackets:
        """The runs' brackets, with a time anywhere in its own where the grids differ."""
        return self.pooled.brackets.blurred(self.unlike[self.pooled.pools.owner])

    def context(self, incomplete: xr.DataArray, absent: str, notes: list[Notes]) -> xr.Dataset:
        """The horizon and the note of each comparison. Where it is `incomplete`, the note adds `absent`."""
        cells = self.pooled.pools.cells
        columns = self.pooled.context()
        del columns["independent"]
        columns["note"] = joined([*notes, note_where(cells.gather(incomplete), absent)])
        return cells.dataset(columns)

    def time_notes(self) -> list[Notes]:
        return [*self.pooled.open_notes(), note_where(self.unlike, UNLIKE_GRIDS)]

    def mean(
        self,
        least: xr.DataArray,
        most: xr.DataArray,
        level: float,
        interval: PairedInterval,
        replicates: int,
        seed: int,
    ) -> xr.Dataset:
        """The mean of a contrast of restricted times, given the least and the most that each value can be."""
        check_choice("interval", interval, "bounded", "bootstrap", "welch")
        designs = Designs(least.notnull(), self.dims)
        lowest = designs.tables(least)
        highest = designs.tables(most)
        undecided = designs.any(least < most)
        settled = np.where(undecided[:, None, None], np.nan, lowest)
        horizons = self.pooled.pools.cells.dataset({"horizon": self.pooled.horizon})["horizon"]
        horizon = designs.cells.gather(horizons)
        columns = mean_columns(settled, level)
        columns["bootstrap_lo"], columns["bootstrap_hi"] = bootstrap_ends(settled, level, replicates, seed)
        columns |= bounded_columns(lowest, highest, -horizon, horizon, level)
        columns["lo"] = columns[f"{interval}_lo"]
        columns["hi"] = columns[f"{interval}_hi"]
        columns["p"] = sign_flip_column(settled)
        columns["estimate_min"] = np.nanmean(lowest, axis=(1, 2))
        columns["estimate_max"] = np.nanmean(highest, axis=(1, 2))
        result = designs.cells.dataset(columns)
        return result.assign_attrs(level=level, interval=interval, replicates=replicates, random_seed=seed)
