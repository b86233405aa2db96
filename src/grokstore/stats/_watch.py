"""A metric held against a threshold: where each run crosses it."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import xarray as xr
from numpy.typing import ArrayLike

from grokstore.stats._arguments import (
    Direction,
    Flags,
    Floats,
    Ints,
    is_accuracy,
    is_loss,
    numbers,
    one_number,
    over_horizons,
    stack,
)
from grokstore.stats._measurements import FRACTIONS, Measurements
from grokstore.stats._runs import Runs

DEFAULT_THRESHOLD = 0.95


@dataclass(frozen=True, eq=False)
class Watch:
    """The evaluations of a metric, and the threshold that each run must pass."""

    series: Measurements
    threshold: Floats  # (run,)

    @classmethod
    def of(cls, series: Measurements, threshold: float | None, direction: Direction = None) -> "Watch":
        """Check that crossings of this threshold can be read. None stands for each group's own."""
        runs = series.runs
        if threshold is not None:
            levels = np.full(len(runs), one_number("threshold", threshold))
        elif series.name == "test_acc":
            levels = runs.field("group_threshold", np.nan).astype(np.float64)
            levels = np.nan_to_num(levels, nan=DEFAULT_THRESHOLD)
        else:
            levels = np.full(len(runs), DEFAULT_THRESHOLD)
        watch = cls(series, levels)
        if series.name in ("train_acc", "test_acc") and threshold is not None and not 0 <= threshold <= 1:
            raise ValueError(
                f"threshold {threshold:g} is outside 0 to 1; accuracies are fractions, so write 95% as 0.95"
            )
        if is_accuracy(series.name) and (levels <= 1).any():
            series.require_fractions()
        direction_known = direction or series.name in FRACTIONS or is_accuracy(series.name)
        if not direction_known and not is_loss(series.name) and watch.at_once.any():
            raise ValueError(
                f"{series.name} starts above {levels[0]:g} in some runs, which would cross at once; check "
                'the threshold, and say which way it should go with direction="above" or "below"'
            )
        return watch

    @classmethod
    def read(cls, runs: Runs, variable: str, threshold: float | None, direction: Direction = None) -> "Watch":
        return cls.of(Measurements.of(runs, variable, direction), threshold, direction)

    @property
    def runs(self) -> Runs:
        return self.series.runs

    @cached_property
    def past(self) -> Flags:
        """The evaluations strictly past the threshold, which is compared in the precision of the values."""
        value = self.series.value
        level = self.series.spread(self.threshold.astype(value.dtype))
        return np.asarray(value < level if self.series.below else value > level)

    @cached_property
    def _position(self) -> Ints:
        return self.series.position(self.past)

    @cached_property
    def first_past(self) -> Floats:
        """The first epoch past the threshold, even after the horizon; NaN if none was seen."""
        return self.series.epoch_at(self._position)

    @cached_property
    def epoch_before(self) -> Floats:
        """The epoch of the evaluation before that, or 0."""
        return np.nan_to_num(self.series.epoch_at(self._position, -1))

    @cached_property
    def at_once(self) -> Flags:
        """The runs that are past the threshold at their first evaluation."""
        return np.asarray(self.series.first(self.past) == 1)

    @cached_property
    def late(self) -> Flags:
        """The runs whose history starts late and past the threshold, so that their crossing was not seen."""
        return self.at_once & self.series.starts_late

    @cached_property
    def crossed(self) -> Flags:
        """The runs that were past the threshold by their own horizon."""
        return self.first_past <= self.runs.horizon

    @cached_property
    def crossing(self) -> Floats:
        """The epoch of each run's crossing by its own horizon; NaN if none was seen."""
        return np.where(self.crossed & ~self.late, self.first_past, np.nan)

    def label(self, result: xr.Dataset, threshold: float | None) -> xr.Dataset:
        """Record the threshold in a result: one number, or one for each group if they differ."""
        levels = np.unique(self.threshold).tolist() or [DEFAULT_THRESHOLD if threshold is None else threshold]
        if len(levels) == 1:
            return result.assign_coords(threshold=float(levels[0])).assign_attrs(threshold=float(levels[0]))
        if "group" in result.dims:
            by_group = np.full(result.sizes["group"], np.nan)
            by_group[self.runs.cells.index["group"]] = self.threshold
            result = result.assign_coords(threshold=("group", by_group))
        return result.assign_attrs(threshold=levels)


def over_thresholds(
    series: Measurements,
    threshold: ArrayLike | None,
    direction: Direction,
    compute: Callable[[Watch], xr.Dataset],
) -> xr.Dataset:
    """The result at one threshold, or the results at several along a `threshold` dimension."""
    values = None if threshold is None else numbers("threshold", threshold)
    if values is None or not values.ndim:
        level = None if values is None else float(values)
        watch = Watch.of(series, level, direction)
        result = watch.label(compute(watch), level)
    else:
        results = [compute(Watch.of(series, level, direction)) for level in values.tolist()]
        result = stack("threshold", values, results).assign_attrs(threshold=values.tolist())
    return result.assign_attrs(variable=series.name, direction=series.direction)


def over_thresholds_and_horizons(
    series: Measurements,
    threshold: ArrayLike | None,
    direction: Direction,
    horizon: ArrayLike | None,
    compute: Callable[[Watch, float | None], xr.Dataset],
) -> xr.Dataset:
    """The results at each threshold and horizon. A list of either becomes a dimension."""

    def at_threshold(watch: Watch) -> xr.Dataset:
        return over_horizons(horizon, lambda limit: compute(watch, limit))

    return over_thresholds(series, threshold, direction, at_threshold)
