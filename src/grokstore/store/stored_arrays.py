"""Weights and optimiser states: read lazily from a store, or hashed for storing."""

from collections.abc import Iterator, Mapping
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from grokstore.errors import StoreError
from grokstore.runs import Arrays
from grokstore.store.schema.checkpoints import checkpoint_entry, held_arrays
from grokstore.store.schema.hashes import arrays_hash
from grokstore.store.schema.record_table import Document
from grokstore.store.schema.session import reading
from grokstore.study import Config
from grokstore.study.token_table import find_token_table


def read_arrays(path: Path, digest: str) -> Arrays:
    """Read the arrays with this hash. A late read therefore gives the same values, or an error."""
    with reading(path) as session:
        if digest not in session.pool:
            raise StoreError(f"{path} has changed, and no longer has these weights. Read the run again.")
        return session.pool.read(digest)


class StoredCheckpoints(Mapping[int, Arrays]):
    """The checkpoints whose full weights a store has, read on each access."""

    def __init__(self, path: Path, entries: Mapping[str, Document]) -> None:
        self.path = path
        self.entries = entries
        whole = {epoch: entry for epoch, entry in entries.items() if entry["kept"] == "all"}
        self.hashes: dict[int, str] = {int(epoch): entry["sha256"] for epoch, entry in whole.items()}

    def __getitem__(self, epoch: int) -> Arrays:
        return read_arrays(self.path, self.hashes[epoch])

    def __contains__(self, epoch: object) -> bool:
        return epoch in self.hashes

    def __iter__(self) -> Iterator[int]:
        return iter(self.hashes)

    def __len__(self) -> int:
        return len(self.hashes)


class StoredState(Mapping[str, NDArray[Any]]):
    """A trace's weights and Adam moments, read on first use."""

    def __init__(self, path: Path, digest: str) -> None:
        self.path = path
        self.digest = digest

    @cached_property
    def _arrays(self) -> Arrays:
        return read_arrays(self.path, self.digest)

    def __getitem__(self, name: str) -> NDArray[Any]:
        return self._arrays[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._arrays)

    def __len__(self) -> int:
        return len(self._arrays)


class Incoming:
    """The arrays of a record on its way in: hashed now, or left in the store that has them."""

    def __init__(self) -> None:
        self._sources: dict[str, Arrays | Path] = {}

    def checkpoints(
        self, checkpoints: Mapping[int, Arrays], settings: Mapping[str, Any]
    ) -> Mapping[str, Document]:
        if isinstance(checkpoints, StoredCheckpoints):
            for digest in held_arrays({"checkpoints": checkpoints.entries}).values():
                self._sources[digest] = checkpoints.path
            return checkpoints.entries
        entries = {}
        for epoch in sorted(checkpoints):
            arrays = {name: np.asarray(array) for name, array in checkpoints[epoch].items()}
            table = find_token_table(Config(**settings), arrays)
            entry = checkpoint_entry(arrays, table)
            entries[str(int(epoch))] = entry
            self._sources[entry["sha256"]] = arrays
        return entries

    def state(self, state: Mapping[str, NDArray[Any]] | None) -> str | None:
        if state is None:
            return None
        if isinstance(state, StoredState):
            self._sources[state.digest] = state.path
            return state.digest
        arrays = {name: np.asarray(array) for name, array in state.items()}
        digest = arrays_hash(arrays)
        self._sources[digest] = arrays
        return digest

    def load(self, digest: str) -> Arrays:
        source = self._sources[digest]
        return read_arrays(source, digest) if isinstance(source, Path) else source
