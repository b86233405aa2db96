"""Opening a store's file under a lock: many readers or one writer.

The lock is `flock` on the store itself. It needs no second file, dies with its process, follows links, and is
the lock that HDF5's own tools take, unless they are told not to.
"""

import errno
import math
import os
import random
import stat
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from typing import Any

from grokstore.errors import StoreError

NOTICE_AFTER = 2.0  # seconds
_GIVE_WAY = 0.5  # the longest that a reader stands back for a waiting writer
# A writer that is stuck behind an idle handle must not slow every read, so it asks only now and then.
_ASK_FOR = 3.0
_ASK_EVERY = 15.0
_TIMEOUT_VARIABLE = "GROKSTORE_LOCK_TIMEOUT"
_HDF5_LOCKING = "HDF5_USE_FILE_LOCKING"
_DEFAULT_TIMEOUT = "600"
_jitter = random.Random()  # the global generator is the user's


@dataclass(eq=False)
class Hold:
    """An open file that is safe to read, or to write."""

    fd: int
    thread: int = field(default_factory=threading.get_ident)
    exclusive: bool = False
    host: "Hold | None" = None  # the writer in this process whose lock a reader shares
    admits_readers: bool = False
    transaction: Any = None  # the writer's own record, for calls nested in its thread


_holds: dict[Hold, tuple[int, int]] = {}  # every hold in this process, with its device and inode
_changed = threading.Condition()


def _forget_parent() -> None:
    global _changed
    _holds.clear()
    _changed = threading.Condition()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_forget_parent)


def require_platform() -> None:
    if os.name != "posix":
        raise StoreError("Stores need the file locks of Linux or macOS. On Windows, run grokstore under WSL.")


