"""A table of records in flat HDF5 arrays. A record is a JSON document and, optionally, a history.

Flat arrays let one read fetch thousands of records, and make adding one cost the same at any size.
"""

import hashlib
import json
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

import h5py
import numpy as np
from numpy.typing import NDArray

from grokstore.runs import METRICS, History
from grokstore.store.schema import blocks
from grokstore.store.schema.array_pool import ArrayPool
from grokstore.store.schema.damage import DamageError, readable

Document = dict[str, Any]

KEY = np.dtype("S32")
# A record has `size` entries from `start` on, and may grow in place to `room`.
EXTENT = [f"{part}_{field}" for part in ("text", "history") for field in ("start", "size", "room")]
ROW = np.dtype([("sha256", "S64"), *((name, "<i8") for name in EXTENT)])
COLUMNS: dict[str, tuple[np.dtype[Any], tuple[int, ...]]] = {  # type and chunk shape
    "key": (KEY, (512,)),
    "row": (ROW, (64,)),
    "text": (np.dtype("u1"), (16_384,)),
    "epoch": (np.dtype("<i8"), (1_024,)),
    "metrics": (np.dtype("<f8"), (512, len(METRICS))),
}
NAMED_ROW = np.dtype([(f"named_{field}", "<i8") for field in ("start", "size", "room")])
NAMED_COLUMNS = {"named_row": NAMED_ROW, "named": np.dtype("<f8")}  # added by format 2
READ_TOGETHER = 1 << 16  # the most entries of neighbouring extents that one read fetches


def create_table(file: h5py.File, name: str) -> None:
    group = file.create_group(name)
    for column, (dtype, chunk) in COLUMNS.items():
        group.create_dataset(column, (0, *chunk[1:]), dtype, maxshape=(None, *chunk[1:]), chunks=chunk)
    group["metrics"].attrs["columns"] = np.array(METRICS, dtype="S")
    add_named_columns(group)


def add_named_columns(group: h5py.Group) -> None:
    """Room for metrics beyond `METRICS`. `named_row` grows only as far as the last record that has some."""
    for column, dtype in NAMED_COLUMNS.items():
        group.create_dataset(column, (0,), dtype, maxshape=(None,), chunks=(512,))


