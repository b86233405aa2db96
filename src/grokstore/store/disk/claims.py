"""The sole right to work on one run of a store: a locked file in the store's work folder."""

import fcntl
import os
import time
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Self

from grokstore.errors import StoreError

HEARTBEAT_SUFFIX = ".heartbeat"  # of the file in which a claim's holder says how far it has got

_held: set["Claim"] = set()


class Claim:
    """A held lock on one run. It ends with its process, and a forked child does not inherit it."""

    def __init__(self, path: Path, descriptor: int) -> None:
        self.path = path
        self._descriptor = descriptor
        _held.add(self)

    @classmethod
    def take(cls, folder: Path, name: str, *, patience: float = 0.0) -> Self | None:
        """The claim, or None if it is still another's after `patience` seconds."""
        deadline = time.monotonic() + patience
        path = folder / f"{name}.claim"
        while (descriptor := _try_lock(path)) is None:
            if time.monotonic() >= deadline:
                return None
            time.sleep(0.02)
        return cls(path, descriptor)

    def release(self) -> None:
        if self not in _held:
            return
        _held.remove(self)
        for path in (self.path.with_suffix(HEARTBEAT_SUFFIX), self.path):
            with suppress(OSError):
                path.unlink()
        os.close(self._descriptor)
        with suppress(OSError):  # other runs may have files there
            self.path.parent.rmdir()


def is_claimed(folder: Path, name: str) -> bool:
    """Whether a living process has this claim. Asking holds it for an instant, and writes nothing."""
    try:
        with (folder / f"{name}.claim").open("rb") as file:
            fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except OSError as error:
        return isinstance(error, BlockingIOError)
    return False


def release_all() -> None:
    """Release every claim of a process that is about to end without unwinding."""
    for claim in list(_held):
        claim.release()


def _try_lock(path: Path) -> int | None:
    folder = path.parent
    try:
        with suppress(FileExistsError):
            folder.mkdir()
        descriptor = os.open(path, os.O_RDWR | os.O_CREAT, 0o666)
    except OSError as error:
        if isinstance(error, FileNotFoundError) and folder.parent.exists() and not folder.is_symlink():
            return None  # the last holder has just tidied the folder away
        raise StoreError(
            f"Cannot keep runs in flight in {folder}: {error.strerror}. "
            "A run needs to write there, beside the store."
        ) from None
    with ExitStack() as undo:
        undo.callback(os.close, descriptor)
        with suppress(BlockingIOError, FileNotFoundError):
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
            if os.path.samestat(os.fstat(descriptor), path.stat()):  # else its holder has unlinked it
                undo.pop_all()
                return descriptor
    return None


def _close_inherited() -> None:
    """In a forked child, close the parent's claims.

    Otherwise a data loader's worker that outlives its killed parent would keep the run claimed.
    """
    while _held:
        os.close(_held.pop()._descriptor)


os.register_at_fork(after_in_child=_close_inherited)
