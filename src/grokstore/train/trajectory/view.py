"""Cut one group's run out of a trace, which holds the evaluations of every group that shares it."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from grokstore.runs import METRICS, History, Run, Trace, metric_names
from grokstore.study import Cell, Config, Protocol, Status
from grokstore.train.trajectory.provenance import VOUCHED

BRANCH_EPOCH = "branch_epoch"  # in the provenance of a branch's trace
ENTROPY = METRICS.index("attention_entropy")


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


def ends(protocol: Protocol, history: History, branch_epoch: int | None) -> NDArray[np.bool_]:
    """For each evaluation, whether the protocol would end a run there. No run stops before its branch."""
    ended: NDArray[np.bool_] = np.isnan(history["train_loss"]) | (history.epochs == protocol.horizon)
    if (level := protocol.stop_accuracy) is not None:
        solved = (history["train_acc"] > level) & (history["test_acc"] > level)
        ended |= solved & (history.epochs > (branch_epoch or 0))
    return ended


def view(trace: Trace, protocol: Protocol) -> View | None:
    """The run as it would be under this protocol alone. None if the trace lacks one of its records."""
    history, whole = _recorded(trace, protocol)
    if (last := np.flatnonzero(ends(protocol, history, trace.provenance.get(BRANCH_EPOCH)))).size:
        history = history.rows(slice(last[0] + 1))
        if np.isnan(history["train_loss"][-1]):
            status = Status.DIVERGED
        else:
            status = Status.COMPLETE if history.last_epoch == protocol.horizon else Status.STOPPED
    elif not whole:
        return None
    elif trace.diverged:
        status = Status.DIVERGED
        history = history.updated(History.of({trace.epoch: {}}))
    else:
        status = Status.UNFINISHED

    kept = {epoch for epoch in protocol.checkpoints if epoch <= history.last_epoch}
    if status is not Status.UNFINISHED or history.last_epoch in trace.checkpoints:
        kept.add(history.last_epoch)
    return _view(status, history, kept) if kept <= set(trace.checkpoints) else None


def beginning(trace: Trace, protocol: Protocol) -> View:
    """An unfinished run, up to the first record that the protocol asks for and the trace lacks."""
    history, _ = _recorded(trace, protocol)
    missing = np.isin(history.epochs, list(set(protocol.checkpoints) - set(trace.checkpoints)))
    if (stops := np.flatnonzero(missing | ends(protocol, history, trace.provenance.get(BRANCH_EPOCH)))).size:
        history = history.rows(slice(stops[0]))
    kept = {epoch for epoch in protocol.checkpoints if epoch <= history.last_epoch}
    return _view(Status.UNFINISHED, history, kept)


def _view(status: Status, history: History, kept: set[int]) -> View:
    """A view with the `kept` checkpoints, and with attention entropy only at those."""
    values = history.values.copy()
    values[~np.isin(history.epochs, list(kept)), ENTROPY] = np.nan
    return View(status, History(history.epochs, values, history.names), sorted(kept))


def _recorded(trace: Trace, protocol: Protocol) -> tuple[History, bool]:
    """The protocol's evaluations up to the first that the trace lacks, and whether it lacks none so far."""
    grid = np.array(protocol.evaluations(), dtype=np.int64)
    due = grid[grid < trace.epoch] if trace.diverged else grid[grid <= trace.epoch]
    has_metrics = np.full(len(trace.history.epochs), True)
    for metric in protocol.metrics:
        has_metrics &= (trace.history[f"{metric}|"] == 1) | np.isnan(trace.history["train_loss"])
    recorded = np.isin(due, trace.history.epochs[has_metrics])
    epochs = due if recorded.all() else due[: recorded.argmin()]

    columns = {}  # of the trace, by their names in the run
    for position, column in enumerate(trace.history.names):
        metric, bar, name = column.partition("|")
        if not bar:
            columns[column] = position
        elif name and metric in protocol.metrics:
            columns[name] = position
    names = metric_names(columns)
    rows = trace.history.values[np.searchsorted(trace.history.epochs, epochs)]
    return History(epochs, rows.take([columns[name] for name in names], axis=1), names), bool(recorded.all())


def cut(trace: Trace, cell: Cell, seen: View) -> Run:
    """The run to store for a cell, with its own copy of the history and checkpoints."""
    last = seen.history.last_epoch
    first, *later = trace.provenance["segments"]
    provenance = {key: value for key, value in first.items() if key != "from_epoch"}
    provenance["resumed_with"] = [segment for segment in later if segment["from_epoch"] < last]
    if VOUCHED in trace.provenance:
        provenance[VOUCHED] = trace.provenance[VOUCHED]
    return Run(
        labels=cell.labels,
        trajectory_id=trace.trajectory_id,
        settings=cell.config.model_dump(mode="json"),
        protocol=cell.protocol.settings(),
        status=seen.status,
        history=seen.history if last else History.unstarted(),
        checkpoints={epoch: trace.checkpoints[epoch] for epoch in seen.checkpoints},
        provenance=provenance,
        seconds=round(trace.provenance["seconds"] * last / trace.epoch, 3),
    )
