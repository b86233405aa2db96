"""An open store: its format, its tables, and the one lock that a thread's nested calls share."""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

import h5py
import numpy as np

from grokstore.errors import StoreError
from grokstore.runs import Arrays, History
from grokstore.store.disk import superblock, transaction
from grokstore.store.schema.array_pool import ArrayPool
from grokstore.store.schema.damage import HDF5_ERRORS
from grokstore.store.schema.documents import config_difference, held_arrays, labels_of, name_key
from grokstore.store.schema.record_table import Document, RecordTable, add_named_columns, create_table

FORMAT = 2
MARK = "grokstore_format"
TABLES = ("runs", "traces", "configs", "groups")

Load = Callable[[str], Arrays]
"""Gives the arrays that have this hash."""


def initialise(file: h5py.File) -> None:
    file.attrs[MARK] = np.int64(FORMAT)
    for name in TABLES:
        create_table(file, name)
    file.create_group("arrays")
    file.create_group("spare")


class Session:
    """A store's file while it is open and locked."""

    def __init__(self, file: h5py.File, path: Path, *, writable: bool = False) -> None:
        try:
            version = file.attrs[MARK] if MARK in file.attrs else None  # noqa: SIM401 (get hides damage)
        except HDF5_ERRORS as error:
            raise superblock.damaged(path, f"its format version cannot be read ({error})") from error
        if not isinstance(version, np.integer) or version < 1:
            raise StoreError(
                f"{path} is an HDF5 file, but not a grokstore store. It was left as it is; name another file."
            )
        if version > FORMAT:
            raise StoreError(
                f"{path} has the newer format {version}, and this grokstore reads up to format {FORMAT}. "
                "It was left as it is; upgrade grokstore to use it."
            )
        self.file, self.path, self.writable, self._version = file, path, writable, version
        self.runs, self.traces, self.configs, self.groups = (RecordTable(file, name, path) for name in TABLES)
        self.pool = ArrayPool(file, path)
        self.torn = False  # a change stopped halfway, so the transaction must not commit

    @contextmanager
    def changing(self) -> Iterator[None]:
        """Mark writes that must all happen or none."""
        try:
            yield
        except BaseException:
            self.torn = True
            raise

    def run(self, run_id: str) -> tuple[int, Document]:
        if hasattr(run_id, "__array__") and np.size(run_id) == 1:  # as selected from a cube
            run_id = np.asarray(run_id).item()
        row = self.runs.find(run_id) if isinstance(run_id, str) else None
        if row is None:
            raise StoreError(f"{self.path} has no run {run_id!r}. `store.runs()` lists each run_id.")
        return row, self.runs.documents([row])[0]

    def require_meaning(self, label: str, meaning: Document) -> Document:
        """A config label's record. Refuses settings or params other than those that it stands for here."""
        known = self.configs.get(name_key(label)) or {"config": label, "settings": {}}
        if differs := config_difference(known, meaning):
            raise StoreError(
                f"{self.path} has config {label!r} with other settings. Stored against new: {differs}. "
                "Give the new settings another label, use another store, or drop that config's runs."
            )
        return known

    def put_run(self, document: Document, history: History, load: Load) -> None:
        """Add or replace a run."""
        label = document["config"]
        meaning = {key: document[key] for key in ("settings", "params") if document.get(key)}
        known = self.require_meaning(label, meaning)
        with self.changing():
            if new := {key: value for key, value in meaning.items() if not known.get(key)}:
                self.configs.put(name_key(label), known | new)
            self.put(self.runs, labels_of(document).run_id, document, history, load)

    def put(self, table: RecordTable, key: str, document: Document, history: History, load: Load) -> None:
        """Add or replace a run or a trace. Arrays are loaded only if the file lacks them."""
        old = table.get(key)
        if old == document:
            return
        wanted = set(held_arrays(document).values())
        held = set(held_arrays(old).values()) if old else set()
        with self.changing():
            self._upgrade()
            for digest in sorted(held - wanted):  # first, so that the new arrays can take their place
                self.pool.count(digest, -1)
            for digest in sorted(wanted - held):
                if digest in self.pool:
                    self.pool.count(digest, +1)
                else:
                    self.pool.add(digest, load(digest))
            table.put(key, document, history)

    def _upgrade(self) -> None:
        """Bring the file to the present format, within the commit of its first change. No record changes."""
        if self._version < FORMAT:
            for name in TABLES:
                add_named_columns(self.file[name])
            self.file.attrs.modify(MARK, np.int64(FORMAT))
            self._version = np.int64(FORMAT)


class _Open(threading.local):
    def __init__(self) -> None:
        self.sessions: dict[Path, Session] = {}


_open = _Open()


def is_open(path: Path) -> bool:
    return path in _open.sessions


@contextmanager
def _shared(session: Session) -> Iterator[Session]:
    _open.sessions[session.path] = session
    try:
        yield session
    finally:
        del _open.sessions[session.path]


@contextmanager
def reading(path: Path) -> Iterator[Session]:
    """Open the store at this resolved path, or join the session that this thread has open on it."""
    if is_open(path):
        yield _open.sessions[path]
        return
    with transaction.reading(path) as file, _shared(Session(file, path)) as session:
        yield session


@contextmanager
def writing(path: Path, *, create: bool = False) -> Iterator[Session]:
    """Make one commit, or join the transaction that this thread has open."""
    if is_open(path):
        if not _open.sessions[path].writable:
            raise StoreError(f"{path} cannot be changed while this thread is reading it.")
        yield _open.sessions[path]
        return
    with (
        transaction.writing(path, create=initialise if create else None) as file,
        _shared(Session(file, path, writable=True)) as session,
    ):
        yield session
        if session.torn:
            raise StoreError(f"A change to {path} failed halfway, so none of this transaction was stored.")
