"""The files that reports write. None replaces a file that someone else wrote, unless it is forced to.

Our files are known by their content, so they can be moved or committed. Text ends in its checksum, and a
figure names grokstore in its metadata.
"""

import hashlib
import re
from collections.abc import Collection
from pathlib import Path

from grokstore.errors import GrokstoreError
from grokstore.files import replacing

MAKER = "grokstore report"
FIGURE_METADATA = {"png": {"Software": MAKER}, "pdf": {"Creator": MAKER, "CreationDate": None}}
_FIGURE_MARKS = {b"\x89PNG": f"Software\0{MAKER}".encode(), b"%PDF": f"/Creator ({MAKER})".encode()}
_SEAL = "Written by grokstore with checksum "
_SEALED = re.compile(rf"(.*){_SEAL}([0-9a-f]{{12}})(?: -->)?\n".encode(), re.DOTALL)
_LARGEST = 2**30  # bytes. No report is larger, so such a file need not be read


def _checksum(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:12]


def sealed(text: str, comment: str) -> bytes:
    """The text with an ending that shows it to be ours and unedited. `comment` is as in "<!-- {} -->"."""
    opening, closing = comment.split("{}")
    content = (text + opening).encode()
    return content + f"{_SEAL}{_checksum(content)}{closing}\n".encode()


def is_ours(path: Path) -> bool:
    if path.stat().st_size > _LARGEST:
        return False
    content = path.read_bytes()
    if mark := _FIGURE_MARKS.get(content[:4]):
        return mark in content and content.count(b"%%EOF") <= 1  # an annotation appends to a PDF
    seal = _SEALED.fullmatch(content)
    return not content or (seal is not None and seal[2].decode() == _checksum(seal[1]))


def require_folder(out: Path) -> None:
    """Refuse a folder that cannot be made because it, or one above it, is a file."""
    for path in (out, *out.parents):
        if path.exists() and not path.is_dir():
            raise GrokstoreError(f"--out needs a folder, but {path} is a file. Name another.")


def require_replaceable(path: Path, force: bool) -> None:
    """Refuse a path that holds something other than an earlier report."""
    require_folder(path.parent)
    if not path.exists():
        return
    if not path.is_file():
        raise GrokstoreError(f"{path} is a folder or a device. Name another --out.")
    if not force and not is_ours(path):
        raise GrokstoreError(
            f"{path} exists, and is not a report as grokstore wrote it. "
            "Name another --out, or pass --force to replace it."
        )


def file_or_folder(out: Path, name: str, suffixes: Collection[str]) -> Path:
    """The file that `out` names, or `name` in that folder. Another suffix may be a store's, so is refused."""
    if out.is_dir() or not out.suffix:
        return out / name
    if out.suffix.lower() not in suffixes:
        raise GrokstoreError(f"--out must be a folder or end in {' or '.join(suffixes)}, not {out}.")
    return out


def write(path: Path, content: bytes, force: bool) -> None:
    require_replaceable(path, force)
    path.parent.mkdir(parents=True, exist_ok=True)
    with replacing(path, durable=False) as file:
        file.write(content)
