"""Find, hash and import the user's own code, which a study file names as "module:name"."""

import ast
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
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from grokstore.errors import GrokstoreError
from grokstore.text import first_line

_importing = threading.RLock()
_folder: list[str] = []  # the study file's, in this process
_data_files: dict[str, str] = {}  # as in `Sources`, in this process
_imported: dict[str, tuple[str, str | None]] = {}  # each module's source hash and folder, as imported


@dataclass(frozen=True)
class Sources:
    """Where a command's modules are looked for first, and the hash that each must have there."""

    folder: str | None = None
    hashes: Mapping[str, str] = field(default_factory=dict)
    helpers: Mapping[str, set[str]] = field(default_factory=dict)  # what each module imports from `folder`
    data_files: Mapping[str, str] = field(default_factory=dict)  # each path, by the hash of its content

    def only(self, names: Iterable[str]) -> "Sources":
        """The sources behind these names: their modules, and those modules' helpers."""
        named = set(map(module_of, names))
        modules = named.union(*(self.helpers.get(module, ()) for module in named))
        hashes = {module: digest for module, digest in self.hashes.items() if module in modules}
        return replace(self, hashes=hashes)


def module_of(name: str) -> str:
    return name.partition(":")[0]


def find_sources(names: Iterable[str], folder: str | None) -> Sources:
    """Hash the modules of these names, and the modules in `folder` that they import. None of them is run."""
    importlib.invalidate_caches()
    helpers = {module: _helpers(module, folder) for module in set(map(module_of, names))}
    modules = sorted(set(helpers).union(*helpers.values()))
    return Sources(folder, {module: _source_hash(module, folder) for module in modules}, helpers)


def _source_hash(module: str, folder: str | None) -> str:
    return hashlib.sha256(b"".join(map(Path.read_bytes, _source_files(module, folder)))).hexdigest()


def _source_files(module: str, folder: str | None) -> list[Path]:
    """A module's file. For a package beside the study file, all of its files."""
    spec = _beside(module, folder)
    if spec and spec.submodule_search_locations:
        places = spec.submodule_search_locations
        return [path for place in places for path in sorted(Path(place).rglob("*.py"))]
    with contextlib.suppress(ImportError, ValueError):
        spec = spec or importlib.util.find_spec(module)
    if spec is None:
        place = f"beside the study file, in {folder}, or installed" if folder else "installed"
        raise GrokstoreError(
            f"there is no module {module!r}. It must be {place}, on every machine that trains."
        )
    return [Path(spec.origin)] if spec.origin and spec.has_location else []


def _beside(module: str, folder: str | None) -> importlib.machinery.ModuleSpec | None:
    return importlib.machinery.PathFinder.find_spec(_package_of(module), [folder] if folder else [])


def _package_of(module: str) -> str:
    return module.partition(".")[0]


def _helpers(module: str, folder: str | None) -> set[str]:
    """The other modules in `folder` that this one imports, directly or through each other."""
    found = {_package_of(module)}
    unread = [module]
    while unread:
        imported = {name for path in _source_files(unread.pop(), folder) for name in _imports(path)}
        new = {name for name in imported - found if _is_helper(name, folder)}
        found |= new
        unread += new
    return found - {_package_of(module)}


def _is_helper(name: str, folder: str | None) -> bool:
    """A folder without `__init__.py` is imported only if nothing installed has its name."""
    spec = _beside(name, folder)
    if spec is None:
        return False
    if spec.origin:
        return True
    installed = importlib.machinery.PathFinder.find_spec(name)
    return not (installed and installed.origin) and name not in sys.stdlib_module_names


def _imports(path: Path) -> Iterator[str]:
    """The top-level packages that a file's import statements name."""
    with contextlib.suppress(SyntaxError, ValueError):  # importing the file will say what is wrong
        for node in ast.walk(ast.parse(path.read_bytes())):
            if isinstance(node, ast.Import):
                yield from (_package_of(alias.name) for alias in node.names)
            elif isinstance(node, ast.ImportFrom) and node.module and not node.level:
                yield _package_of(node.module)


def adopt(sources: Sources) -> None:
    """Make `resolve` find these very modules in this process."""
    with _importing:
        _folder[:] = [sources.folder] if sources.folder else []
        _data_files.update(sources.data_files)
        versions = {
            module: (digest, sources.folder if _beside(module, sources.folder) else None)
            for module, digest in sources.hashes.items()
        }
        new = [module for module, version in versions.items() if _imported.get(module) != version]
        if new:
            importlib.invalidate_caches()
        for module in new:
            if _source_hash(module, sources.folder) != sources.hashes[module]:
                raise GrokstoreError(f"the module {module!r} has changed since this command started.")
            if _beside(module, sources.folder):
                _drop_bytecode(_source_files(module, sources.folder))
        if any(module in _imported for module in new):  # an older version is loaded, and others may use it
            packages = set(map(_package_of, sources.hashes))
            for loaded in [name for name in sys.modules if _package_of(name) in packages]:
                del sys.modules[loaded]
        _imported.update(versions)


def _drop_bytecode(sources: Iterable[Path]) -> None:
    """Python would run old bytecode after an edit that keeps a file's size and falls in the same second."""
    for source in sources:
        with contextlib.suppress(OSError):
            Path(importlib.util.cache_from_source(source)).unlink()


def data_file(sha256: str) -> str:
    """The path that a study file gave for the data set with this content."""
    if sha256 not in _data_files:
        raise GrokstoreError("this run's data set is needed. Give the study file that names it.")
    return _data_files[sha256]


def resolve(name: str) -> Any:
    """The object that "module:name" stands for."""
    with _importing, reporting_errors(name):
        sys.path[:0] = _folder
        try:
            return pkgutil.resolve_name(name)
        finally:
            del sys.path[: len(_folder)]


@contextlib.contextmanager
def reporting_errors(name: str) -> Iterator[None]:
    """Turn an exception in the user's code into a one-line error that gives its file and line."""
    try:
        yield
    except (Exception, SystemExit) as error:
        if isinstance(error, GrokstoreError | MemoryError) or "out of memory" in str(error):
            raise
        place = ""
        for frame in traceback.extract_tb(error.__traceback__):
            if Path(frame.filename).stem == module_of(name).rpartition(".")[2]:
                place = f" ({Path(frame.filename).name}, line {frame.lineno})"
        raise GrokstoreError(f"{name} raised {type(error).__name__}: {first_line(error)}{place}") from None
