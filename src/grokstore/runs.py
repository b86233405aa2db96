"""The values that training yields and the store takes. Neither side knows more of the other."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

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

Arrays = dict[str, NDArray[Any]]
"""Named arrays: the weights of a model, or the state of its optimiser."""


@dataclass(frozen=True, eq=False)
class History:
    """A run's evaluations."""

    epochs: NDArray[np.int64]  # (evaluation,), strictly increasing
    values: NDArray[np.float64]  # (evaluation, metric), in the order of METRICS; NaN where not measured

    def __getitem__(self, metric: str) -> NDArray[np.float64]:
        return self.values[:, METRICS.index(metric)]

    @property
    def last_epoch(self) -> int:
        return int(self.epochs[-1]) if len(self.epochs) else 0

    def first_difference(self, other: "History") -> int | None:
        """The first epoch at which both histories measured a metric and got different values."""
        epochs, here, there = np.intersect1d(self.epochs, other.epochs, return_indices=True)
        ours, theirs = self.values[here], other.values[there]
        differs = ((ours != theirs) & ~np.isnan(ours) & ~np.isnan(theirs)).any(axis=1)
        return int(epochs[differs][0]) if differs.any() else None


@dataclass(frozen=True, eq=False)
class Run:
    """One cell, whole. It refers to no other record, so nothing stored later can change it."""

    labels: Labels
    trajectory_id: str
    settings: Mapping[str, Any]  # a Config as JSON values; empty for a history from elsewhere
    protocol: Mapping[str, Any]  # a Protocol as JSON values; a history from elsewhere has "horizon" alone
    status: Status
    history: History  # never empty; a diverged run's last row is the epoch at which it diverged, all NaN
    checkpoints: Mapping[int, Arrays] = field(default_factory=dict)
    provenance: Mapping[str, Any] = field(default_factory=dict)  # JSON values, shown in the manifest
    horizon_inferred: bool = False  # the horizon is only a log's last step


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
