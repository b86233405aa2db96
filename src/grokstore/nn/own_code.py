"""The user's own task, model, loss, optimiser or metric, named "module:name"."""

import contextlib
import hashlib
import importlib
import importlib.machinery
import importlib.util
import pkgutil
import sys
import threading
import traceback
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

from grokstore.errors import GrokstoreError
from grokstore.text import first_line

_importing = threading.RLock()
_folder: list[str] = []  # the study file's, in this process
_imported: dict[str, str] = {}  # the source hash of each module when it was imported


class Sources(NamedTuple):
    """Where a command's modules are looked for first, and the hash that each must have there."""

    folder: str | None = None
    hashes: Mapping[str, str] = {}

    def only(self, names: Iterable[str]) -> "Sources":
        modules = set(map(module_of, names))
        return Sources(
            self.folder, {module: digest for module, digest in self.hashes.items() if module in modules}
        )


def module_of(name: str) -> str:
    return name.partition(":")[0]


def source_hashes(names: Iterable[str], folder: str | None) -> dict[str, str]:
    """The SHA-256 of each name's module. That of a package beside the study covers all its files."""
    importlib.invalidate_caches()
    hashes = {}
    for module in sorted(set(map(module_of, names))):
        spec = importlib.machinery.PathFinder.find_spec(module.partition(".")[0], [folder] if folder else [])
        inside = spec.submodule_search_locations if spec else None
        with contextlib.suppress(ImportError, ValueError):
            spec = spec or importlib.util.find_spec(module)
        if spec is None:
            place = f"beside the study file, in {folder}, or installed" if folder else "installed"
            raise GrokstoreError(
                f"there is no module {module!r}. It must be {place}, on every machine that trains."
            )
        files = [path for each in inside or () for path in sorted(Path(each).rglob("*.py"))]
        files = files or ([Path(spec.origin)] if spec.origin and spec.has_location else [])
        hashes[module] = hashlib.sha256(b"".join(map(Path.read_bytes, files))).hexdigest()
    return hashes


def adopt(sources: Sources, _device: str = "") -> None:
    """Make `resolve` find these very modules in this process."""
    with _importing:
        _folder[:] = [sources.folder] if sources.folder else []
        stale = {
            module: digest for module, digest in sources.hashes.items() if _imported.get(module) != digest
        }
        for module, digest in source_hashes(stale, sources.folder).items():
            if digest != stale[module]:
                raise GrokstoreError(f"the module {module!r} has changed since this command started.")
            if module in _imported:
                for loaded in [
                    name for name in sys.modules if name.partition(".")[0] == module.partition(".")[0]
                ]:
                    del sys.modules[loaded]
            _imported[module] = digest


def resolve(name: str) -> Any:
    with _importing, blamed(name):
        sys.path[:0] = _folder
        try:
            return pkgutil.resolve_name(name)
        finally:
            del sys.path[: len(_folder)]


@contextlib.contextmanager
def blamed(name: str) -> Iterator[None]:
    """Report a failure of the user's code as one line, with its place."""
    try:
        yield
    except (Exception, SystemExit) as error:
        if isinstance(error, GrokstoreError | MemoryError) or "out of memory" in str(error):
            raise
        files = [Path(frame.filename).stem for frame in traceback.extract_tb(error.__traceback__)]
        own = [
            f" ({Path(frame.filename).name}, line {frame.lineno})"
            for frame, stem in zip(traceback.extract_tb(error.__traceback__), files, strict=True)
            if stem == module_of(name).rpartition(".")[2]
        ]
        raise GrokstoreError(
            f"{name} raised {type(error).__name__}: {first_line(error)}{''.join(own[-1:])}"
        ) from None
