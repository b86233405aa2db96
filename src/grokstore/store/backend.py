"""`xr.open_dataset(path, engine="grokstore")`.

xarray imports this module whenever it lists its engines, so the store itself is imported only on use.
"""

import os
from collections.abc import Iterable, Mapping
from typing import Any

from xarray import Dataset
from xarray.backends import BackendEntrypoint

from grokstore.errors import StoreError


class GrokstoreBackend(BackendEntrypoint):
    """Opens a store as its cube. It takes the arguments of `Store.cube`, with any settings in `where`.

    Nothing in a store is encoded, so xarray's decoding options are accepted and change nothing.
    """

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
        where: Mapping[str, Any] | None = None,
        mask_and_scale: object = None,
        decode_times: object = None,
        decode_timedelta: object = None,
        decode_coords: object = None,
        concat_characters: object = None,
        use_cftime: object = None,
    ) -> Dataset:
        from grokstore.store.cube.build import build_cube
        from grokstore.store.store import Store

        if not isinstance(filename_or_obj, str | os.PathLike):
            raise StoreError(f"A store is opened by its path, not from a {type(filename_or_obj).__name__}.")
        selection = {"group": group, "config": config, "seed": seed, "partition": partition, "depth": depth}
        # Text has a fixed width, since Dask cannot size the chunks of objects.
        cube = build_cube(
            Store(filename_or_obj).path, selection, embeddings=embeddings, where=where or {}, text=str
        )
        return cube.drop_vars(drop_variables or (), errors="ignore")
