"""The runs that a cube holds, and what was seen of each. Every statistic on a cube starts here."""

import operator
from dataclasses import dataclass
from functools import cached_property, reduce
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from numpy.typing import ArrayLike, NDArray

from grokstore.stats._arguments import Flags, Floats, Ints, listing, numbers, warn
from grokstore.stats._sparse import BLOCK, Cells, Pools

EARLY_STOP_ACCURACY = 0.99
ACCURACIES = ("train_acc", "test_acc")
PER_RUN = ("present", "status", "last_epoch", "horizon")


def _as_cube(curves: xr.Dataset) -> xr.Dataset:
    """Bare histories as a cube. A run ends at its last value, and was meant to reach the last epoch."""
    histories = [array for array in curves.data_vars.values() if "epoch" in array.dims]
    if not histories:
        return curves
    measured = reduce(operator.or_, (array.notnull() for array in histories))
    last = curves["epoch"].where(measured).reduce(np.fmax.reduce, "epoch", initial=np.nan)
    return curves.assign(
        present=last.notnull(), status="", last_epoch=last, horizon=last.max(), horizon_inferred=True
    )


class Runs:
    """The present cells of a cube, of any selection from it, or of a Dataset of bare histories."""

    def __init__(self, cube: xr.Dataset) -> None:
        needed = (*PER_RUN, "epoch")
        if isinstance(cube, xr.Dataset) and cube.variables.keys() & needed == {"epoch"}:
            cube = _as_cube(cube)
        absent = [name for name in needed if not isinstance(cube, xr.Dataset) or name not in cube.variables]
        if absent:
            raise ValueError(
                f"expected a cube, but this has no {listing(absent)}; pass the Dataset from store.cube() or "
                "a selection of it, not one variable or a reduction; or a Dataset that holds only metrics, "
                "along a coordinate 'epoch'"
            )
        if "epoch" not in cube.dims:
            epoch = [cube["epoch"].item()]
            cube = cube.drop_vars("epoch").assign_coords(epoch=epoch)
        elif not cube.indexes["epoch"].is_monotonic_increasing:
            cube = cube.sortby("epoch")
        self.cube = cube
        self.epochs: Floats = cube["epoch"].values.astype(np.float64)
        present = cube["present"]
        if present.dtype != bool:  # `where` turns flags into floats, and can spread them along epoch
            present = present == 1
        self.cells = Cells.where(present.any("epoch") if "epoch" in present.dims else present)
        self.horizon: Floats = self.field("horizon").astype(np.float64)
        self.last_epoch: Floats = self.field("last_epoch").astype(np.float64)
        self.status = self.field("status")
        self.inferred: Flags = self.field("horizon_inferred", False) == 1

        end = np.full(len(self), self.epochs.max(initial=-1))
        if "epoch" in present.dims:
            end = np.where(self.cells.gather(present), self.epochs, -1).max(axis=1, initial=-1)
        # The epoch axis of an uncut cube ends with its longest history, which limits nothing.
        self.shown_to: Floats = end if (self.last_epoch > end).any() else np.full(len(self), np.inf)
        self.diverged: Flags = (self.status == "diverged") & (self.last_epoch <= self.shown_to)

    def __len__(self) -> int:
        return len(self.cells)

    def field(self, name: str, default: Any = None) -> NDArray[Any]:
        """A variable that has one value a run."""
        if name not in self.cube.variables:
            return np.full(len(self), default)
        values = self.cells.gather(self.cube[name])
        if values.ndim == 1:
            return values
        return values[np.arange(len(self)), pd.notna(values).argmax(axis=1)] if len(self) else values.ravel()

    def horizons(self, pools: Pools, horizon: float | None) -> dict[str, NDArray[Any]]:
        return pools.horizons(horizon, self.horizon, self.inferred)

    def own_horizons(self, horizon: float | None) -> dict[str, NDArray[Any]]:
        """The horizon given, or else each run's own."""
        limit = self.horizon if horizon is None else np.full(len(self), horizon)
        return {"horizon": limit, "horizon_inferred": self.inferred & (horizon is None)}

    def series(self, variable: str) -> "Series":
        """The evaluations at which the variable was measured."""
        metrics = [
            name
            for name, array in self.cube.data_vars.items()
            if array.dtype.kind == "f" and set(array.dims) - {"epoch"} == set(self.cells.sizes)
            if name not in (*PER_RUN, "horizon_inferred", "early_stop")
        ]
        if variable not in metrics:
            raise ValueError(f"the cube has no metric {variable!r}; choose among {listing(metrics)}")
        array = self.cube[variable]
        step = max(1, BLOCK // max(1, len(self.epochs)))
        parts = []
        for start in range(0, max(1, len(self)), step):
            block = self.cells.gather(array, slice(start, start + step))
            block = block if "epoch" in array.dims else block[:, None]
            # Values that `fillna` or `ffill` put after the end of a run were never measured.
            trained = self.epochs <= self.last_epoch[start : start + step, None]
            run, column = np.nonzero(~np.isnan(block) & trained)
            parts.append((run + start, self.epochs[column], block[run, column]))
        return Series(self, variable, *map(np.concatenate, zip(*parts, strict=True)))

    def watch(self, variable: str, threshold: ArrayLike) -> "Series":
        """The variable's series, once it is known that crossings of these thresholds can be read from it."""
        series, thresholds = self.series(variable), numbers("threshold", threshold)
        if variable in ACCURACIES:
            if thresholds.min() < 0 or thresholds.max() > 1:
                raise ValueError(
                    f"threshold {thresholds.tolist()} is outside 0 to 1; accuracies are fractions, "
                    "so write 95% as 0.95"
                )
            early_stop = (self.status == "stopped") | (self.field("early_stop", False) == 1)
            if thresholds.max() > EARLY_STOP_ACCURACY and early_stop.any():
                warn(
                    f"threshold {thresholds.max():g} is above the early-stop level of {EARLY_STOP_ACCURACY}, "
                    "so runs are censored just when they are about to cross; use runs without early stopping"
                )
        if series.starts_late(thresholds.min()):
            warn(
                f"the start of some histories is not shown, so their {variable} may have crossed earlier; "
                "select epochs from the start of training, as in slice(None, 5000)"
            )
        return series


@dataclass(frozen=True, eq=False)
class Series:
    """One metric's measurements, in order of run and then of epoch."""

    runs: Runs
    name: str
    run: Ints  # (evaluation,)
    epoch: Floats
    value: NDArray[np.floating[Any]]

    def _pick(self, values: NDArray[Any], mask: Flags | None, last: bool) -> Floats:
        run, values = (self.run, values) if mask is None else (self.run[mask], values[mask])
        edges = np.searchsorted(run, np.arange(len(self.runs) + 1))
        found = edges[1:] > edges[:-1]
        picked = np.full(len(self.runs), np.nan)
        picked[found] = values[edges[1:][found] - 1 if last else edges[:-1][found]]
        return picked

    def first(self, values: NDArray[Any], mask: Flags | None = None) -> Floats:
        """For each run, the value at its first evaluation under the mask; NaN if it has none."""
        return self._pick(values, mask, last=False)

    def last(self, values: NDArray[Any], mask: Flags | None = None) -> Floats:
        return self._pick(values, mask, last=True)

    def count(self, mask: Flags) -> Ints:
        return np.bincount(self.run[mask], minlength=len(self.runs))

    def highest(self, mask: Flags) -> Floats:
        best = np.full(len(self.runs), -np.inf)
        np.maximum.at(best, self.run[mask], self.value[mask])
        return np.where(best > -np.inf, best, np.nan)

    def through(self, limit: Floats) -> Flags:
        """The evaluations up to each run's limit."""
        return self.epoch <= limit[self.run]

    @cached_property
    def watched(self) -> Floats:
        """The epoch to which each run's state is known. A diverged run stays below any threshold."""
        runs = self.runs
        forever = np.maximum(runs.last_epoch, np.minimum(runs.horizon, runs.shown_to))
        return np.where(runs.diverged, forever, self.last(self.epoch))

    def ended(self, limit: Floats) -> Flags:
        """The runs of which more training would show nothing new up to the limit."""
        stopped = (self.runs.status == "stopped") & (self.watched >= self.runs.last_epoch)
        return np.asarray((self.watched >= limit) | stopped | self.runs.diverged)

    def starts_late(self, threshold: float) -> bool:
        """Whether a run is first seen after its crossing, and later than its grid explains, or not at all."""
        start = self.first(self.epoch)
        step = np.nan_to_num(self.first(self.epoch, self.epoch > start[self.run]) - start)
        above = self.first(self.value > float(threshold)) == 1
        over = self.runs.last_epoch < self.runs.epochs.min(initial=np.inf)
        return bool((above & (start > step + 1)).any() or (over.any() and len(self.runs.epochs)))

    def crossing(self, threshold: float) -> Floats:
        """The first epoch strictly above the threshold; NaN if none was seen."""
        return self.first(self.epoch, self.value > threshold)

    def restricted(self, threshold: float, limit: Floats) -> Floats:
        """min(crossing, limit); NaN for a run that has neither crossed nor been watched so far."""
        crossing = self.crossing(threshold)
        return np.where((crossing <= limit) | (self.watched >= limit), np.fmin(crossing, limit), np.nan)
