"""The only ways into a store's file: a locked read, an atomic commit, and an atomic replacement."""

import errno
import io
import os
import secrets
import stat
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import h5py

from grokstore.errors import StoreError
from grokstore.store.disk import journal, locks, superblock
from grokstore.store.disk.journal import Journal, Overlay
from grokstore.store.disk.signals import deferred_signals

SNAPSHOT_SUFFIX = ".safetensors"
_LIBVER = ("v108", "v108")
StorePath = str | os.PathLike[str]


@dataclass
class _Transaction:
    file: h5py.File
    overlay: Overlay
    spoiled_by: BaseException | None = None


class _NamedFile(io.FileIO):
    """A file whose reads run no Python code, so they are quick and no signal handler can raise in one."""

    def __repr__(self) -> str:
        return str(self.name)  # h5py shows this as File.filename


def work_folder(path: StorePath) -> Path:
    """Where scratch files and claims live: the same folder by whichever link the store is reached."""
    return _beside(Path(path), ".work")


def work_files(path: StorePath, suffix: str) -> list[Path]:
    """The work folder's files of one kind. Another process may remove the folder at any moment."""
    try:
        return sorted(work_folder(path).glob(f"*{suffix}"))
    except FileNotFoundError:
        return []


def snapshots(path: StorePath) -> dict[str, Path]:
    """The snapshot files by trajectory id: progress that is not stored yet, or that a killed command left."""
    return {file.stem: file for file in work_files(path, SNAPSHOT_SUFFIX)}


@contextmanager
def reading(path: StorePath) -> Iterator[h5py.File]:
    """The store as last committed; in the thread of an open transaction, as that transaction has it."""
    path = Path(path)
    with locks.locked(path, exclusive=False) as hold:
        if hold.host and hold.host.thread == hold.thread and hold.host.transaction:
            yield hold.host.transaction.file
        else:
            with committed(path, hold.fd) as file:
                yield file


@contextmanager
def writing(path: StorePath, *, create: Callable[[h5py.File], None] | None = None) -> Iterator[h5py.File]:
    """One transaction: committed durably if the block ends well, and otherwise without a trace.

    If the file is absent, `create` fills an empty one, which is committed first. A nested call joins the open
    transaction, and an exception that leaves it spoils the whole.
    """
    path = Path(path)
    if create is not None and not os.path.lexists(os.path.realpath(path)):
        _create(path, create)
    with ExitStack() as after_unlocking, locks.locked(path, exclusive=True) as hold:
        if hold.host:
            with _joined(path, hold.host.transaction) as file:
                yield file
            return
        after_unlocking.enter_context(deferred_signals())  # a handler may want to commit
        with _explained(path):
            if interrupted := Journal.find(hold.fd):
                interrupted.undo(hold.fd)
            overlay = Overlay(hold.fd, str(path), _committed_size(path, hold.fd))
        with suppress(OSError):
            _beside(path, ".rewrite").unlink()  # left by a writer that was killed
        try:
            with locks.admitting_readers(hold), _through(path, overlay, "r+") as file:
                hold.transaction = transaction = _Transaction(file, overlay)
                try:
                    yield file
                finally:
                    hold.transaction = None
                if transaction.spoiled_by is not None:
                    raise StoreError(
                        f"Nothing of this transaction was added to {path}, because a step in it failed: "
                        f"{transaction.spoiled_by}"
                    ) from transaction.spoiled_by
            with _explained(path):
                overlay.commit()
        except BaseException:
            overlay.rollback()
            raise


@contextmanager
def rewriting(path: StorePath) -> Iterator[tuple[h5py.File, h5py.File]]:
    """The store, and an empty file that takes its place if the block ends well."""
    path = Path(path)
    with locks.locked(path, exclusive=True) as hold, deferred_signals():
        if hold.host:
            raise StoreError(f"Cannot rewrite {path} inside a transaction. End the transaction first.")
        draft = _beside(path, ".rewrite")
        with committed(path, hold.fd) as old, _draft(path, draft) as fd:
            was = os.fstat(hold.fd)
            with suppress(OSError):  # only the owner's own groups may be given, and some disks keep neither
                os.fchown(fd, was.st_uid if os.geteuid() == 0 else -1, was.st_gid)
            with suppress(OSError):
                os.fchmod(fd, stat.S_IMODE(was.st_mode))
            with locks.admitting_readers(hold), _filling(path, fd) as new:
                yield old, new
            with _explained(path):
                draft.replace(os.path.realpath(path))
                _sync_folder(draft.parent)


def _beside(path: Path, suffix: str) -> Path:
    return Path(os.path.realpath(path) + suffix)


