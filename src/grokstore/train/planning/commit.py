"""Hand trained results to the store."""

from collections.abc import Iterable
from dataclasses import replace

import numpy as np

from grokstore.runs import Origin, Run, Trace
from grokstore.store.label_conflicts import refuse_conflicts
from grokstore.store.repository import RunInfo
from grokstore.store.schema.hashes import BRANCH_HASHES
from grokstore.store.schema.settings import protocol_difference
from grokstore.store.store import Store
from grokstore.study import Cell, Group, Protocol, Status, Trajectory
from grokstore.train.planning.forks import branch_hashes
from grokstore.train.planning.plan import Plan
from grokstore.train.trajectory.trace import trimmed
from grokstore.train.trajectory.view import ENTROPY, View, beginning, cut, defers_entropy, view


def commit_cells(store: Store, sources: list[tuple[Cell, Trace]], *, final: bool = False) -> list[Run]:
    """Cut each cell's run from its trace and store it, unless the store has as much of it.

    A `final` trace has its last entropy measured, and so replaces an unfinished run of equal length too.
    """
    runs = []
    with store.transaction():
        index = store.records.index()
        # Since these cells were planned, another command may have given their group its own protocol.
        refuse_conflicts([cell for cell, _ in sources], index, shorter=True)
        for cell, trace in sources:
            seen = view(trace, cell.protocol) or beginning(trace, cell.protocol)
            stored = index.get(cell.labels.run_id)
            if stored and not _takes_over(seen, stored, cell.protocol, final=final):
                continue
            run = cut(trace, cell, seen)
            if hashes := branch_hashes(trace, cell, seen.history.last_epoch):
                run = replace(run, provenance={**run.provenance, BRANCH_HASHES: hashes})
            if stored and stored.outdated(cell.protocol):
                store.records.replace_run(run)
            else:
                store.records.put_run(run)
            runs.append(run)
            _remember_protocol(store, cell)
    return runs


def _takes_over(seen: View, stored: RunInfo, protocol: Protocol, *, final: bool) -> bool:
    """Whether a trace now has more of a cell than the store. A finished run gives way only to a whole one."""
    if stored.origin != Origin.TRAINED or stored.satisfies(protocol):
        return False
    if stored.outdated(protocol) and stored.status != Status.UNFINISHED:
        return seen.finished
    gain = seen.history.last_epoch - stored.last_epoch
    return seen.finished or gain > 0 or (final and gain == 0)


def _remember_protocol(store: Store, cell: Cell) -> None:
    """Make the store's definition of a group follow this cell's protocol.

    The first run to be stored settles a group's protocol, whichever command defined the group last.
    """
    if text := store.records.groups().get(cell.labels.group):
        group = Group.model_validate_json(text)
        if protocol_difference(group.protocol.settings(), cell.protocol.settings()):
            settled = group.model_copy(update={"protocol": cell.protocol})
            store.records.put_groups({group.name: settled.model_dump_json()})


def commit_trace(
    store: Store, trajectory: Trajectory, trace: Trace, cells: list[Cell], protocols: Iterable[Protocol]
) -> list[Run]:
    """Store a trace and its cells in one commit."""
    trace = trimmed(_with_entropy(trace, trajectory), protocols)
    with store.transaction():
        runs = commit_cells(store, [(cell, trace) for cell in cells], final=True)
        store.records.put_trace(trace)
    return runs


def commit_untrained(store: Store, plan: Plan) -> None:
    """Store what a plan's cells have without any training, in one commit."""
    if not (plan.covered or plan.outlived or plan.begun):
        return
    with store.transaction():
        for cell in plan.outlived:
            run = store.records.get_run(cell.labels.run_id)
            store.records.put_run(replace(run, protocol=cell.protocol.settings()))
        commit_cells(store, [*plan.covered, *plan.begun])


def _with_entropy(trace: Trace, trajectory: Trajectory) -> Trace:
    """Measure the provisional checkpoint, which the loop skips because the next evaluation replaces it."""
    epoch = trace.provenance["provisional"]
    if epoch is None or not defers_entropy(trajectory.config.at(epoch)):
        return trace
    row = trace.history.epochs == epoch
    if not np.isnan(trace.history.values[row, ENTROPY]).all():
        return trace
    from grokstore.train.trajectory.entropy import attention_entropy  # loads torch

    values = trace.history.values.copy()
    values[row, ENTROPY] = attention_entropy(trajectory.at(epoch), trace.checkpoints[epoch])
    return replace(trace, history=replace(trace.history, values=values))
