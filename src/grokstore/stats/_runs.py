"""The runs that a cube holds, and what was seen of each. Every statistic on a cube starts here."""

import operator
from dataclasses import dataclass
from functools import cached_property, reduce
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from numpy.typing import ArrayLike, NDArray

from grokstore.stats._arguments import (
    Direction,
    Flags,
    Floats,
    Ints,
    chosen,
    is_accuracy,
    is_loss,
    listing,
    numbers,
    warn,
)
from grokstore.stats._sparse import Cells, Pools
from grokstore.stats._stored import LATE_START, Measured, read

EARLY_STOP_ACCURACY = 0.99
ACCURACIES = ("train_acc", "test_acc")
FRACTIONS = (*ACCURACIES, "fve_top5")
PER_RUN = ("present", "status", "last_epoch", "horizon")
_ROUNDING = 1e-6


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
        if cube["epoch"].dtype.kind not in "iuf" or not np.isfinite(cube["epoch"].values).all():
            raise ValueError("the coordinate 'epoch' must hold finite numbers; keep the stored epochs")
        if "epoch" not in cube.dims:
            if cube["epoch"].ndim:
                raise ValueError(
                    f"'epoch' is no longer a dimension, but varies along {listing(cube['epoch'].dims)}; undo "
                    "that, as with swap_dims or unstack, and convert the result instead"
                )
            epoch = [cube["epoch"].item()]
            cube = cube.drop_vars("epoch").assign_coords(epoch=epoch)
        elif (np.diff(cube["epoch"].values.astype(np.float64)) <= 0).any():
            cube = cube.sortby("epoch")
            if (np.diff(cube["epoch"].values) == 0).any():
                raise ValueError('some epochs appear twice; keep one of each, with drop_duplicates("epoch")')
        self.cube = cube
        self.epochs: Floats = cube["epoch"].values.astype(np.float64)
        present = cube["present"]
        if present.dtype != bool:  # `where` turns flags into floats, and can spread them along epoch
            present = present == 1
        self.cells = Cells.where(present.any("epoch") if "epoch" in present.dims else present)
        self._unmasked = self.cells.gather(present) if "epoch" in present.dims else None
        # Filling a masked cube can make a cell present, but leaves a number for its status.
        real = np.array([isinstance(status, str) for status in self.field("status")], bool)
        self.cells = self.cells.only(real)
        self._unmasked = None if self._unmasked is None else self._unmasked[real]
        self.horizon: Floats = self.field("horizon").astype(np.float64)
        self.last_epoch: Floats = self.field("last_epoch").astype(np.float64)
        self.status = self.field("status")
        self.inferred: Flags = self.field("horizon_inferred", False) == 1

        end = np.full(len(self), self.epochs.max(initial=-1))
        if self._unmasked is not None:
            end = np.where(self._unmasked, self.epochs, -1).max(axis=1, initial=-1)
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
        known = pd.notna(values) if self._unmasked is None else pd.notna(values) & self._unmasked
        return values[np.arange(len(self)), known.argmax(axis=1)] if len(self) else values.ravel()

    @cached_property
    def measured(self) -> Measured:
        """What each run measured, where the cube knows. To change `last_epoch` is to redefine the run."""
        link = self.cube["run_id"].attrs.get("linked") if "run_id" in self.cube.variables else None
        keys = zip(self.field("run_id"), self.field("trajectory_id"), strict=True)
        found = map(getattr(link, "histories", {}).get, keys)
        return Measured(
            [
                history if history and history.epochs[-1] == last else None
                for history, last in zip(found, self.last_epoch.tolist(), strict=True)
            ]
        )

    @cached_property
    def metrics(self) -> list[str]:
        return [
            str(name)
            for name, array in self.cube.data_vars.items()
            if array.dtype.kind == "f" and set(array.dims) - {"epoch"} == set(self.cells.sizes)
            if name not in (*PER_RUN, "horizon_inferred", "early_stop", "diverged_at")
        ]

    def series(self, variable: str, direction: Direction = None, *, whole: bool = True) -> "Measurements":
        """The evaluations at which the variable was measured. Unless `whole`, single ones may be missing."""
        if direction is not None:
            chosen("direction", direction, "above", "below")
        if variable not in self.metrics:
            raise ValueError(f"the cube has no metric {variable!r}; choose among {listing(self.metrics)}")
        points, shown_to, doubt = read(
            self.cube[variable], self.cells, self.epochs, self.last_epoch, self.measured
        )
        if variable in FRACTIONS:
            _require_fractions(variable, points.value)
        if doubt and whole:
            warn(doubt)
        below = is_loss(variable) if direction is None else direction == "below"
        return Measurements(self, variable, *points, below, np.minimum(self.shown_to, shown_to), bool(doubt))

    def watch(self, variable: str, threshold: ArrayLike, direction: Direction = None) -> "Measurements":
        """The variable's series, once it is known that crossings of these thresholds can be read from it."""
        thresholds = numbers("threshold", threshold)
        series = self.series(variable, direction)
        if variable in ACCURACIES:
            if thresholds.min() < 0 or thresholds.max() > 1:
                raise ValueError(
                    f"threshold {thresholds.tolist()} is outside 0 to 1; accuracies are fractions, "
                    "so write 95% as 0.95"
                )
            early_stop = (self.status == "stopped") | (self.field("early_stop", False) == 1)
            if thresholds.max() > EARLY_STOP_ACCURACY and early_stop.any() and not series.below:
                warn(
                    f"threshold {thresholds.max():g} is above the early-stop level of {EARLY_STOP_ACCURACY}, "
                    "so runs are censored just when they are about to cross; use runs without early stopping"
                )
        elif is_accuracy(variable) and thresholds.min() <= 1:
            _require_fractions(variable, series.value)
        easiest = float(thresholds.max() if series.below else thresholds.min())
        at_once = series.first(series.past(easiest)) == 1
        if not series.doubted and series.starts_late(at_once):
            warn(LATE_START.format(name=variable))
        if direction is None and at_once.any() and not (variable in FRACTIONS or is_accuracy(variable)):
            side = series.direction
            warn(
                f"{variable} starts {side} {easiest:g} in some runs, which therefore cross at once; check "
                f'the threshold, and say which way it should go with direction="above" or "below"'
            )
        if variable not in ACCURACIES and series.stopped_short(thresholds).any():
            warn(
                f"some runs stopped early, on their accuracy, before {variable} crossed, so they are "
                "censored when they may be about to; use runs without early stopping"
            )
        return series