def _failure(path: Path, error: BaseException, verb: str = "write") -> BaseException:
    if not isinstance(error, OSError):
        return error
    if error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
        return StoreError(
            f"Cannot write {path}: the disk is full or a size limit was reached ({error.strerror}). "
            "Nothing stored earlier was lost. Free some space and try again."
        )
    return StoreError(f"Cannot {verb} {path}: {error.strerror}. Check its folder and disk, and try again.")


@contextmanager
def _explained(path: Path, verb: str = "write") -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise _failure(path, error, verb) from error


def _committed_size(path: Path, fd: int) -> int:
    return superblock.committed_size(path, journal.read_at(fd, superblock.HEAD, 0), os.fstat(fd).st_size)


def _open(path: Path, source: Overlay | io.FileIO, mode: str) -> h5py.File:
    try:
        return h5py.File(source, mode, libver=None if mode == "r" else _LIBVER)
    except (OSError, RuntimeError, ValueError, KeyError, OverflowError) as error:
        raise superblock.damaged(path, f"HDF5 cannot open it ({error})") from error


@contextmanager
def committed(path: Path, fd: int) -> Iterator[h5py.File]:
    """The open file's last commit. Without a lock on it, another commit may tear what is read."""
    with ExitStack() as stack:
        with _explained(path, "read"):
            if interrupted := Journal.find(fd):
                stack.enter_context(deferred_signals())
                overlay = Overlay(fd, str(path), interrupted.size, interrupted.pages)
                opened = _through(path, overlay, "r")
            else:
                _committed_size(path, fd)
                source = stack.enter_context(_NamedFile(fd, closefd=False))
                source.name = str(path)
                opened = _open(path, source, "r")
        yield stack.enter_context(opened)


@contextmanager
def _through(path: Path, overlay: Overlay, mode: str) -> Iterator[h5py.File]:
    """An h5py file on an overlay. Raises what went wrong underneath, in place of what came of it."""
    try:
        with _open(path, overlay, mode) as file:
            try:
                yield file
            except BaseException:
                overlay.abandon()
                raise
    except Exception:
        if overlay.error is None:
            raise
    if overlay.error is not None:
        raise _failure(path, overlay.error, "read" if mode == "r" else "write")


@contextmanager
def _joined(path: Path, transaction: _Transaction) -> Iterator[h5py.File]:
    if transaction.overlay.error is not None:
        raise _failure(path, transaction.overlay.error)
    try:
        yield transaction.file
    except BaseException as error:
        transaction.spoiled_by = transaction.spoiled_by or error
        raise


@contextmanager
def _draft(path: Path, draft: Path) -> Iterator[int]:
    """A new file, locked so that nobody commits to it before its final name is durable."""
    with _explained(path):
        draft.unlink(missing_ok=True)
        fd = os.open(draft, os.O_RDWR | os.O_CREAT | os.O_EXCL, 0o666)
    try:
        locks.try_lock(fd, path, exclusive=True)
        yield fd
    finally:
        with suppress(OSError):
            draft.unlink()
        locks.close(fd)


@contextmanager
def _filling(path: Path, fd: int) -> Iterator[h5py.File]:
    overlay = Overlay(fd, str(path), 0)
    with _through(path, overlay, "w") as file:
        yield file
    with _explained(path):
        os.ftruncate(fd, overlay.seek(0, os.SEEK_END))
        journal.sync(fd)


def _create(path: Path, create: Callable[[h5py.File], None]) -> None:
    locks.require_platform()
    target = Path(os.path.realpath(path))
    if not os.path.isdir(target.parent):  # noqa: PTH112 (Path.is_dir raises on a name that is too long)
        raise StoreError(f"Cannot create {path}: the folder {target.parent} does not exist. Make it first.")
    draft = target.with_name(f".grokstore-{secrets.token_hex(8)}.new")
    with deferred_signals(), _draft(path, draft) as fd:
        with _filling(path, fd) as file:
            create(file)
        with _explained(path):
            _name_if_absent(draft, target)
            _sync_folder(target.parent)


def _name_if_absent(draft: Path, target: Path) -> None:
    """Give a file its name, unless another process has made the store meanwhile."""
    try:
        os.link(draft, target)
    except FileExistsError:
        pass
    except OSError:  # exFAT and some network disks have no hard links
        with _folder(target.parent) as folder:
            next(_ for _ in locks.waiting(target) if locks.try_lock(folder, target, exclusive=True))
            if not target.exists():
                draft.rename(target)
    else:
        draft.unlink()


@contextmanager
def _folder(folder: Path) -> Iterator[int]:
    fd = os.open(folder, os.O_RDONLY)
    try:
        yield fd
    finally:
        locks.close(fd)


def _sync_folder(folder: Path) -> None:
    with _folder(folder) as fd:
        try:
            journal.sync(fd)
        except OSError as error:
            if error.errno != errno.EINVAL:  # a file system that cannot sync a folder
                raise
