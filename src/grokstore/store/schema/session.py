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
from grokstore.store.schema.checkpoints import held_arrays
from grokstore.store.schema.damage import HDF5_ERRORS
from grokstore.store.schema.documents import labels_of, name_key
from grokstore.store.schema.record_table import Document, RecordTable, add_named_columns, create_table
from grokstore.store.schema.settings import config_difference

FORMAT = 3
MARK = "grokstore_format"
TABLES = {"runs": 1, "traces": 1, "configs": 1, "groups": 1, "attempts": 3, "measures": 3}
"""Each table, and the first format that has it."""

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
        self.file = file
        self.path = path
        self.writable = writable
        self._version = int(version)
        self.tables = {
            name: RecordTable(file, name, path, exists=since <= self._version)
            for name, since in TABLES.items()
        }
        self.runs = self.tables["runs"]
        self.traces = self.tables["traces"]
        self.configs = self.tables["configs"]
        self.groups = self.tables["groups"]
        self.attempts = self.tables["attempts"]
        self.measures = self.tables["measures"]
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
        """A run's row and document."""
        _, row, document = self._record(run_id, self.runs)
        return row, document

    def run_or_attempt(self, key: str) -> tuple[RecordTable, int, Document]:
        """The table, row and document of the run or abandoned attempt with this id."""
        return self._record(key, self.runs, self.attempts)

    def _record(self, key: str, *tables: RecordTable) -> tuple[RecordTable, int, Document]:
        if hasattr(key, "__array__") and np.size(key) == 1:  # as selected from a cube
            key = np.asarray(key).item()
        for table in tables:
            if isinstance(key, str) and (row := table.find(key)) is not None:
                return table, row, table.documents([row])[0]
        raise StoreError(f"{self.path} has no run {key!r}. `store.runs()` lists each run_id.")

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
        """Add or replace a record that has a history. Arrays are loaded only if the file lacks them."""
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

    def remove(self, table: RecordTable, key: str) -> None:
        """Remove a record that has a history, if it is there."""
        row = table.find(key)
        if row is None:
            return
        (document,) = table.documents([row])
        with self.changing():
            self._upgrade()
            for digest in sorted(set(held_arrays(document).values())):
                self.pool.count(digest, -1)
            table.remove(row)

    def _upgrade(self) -> None:
        """Bring the file to the present format, within the commit of its first change. No record changes."""
        if self._version == FORMAT:
            return
        for name, since in TABLES.items():
            if since > self._version:
                create_table(self.file, name)
            elif self._version == 1:
                add_named_columns(self.file[name])
        self.file.attrs.modify(MARK, np.int64(FORMAT))
        self._version = FORMAT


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
