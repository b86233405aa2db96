"""Writing a file so that it appears whole or not at all."""

import os
import secrets
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO


@contextmanager
def replacing(path: Path, *, durable: bool = True) -> Iterator[BinaryIO]:
    """A new file that takes the place of `path` if the block ends well. A link at `path` is followed.

    A `durable` file is on the disk before it has its name, so that a power cut cannot leave it half written.
    """
    target = Path(os.path.realpath(path))
    draft = target.with_name(f".grokstore-{secrets.token_hex(8)}.new")
    try:
        with draft.open("xb") as file:
            yield file
            if durable:
                file.flush()
                os.fsync(file.fileno())
        draft.replace(target)
    finally:
        with suppress(OSError):
            draft.unlink()
