"""`xr.open_dataset(path, engine="grokstore")`.

xarray imports this module whenever it lists its engines, so the store itself is imported only on use.
"""

import os
from collections.abc import Iterable
from typing import Any

from xarray import Dataset
from xarray.backends import BackendEntrypoint

from grokstore.errors import StoreError


class GrokstoreBackend(BackendEntrypoint):
    """Opens a store as its cube. It takes the arguments of `Store.cube`."""

    description = "Open a grokstore store of training runs as a cube"

    def open_dataset(
        self,
        filename_or_obj: Any,
        *,
        drop_variables: str | Iterable[str] | None = None,
        group: str | Iterable[str] | None = None,
        config: str | Iterable[str] | None = None,
        seed: int | Iterable[int] | None = None,
        partition: int | Iterable[int] | None = None,
        depth: int | Iterable[int] | None = None,
        embeddings: bool = False,
    ) -> Dataset:
        from grokstore.store.store import Store

        if not isinstance(filename_or_obj, str | os.PathLike):
            raise StoreError(f"A store is opened by its path, not from a {type(filename_or_obj).__name__}.")
        cube = Store(filename_or_obj).cube(
            group=group, config=config, seed=seed, partition=partition, depth=depth, embeddings=embeddings
        )
        return cube.drop_vars(drop_variables or (), errors="ignore")
