"""The cube's variables along `epoch`: the metrics, and the record of when they were measured."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from grokstore.runs import History, metric_names
from grokstore.sparse.lazy import Index, Points, Shape
from grokstore.sparse.placement import Placement

PREVIOUS_EPOCH = "previous_epoch"


@dataclass(frozen=True, eq=False)
class Metric:
    """Builds a selection from one metric."""

    cells: Placement
    histories: Sequence[History]
    epochs: NDArray[np.int64]  # the cube's axis
    name: str

    def column(self, history: History) -> NDArray[np.float64]:
        """The variable's value at each of a run's evaluations."""
        return history[self.name]

    def __call__(self, keys: Sequence[Index], shape: Shape) -> NDArray[Any]:
        out = np.full(shape, np.nan)
        for run, view, where, (epoch,) in self.cells.pieces(keys, out):
            history = self.histories[run]
            wanted = self.epochs[epoch]
            at = history.epochs[:-1].searchsorted(wanted)
            view[where] = np.where(history.epochs[at] == wanted, self.column(history)[at], np.nan)
        return out

    def has_all_columns(self, keys: Sequence[Index], axis: int, labels: NDArray[Any]) -> bool:
        """Whether one axis of a selection, and no other, picks every epoch, each under its own label."""
        *run_keys, epoch_key = keys
        return (
            epoch_key.size == epoch_key.shape[axis] == len(self.epochs)
            and all(key.shape[axis] == 1 for key in run_keys)
            and np.array_equal(self.epochs[epoch_key.ravel()], labels)
        )

    def skips_values(self, keys: Sequence[Index], labels: NDArray[Any]) -> bool:
        """Whether a selection of (run, epoch) has relabelled its epochs, or lacks a value before its last."""
        *run_keys, epoch_key = keys
        picked = self.epochs[epoch_key.ravel()]
        if not np.array_equal(picked, labels):
            return True
        skipped = np.setdiff1d(self.epochs[self.epochs < picked.max(initial=0)], picked)
        runs = np.unique(self.cells.runs(run_keys))
        histories = [self.histories[run] for run in runs[runs >= 0].tolist()]
        return any(np.isin(run.epochs[~np.isnan(self.column(run))], skipped).any() for run in histories)

    def points(self, keys: Sequence[Index], shape: Shape, labels: NDArray[Any]) -> Points | None:
        """The measured values of a selection of (run, epoch), straight from the histories.

        None unless its last axis picks the epochs, which still have these labels, and the other picks the
        runs.
        """
        *run_keys, epoch_key = keys
        picks_epochs = epoch_key.size == shape[-1] == epoch_key.shape[-1]
        if not picks_epochs or any(key.shape[-1] != 1 for key in run_keys):
            return None
        if not np.array_equal(self.epochs[epoch_key.ravel()], labels):
            return None
        runs = np.broadcast_to(self.cells.runs(run_keys), (*shape[:-1], 1)).ravel()
        rows: NDArray[Any] = np.flatnonzero(runs >= 0)
        rows = rows.astype(np.int16 if len(runs) < 2**15 else np.int32)  # there is one for every value
        if not len(rows):
            return None
        histories = [self.histories[run] for run in runs[rows].tolist()]
        points = Points(
            np.repeat(rows, [len(history.epochs) for history in histories]),
            np.concatenate([history.epochs for history in histories], dtype=np.float64),
            np.concatenate([self.column(history) for history in histories]),
        )
        shown = ~np.isnan(points.value)
        if len(labels) < len(self.epochs):
            shown &= np.isin(points.epoch.astype(np.int64), labels.astype(np.int64))
        return points.only(shown)


class PreviousEpoch(Metric):
    """The epoch of the evaluation before each, and -inf at a run's first. Statistics check a cube by it.

    With a `name`, only the evaluations that measured that metric count.
    """

    def column(self, history: History) -> NDArray[np.float64]:
        previous = np.full(len(history.epochs), -np.inf)
        if not self.name:
            previous[1:] = history.epochs[:-1]
            return previous
        measured = ~np.isnan(history[self.name])
        previous[np.flatnonzero(measured)[1:]] = history.epochs[measured][:-1]
        return np.where(measured, previous, np.nan)


def on_own_grids(histories: Sequence[History], diverged_at: Sequence[float]) -> list[str]:
    """The metrics that some run measured at some of its evaluations, but not at all before it diverged."""
    names: set[str] = set()
    for history, end in zip(histories, diverged_at, strict=True):
        gaps = np.isnan(history.values if np.isnan(end) else history.values[history.epochs < end])
        if gaps.any():
            names.update(history.names[column] for column in np.flatnonzero(gaps.any(0) & ~gaps.all(0)))
    return sorted(names)


def history_variables(
    cells: Placement, histories: Sequence[History], epochs: NDArray[np.int64], diverged_at: Sequence[float]
) -> dict[str, Metric]:
    """The source of each variable along `epoch`, by its name."""
    names = metric_names(name for columns in {history.names for history in histories} for name in columns)
    sources = {name: Metric(cells, histories, epochs, name) for name in names}
    sources[PREVIOUS_EPOCH] = PreviousEpoch(cells, histories, epochs, "")
    for name in on_own_grids(histories, diverged_at):
        sources[f"{PREVIOUS_EPOCH}_{name}"] = PreviousEpoch(cells, histories, epochs, name)
    return sources
