"""Which store a report reads."""

import shlex
import sys
from collections.abc import Collection
from contextlib import suppress
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING

import grokstore
from grokstore.cli.options import DEFAULT_STORE
from grokstore.errors import GrokstoreError
from grokstore.text import listing

if TYPE_CHECKING:
    from grokstore.store.store import Store

STORE_SUFFIXES = (".h5", ".hdf5", ".hdf")


class Example(StrEnum):
    REPLICATION = "replication"
    FIELD = "field"


def _stores_here() -> list[str]:
    """The stores in the working folder. Other HDF5 files, such as Keras's weights, do not count."""
    found = []
    for path in sorted(Path().iterdir()):
        if path.suffix.lower() in STORE_SUFFIXES and path.is_file():
            with suppress(GrokstoreError, OSError):
                grokstore.open(path).records.groups()
                found.append(path.name)
    return found


def store_to_report(
    named: Path | None, example: Example | None = None, never: Collection[str] = ()
) -> "Store":
    """The example, the named store or runs.h5. In a folder without any store, the shipped results.

    The files in `never` do not count as stores that the user may have meant.
    """
    if example is not None:
        return grokstore.example(example.value)
    if named is not None or DEFAULT_STORE.exists():
        return grokstore.open(named or DEFAULT_STORE)
    if others := [name for name in _stores_here() if name not in never]:
        raise GrokstoreError(
            f"There is no {DEFAULT_STORE} here, but there {'is' if len(others) == 1 else 'are'} "
            f"{listing(others)}. Name the store, as in --store {shlex.quote(others[0])}, "
            "or add --example replication for the results shipped with grokstore."
        )
    print(
        f"There is no {DEFAULT_STORE} here, so these are the results shipped with grokstore.", file=sys.stderr
    )
    return grokstore.example()
