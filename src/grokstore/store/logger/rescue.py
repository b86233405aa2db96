"""A store of its own for a logged run whose last commit failed."""

import os
import secrets
import tempfile
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import h5py

from grokstore.errors import StoreError
from grokstore.store import attempts
from grokstore.store.copies import Copy
from grokstore.store.disk import transaction
from grokstore.store.logger.draft import Draft, Read
from grokstore.store.schema.record_table import Document
from grokstore.store.schema.session import Session, initialise


def rescue(store: Path, descriptor: int, draft: Draft, stored: Document, cause: str) -> Path:
    """Write the run beside its store, or else in the working or the temporary folder, and say where.

    `descriptor` is open on the file that has the run's earlier commits, even if that was deleted. `stored`
    is the last of them.
    """
    name = f"{store.stem:.100}.rescue-{draft.labels.run_id}-{secrets.token_hex(2)}.h5"
    problem = ""
    for folder in (store.parent, Path(), Path(tempfile.gettempdir())):
        for write in (_write_whole, _write_from_memory):
            try:
                write(folder / name, store, descriptor, draft, stored)
            except (StoreError, OSError) as error:
                problem = str(error)
            else:
                return (folder / name).absolute()
    raise StoreError(f"The end of {draft.labels} could not be stored: {cause} Nor be rescued: {problem}")


def _write_whole(target: Path, store: Path, descriptor: int, draft: Draft, stored: Document) -> None:
    """Write the run with its earlier commits. Those are read without the lock, and checked by hash."""
    previous = stored
    with suppress(OSError):
        if os.path.samestat(os.fstat(descriptor), store.stat()):  # the merge finds the weights in the store
            draft = _without_stored_weights(draft)
            entries = {epoch: {**entry, "kept": "nothing"} for epoch, entry in stored["checkpoints"].items()}
            previous = {**stored, "checkpoints": entries}
    with transaction.committed(store, descriptor) as file:
        session = Session(file, store)
        attempt = None
        if draft.replaces_weights(stored) and session.runs.get(draft.labels.run_id) == stored:
            row, _ = session.run(draft.labels.run_id)
            (rest,) = session.runs.rests([row], [stored])
            attempt = Copy(previous, rest)
        _write(target, draft, lambda digest: draft.unsaved.get(digest) or session.pool.read(digest), attempt)


def _write_from_memory(target: Path, store: Path, descriptor: int, draft: Draft, stored: Document) -> None:
    """Without the earlier commits, for when they cannot be read."""
    draft = replace(
        _without_stored_weights(draft),
        blocks=tuple(digest for digest in draft.blocks if digest in draft.unsaved),
        replaced=tuple(digest for digest in draft.replaced if digest in draft.unsaved),
    )
    _write(target, draft, draft.unsaved.__getitem__)


def _without_stored_weights(draft: Draft) -> Draft:
    checkpoints = {
        epoch: entry if entry["sha256"] in draft.unsaved else {**entry, "kept": "nothing"}
        for epoch, entry in draft.checkpoints.items()
    }
    return replace(draft, checkpoints=checkpoints)


def _write(target: Path, draft: Draft, read: Read, attempt: Copy | None = None) -> None:
    def fill(file: h5py.File) -> None:
        initialise(file)
        document, rest = draft.record()
        session = Session(file, target, writable=True)
        session.put_run(document, rest, read)
        if attempt:
            attempts.add(session, attempt.document, attempt.history, read)

    with transaction.writing(target, create=fill):
        pass
