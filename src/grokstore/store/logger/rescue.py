"""A store of its own for a logged run whose last commit failed."""

import os
import secrets
import tempfile
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import h5py

from grokstore.errors import StoreError
from grokstore.store.disk import transaction
from grokstore.store.logger.draft import Draft, Read
from grokstore.store.schema.session import Session, initialise


def rescue(store: Path, descriptor: int, draft: Draft, cause: str) -> Path:
    """Write the run beside its store, or else in the working or the temporary folder, and say where.

    `descriptor` is open on the file that has the run's earlier commits, even if that was deleted.
    """
    name = f"{store.stem:.100}.rescue-{draft.labels.run_id}-{secrets.token_hex(2)}.h5"
    problem = ""
    for folder in (store.parent, Path(), Path(tempfile.gettempdir())):
        for write in (_write_whole, _write_from_memory):
            try:
                write(folder / name, store, descriptor, draft)
            except (StoreError, OSError) as error:
                problem = str(error)
            else:
                return (folder / name).absolute()
    raise StoreError(f"The end of {draft.labels} could not be stored: {cause} Nor be rescued: {problem}")


def _write_whole(target: Path, store: Path, descriptor: int, draft: Draft) -> None:
    """With the earlier commits, which are read without the lock: their hashes vouch for them."""
    with suppress(OSError):
        if os.path.samestat(os.fstat(descriptor), store.stat()):
            draft = _without_stored_weights(draft)  # the merge finds them in the store
    with transaction.committed(store, descriptor) as file:
        read = Session(file, store).pool.read
        _write(target, draft, lambda digest: draft.unsaved.get(digest) or read(digest))


def _write_from_memory(target: Path, store: Path, descriptor: int, draft: Draft) -> None:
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


def _write(target: Path, draft: Draft, read: Read) -> None:
    def fill(file: h5py.File) -> None:
        initialise(file)
        document, rest = draft.record()
        Session(file, target, writable=True).put_run(document, rest, read)

    with transaction.writing(target, create=fill):
        pass
