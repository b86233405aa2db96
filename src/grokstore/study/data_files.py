"""Read a data set's arrays from a .npz file or from MNIST's IDX files. Nothing is unpickled."""

import gzip
import math
import struct
import zipfile
import zlib
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from grokstore.errors import StudyError
from grokstore.text import first_line, suggestion

MAX_BYTES = 2_000_000_000
LAYOUTS = (("x_train", "y_train", "x_test", "y_test"), ("x", "y"))
_IDX_FILES = {
    "x_train": "train-images-idx3-ubyte",
    "y_train": "train-labels-idx1-ubyte",
    "x_test": "t10k-images-idx3-ubyte",
    "y_test": "t10k-labels-idx1-ubyte",
}
_DAMAGE = (ValueError, EOFError, MemoryError, RuntimeError, zipfile.BadZipFile, zlib.error, struct.error)


def read_arrays(path: Path) -> dict[str, NDArray[Any]]:
    """The arrays of one of `LAYOUTS`, from a .npz file or a folder of IDX files."""
    try:
        if path.is_dir():
            return {name: _read_idx(_idx_path(path, stem)) for name, stem in _IDX_FILES.items()}
        if not path.is_file():
            raise StudyError(f"there is no file or folder {path}.{suggestion(path.name, ['parity'])}")
        if path.suffix.lower() != ".npz":
            raise StudyError("it is no .npz file. Make one with numpy.savez(path, x=inputs, y=classes)")
        return _read_npz(path)
    except StudyError:
        raise
    except (OSError, *_DAMAGE) as error:
        raise StudyError(f"it cannot be read: {first_line(error)}") from None


def layout(names: Iterable[str]) -> dict[str, str]:
    """From each array that a data set needs to its name among these, such as "x_train" to "X_train"."""
    given = list(names)
    lowered = [name.lower() for name in given]
    found = [needed for needed in LAYOUTS if all(lowered.count(name) == 1 for name in needed)]
    if len(found) != 1:
        raise StudyError(
            "it must hold either x_train, y_train, x_test and y_test, or else x and y. "
            f"It has: {', '.join(given) or 'nothing':.200}"
        )
    if unused := [name for name in lowered if name in LAYOUTS[0] and name not in found[0]]:
        raise StudyError(f"{unused[0]} would go unused beside x and y. Call those x_train and y_train")
    return {name: given[lowered.index(name)] for name in found[0]}


def refuse_too_large(size: int) -> None:
    if size > MAX_BYTES:
        raise StudyError(f"it takes {size / 1e9:,.1f} GB, and the limit is {MAX_BYTES / 1e9:g} GB")


def _read_npz(path: Path) -> dict[str, NDArray[Any]]:
    with zipfile.ZipFile(path) as archive:
        members = {member.filename.removesuffix(".npy"): member for member in archive.infolist()}
        needed = {name: members[key] for name, key in layout(members).items()}
        refuse_too_large(sum(member.file_size for member in needed.values()))
        arrays = {}
        for name, member in needed.items():
            with archive.open(member) as file:
                arrays[name] = np.lib.format.read_array(file, allow_pickle=False)
        return arrays


def _idx_path(folder: Path, stem: str) -> Path:
    """Find an IDX file, which may be compressed, and have a dot or a hyphen before "idx"."""
    for name in (stem, stem.replace("-idx", ".idx")):
        for path in (folder / name, folder / f"{name}.gz"):
            if path.is_file():
                return path
    raise StudyError(f"the folder has no {stem} or {stem}.gz. It needs MNIST's four IDX files")


def _read_idx(path: Path) -> NDArray[np.uint8]:
    """Two zero bytes, 8 for uint8, the number of dimensions, each dimension's size, and the values."""
    with gzip.open(path) if path.suffix == ".gz" else path.open("rb") as file:
        kind, dimensions = struct.unpack(">3sB", file.read(4))
        if kind != b"\0\0\x08":
            raise StudyError(f"{path.name} is no IDX file of bytes")
        shape = struct.unpack(f">{dimensions}I", file.read(4 * dimensions))
        size = math.prod(shape)
        refuse_too_large(size)
        values = file.read(size + 1)
    if len(values) != size:
        raise StudyError(f"{path.name} does not hold the {size:,} values that its header announces")
    return np.frombuffer(values, np.uint8).reshape(shape)
