"""Weights and optimiser states, each kept once under the hash of its contents."""

from pathlib import Path
from typing import Any
from urllib.parse import quote, unquote

import h5py
import numpy as np
from numpy.typing import NDArray

from grokstore.runs import Arrays
from grokstore.store.schema.damage import DamageError, readable
from grokstore.store.schema.hashes import arrays_hash
from grokstore.study.cell import canonical_hash


class ArrayPool:
    """The sets of named arrays in an open file, with a count of the records that use each.

    HDF5 does not give space back, so a set that loses its last user waits under /spare, and the next
    set with the same names and shapes is written over it.
    """

    def __init__(self, file: h5py.File, path: Path) -> None:
        self._file = file
        self._path = path

    def __contains__(self, digest: str) -> bool:
        with readable(self._path, "the list of weights"):
            return digest in self._file["arrays"]

    def read(self, digest: str) -> Arrays:
        with readable(self._path, f"weights {digest[:16]}"):
            group = self._file["arrays"][digest]
            arrays = {unquote(name): group[name][...] for name in group}
        if arrays_hash(arrays) != digest:
            raise DamageError(self._path, f"weights {digest[:16]} differ from their hash")
        return arrays

    def read_part(self, digest: str, name: str, part_digest: str) -> NDArray[Any] | None:
        """One array of a set, whether the file has the whole set, that array alone, or neither (None)."""
        holder = next((key for key in (digest, part_digest) if key in self), None)
        if holder is None:
            return None
        with readable(self._path, f"weights {holder[:16]}"):
            array: NDArray[Any] = self._file["arrays"][holder][quote(name, safe="")][...]
        if arrays_hash({name: array}) != part_digest:
            raise DamageError(self._path, f"weights {holder[:16]} differ from their hash")
        return array

    def add(self, digest: str, arrays: Arrays) -> None:
        """Store a set that the file lacks, with one user."""
        layout = canonical_hash([[name, a.dtype.str, a.shape] for name, a in arrays.items()])[:16]
        with readable(self._path, "the list of weights"):
            spares = len(self._file["spare"][layout]) if layout in self._file["spare"] else 0
            if not spares:
                group = self._file["arrays"].create_group(digest, track_order=True)
                group.attrs["layout"] = np.bytes_(layout)
                for name, array in arrays.items():
                    group.create_dataset(quote(name, safe=""), data=array)
            else:
                self._file.move(f"spare/{layout}/{spares - 1}", f"arrays/{digest}")
                group = self._file["arrays"][digest]
                for name, array in arrays.items():
                    group[quote(name, safe="")][...] = array
            group.attrs.modify("users", 1)

    def check_spares(self) -> None:
        with readable(self._path, "the space kept for reuse"):
            for layout in self._file["spare"]:  # by name, since values() hides what it cannot open
                shelf = self._file["spare"][layout]
                for group in (shelf[str(place)] for place in range(len(shelf))):
                    for name in group:
                        group[name][...]

    def users(self, digest: str) -> int:
        with readable(self._path, f"weights {digest[:16]}"):
            return int(self._file["arrays"][digest].attrs["users"])

    def count(self, digest: str, change: int) -> None:
        """Change the number of a set's users."""
        users = self.users(digest) + change
        with readable(self._path, f"weights {digest[:16]}"):
            attributes = self._file["arrays"][digest].attrs
            attributes.modify("users", users)
            if not users:
                shelf = self._file["spare"].require_group(attributes["layout"].decode())
                self._file.move(f"arrays/{digest}", f"{shelf.name}/{len(shelf)}")
