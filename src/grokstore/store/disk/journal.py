"""An undo journal at the end of a file, and the file object that keeps h5py's writes undoable.

docs/durability.md gives the protocol and the journal's bytes.
"""

import contextlib
import hashlib
import os
import struct
import sys
from collections.abc import Iterator, Mapping
from typing import NamedTuple

PAGE = 4096
_MAGIC = b"grokundo"
_ENTRY = struct.Struct("<QI")  # a page's number and length; its bytes follow
_FOOTER = struct.Struct("<QQ8s")  # the committed size, where the journal starts, and the magic
_DIGEST_SIZE = 32  # SHA-256 of the entries and the footer ends the file
_SPILL_PAGES = 65_536  # what a transaction that has already failed may hold in memory


def sync(fd: int) -> None:
    """Wait until what was written to a file or folder is on the disk."""
    if sys.platform == "darwin":
        import fcntl

        # There, fsync leaves data in the drive's cache. Network volumes offer only fsync.
        with contextlib.suppress(OSError):
            fcntl.fcntl(fd, fcntl.F_FULLFSYNC)
            return
    os.fsync(fd)


def write_at(fd: int, data: bytes | bytearray | memoryview, offset: int) -> None:
    rest = memoryview(data)
    while rest:
        written = os.pwrite(fd, rest, offset)
        rest = rest[written:]
        offset += written


def read_at(fd: int, length: int, offset: int) -> bytes:
    """That many bytes, with zeros for any that lie past the end of the file."""
    data = b""
    while len(data) < length and (part := os.pread(fd, length - len(data), offset + len(data))):
        data += part
    return data.ljust(length, b"\0")


class Journal(NamedTuple):
    """What a file was before a commit began."""

    size: int
    pages: Mapping[int, bytes]

    @classmethod
    def find(cls, fd: int) -> "Journal | None":
        """The journal of an interrupted commit, if the file ends with a whole one."""
        end = os.fstat(fd).st_size - _DIGEST_SIZE
        if end < _FOOTER.size:
            return None
        size, start, magic = _FOOTER.unpack(read_at(fd, _FOOTER.size, end - _FOOTER.size))
        if magic != _MAGIC or not size <= start <= end - _FOOTER.size:
            return None
        body = read_at(fd, end - start, start)
        if hashlib.sha256(body).digest() != read_at(fd, _DIGEST_SIZE, end):
            return None
        pages = {}
        at = 0
        while at < len(body) - _FOOTER.size:
            number, length = _ENTRY.unpack_from(body, at)
            at += _ENTRY.size + length
            pages[number] = body[at - length : at]
        return cls(size, pages)

    def append(self, fd: int, start: int) -> None:
        body = b"".join(_ENTRY.pack(number, len(page)) + page for number, page in self.pages.items())
        body += _FOOTER.pack(self.size, start, _MAGIC)
        write_at(fd, body + hashlib.sha256(body).digest(), start)
        sync(fd)

    def undo(self, fd: int) -> None:
        """Put the file back as it was. A crash in here leaves the journal for the next attempt."""
        _overwrite(fd, self.pages)
        _cut(fd, self.size)


def _overwrite(fd: int, pages: Mapping[int, bytes]) -> None:
    for number, page in pages.items():
        write_at(fd, page, number * PAGE)
    sync(fd)


def _cut(fd: int, size: int) -> None:
    os.ftruncate(fd, size)
    sync(fd)


