"""A group's one horizon, and each log's status under it."""

from collections.abc import Mapping
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from grokstore.exchange.importing.stored_group import StoredGroup, file_hash
from grokstore.exchange.logs import Log
from grokstore.runs import History, Run
from grokstore.study import Labels, Status, paper

_ASKED = "from --horizon"


class Horizon(NamedTuple):
    step: int
    inferred: bool
    origin: str


def group_horizon(asked: int | None, logs: Mapping[Labels, Log], group: StoredGroup) -> Horizon:
    """What the user or their study says. Else the horizon that the group had, unless a log goes past it."""
    if asked is not None:
        return Horizon(int(asked), False, _ASKED)
    if group.planned and group.planned != paper().groups.get(group.name):
        return Horizon(group.planned.protocol.horizon, False, "the group's")
    stated = [run.protocol["horizon"] for run in group.runs.values() if not run.horizon_inferred]
    if group.planned and not stated:
        stated = [group.planned.protocol.horizon]
    lengths = [run.protocol["horizon"] for run in group.runs.values() if run.horizon_inferred]
    lengths += [length(log) for labels, log in logs.items() if not _keeps_its_horizon(labels, log, group)]
    if stated and max(stated) >= max(lengths, default=0):
        return Horizon(max(stated), False, "the group's")
    return Horizon(max(lengths), True, "inferred from the group's longest log; --horizon sets it")


def _keeps_its_horizon(labels: Labels, log: Log, group: StoredGroup) -> bool:
    """Whether a log is stored with a stated horizon, and has not grown past that since."""
    stored = group.runs.get(labels)
    if stored is None or stored.horizon_inferred:
        return False
    return not stored.last_epoch <= stored.protocol["horizon"] < length(log)


def own_horizon(labels: Labels, log: Log, of_group: Horizon, group: StoredGroup) -> Horizon:
    if of_group.origin != _ASKED and _keeps_its_horizon(labels, log, group):
        return Horizon(group.runs[labels].protocol["horizon"], False, "as when it was last imported")
    return of_group


def length(log: Log) -> int:
    """The step to which a log shows how well its run generalises.

    That is its last step, unless the test accuracy ends much earlier, as when a loss is logged by batch
    and the accuracy by epoch.
    """
    evaluated = log.history.epochs[~np.isnan(log.history["test_acc"])]
    if len(evaluated) < 2 or log.diverged_at is not None:
        return log.last_step
    next_evaluation = evaluated[-1] + np.diff(evaluated).max()
    return log.last_step if log.last_step <= next_evaluation else int(evaluated[-1])


def status(history: History, last_step: int, horizon: int, threshold: float) -> Status:
    """The status of a run that has not diverged.

    One that ends early above the threshold counts as stopped on purpose.
    """
    # Keras and Lightning count from 0, so that the last of 20 steps is 19.
    counts_from_one = history.epochs[:2].tolist() == [1, 2]
    if last_step >= horizon or (last_step == horizon - 1 and not counts_from_one):
        return Status.COMPLETE
    accuracies = history["test_acc"][~np.isnan(history["test_acc"])]
    return Status.STOPPED if len(accuracies) and accuracies[-1] > threshold else Status.UNFINISHED


def restated(group: StoredGroup, horizon: Horizon) -> list[Run]:
    """Earlier imports without a horizon, where the group's new one changes their status.

    So logs give the same store whether they are imported together or one by one.
    """
    runs = []
    for run in group.imported.values():
        if not (file_hash(run) and run.horizon_inferred and run.status == Status.COMPLETE):
            continue
        last_step = max(run.history.last_epoch, run.protocol["horizon"])
        if (now := status(run.history, last_step, horizon.step, group.threshold)) != Status.COMPLETE:
            early_stop = {"early_stop": True} if now == Status.STOPPED else {}
            runs.append(replace(run, status=now, protocol={**run.protocol, **early_stop}))
    return runs
