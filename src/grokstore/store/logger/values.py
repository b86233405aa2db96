"""What a training loop hands to the logger, as plain numbers and arrays."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from grokstore.errors import StoreError
from grokstore.runs import FRACTIONS, Arrays
from grokstore.store.add_history import MAX_EPOCH
from grokstore.study.tasks import fourier_order


def as_epoch(value: Any) -> int:
    """An integer, or a whole number of another type, such as 1.0 or a tensor."""
    epoch = value
    if type(epoch) is not int:
        try:
            epoch = int(value)
            if epoch != value:
                raise ValueError
        except (TypeError, ValueError, OverflowError, RuntimeError):
            raise StoreError(f"An epoch is a whole number, not {value!r:.80}.") from None
    if not 0 <= epoch <= MAX_EPOCH:
        raise StoreError(f"An epoch is from 0 to {MAX_EPOCH:,}, not {value!r:.80}.")
    return epoch


def as_number(name: str, value: Any) -> float:
    try:
        number = value.item() if hasattr(value, "item") else value
        if isinstance(number, str | bytes):
            raise TypeError
        number = float(number)
    except (TypeError, ValueError, OverflowError, RuntimeError):
        raise StoreError(f"{name} must be one number, not {value!r:.80}.") from None
    # Widened bit by bit, a float32 0.99 would be above 0.99, and count as a crossing.
    if name in FRACTIONS and getattr(value, "itemsize", 8) == 4:
        return float(str(np.float32(number)))
    return float(number)


def as_array(name: str, value: Any) -> NDArray[Any]:
    """A copy, so that further training cannot change it."""
    if hasattr(value, "detach"):
        value = value.detach().cpu()
        if "bfloat16" in str(value.dtype):
            value = value.float()
        value = value.numpy()
    array = np.array(value)
    if not isinstance(name, str) or name in ("", ".") or array.dtype.kind not in "biufc":
        raise StoreError(
            f"A checkpoint holds named arrays of numbers, and {name!r} is a {type(value).__name__}."
        )
    return array


def token_rows(weights: Arrays, name: str, modulus: Any) -> NDArray[Any]:
    """The rows of the named token table that stand for numbers: all, unless `modulus` says how many."""
    if name not in weights or weights[name].ndim != 2:
        matrices = ", ".join(repr(key) for key, array in weights.items() if array.ndim == 2)
        raise StoreError(f"token_table {name!r} is none of the checkpoint's matrices: {matrices:.2000}.")
    table = weights[name]
    rows = len(table) if modulus is None else modulus
    if not isinstance(rows, int | np.integer) or not 2 <= rows <= len(table):
        raise StoreError(
            f"{name} has {len(table):,} rows. Say how many are the numbers 0 to p − 1, with modulus=p."
        )
    return table[:rows]


def geometry(rows: NDArray[Any], modulus: int | None, operation: Any) -> dict[str, float]:
    """The metrics of a token table. `fve_top5` takes the numbers in their natural order."""
    import xarray as xr

    from grokstore import stats

    table = xr.DataArray(rows, dims=("token", "feature"))
    measures = {"effective_dim": float(stats.effective_dim(table))}
    if modulus is None:
        return measures
    measures["fve_top5"] = float(stats.fourier_fve(table))
    if operation in ("mul", "div") and (order := fourier_order(operation, len(rows))) is not None:
        measures["fve_top5_dlog"] = float(stats.fourier_fve(table[order]))
    return measures
