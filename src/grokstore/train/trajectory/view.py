"""Cut one group's run out of a trace, which holds the evaluations of every group that shares it."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from grokstore.runs import METRICS, History, Run, Trace, metric_names
from grokstore.study import Cell, Config, Protocol, Status

_TRAIN_ACC, _TEST_ACC, _TRAIN_LOSS, ENTROPY = (
    METRICS.index(name) for name in ("train_acc", "test_acc", "train_loss", "attention_entropy")
)


@dataclass(frozen=True)
class View:
    """The status, evaluations and checkpoint epochs of a trace under one protocol."""

    status: Status
    history: History
    checkpoints: list[int]

    @property
    def finished(self) -> bool:
        return self.status is not Status.UNFINISHED


def defers_entropy(config: Config) -> bool:
    """Whether the command may measure a pause's attention entropy. It never runs the user's code."""
    return config.model == "transformer" and not config.own_code and not config.has_own_data


def trace_columns(metric: str, values: Mapping[str, float]) -> dict[str, float]:
    """A group's further metric as columns of a trace. The first says that it was measured, even as NaN."""
    return {f"{metric}|": 1.0} | {f"{metric}|{name}": value for name, value in values.items()}


def ends(protocol: Protocol, history: History) -> NDArray[np.bool_]:
    """For each evaluation, whether a run under this protocol would end there."""
    values = history.values
    ended: NDArray[np.bool_] = np.isnan(values[:, _TRAIN_LOSS]) | (history.epochs == protocol.horizon)
    if (level := protocol.stop_accuracy) is not None:
        ended |= (values[:, _TRAIN_ACC] > level) & (values[:, _TEST_ACC] > level)
    return ended


def view(trace: Trace, protocol: Protocol) -> View | None:
    """The run as it would be under this protocol alone. None if the trace lacks one of its records."""
    grid = np.array(protocol.evaluations(), dtype=np.int64)
    due = grid[grid < trace.epoch] if trace.diverged else grid[grid <= trace.epoch]
    whole = np.full(len(trace.history.epochs), True)
    for metric in protocol.metrics:
        whole &= (trace.history[f"{metric}|"] == 1) | np.isnan(trace.history["train_loss"])
    recorded = np.isin(due, trace.history.epochs[whole])
    epochs = due if recorded.all() else due[: recorded.argmin()]
    parts = {column: column.partition("|") for column in trace.history.names}
    further = {
        name: column for column, (metric, _, name) in parts.items() if name and metric in protocol.metrics
    }
    names = metric_names(further)
    columns = [trace.history.names.index(further.get(name, name)) for name in names]
    values = trace.history.values[np.searchsorted(trace.history.epochs, epochs)].take(columns, axis=1)

    if (last := np.flatnonzero(ends(protocol, History(epochs, values)))).size:
        epochs, values = epochs[: last[0] + 1], values[: last[0] + 1]
        if np.isnan(values[-1, _TRAIN_LOSS]):
            status = Status.DIVERGED
        else:
            status = Status.COMPLETE if epochs[-1] == protocol.horizon else Status.STOPPED
    elif not recorded.all():
        return None
    elif trace.diverged:
        status = Status.DIVERGED
        epochs = np.append(epochs, trace.epoch)
        values = np.vstack([values, np.full(len(names), np.nan)])
    else:
        status = Status.UNFINISHED

    history = History(epochs, values, names)
    kept = {epoch for epoch in protocol.checkpoints if epoch <= history.last_epoch}
    if status is not Status.UNFINISHED or history.last_epoch in trace.checkpoints:
        kept.add(history.last_epoch)
    if not kept <= set(trace.checkpoints):
        return None
    values[~np.isin(epochs, list(kept)), ENTROPY] = np.nan
    return View(status, history, sorted(kept))


def cut(trace: Trace, cell: Cell, seen: View) -> Run:
    """The run to store for a cell, with its own copy of the history and checkpoints."""
    segments = [part for part in trace.provenance["segments"] if part["from_epoch"] < seen.history.last_epoch]
    environment = {key: value for key, value in segments[0].items() if key != "from_epoch"}
    seconds = trace.provenance["seconds"] * seen.history.last_epoch / trace.epoch
    return Run(
        labels=cell.labels,
        trajectory_id=trace.trajectory_id,
        settings=cell.config.model_dump(mode="json"),
        protocol=cell.protocol.settings(),
        status=seen.status,
        history=seen.history,
        checkpoints={epoch: trace.checkpoints[epoch] for epoch in seen.checkpoints},
        provenance=environment | {"resumed_with": segments[1:]},
        seconds=round(seconds, 3),
    )