def _spans(offset: int, length: int) -> Iterator[tuple[int, slice, slice]]:
    """Each page that a range touches: its number, the part of the page, and the part of the range."""
    for number in range(offset // PAGE, -(-(offset + length) // PAGE)):
        first = number * PAGE
        lo = max(offset, first)
        hi = min(offset + length, first + PAGE)
        yield number, slice(lo - first, hi - first), slice(lo - offset, hi - offset)


class Overlay:
    """A file object for h5py that leaves the first `committed` bytes alone until `commit`.

    Writes to those bytes wait in memory; later bytes go straight to disk. h5py can swallow an exception
    from a file object, or crash on it, so the first is kept in `error` and the transaction goes on in memory.
    """

    def __init__(self, fd: int, name: str, committed: int, pages: Mapping[int, bytes] | None = None) -> None:
        self.error: BaseException | None = None
        self._fd = fd
        self._name = name
        self._committed = committed
        self._size = committed
        self._pages = {number: bytearray(page.ljust(PAGE, b"\0")) for number, page in (pages or {}).items()}
        self._position = 0
        self._owns_tail = False
        self._abandoned = False

    def __repr__(self) -> str:
        return self._name  # h5py shows this as File.filename

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        self._position = offset + (0, self._position, self._size)[whence]
        return self._position

    def tell(self) -> int:
        return self._position

    def truncate(self, size: int) -> int:
        self._size = size
        return size

    def flush(self) -> None:
        """Nothing is durable before `commit`."""

    def read(self, length: int) -> bytes:
        buffer = bytearray(length)
        self.readinto(buffer)
        return bytes(buffer)

    def readinto(self, buffer: bytearray | memoryview) -> int:
        view = memoryview(buffer).cast("B")
        view[:] = self._stored(len(view), self._position)
        for number, in_page, in_view in _spans(self._position, len(view)):
            if number in self._pages:
                view[in_view] = self._pages[number][in_page]
        self._position += len(view)
        return len(view)

    def write(self, buffer: bytes | memoryview) -> int:
        view = memoryview(buffer).cast("B")
        offset = self._position
        held = min(max(self._committed - offset, 0), len(view))
        if held < len(view) and self._append(view[held:], offset + held):
            # The page in which the committed bytes end may be in memory too.
            held = min(max(self._committed + -self._committed % PAGE - offset, 0), len(view))
        elif self.error and len(self._pages) > _SPILL_PAGES and len(view) > 4 * PAGE:
            held = 0  # array contents, which HDF5 can close the file without
        else:
            held = len(view)
        if held:
            self._hold(view[:held], offset)
        self._position += len(view)
        self._size = max(self._size, self._position)
        return len(view)

    def abandon(self) -> None:
        """Send nothing more to the disk."""
        self._abandoned = True

    def rollback(self) -> None:
        if self._owns_tail:
            with contextlib.suppress(OSError):  # a tail without a journal is harmless
                os.ftruncate(self._fd, self._committed)

    def commit(self) -> None:
        """Make every write durable, or raise OSError."""
        old = {}
        new = {}
        for number in sorted(self._pages):
            length = min(PAGE, self._committed - number * PAGE)
            before = read_at(self._fd, length, number * PAGE) if length > 0 else b""
            if (after := bytes(self._pages[number][: len(before)])) != before:
                old[number] = before
                new[number] = after
        self._claim_tail()
        if not new and self._size == self._committed:
            self.rollback()
            return
        journal = Journal(self._committed, old)
        journal.append(self._fd, max(self._size, os.fstat(self._fd).st_size))
        self._owns_tail = False  # from here on, only the journal can undo the commit
        try:
            _overwrite(self._fd, new)
            os.ftruncate(self._fd, self._size)
        except OSError:
            with contextlib.suppress(OSError):  # the next writer tries again
                journal.undo(self._fd)
            raise
        sync(self._fd)

    def _stored(self, length: int, offset: int) -> bytes:
        try:
            return read_at(self._fd, length, offset)
        except BaseException as error:
            self.error = self.error or error
            return bytes(length)

    def _hold(self, view: memoryview, offset: int) -> None:
        for number, in_page, in_view in _spans(offset, len(view)):
            if number not in self._pages:
                self._pages[number] = bytearray(self._stored(PAGE, number * PAGE))
            self._pages[number][in_page] = view[in_view]

    def _append(self, view: memoryview, offset: int) -> bool:
        if self.error or self._abandoned:
            return False
        try:
            self._claim_tail()
            write_at(self._fd, view, offset)
        except BaseException as error:
            self.error = error
        return self.error is None

    def _claim_tail(self) -> None:
        """Drop what a crashed writer left. Not done at opening: the file may yet prove to be foreign."""
        if not self._owns_tail and os.fstat(self._fd).st_size > self._committed:
            _cut(self._fd, self._committed)
        self._owns_tail = True
