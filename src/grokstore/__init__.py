"""Train, store and analyse grokking runs.

Names are imported on first use, because xarray imports this package whenever it lists its engines.
"""

import importlib
import os
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

if TYPE_CHECKING:
    from grokstore import errors, stats, train
    from grokstore.exchange.import_logs import import_logs
    from grokstore.store.store import Store

    __version__: str

__all__ = ["Store", "__version__", "errors", "example", "import_logs", "open", "stats", "train"]


def open(path: str | os.PathLike[str] = "runs.h5", mode: Literal["r", "a"] = "r") -> "Store":
    """Open a store. Mode "r" reads; mode "a" also writes, and creates the file if it is absent.

    Args:
        path: The HDF5 file.
        mode: "r" or "a".

    Returns:
        The store. It needs no closing.

    Examples:
        >>> len(grokstore.open("new.h5", "a").runs())
        0
    """
    from grokstore.store.store import Store

    return Store(path, mode)


def example(name: Literal["replication", "field"] = "replication") -> "Store":
    """The results that ship with the package, as a read-only store.

    Args:
        name: "replication" for the paper's study, or "field" for other published experiments and some sweeps.

    Returns:
        A slim store: histories and manifests, without full weights.

    Examples:
        >>> len(grokstore.example().runs(group="frequencies"))
        70
    """
    if name not in ("replication", "field"):
        raise importlib.import_module("grokstore.errors").SelectionError(
            f'There is no example {name!r}. Choose "replication" or "field".'
        )
    return open(Path(__file__).parent / "data" / f"{name}.h5")


def __getattr__(name: str) -> Any:
    if name == "__version__":
        return importlib.import_module("importlib.metadata").version("grokstore")
    if name in ("errors", "stats", "train"):
        return importlib.import_module(f"grokstore.{name}")
    if name == "import_logs":
        return importlib.import_module("grokstore.exchange.import_logs").import_logs
    if name == "Store":
        return importlib.import_module("grokstore.store.store").Store
    raise AttributeError(f"module 'grokstore' has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
