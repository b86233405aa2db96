"""Which store a command that only reads should open."""

import sys
from pathlib import Path
from typing import TYPE_CHECKING

import grokstore
from grokstore.cli.options import DEFAULT_STORE

if TYPE_CHECKING:
    from grokstore.store.store import Store


def store_to_report(named: Path | None) -> "Store":
    """The named store, else runs.h5, else the shipped results."""
    if named is not None or DEFAULT_STORE.exists():
        return grokstore.open(named or DEFAULT_STORE)
    print(
        f"There is no {DEFAULT_STORE} here, so these are the results shipped with grokstore.", file=sys.stderr
    )
    return grokstore.example()
