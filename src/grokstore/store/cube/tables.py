"""The cube's token tables, which stay in the store until they are read."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from grokstore.errors import StoreError
from grokstore.sparse.lazy import Index, Shape
from grokstore.sparse.placement import Placement
from grokstore.store.schema.checkpoints import token_table
from grokstore.store.schema.record_table import Document
from grokstore.store.schema.session import reading


def _shape(entry: Document) -> tuple[int, int]:
    """The tokens and features of a checkpoint's table."""
    return token_table(entry).symbols, entry["tokens_shape"][1]


@dataclass(frozen=True, eq=False)
class TokenTables:
    """Builds a selection from `token_embedding`, and reads only the tables that lie in it."""

    cells: Placement
    path: Path
    entries: Sequence[dict[int, Document]]  # each run's checkpoints that have a token table
    checkpoints: NDArray[np.int64]
    table_shape: tuple[int, int]

    @classmethod
    def of(cls, cells: Placement, path: Path, documents: Sequence[Document]) -> "TokenTables":
        entries = [
            {
                int(epoch): entry
                for epoch, entry in document["checkpoints"].items()
                if entry["kept"] != "nothing" and entry["tokens_sha256"]
            }
            for document in documents
        ]
        checkpoints = np.array(sorted({epoch for run in entries for epoch in run}), np.int64)
        shapes = np.array([_shape(entry) for run in entries for entry in run.values()], int).reshape(-1, 2)
        tokens, features = shapes.max(axis=0, initial=0).tolist()
        return cls(cells, path, entries, checkpoints, (tokens, features))

    def __call__(self, keys: Sequence[Index], shape: Shape) -> NDArray[Any]:
        out = np.full(shape, np.nan, np.float32)
        with reading(self.path) as session:
            for run, view, where, (checkpoint, token, feature) in self.cells.pieces(keys, out):
                wanted = self.checkpoints[checkpoint]
                epochs = np.intersect1d(wanted, list(self.entries[run])).astype(np.int64)
                if not len(epochs):
                    continue
                tables = np.full((len(epochs) + 1, *self.table_shape), np.nan, np.float32)
                for table, epoch in zip(tables, epochs.tolist(), strict=False):
                    entry = self.entries[run][epoch]
                    place = token_table(entry)
                    weights = session.pool.read_part(entry["sha256"], place.name, entry["tokens_sha256"])
                    if weights is None:
                        raise StoreError(
                            f"{self.path} has changed since this cube was made. Call cube() again."
                        )
                    rows = place.cut_from(weights)
                    table[: len(rows), : rows.shape[1]] = rows
                at = np.where(np.isin(wanted, epochs), epochs.searchsorted(wanted), -1)
                view[where] = tables[at, token, feature]
        return out
