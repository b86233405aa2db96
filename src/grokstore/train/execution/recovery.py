"""Store what a killed command, or a failed commit, left in snapshots."""

from grokstore.errors import GrokstoreError
from grokstore.store.disk.transaction import snapshots, work_folder
from grokstore.store.label_conflicts import refuse_conflicts
from grokstore.store.store import Store
from grokstore.train.execution.display import Display
from grokstore.train.execution.snapshots import DamagedSnapshot, TrajectoryClaim
from grokstore.train.planning.commit import commit_trace


def recover(store: Store, claim: TrajectoryClaim, display: Display) -> None:
    """Store the snapshot of a claimed trajectory, if it has one."""
    try:
        snapshot = claim.load()
    except DamagedSnapshot as error:
        display.say(str(error))
        return
    if snapshot is None:
        return
    # The store may have been replaced since. Its labels then stay as they are, and it gains only the trace.
    groups = store.records.groups()
    cells = [cell for cell in snapshot.cells if cell.labels.group in groups]
    try:
        refuse_conflicts(cells, store.records.index())
    except GrokstoreError:
        cells = []
    commit_trace(store, snapshot.trajectory, snapshot.trace, cells, snapshot.protocols)
    claim.discard()
    display.say(f"{snapshot.cells[0].labels}: recovered up to epoch {snapshot.trace.epoch:,}")


def recover_all(store: Store, display: Display) -> None:
    for trajectory_id in snapshots(store.path):
        if claim := TrajectoryClaim.take(work_folder(store.path), trajectory_id, patience=0.1):
            try:
                recover(store, claim, display)
            finally:
                claim.release()
