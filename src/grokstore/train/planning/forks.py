"""Keep the state at a fork in the store, and see that a seed's arms all leave from the same one."""

from collections.abc import Sequence
from dataclasses import replace

from grokstore.errors import GrokstoreError
from grokstore.runs import Origin, Trace
from grokstore.store.schema.hashes import BRANCH_HASHES, arrays_hash
from grokstore.store.store import Store
from grokstore.study import Cell
from grokstore.train.planning.families import Fork
from grokstore.train.trajectory.trace import FORK_PREFIX


def commit_fork(store: Store, trace: Trace, fork: Fork, arms: Sequence[Cell]) -> None:
    """Store a copy of a trace that stands at a fork, for these arms to start from."""
    assert trace.state is not None
    with store.transaction():
        _require_one_beginning(store, trace, arms)
        copy = FORK_PREFIX + arrays_hash(trace.state)[:16]
        store.records.put_trace(replace(trace, trajectory_id=fork.parent_id, copy=copy))


def branch_hashes(trace: Trace, cell: Cell, last_epoch: int) -> dict[str, str]:
    """The hash of the parent's weights at each branch that a cell has got past."""
    passed = [epoch for epoch in cell.config.branch_epochs if epoch < last_epoch]
    return {
        str(epoch): arrays_hash(trace.checkpoints[epoch]) for epoch in passed if epoch in trace.checkpoints
    }


def _require_one_beginning(store: Store, trace: Trace, arms: Sequence[Cell]) -> None:
    """Refuse weights at a fork that differ from those which the stored arms started from.

    A beginning that was trained again, on another machine or engine, is not the stored arms'.
    """
    stored = store.records.index(cell.labels.run_id for cell in arms)
    for run_id, run in stored.items():
        if (
            run.origin != Origin.TRAINED
            or run.last_epoch <= trace.epoch
            or trace.epoch not in trace.checkpoints
        ):
            continue
        theirs = store.manifest(run_id).get(BRANCH_HASHES, {}).get(str(trace.epoch))
        if theirs in (None, arrays_hash(trace.checkpoints[trace.epoch])):
            return  # and the other stored arms have been held to this one
        raise GrokstoreError(
            f"{run.labels} branched at epoch {trace.epoch:,} from weights that the store no longer has, and "
            "training that beginning again here gave others. New arms would not share it. Use the store, or "
            "the machine and engine, that trained it, or drop this seed's arms and train them all here."
        )
