"""How a kernel is compiled, and kept on disk for the next process."""

import hashlib
import pickle
import uuid
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any, TypeVar, cast

import llvmlite
import numba
from numba.core.caching import FunctionCache
from numba.core.serialize import dumps

Function = TypeVar("Function", bound=Callable[..., Any])


def _digest(*parts: object) -> str:
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:16]


# A kernel holds the code of those it calls, so all the files count. Read at import, as they are running.
SOURCE = _digest(*(path.read_bytes() for path in sorted(Path(__file__).parent.glob("[!.]*.py"))))


class CacheFiles:
    """One kernel's machine code on disk. A file that cannot be read or written costs only a compilation.

    Numba's own files are numbered in an index, which a failed write leaves pointing at other code. Here
    a file's name says all that went into it, and the file starts with a checksum.
    """

    def __init__(self, folder: str, name: str) -> None:
        self.folder, self.name = Path(folder), name

    def path(self, key: Any) -> Path:
        _signature, (_system, cpu, _features), _bytecode = key
        rest = _digest(key, numba.__version__, llvmlite.__version__)
        return self.folder / f"{self.name}.{SOURCE}.{cpu}.{rest}.nbc"

    def load(self, key: Any) -> Any:
        with suppress(OSError):
            content = self.path(key).read_bytes()
            if content[:32] == hashlib.sha256(content[32:]).digest():
                return pickle.loads(content[32:])
        return None

    def save(self, key: Any, compiled: Any) -> None:
        content, draft = dumps(compiled), self.folder / f"{uuid.uuid4().hex}.tmp"
        with suppress(OSError):
            try:
                draft.write_bytes(hashlib.sha256(content).digest() + content)
                draft.replace(self.path(key))
            finally:
                draft.unlink(missing_ok=True)


class KernelCache(FunctionCache):  # type: ignore[misc]
    """Numba's cache, in the folder that numba chooses, with `CacheFiles` for its files."""

    def __init__(self, function: Callable[..., Any]) -> None:
        super().__init__(function)
        self._cache_file = CacheFiles(self.cache_path, self._impl.filename_base)

    def save_overload(self, signature: Any, compiled: Any) -> None:
        with suppress(OSError):  # numba first checks that the folder can still be written
            super().save_overload(signature, compiled)


def kernel(*liberties: str, inline: bool = True) -> Callable[[Function], Function]:
    """Compile on first use, and keep the result on disk if numba finds a folder it can write to."""

    def compiled(function: Function) -> Function:
        # Kernels allocate nothing, so they can do without the reference counts on each view of a row.
        dispatcher = numba.njit(
            function, fastmath={"contract", *liberties}, error_model="numpy", _nrt=False, forceinline=inline
        )
        with suppress(RuntimeError):  # no such folder
            dispatcher._cache = KernelCache(function)
        return cast(Function, dispatcher)

    return compiled
