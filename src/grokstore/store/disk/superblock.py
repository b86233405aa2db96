"""What the first bytes of an HDF5 file say about its length."""

from pathlib import Path

from grokstore.errors import StoreError

HEAD = 128  # bytes that hold the end-of-file address in every version of the superblock
_SIGNATURE = b"\x89HDF\r\n\x1a\n"
_RESTORE = "It was left as it is. Copy it again, or restore it from a backup."


def damaged(path: Path, cause: object) -> StoreError:
    return StoreError(f"{path} is damaged: {cause}. {_RESTORE}")


def committed_size(path: Path, head: bytes, size: int) -> int:
    """Where HDF5's own data ends, in a file of `size` bytes that starts with `head`."""
    if size == 0:
        raise StoreError(f"{path} is empty (0 bytes), so it is not a store. Delete it, or name another file.")
    if not head.startswith(_SIGNATURE[:size]):
        raise StoreError(
            f"{path} is not a grokstore store: it is not an HDF5 file, or does not start as one. "
            "It was left as it is. Name another file."
        )
    # HDF5 file format specification, "Format Signature and Superblock". The address is the third.
    version = head[8]
    width = head[13] if version < 2 else head[9]  # of an address
    first = 24 + 4 * version if version < 2 else 12
    at = first + 2 * width
    if size < at + width:
        raise StoreError(f"{path} is truncated: it ends inside its header, at byte {size}. {_RESTORE}")
    if version > 3 or width not in (2, 4, 8, 16):
        raise damaged(path, "its HDF5 header cannot be read")
    end = int.from_bytes(head[at : at + width], "little")
    if size < end:
        raise StoreError(f"{path} is truncated: it has {size:,} of its {end:,} bytes. {_RESTORE}")
    return end
