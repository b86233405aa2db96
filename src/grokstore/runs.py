"""The values that training yields and the store takes. Neither side knows more of the other."""

import math
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from enum import StrEnum
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from grokstore.study import Labels, Status

METRICS = (
    "train_acc",
    "test_acc",
    "train_loss",
    "test_loss",
    "weight_norm",
    "effective_dim",
    "fve_top5",
    "attention_entropy",
)
"""The metrics that every history has a column for. They are part of the file format, and never change."""

FRACTIONS = ("train_acc", "test_acc", "fve_top5")

Arrays = dict[str, NDArray[Any]]
"""Named arrays: the weights of a model, or the state of its optimiser."""


class Origin(StrEnum):
    """Where a run came from."""

    TRAINED = "trained"  # by grokstore
    LOGGED = "logged"  # by `Store.log_run`
    IMPORTED = "imported"  # from a file, or by `Store.add_history`

    @classmethod
    def of(cls, settings: Mapping[str, Any], provenance: Mapping[str, Any]) -> "Origin":
        return cls.TRAINED if settings else cls(provenance.get("origin", cls.IMPORTED))


def metric_names(names: Iterable[str]) -> tuple[str, ...]:
    """The columns of a history that has these metrics: `METRICS`, and then the others, sorted."""
    return (*METRICS, *sorted(set(names).difference(METRICS)))


_SPLIT = "(train|training|test|val|valid|validation|eval)"
_MAIN_LOSS = re.compile(f"loss|{_SPLIT}[ _/.-]?loss|loss[ _/.-]?{_SPLIT}", re.IGNORECASE)


def is_main_loss(metric: str) -> bool:
    """Whether a metric is a train or test loss: `loss` and `val/loss` are, and `best_val_loss` is not."""
    return _MAIN_LOSS.fullmatch(metric) is not None


class LossEnd(NamedTuple):
    """How a loss ends so far, which is all that the rule for divergence needs of it."""

    last: int = 0  # the latest epoch at which it was logged
    interval: int = 0  # the epochs between that and the one before
    broken_from: int | None = None  # the first epoch since which no value was finite

    def after(self, epoch: int, value: float) -> "LossEnd":
        """With one more logged value."""
        interval = epoch - self.last or self.interval
        if math.isfinite(value):
            return LossEnd(epoch, interval, None)
        return LossEnd(epoch, interval, epoch if self.broken_from is None else self.broken_from)

    @classmethod
    def of(cls, values: Mapping[int, float]) -> "LossEnd":
        """From the values that were logged, by epoch. Here NaN is a logged value, and not a gap."""
        end = cls()
        for epoch in sorted(values):
            end = end.after(epoch, values[epoch])
        return end


def divergence(losses: Iterable[LossEnd], last_epoch: int) -> int | None:
    """The epoch from which a train or test loss stays not finite to the run's end, or None.

    A loss that recovers is no divergence. Nor is one that is no longer logged: one whose last value lies
    further from the run's end than from the value before it.
    """
    epochs = [
        loss.broken_from
        for loss in losses
        if loss.broken_from is not None and last_epoch - loss.last <= loss.interval
    ]
    return min(epochs, default=None)


