"""Abandoned attempts: what a run was before it was restarted, or trained again.

They stay in the store, and out of the cube.
"""

from datetime import UTC, datetime
from pathlib import Path

from grokstore.errors import StoreError
from grokstore.runs import History
from grokstore.store.copies import Copy, combined
from grokstore.store.disk.claims import is_claimed
from grokstore.store.disk.transaction import work_folder
from grokstore.store.schema import documents
from grokstore.store.schema.record_table import Document
from grokstore.store.schema.session import Load, Session
from grokstore.study.cell import canonical_hash


def attempt_id(run: Document) -> str:
    """An attempt's id: a hash of its contents, so it is the same in every store."""
    weights = {epoch: entry["sha256"] for epoch, entry in run["checkpoints"].items()}
    contents = [documents.labels_of(run).run_id, run["history_sha256"], weights, run.get("replaced", [])]
    return canonical_hash(contents)[:16]


def abandon(session: Session, run_id: str) -> None:
    """Keep a stored run as an attempt. The two share their blocks and weights."""
    row, run = session.run(run_id)
    (rest,) = session.runs.rests([row], [run])
    add(session, run, rest, session.pool.read)


def add(session: Session, run: Document, history: History, load: Load) -> None:
    """Store an attempt, unless it holds nothing. One that is there gains the weights that it lacks."""
    if documents.is_unstarted(run):
        return
    key = attempt_id(run)
    attempt = {"abandoned": datetime.now(UTC).isoformat(timespec="microseconds"), **run}
    if stored := session.attempts.get(key):
        attempt = combined(Copy(stored, history), Copy(attempt, history)).document
    session.put(session.attempts, key, attempt, history, load)


def restore(session: Session, key: str) -> str:
    """Make an attempt the run again, keep the present run as an attempt, and give the run's id."""
    row = session.attempts.find(key) if isinstance(key, str) else None
    if row is None:
        raise StoreError(f"{session.path} has no attempt {key!r}. `grokstore attempts` lists them.")
    (attempt,) = session.attempts.documents([row])
    (rest,) = session.attempts.rests([row], [attempt])
    labels = documents.labels_of(attempt)
    _require_idle(session.path, attempt)
    run = {name: value for name, value in attempt.items() if name != "abandoned"}
    with session.changing():
        if session.runs.find(labels.run_id) is not None:
            abandon(session, labels.run_id)
        session.put_run(run, rest, session.pool.read)
        session.remove(session.attempts, key)
    return labels.run_id


def _require_idle(path: Path, run: Document) -> None:
    labels = documents.labels_of(run)
    if is_claimed(work_folder(path), labels.run_id):
        raise StoreError(f"A job is logging {labels} right now. Restore the attempt when it has ended.")
