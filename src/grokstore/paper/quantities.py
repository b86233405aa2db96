"""The results beyond a row's summary, which both the tables and the comparison show."""

import math
from collections.abc import Hashable, Mapping
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import xarray as xr

from grokstore import stats
from grokstore.paper.runs import CROSSING, HORIZON, MAIN, PaperRuns
from grokstore.report.render import notation
from grokstore.report.rows.summary import Row
from grokstore.study import paper

LOGGED = ("test_acc", "effective_dim", "attention_entropy", "fve_top5")
"""Measures that a history has, so that a slim store or a log can give them without weights."""


@dataclass(frozen=True)
class Sample:
    """The runs for which a value is known. For a yes or no, the mean is a share."""

    count: int = 0
    mean: float = math.nan
    sd: float = math.nan

    @classmethod
    def of(cls, values: xr.DataArray) -> "Sample":
        known = values.values[~np.isnan(values.values)]
        if not known.size:
            return cls()
        return cls(known.size, float(known.mean()), float(known.std(ddof=1)) if known.size > 1 else math.nan)

    @property
    def yes(self) -> int:
        return round(self.mean * self.count) if self.count else 0

    def fraction(self, runs: int) -> str:
        if not self.count:
            return notation.UNKNOWN
        unknown = f"{runs - self.count} {notation.UNKNOWN}" if self.count < runs else ""
        return notation.remarked(f"{self.yes}/{self.count}", unknown)


def scalars(result: xr.Dataset) -> dict[Hashable, float]:
    """The variables that are one number."""
    return {
        name: float(values)
        for name, values in result.data_vars.items()
        if not values.ndim and values.dtype.kind in "biuf"
    }