@dataclass(frozen=True, eq=False)
class History:
    """A run's evaluations."""

    epochs: NDArray[np.int64]  # (evaluation,), strictly increasing
    values: NDArray[np.float64]  # (evaluation, metric); NaN where not measured
    names: tuple[str, ...] = METRICS  # as `metric_names` orders them

    @classmethod
    def of(cls, rows: Mapping[int, Mapping[str, float]]) -> "History":
        """From the metrics of each epoch."""
        epochs = sorted(rows)
        names = metric_names(name for row in rows.values() for name in row)
        values = np.array([[rows[epoch].get(name, np.nan) for name in names] for epoch in epochs], np.float64)
        return cls(np.array(epochs, np.int64), values.reshape(-1, len(names)), names)

    @classmethod
    def unstarted(cls) -> "History":
        """What is stored for a run that has no evaluation yet: a row at epoch 0 without values."""
        return cls.of({0: {}})

    @property
    def value_count(self) -> int:
        """How many values were measured, over all metrics and epochs."""
        return int(np.count_nonzero(~np.isnan(self.values)))

    def __getitem__(self, metric: str) -> NDArray[np.float64]:
        """A metric's column, which is all NaN if the run never measured it."""
        if metric not in self.names:
            return np.full(len(self.epochs), np.nan)
        return self.values[:, self.names.index(metric)]

    @property
    def further_names(self) -> tuple[str, ...]:
        """The metrics beyond `METRICS`."""
        return self.names[len(METRICS) :]

    @property
    def last_epoch(self) -> int:
        return int(self.epochs[-1]) if len(self.epochs) else 0

    def rows(self, which: NDArray[Any] | slice) -> "History":
        return History(self.epochs[which], self.values[which], self.names)

    def having(self, metrics: Iterable[str]) -> "History":
        """The history with columns for `METRICS` and these, and no others."""
        if (names := metric_names(metrics)) == self.names:
            return self
        return History(self.epochs, np.column_stack([self[name] for name in names]), names)

    def updated(self, later: "History") -> "History":
        """The evaluations of both. Where both have a value, it is the later one."""
        names = metric_names([*self.names, *later.names])
        epochs = np.union1d(self.epochs, later.epochs)
        values = np.full((len(epochs), len(names)), np.nan)
        for part in (self.having(names), later.having(names)):
            at = epochs.searchsorted(part.epochs)
            values[at] = np.where(np.isnan(part.values), values[at], part.values)
        return History(epochs, values, names)

    def contains(self, other: "History") -> bool:
        """Whether this history has every value of the other."""
        return self.updated(other).value_count == self.value_count and self.first_difference(other) is None

    def first_difference(self, other: "History") -> int | None:
        """The first epoch at which both histories measured a metric and got different values."""
        epochs, here, there = np.intersect1d(self.epochs, other.epochs, return_indices=True)
        ours = self.values[here]
        theirs = other.having(self.names).values[there]
        differs = ((ours != theirs) & ~np.isnan(ours) & ~np.isnan(theirs)).any(axis=1)
        return int(epochs[differs][0]) if differs.any() else None


@dataclass(frozen=True, eq=False)
class Run:
    """One cell, whole. It refers to no other record, so nothing stored later can change it."""

    labels: Labels
    trajectory_id: str
    settings: Mapping[str, Any]  # a Config as JSON values; empty unless grokstore trained it
    protocol: Mapping[str, Any]  # a Protocol as JSON values; a history from elsewhere has "horizon" alone
    status: Status
    history: History  # never empty, and may go past the horizon; a last row of NaN only marks the end
    checkpoints: Mapping[int, Arrays] = field(default_factory=dict)
    provenance: Mapping[str, Any] = field(default_factory=dict)  # JSON values, shown in the manifest
    horizon_inferred: bool = False  # the horizon is only a log's last step
    params: Mapping[str, Any] = field(default_factory=dict)  # the user's own settings, as JSON values
    seconds: float | None = None  # of training. No part's hash covers it, so equal runs have equal hashes
    diverged_at: int | None = None  # where a diverged run diverged, if that is before its last epoch

    @property
    def origin(self) -> Origin:
        return Origin.of(self.settings, self.provenance)


@dataclass(frozen=True, eq=False)
class Trace:
    """One copy of a trajectory as far as it was trained: what cells are cut from, and what resumes.

    It holds every evaluation and checkpoint that any group of its study would take. A store may have
    several copies of a trajectory, and they are never spliced.
    """

    trajectory_id: str
    copy: str  # drawn at epoch 0; of two traces with the same copy, the one further along replaces the other
    epoch: int  # updates made, which may be past the last evaluation
    diverged: bool
    history: History
    checkpoints: Mapping[int, Arrays]
    state: Mapping[str, NDArray[Any]] | None  # weights and Adam moments; None once nothing can want more
    provenance: Mapping[str, Any]