def try_lock(fd: int, path: Path, *, exclusive: bool) -> bool:
    """Take the lock if it is free. Where there are no locks, writing is refused and reading goes ahead."""
    import fcntl

    try:
        fcntl.flock(fd, (fcntl.LOCK_EX if exclusive else fcntl.LOCK_SH) | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    except OSError as error:
        if exclusive:
            raise StoreError(
                f"Cannot write {path}: its file system gives no locks ({error.strerror}). "
                "Keep the store on a disk that does, and copy it here afterwards."
            ) from error
        _say_unlocked(path)
    return True


def close(fd: int) -> None:
    import fcntl

    with suppress(OSError):
        fcntl.flock(fd, fcntl.LOCK_UN)  # closing is not enough if a forked child has the descriptor
    os.close(fd)


@cache
def _say_unlocked(path: Path) -> None:
    print(f"Reading {path} without a lock: its file system gives none.", file=sys.stderr)


@cache
def _say_hdf5_takes_no_lock(path: Path) -> None:
    print(
        f"Warning: {_HDF5_LOCKING} is off, so grokstore cannot tell whether an h5py.File or HDF5 viewer has "
        f"{path} open. One that is open for writing during this commit can destroy the store. Close any, "
        "or unset the variable.",
        file=sys.stderr,
    )


def _identity(status: os.stat_result) -> tuple[int, int]:
    return status.st_dev, status.st_ino


def _open(path: Path, exclusive: bool) -> int:
    try:
        mode = path.stat().st_mode
        if not stat.S_ISREG(mode):
            kind = "a directory" if stat.S_ISDIR(mode) else "a device or pipe"
            raise StoreError(f"{path} is {kind}, not a store. Name a file, such as runs.h5.")
        return os.open(path, os.O_RDWR if exclusive else os.O_RDONLY)
    except FileNotFoundError:
        raise StoreError(
            f"There is no store at {path}: the file does not exist. "
            "Check the name, or make one with `grokstore train` or `grokstore import`."
        ) from None
    except OSError as error:
        if exclusive and error.errno in (errno.EACCES, errno.EPERM, errno.EROFS):
            raise StoreError(f"{path} is read-only. Copy it to a place where you may write.") from error
        raise StoreError(f"Cannot open {path}: {error.strerror}.") from error


def _timeout() -> float:
    text = os.environ.get(_TIMEOUT_VARIABLE) or _DEFAULT_TIMEOUT
    with suppress(ValueError):
        if not math.isnan(seconds := float(text)):
            return seconds
    raise StoreError(f"{_TIMEOUT_VARIABLE} is {text!r}; set it to a number of seconds, such as 600.")


def waiting(path: Path) -> Iterator[float]:
    """Pace the attempts to get a lock, giving the time waited. Says so when that is long, and gives up."""
    started = time.monotonic()
    told = False
    while True:
        yield time.monotonic() - started
        waited = time.monotonic() - started
        if waited > _timeout():
            raise StoreError(
                f"{path} is still locked after {waited:.0f} s. Close the program that has it open "
                f"(an h5py.File or an HDF5 viewer counts), or raise {_TIMEOUT_VARIABLE}."
            )
        if waited > NOTICE_AFTER and not told:
            print(f"Waiting for {path}, which another program has open...", file=sys.stderr, flush=True)
            told = True
        time.sleep(_jitter.uniform(0, 0.004 if waited < NOTICE_AFTER else 0.02))


def _try_hold(path: Path, exclusive: bool) -> Hold | None:
    fd = _open(path, exclusive)
    hold = None
    try:
        identity = _identity(os.fstat(fd))
        with _changed:
            here = [other for other, file in _holds.items() if file == identity]
            mine = [other for other in here if other.thread == threading.get_ident()]
            writer = next((other for other in here if other.exclusive), None)
            if writer in mine and writer and writer.transaction:
                hold = Hold(fd, host=writer)
            elif exclusive and mine:
                raise StoreError(f"Cannot write {path} while this thread has it open. Finish that first.")
            elif writer and not exclusive and (writer.admits_readers or mine):
                hold = Hold(fd, host=writer)
            elif try_lock(fd, path, exclusive=exclusive):
                with suppress(FileNotFoundError):
                    if _identity(path.stat()) == identity:  # else it was replaced after we opened it
                        hold = Hold(fd, exclusive=exclusive)
            if hold:
                _holds[hold] = identity
        return hold
    finally:
        if hold is None:
            close(fd)


@contextmanager
def _turnstile(path: Path, *, shut: bool) -> Iterator[bool]:
    """Shut or try the turnstile: a lock on the store's folder, by which a writer asks readers to pause.

    `flock` keeps no queue, so overlapping readers would starve a writer. Safety never rests on this lock.
    """
    import fcntl

    with ExitStack() as stack:
        passed = True
        try:
            folder = os.open(Path(os.path.realpath(path)).parent, os.O_RDONLY | os.O_DIRECTORY)
            stack.callback(close, folder)
            fcntl.flock(folder, (fcntl.LOCK_EX if shut else fcntl.LOCK_SH) | fcntl.LOCK_NB)
        except OSError as error:
            passed = not isinstance(error, BlockingIOError)
        yield passed


def _hold_to_write(path: Path) -> Hold:
    if os.environ.get(_HDF5_LOCKING) in ("FALSE", "0"):  # the two spellings that HDF5 knows
        _say_hdf5_takes_no_lock(path)
    with ExitStack() as asking:
        asked = False
        for waited in waiting(path):
            if hold := _try_hold(path, exclusive=True):
                return hold
            wanted = waited % _ASK_EVERY < _ASK_FOR
            if not (asked and wanted):
                asking.close()
                asked = wanted and asking.enter_context(_turnstile(path, shut=True))
    raise AssertionError("`waiting` ends only by raising")


def held_by_this_thread() -> bool:
    """Whether this thread has any store locked."""
    with _changed:
        return any(hold.thread == threading.get_ident() for hold in _holds)


def _hold_to_read(path: Path) -> Hold:
    busy = held_by_this_thread()  # a writer may be waiting for us
    for waited in waiting(path):
        with _turnstile(path, shut=False) as passed:
            may_try = passed or busy or waited > _GIVE_WAY
        if may_try and (hold := _try_hold(path, exclusive=False)):
            return hold
    raise AssertionError("`waiting` ends only by raising")


@contextmanager
def locked(path: Path, *, exclusive: bool) -> Iterator[Hold]:
    require_platform()
    hold = _hold_to_write(path) if exclusive else _hold_to_read(path)
    try:
        yield hold
    finally:
        with _changed:
            _holds.pop(hold, None)
            _changed.notify_all()
        close(hold.fd)


@contextmanager
def admitting_readers(writer: Hold) -> Iterator[None]:
    """Let this process read under a writer's lock, for as long as the committed bytes stay as they are."""

    def is_guest(hold: Hold) -> bool:
        return hold.host is writer and hold.thread != writer.thread

    writer.admits_readers = True
    try:
        yield
    finally:
        with _changed:
            writer.admits_readers = False
            _changed.wait_for(lambda: not any(map(is_guest, _holds)))