class RecordTable:
    """One table of an open file. Everything that it returns has been checked against its hash."""

    def __init__(self, file: h5py.File, name: str, path: Path, *, exists: bool = True) -> None:
        """A table that the file's format does not have yet is empty."""
        self.name = name
        self._file = file
        self._path = path
        self._columns: dict[str, h5py.Dataset] = {}
        if not exists:
            self.keys = np.zeros(0, KEY)

    def _column(self, name: str) -> h5py.Dataset:
        if name not in self._columns:
            self._columns[name] = self._file[self.name][name]
        return self._columns[name]

    @cached_property
    def keys(self) -> NDArray[np.bytes_]:
        with readable(self._path, f"the table of {self.name}"):
            keys: NDArray[np.bytes_] = self._column("key")[:]
        return keys

    def key(self, row: int) -> str:
        return str(self.keys[row].decode("ascii", "replace"))

    def find(self, key: str) -> int | None:
        rows = np.flatnonzero(self.keys == key.encode("ascii", "replace"))
        return int(rows[0]) if len(rows) else None

    def get(self, key: str) -> Document | None:
        row = self.find(key)
        return None if row is None else self.documents([row])[0]

    def documents(
        self, rows: Sequence[int] | None = None, keep: Callable[[Document], Document] = dict
    ) -> list[Document]:
        """The documents in these rows, or in all. Cutting each down with `keep` saves memory."""
        rows = range(len(self.keys)) if rows is None else rows
        documents = []
        for row, (text, intact) in zip(rows, self.texts(rows), strict=True):
            if not intact:
                raise DamageError(self._path, f"record {self.key(row)} of {self.name} differs from its hash")
            documents.append(keep(json.loads(text.decode())))
        return documents

    def texts(self, rows: Sequence[int]) -> list[tuple[bytes, bool]]:
        """Each row's JSON, and whether it matches its hash and its key."""
        if not len(rows):
            return []
        with readable(self._path, f"the records of {self.name}"):
            entries = self._entries(rows)
            texts = [text.tobytes() for text in self._extents("text", entries, "text")]
        return [
            (text, _seal(self.keys[row], text) == seal)
            for row, text, seal in zip(rows, texts, entries["sha256"].tolist(), strict=True)
        ]

    def histories(self, rows: Sequence[int], documents: Sequence[Document]) -> list[History]:
        """The whole histories of these rows, whose documents are given."""
        pool = ArrayPool(self._file, self._path)
        rests = self.rests(rows, documents)
        return [
            blocks.joined(document.get("blocks", ()), rest, pool)
            for document, rest in zip(documents, rests, strict=True)
        ]

    def rests(self, rows: Sequence[int], documents: Sequence[Document]) -> list[History]:
        """The part of each history that lies in the table: all of it, unless it starts with blocks."""
        if not len(rows):
            return []
        with readable(self._path, f"the histories of {self.name}"):
            entries = self._entries(rows)
            epochs = self._extents("epoch", entries, "history")
            values = self._extents("metrics", entries, "history")
            histories = list(map(History, epochs, values))
            if wide := [i for i, document in enumerate(documents) if document.get("metrics")]:
                extents = self._entries([rows[i] for i in wide], "named_row")
                for i, named in zip(wide, self._extents("named", extents, "named"), strict=True):
                    names = documents[i]["metrics"]
                    both = np.hstack([values[i], named.reshape(len(epochs[i]), len(names))])
                    histories[i] = History(epochs[i], both, (*METRICS, *names))
        for row, document, history in zip(rows, documents, histories, strict=True):
            if blocks.whole_hash(document.get("blocks", ()), history) != document["history_sha256"]:
                raise DamageError(self._path, f"history {self.key(row)} of {self.name} differs from its hash")
        return histories

    def put(self, key: str, document: Document, history: History | None = None) -> None:
        """Add a record, or replace the one with this key. Of a history with blocks, the rest is enough."""
        if history is not None and document.get("blocks"):
            history = blocks.rest_of(history)
        text = json.dumps(document, separators=(",", ":")).encode()
        row = self.find(key)
        with readable(self._path, f"the table of {self.name}"):
            entry = np.zeros(1, ROW) if row is None else self._entries([row])
            entry["sha256"] = _seal(key.encode(), text)
            self._place(entry, "text", {"text": np.frombuffer(text, "u1")})
            if history is not None:
                fixed, named = np.hsplit(history.values, [len(METRICS)])
                self._place(entry, "history", {"epoch": history.epochs, "metrics": fixed})
                if named.size:
                    self._put_named(len(self.keys) if row is None else row, named.ravel())
            if row is None:
                row = len(self.keys)
                self.keys = np.append(self.keys, np.array([key], KEY))
                self._column("key").resize((row + 1,))
                self._column("row").resize((row + 1,))
                self._column("key")[row:] = self.keys[row:]
            self._column("row")[row : row + 1] = entry

    def remove(self, row: int) -> None:
        """Remove a record, and move the last into its row. Its space is unused until the table is packed."""
        last = len(self.keys) - 1
        with readable(self._path, f"the table of {self.name}"):
            self._column("named_row").resize((last + 1,))
            for name in ("key", "row", "named_row"):
                column = self._column(name)
                column[row : row + 1] = column[last:]
                column.resize((last,))
            self.keys = self._column("key")[:]

    def _put_named(self, row: int, values: NDArray[Any]) -> None:
        extents = self._column("named_row")
        extents.resize((max(len(extents), row + 1),))
        entry = extents[row : row + 1]
        self._place(entry, "named", {"named": values})
        extents[row : row + 1] = entry

    def check_layout(self) -> None:
        """Make sure that a later write cannot land on another record."""
        if not len(self.keys) and self.name not in self._file:
            return
        with readable(self._path, f"the table of {self.name}"):
            entries = self._column("row")[:]
            sound = len(entries) == len(self.keys)
            sound &= len(self._column("epoch")) == len(self._column("metrics"))
            parts = [("text", "text", entries), ("history", "epoch", entries)]
            if "named" in self._file[self.name]:
                parts.append(("named", "named", self._column("named_row")[:]))
            for part, column, extents in parts:
                ordered = np.sort(extents, order=[f"{part}_start", f"{part}_room"])
                starts = np.append(ordered[f"{part}_start"], len(self._column(column)))
                room = ordered[f"{part}_room"]
                sound &= bool(((ordered[f"{part}_size"] <= room) & (room <= np.diff(starts))).all())
        if not sound:
            raise DamageError(self._path, f"the extents of {self.name} overlap or are out of range")

    def _place(self, entry: NDArray[Any], part: str, columns: dict[str, NDArray[Any]]) -> None:
        """Write over the record's old extent, or move it to the end with at least twice the room."""
        first = next(iter(columns))
        size = len(columns[first])
        start = int(entry[f"{part}_start"][0])
        room = int(entry[f"{part}_room"][0])
        if size > room:
            start = len(self._column(first))
            room = max(size, 2 * room)
            for name in columns:
                self._column(name).resize(start + room, axis=0)
        for name, values in columns.items():
            self._column(name)[start : start + size] = values
        entry[f"{part}_start"] = start
        entry[f"{part}_size"] = size
        entry[f"{part}_room"] = room

    def _entries(self, rows: Sequence[int], column: str = "row") -> NDArray[Any]:
        if not len(rows):
            return np.zeros(0, ROW)
        first = min(rows)
        entries: NDArray[Any] = self._column(column)[first : max(rows) + 1][np.asarray(rows) - first]
        return entries

    def _extents(self, name: str, entries: NDArray[Any], part: str) -> list[NDArray[Any]]:
        column = self._column(name)
        starts = entries[f"{part}_start"].tolist()
        stops = (entries[f"{part}_start"] + entries[f"{part}_size"]).tolist()
        found = {}
        for batch in _neighbours(starts, stops):
            offset = starts[batch[0]]
            data = column[offset : max(stops[i] for i in batch)]
            found.update({i: data[starts[i] - offset : stops[i] - offset] for i in batch})
        return [found[i] for i in range(len(starts))]


def _neighbours(starts: list[int], stops: list[int]) -> Iterator[list[int]]:
    """Gather extents that lie close together. A gap is read through if the next extent is as long."""
    batch: list[int] = []
    for i in sorted(range(len(starts)), key=starts.__getitem__):
        if batch:
            far = starts[i] - stops[batch[-1]] > stops[i] - starts[i]
            full = stops[i] - starts[batch[0]] > READ_TOGETHER
            if far or full:
                yield batch
                batch = []
        batch.append(i)
    if batch:
        yield batch


def _seal(key: bytes, text: bytes) -> bytes:
    return hashlib.sha256(key + text).hexdigest().encode()