def _require_fractions(name: str, values: NDArray[Any]) -> None:
    least, most = values.min(initial=0), values.max(initial=0)
    if least < -_ROUNDING or most > 1 + _ROUNDING:
        raise ValueError(
            f"{name} must be a fraction from 0 to 1, but reaches {most if most > 1 else least:g}; divide "
            "percentages by 100, and leave NaN where nothing was measured"
        )


@dataclass(frozen=True, eq=False)
class Measurements:
    """One metric's measurements, in order of run and then of epoch."""

    runs: Runs
    name: str
    run: Ints  # (evaluation,)
    epoch: Floats
    value: NDArray[np.floating[Any]]
    below: bool  # a crossing is a fall below the threshold, and the best value is the lowest
    shown_to: Floats  # (run,), the epoch at which the selection ends it
    doubted: bool  # something shows that these are not the measurements as they were made

    @property
    def direction(self) -> str:
        return "below" if self.below else "above"

    @cached_property
    def diverged(self) -> Flags:
        """The runs that diverged within the selection."""
        return np.asarray(self.runs.diverged & (self.runs.last_epoch <= self.shown_to))

    @cached_property
    def _edges(self) -> Ints:
        return np.searchsorted(self.run, np.arange(len(self.runs) + 1))

    def _position(self, mask: Flags | None, last: bool = False) -> Ints:
        """Where each run's first or last evaluation under the mask is, or -1."""
        places = None if mask is None else np.flatnonzero(mask)
        edges = self._edges if places is None else places.searchsorted(self._edges)
        found = edges[1:] > edges[:-1]
        at = edges[1:][found] - 1 if last else edges[:-1][found]
        position = np.full(len(self.runs), -1)
        position[found] = at if places is None else places[at]
        return position

    @staticmethod
    def _at(values: NDArray[Any], position: Ints) -> Floats:
        picked = np.full(len(position), np.nan)
        picked[position >= 0] = values[position[position >= 0]]
        return picked

    def first(self, values: NDArray[Any], mask: Flags | None = None) -> Floats:
        """For each run, the value at its first evaluation under the mask; NaN if it has none."""
        return self._at(values, self._position(mask))

    def last(self, values: NDArray[Any], mask: Flags | None = None) -> Floats:
        return self._at(values, self._position(mask, last=True))

    def count(self, mask: Flags) -> Ints:
        return np.bincount(self.run[mask], minlength=len(self.runs))

    def best(self, mask: Flags) -> Floats:
        """For each run, the highest value under the mask, or the lowest if it crosses by falling."""
        best, found = np.full(len(self.runs), np.nan), np.diff(self._edges) > 0
        values = np.where(mask, self.value, np.nan)
        best[found] = (np.fmin if self.below else np.fmax).reduceat(values, self._edges[:-1][found])
        return best

    def through(self, limit: Floats) -> Flags:
        """The evaluations up to each run's limit."""
        return self.epoch <= limit[self.run]

    @cached_property
    def watched(self) -> Floats:
        """The epoch to which each run's state is known. A diverged run stays below any threshold."""
        runs = self.runs
        forever = np.maximum(runs.last_epoch, np.minimum(runs.horizon, self.shown_to))
        return np.where(self.diverged, forever, self.last(self.epoch))

    @cached_property
    def seen_to_the_end(self) -> Flags:
        """The runs whose last evaluation of this metric is shown. Other metrics may go on after it."""
        runs = self.runs
        seen = self.watched >= runs.last_epoch
        if not self.doubted:
            for row in np.flatnonzero((self.watched < runs.last_epoch) & (self.shown_to >= runs.last_epoch)):
                history = runs.measured.histories[int(row)]
                seen[row] = history is not None and self.name in history.names
        return seen

    @cached_property
    def horizon(self) -> Floats:
        """Each run's horizon. Where that is only a log's end, this metric's last evaluation stands in."""
        runs = self.runs
        ends = runs.inferred & (runs.status == "complete") & (runs.horizon == runs.last_epoch)
        return np.where(ends & self.seen_to_the_end, self.watched, runs.horizon)

    def horizons(
        self, pools: Pools, horizon: float | None, crossing: Floats, *, to_the_end: bool = False
    ) -> dict[str, NDArray[Any]]:
        return pools.horizons(horizon, self.horizon, self.runs.inferred, crossing, to_the_end=to_the_end)

    def own_horizons(self, horizon: float | None) -> dict[str, NDArray[Any]]:
        """The horizon given, or else each run's own."""
        limit = self.horizon if horizon is None else np.full(len(self.runs), horizon)
        return {"horizon": limit, "horizon_inferred": self.runs.inferred & (horizon is None)}

    def cut_short(self, threshold: float) -> Flags:
        """The logs without a horizon that end uncrossed before another run crosses. They draw a warning."""
        crossing = self.crossing(threshold)
        latest = np.fmax.reduce(crossing, initial=-1)
        short = self.runs.inferred & np.isnan(crossing) & (self.horizon < latest) & ~self.diverged
        if short.any():
            warn(
                f"some logs have no horizon and end as early as {self.horizon[short].min():,.0f}, while "
                f"others cross as late as {latest:,.0f}, so they count as undecided; give a horizon"
            )
        return np.asarray(short)

    def ended(self, limit: Floats, inferred: Flags) -> Flags:
        """The runs of which more training would show nothing new up to the limit.

        Where that limit is `inferred` from the longest log, a shorter log has ended as if it had stopped.
        """
        runs = self.runs
        over = (runs.status == "stopped") | (inferred & runs.inferred & (runs.status == "complete"))
        return np.asarray((self.watched >= limit) | (over & self.seen_to_the_end) | self.diverged)

    def starts_late(self, among: Flags) -> bool:
        """Whether one of these runs is first seen later than its grid explains."""
        first = self._position(None)
        second = np.where(np.diff(self._edges) > 1, first + 1, first)
        start = self._at(self.epoch, first)
        return bool((among & (start > self._at(self.epoch, second) - start + 1)).any())

    def stopped_short(self, thresholds: Floats) -> Flags:
        """The runs that were seen to stop early without having crossed all of these thresholds."""
        hardest = float(thresholds.min() if self.below else thresholds.max())
        stopped = (self.runs.status == "stopped") & self.seen_to_the_end
        return np.asarray(stopped & np.isnan(self.crossing(hardest)))

    def past(self, threshold: float) -> Flags:
        """The evaluations strictly past the threshold."""
        return self.value < threshold if self.below else self.value > threshold

    def crossing(self, threshold: float) -> Floats:
        """The first epoch strictly past the threshold; NaN if none was seen."""
        return self.first(self.epoch, self.past(threshold))

    def resolution(self, threshold: float) -> Floats:
        """The epochs between each crossing and the evaluation before it, if any. NaN if none was seen."""
        at = self._position(self.past(threshold))
        return self._at(self.epoch, at) - self._at(self.epoch, np.where(at > self._edges[:-1], at - 1, at))

    def restricted(self, threshold: float, limit: Floats) -> Floats:
        """min(crossing, limit); NaN for a run that has neither crossed nor been watched so far."""
        crossing = self.crossing(threshold)
        return np.where((crossing <= limit) | (self.watched >= limit), np.fmin(crossing, limit), np.nan)
