"""How a kernel is compiled, and kept on disk for the next process."""

import hashlib
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any, TypeVar, cast

import numba
from numba.core.registry import cpu_target

Function = TypeVar("Function", bound=Callable[..., Any])

_SYSTEM, _CPU, FEATURES = cpu_target.target_context.codegen().magic_tuple()

# numba notices an edit to a kernel's own file only, but a kernel holds the code of all those it calls.
# It names its cache files after the function, so each kernel's name ends in a hash of this whole folder.
# The CPU is in the hash so that unlike machines which share a folder never write to one file.
_SOURCES = [path.read_bytes() for path in sorted(Path(__file__).parent.glob("[!.]*.py"))]
BUILD = hashlib.sha256(repr((_SOURCES, _SYSTEM, _CPU, FEATURES)).encode()).hexdigest()[:16]


def kernel(*liberties: str, inline: bool = True) -> Callable[[Function], Function]:
    """Compile on first use, and keep the result on disk if numba finds a folder that it can write to."""

    def compiled(function: Function) -> Function:
        function.__qualname__ += f"_{BUILD}"
        # Kernels allocate nothing, so they can do without the reference counts on each view of a row.
        dispatcher = numba.njit(
            function, fastmath={"contract", *liberties}, error_model="numpy", _nrt=False, forceinline=inline
        )
        with suppress(RuntimeError):  # no such folder
            dispatcher.enable_caching()
        return cast(Function, dispatcher)

    return compiled
