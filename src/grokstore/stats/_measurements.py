"""One metric's values in all the runs of a cube, and how far each run was watched."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from grokstore.stats._arguments import Direction, Flags, Floats, Ints, check_choice, is_loss, quoted
from grokstore.stats._reading import read_metric, same_places
from grokstore.stats._runs import Runs

FRACTIONS = ("train_acc", "test_acc", "fve_top5")
_ROUNDING = 1e-6


@dataclass(frozen=True, eq=False)
class Measurements:
    """One metric's evaluations, in order of run and then of epoch."""

    runs: Runs
    name: str
    run: Ints  # (evaluation,)
    epoch: Floats
    value: NDArray[np.floating[Any]]
    below: bool  # a crossing is a fall below the threshold, and the best value is the lowest
    shown_to: Floats  # (run,), the epoch after which the selection hides the run; infinite if it does not

    @classmethod
    def of(cls, runs: Runs, variable: str, direction: Direction = None) -> "Measurements":
        """Read a metric. What a run logged from its divergence on is left out."""
        if direction is not None:
            check_choice("direction", direction, "above", "below")
        if variable not in runs.metrics:
            raise ValueError(f"the cube has no metric {variable!r}; choose among {quoted(runs.metrics)}")
        points, shown_to = read_metric(runs, variable)
        if np.isfinite(runs.diverged_at).any():
            points = points.only(points.epoch < runs.diverged_at[points.run])
        if runs.first_read is None:
            runs.first_read = points
        elif same_places(points, runs.first_read):  # metrics on one grid share its arrays, to save memory
            points = runs.first_read._replace(value=points.value)
        below = is_loss(variable) if direction is None else direction == "below"
        series = cls(runs, variable, points.run, points.epoch, points.value, below, shown_to)
        if variable in FRACTIONS:
            series.require_fractions()
        return series

    def require_fractions(self) -> None:
        least = self.value.min(initial=0)
        most = self.value.max(initial=0)
        if least < -_ROUNDING or most > 1 + _ROUNDING:
            raise ValueError(
                f"{self.name} must be a fraction from 0 to 1, but reaches {most if most > 1 else least:g}; "
                "divide percentages by 100, and leave NaN where nothing was measured"
            )

    @property
    def direction(self) -> str:
        return "below" if self.below else "above"

    @cached_property
    def _edges(self) -> Ints:
        return np.searchsorted(self.run, np.arange(len(self.runs) + 1, dtype=self.run.dtype))

    def epochs_of(self, run: int) -> Floats:
        """The epochs at which one run measured the metric."""
        return self.epoch[self._edges[run] : self._edges[run + 1]]

    def position(self, mask: Flags | None = None, *, last: bool = False) -> Ints:
        """The index of each run's first or last evaluation under the mask, or -1."""
        places = None if mask is None or mask.all() else np.flatnonzero(mask)
        edges = self._edges if places is None else places.searchsorted(self._edges)
        found = edges[1:] > edges[:-1]
        at = edges[1:][found] - 1 if last else edges[:-1][found]
        position = np.full(len(self.runs), -1)
        position[found] = at if places is None else places[at]
        return position

    def epoch_at(self, position: Ints, offset: int = 0) -> Floats:
        """For each run, the epoch so many evaluations from that index; NaN if it has none there."""
        moved = position + offset
        inside = (position >= 0) & (self._edges[:-1] <= moved) & (moved < self._edges[1:])
        return _picked(self.epoch, np.where(inside, moved, -1))

    def first(self, values: NDArray[Any], mask: Flags | None = None) -> Floats:
        """For each run, the value at its first evaluation under the mask; NaN if it has none."""
        return _picked(values, self.position(mask))

    def last(self, values: NDArray[Any], mask: Flags | None = None) -> Floats:
        return _picked(values, self.position(mask, last=True))

    def count(self, mask: Flags) -> Ints:
        """For each run, how many of its evaluations lie under the mask."""
        return np.bincount(self.run[mask], minlength=len(self.runs))

    def best(self, mask: Flags) -> Floats:
        """For each run, the highest value under the mask, or the lowest if it crosses by falling."""
        best = np.full(len(self.runs), np.nan)
        measured = np.diff(self._edges) > 0
        values = self.value if mask.all() else np.where(mask, self.value, np.nan)
        best[measured] = (np.fmin if self.below else np.fmax).reduceat(values, self._edges[:-1][measured])
        return best

    def spread(self, values: NDArray[Any]) -> NDArray[Any]:
        """One value for each run, repeated at each of its evaluations. Equal values are not copied."""
        if len(values) and (values == values[0]).all():
            return np.broadcast_to(values[0], len(self.run))
        return np.repeat(values, np.diff(self._edges))

    def through(self, limit: Floats) -> Flags:
        """The evaluations up to each run's limit."""
        return np.asarray(self.epoch <= self.spread(limit))

    @cached_property
    def diverged(self) -> Flags:
        """The runs that diverged within the selection."""
        return np.isfinite(self.runs.diverged_at) & (self.runs.diverged_at <= self.shown_to)

    def diverged_by(self, limit: Floats) -> Flags:
        return self.diverged & (self.runs.diverged_at <= limit)

    @cached_property
    def stopped(self) -> Flags:
        """The runs that stopped early, within the selection."""
        return np.asarray((self.runs.status == "stopped") & np.isinf(self.shown_to))

    @cached_property
    def watched(self) -> Floats:
        """The epoch to which each run's state is known; NaN if it never measured the metric.

        A diverged run stays below any threshold to its horizon. A complete one is known to its horizon if
        its next evaluation would have come no earlier.
        """
        runs = self.runs
        last = self.position(last=True)
        last_seen = self.epoch_at(last)
        next_due = 2 * last_seen - self.epoch_at(last, -1)
        complete = (runs.status == "complete") & (runs.last_epoch + 1 >= runs.horizon)
        watched_through = complete & np.isinf(self.shown_to) & (next_due >= runs.horizon)
        watched = np.where(watched_through, np.fmax(last_seen, runs.horizon), last_seen)
        cut = np.isfinite(self.shown_to)
        selection_end = self.shown_to[cut].max() if cut.any() else np.inf
        broken_to = np.minimum(runs.horizon, selection_end)
        return np.where(self.diverged, np.maximum(runs.diverged_at, broken_to), watched)

    @cached_property
    def starts_late(self) -> Flags:
        """The runs whose first evaluation comes later than one step of their grid."""
        first = self.position()
        start = self.epoch_at(first)
        step = self.epoch_at(first, 1) - start
        # A run with a single evaluation shows no step, so those of the others stand in.
        step = np.where(np.isnan(step), np.fmax.reduce(step, initial=0), step)
        return start > step + 1

    def ended(self, limit: Floats, may_close: Flags) -> Flags:
        """The runs of which more training would show nothing new up to the limit.

        A complete log without a horizon has ended as if it stopped early, where it `may_close`: where it
        crossed, and the limit is only the end of a longer log.
        """
        runs = self.runs
        closed = may_close & runs.inferred & (runs.status == "complete") & np.isinf(self.shown_to)
        return np.asarray((self.watched >= limit) | self.stopped | closed | self.diverged)


def _picked(values: NDArray[Any], position: Ints) -> Floats:
    """The values at these indices, and NaN at -1."""
    picked = np.full(len(position), np.nan)
    picked[position >= 0] = values[position[position >= 0]]
    return picked