class PaperQuantities(PaperRuns):
    """The paper's measures of a store's runs. Each is computed once, and is empty without its runs."""

    def sample(self, values: xr.Dataset | None, name: str, row: Row) -> Sample:
        """One variable of a result over runs, within one row."""
        if values is None or name not in values or not self.runs(row):
            return Sample()
        return Sample.of(values[name].sel(config=row.config, depth=row.depth))

    @cached_property
    def persistence(self) -> xr.Dataset | None:
        """`stats.persistence` for each run of the group partitions, with the kind of each relapse."""
        if (cube := self.cube("partitions")) is None:
            return None
        result = stats.persistence(cube, horizon=HORIZON, **CROSSING)
        relapsed = result["relapsed"] == 1
        persistent = result["persistent"]
        train = _at(cube, "train_acc", HORIZON)
        train = train.where(train.notnull() | (cube["status"] != "diverged"), 0)
        fits = (train == 1).where(train.notnull())
        return result.assign(
            relapsed_test_only=result["test_only"].where(relapsed),
            relapsed_with_train_drop=1 - result["test_only"].where(relapsed),
            below_but_fits=fits.where(persistent == 0, 1 - persistent),
        )

    @cached_property
    def advantages(self) -> Mapping[int, xr.Dataset]:
        return {
            depth: stats.paired_advantage(cube, *MAIN, horizon=HORIZON, **CROSSING)
            for depth, cube in self._depths.items()
        }

    @cached_property
    def endpoints(self) -> Mapping[int, xr.Dataset]:
        return {
            depth: stats.matched_endpoints(cube, *MAIN, horizon=HORIZON, **CROSSING)
            for depth, cube in self._depths.items()
        }

    @cached_property
    def _depths(self) -> Mapping[int, xr.Dataset]:
        cubes = {depth: self.pair("partitions", depth) for depth in paper().groups["partitions"].depths}
        return {depth: cube for depth, cube in cubes.items() if cube is not None}

    def within_partition(self, depth: int, partition: int) -> Sample:
        """The paired advantages of one partition."""
        result = self.advantages.get(depth)
        if result is None or partition not in result.indexes["partition"]:
            return Sample()
        there = scalars(result.sel(partition=partition))
        return Sample(int(there["pairs_by_partition"]), there["by_partition"])

    def ratio(self, rest: str) -> float:
        """The conditional epoch without projection over that with it, for settings such as "C0T0W1"."""
        cube = self.cube("factorial")
        labels = (f"N0{rest}", f"N1{rest}")
        if cube is None or not all(self.runs(Row("factorial", label)) for label in labels):
            return math.nan
        return float(
            stats.conditional_ratio(cube.sel(depth=1), *labels, horizon=HORIZON, **CROSSING)["ratio"]
        )

    @cached_property
    def representation(self) -> xr.Dataset | None:
        """The geometry of each run of the group representation at epoch 50,000, and at no other."""
        if (cube := self.cube("representation")) is None:
            return None
        geometry = self._geometry("representation", cube, xr.DataArray(HORIZON))
        final = stats.accuracy(cube, horizon=HORIZON)["final"]
        return geometry.assign(test_acc=final.where(cube["status"] == "diverged", geometry["test_acc"]))

    @cached_property
    def endpoint(self) -> xr.Dataset | None:
        """The geometry of each finished run of the group endpoint, at its last epoch."""
        if (cube := self.cube("endpoint")) is None:
            return None
        final = stats.accuracy(cube, horizon=HORIZON)["final"]
        end = cube["last_epoch"].clip(max=HORIZON).where(final.notnull() & (cube["status"] != "diverged"))
        return self._geometry("endpoint", cube, end).assign(test_acc=final, end=end)

    def _geometry(self, group: str, cube: xr.Dataset, epoch: xr.DataArray) -> xr.Dataset:
        """Each run's measures at its epoch: from its token table if that is stored, else from its history."""
        result = xr.Dataset({name: _at(cube, name, epoch) for name in LOGGED})
        runs = [run for config in MAIN for run in self.runs(Row(group, config))]
        weights = self.cube_of(runs, embeddings=True).sel(group=group)
        if not epoch.ndim:
            weights = weights.isel(checkpoint=(weights["checkpoint"] == epoch).values)
        if not weights.sizes["checkpoint"]:
            return result
        reference = paper().configs["sphere-fourier"].frequencies
        tables = stats.geometry(
            weights.drop_vars(["test_acc", "attention_entropy"]), "last", frequencies=reference
        )
        tables = tables.where(tables["checkpoint_epoch"] == epoch).reset_coords(drop=True)
        return tables.assign({name: tables.get(name, result[name]).fillna(result[name]) for name in LOGGED})

    @cached_property
    def _dimensions(self) -> xr.Dataset | None:
        if (cube := self.cube("representation")) is None:
            return None
        ages = list(paper().groups["representation"].protocol.checkpoints)
        logged = cube[["effective_dim"]].isel(epoch=cube.indexes["epoch"].isin(ages))
        return logged.compute().reindex(epoch=ages).where(cube["present"])

    @cached_property
    def _dimension_differences(self) -> xr.Dataset | None:
        if self._dimensions is None or self.pair("representation") is None:
            return None
        values = self._dimensions["effective_dim"].squeeze(["partition", "depth"])
        return stats.matched_difference(values, *MAIN[::-1])

    def dimension(self, row: Row, epoch: int) -> Sample:
        """The effective dimensionality in the group representation, at one of its checkpoints."""
        values = self._dimensions
        return self.sample(None if values is None else values.sel(epoch=epoch), "effective_dim", row)

    def dimension_difference(self, epoch: int) -> Sample:
        """Sphere+Fourier less the baseline, seed by seed."""
        if self._dimension_differences is None:
            return Sample()
        result = scalars(self._dimension_differences.sel(epoch=epoch))
        return Sample(int(result["pairs"]), result["estimate"], result["sd"])


def _at(cube: xr.Dataset, name: str, epoch: int | xr.DataArray) -> xr.DataArray:
    """A metric at exactly this epoch, which may differ between runs. NaN where it was not measured then."""
    epochs = cube["epoch"].values
    wanted = xr.DataArray(epoch)
    position = epochs[:-1].searchsorted(wanted.values)
    values = cube[name].variable.isel(epoch=xr.Variable(wanted.dims, position)).compute()
    return (
        cube["present"]
        .copy(data=values.transpose(*cube["present"].dims).values)
        .where(cube["present"] & (wanted == xr.Variable(wanted.dims, epochs[position])))
    )
