"""How damage to a store is reported."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from grokstore.errors import StoreError

# h5py turns HDF5's complaints about a damaged structure into any of these.
HDF5_ERRORS = (OSError, KeyError, RuntimeError, ValueError, TypeError, IndexError, OverflowError)


class DamageError(StoreError):
    """A part of a store is unreadable, or differs from its hash."""

    def __init__(self, path: Path, problem: str) -> None:
        super().__init__(path, problem)
        self.path = path
        self.problem = problem

    def __str__(self) -> str:
        return f"{self.path} is damaged: {self.problem}. `grokstore verify` lists all the damage."


@contextmanager
def readable(path: Path, part: str) -> Iterator[None]:
    """Report HDF5's failure to read this part as damage."""
    try:
        yield
    except HDF5_ERRORS as error:
        raise DamageError(path, f"{part} cannot be read ({error})") from error
