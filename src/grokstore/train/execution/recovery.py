"""Store what a killed command, or a failed commit, left in snapshots."""

from grokstore.errors import GrokstoreError
from grokstore.store.disk.transaction import snapshots, work_folder
from grokstore.store.label_conflicts import refuse_conflicts
from grokstore.store.store import Store
from grokstore.train.execution.display import Display
from grokstore.train.execution.snapshots import Claim, DamagedSnapshot
from grokstore.train.planning.commit import commit_trace


def recover(store: Store, claim: Claim, display: Display) -> None:
    try:
        left = claim.load()
    except DamagedSnapshot as error:
        display.say(str(error))
        return
    if left is None:
        return
    # The store may have been replaced since. Its labels then stay as they are, and it gains only the trace.
    groups = store.records.groups()
    cells = [cell for cell in left.cells if cell.labels.group in groups]
    try:
        refuse_conflicts(cells, store.records.index())
    except GrokstoreError:
        cells = []
    commit_trace(store, left.trajectory, left.trace, cells, left.protocols)
    claim.discard()
    display.say(f"{left.cells[0].labels}: recovered up to epoch {left.trace.epoch:,}")


def recover_all(store: Store, display: Display) -> None:
    for trajectory_id in snapshots(store.path):
        if claim := Claim.take(work_folder(store.path), trajectory_id):
            try:
                recover(store, claim, display)
            finally:
                claim.release()
