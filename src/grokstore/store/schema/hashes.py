"""SHA-256 of what a store holds: contents, with their names, types and shapes, and never file bytes."""

import hashlib
import json
from collections.abc import Mapping
from functools import lru_cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from grokstore.runs import METRICS, History

BRANCH_HASHES = "branch_sha256"  # in a manifest: the hash of the weights at each epoch where the run branched


@lru_cache(maxsize=1024)
def _header(name: str, dtype: str, shape: tuple[int, ...]) -> bytes:
    return json.dumps([name, dtype, shape]).encode()


def arrays_hash(arrays: Mapping[str, NDArray[Any]]) -> str:
    """For each array in order of name: the JSON of [name, dtype, shape], then its little-endian bytes."""
    digest = hashlib.sha256()
    for name in sorted(arrays):
        array = arrays[name]
        array = np.asarray(array, dtype=array.dtype.newbyteorder("<"), order="C")
        digest.update(_header(name, array.dtype.str, array.shape))
        digest.update(array.data)
    return digest.hexdigest()


def history_hash(history: History) -> str:
    """The SHA-256 of a history.

    The named metrics count as arrays of their own, so a history without any has its hash of format 1.
    """
    named = {f"metrics/{name}": history[name] for name in history.further_names}
    return arrays_hash({"epochs": history.epochs, "values": history.values[:, : len(METRICS)], **named})
