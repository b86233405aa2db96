"""The arguments that many statistics share, and their checks."""

from collections.abc import Callable, Hashable, Iterable, Sequence
from statistics import NormalDist
from typing import Any, Literal, TypeVar

import numpy as np
import xarray as xr
from numpy.typing import ArrayLike, NDArray

from grokstore.text import listing

Floats = NDArray[np.float64]
Ints = NDArray[np.integer[Any]]
Flags = NDArray[np.bool_]
Columns = dict[str, NDArray[Any]]
"""The variables of a result, each with one row for each filled cell."""
Dims = str | Sequence[Hashable] | None
"""The dimensions to reduce: one, several, or None for all."""
Direction = Literal["above", "below"] | None
"""The side of a threshold that counts as crossed. None is below for a loss, and otherwise above."""
Interval = Literal["bounded", "normal"]
Labelled = TypeVar("Labelled", xr.DataArray, xr.Dataset)

LABELS = ("group", "config", "seed", "partition", "depth")
REPEATS = ("seed", "partition")
_AXES = ("epoch", "checkpoint", "threshold", "horizon", "lag")


def quoted(names: Iterable[object]) -> str:
    """The names in quotes, for a message."""
    return listing(map(repr, names), most=80) or "none"


def is_accuracy(name: str) -> bool:
    return name.lower().endswith(("acc", "accuracy"))


def is_loss(name: str) -> bool:
    return name.lower().endswith("loss")


def check_choice(name: str, value: object, *choices: str) -> None:
    if not isinstance(value, str) or value not in choices:
        raise ValueError(f"{name} must be one of {quoted(choices)}, not {value!r}")


def numbers(name: str, value: ArrayLike) -> Floats:
    """The argument as an array, if it is one finite number or a list of distinct ones."""
    values = np.asarray(value)
    if values.dtype.kind not in "iuf" or values.ndim > 1 or not values.size or not np.isfinite(values).all():
        raise ValueError(f"{name} must be a finite number or a list of them, not {value!r}")
    if np.unique(values).size < values.size:
        raise ValueError(f"{name} lists a value twice: {values.tolist()}")
    return values.astype(np.float64)


def one_number(name: str, value: ArrayLike) -> float:
    """The argument, if it is one finite number."""
    values = numbers(name, value)
    if values.ndim:
        raise ValueError(f"{name} must be one number here, not {value!r}")
    return float(values)


def checked_horizon(horizon: float | None) -> float | None:
    if horizon is not None and one_number("horizon", horizon) <= 0:
        raise ValueError(f"horizon must be a positive number of epochs, not {horizon}")
    return None if horizon is None else float(horizon)


def tail(level: float) -> float:
    """The probability on each side of an interval."""
    if not 0 < level < 1:
        raise ValueError(f"level must lie between 0 and 1, such as 0.95, not {level!r}")
    return (1 - level) / 2


def normal_quantile(level: float) -> float:
    """How many standard errors an interval of this level reaches to each side."""
    return NormalDist().inv_cdf(1 - tail(level))


def stack(name: str, values: Floats, results: list[xr.Dataset]) -> xr.Dataset:
    """Join results along a new dimension with these labels."""
    results = [result.drop_vars(name, errors="ignore") for result in results]
    stacked = xr.concat(results, name, data_vars="all", coords="minimal", compat="override", join="exact")
    return stacked.assign_coords({name: values})


def over_horizons(horizon: ArrayLike | None, compute: Callable[[float | None], xr.Dataset]) -> xr.Dataset:
    """The result at one horizon, or the results at several along a `horizon` dimension."""
    if horizon is None:
        return compute(None)
    values = numbers("horizon", horizon)
    results = [compute(checked_horizon(value)) for value in values.ravel().tolist()]
    result = stack("horizon", values, results) if values.ndim else results[0]
    return result.assign_attrs(horizon=values.tolist())


def dim_names(dim: str | Sequence[Hashable]) -> list[Hashable]:
    """One name or several, as a list without repeats."""
    return [dim] if isinstance(dim, str) else list(dict.fromkeys(dim))


def reduced(dim: Dims, available: Sequence[Hashable], source: xr.Dataset | xr.DataArray) -> list[Hashable]:
    """The dimensions that `dim` names, by default all, less any that a scalar selection has removed."""
    if dim is None:
        return list(available)
    names = dim_names(dim)
    # Where nothing would be reduced, a dimension that no cube has is the runs under another name.
    renamed = set(names).isdisjoint(available) and not set(available) <= {*LABELS, *_AXES}
    for name in names:
        # A label that varies along some other dimension, as after `stack`, was not removed.
        removed = source[name].ndim == 0 if name in source.coords else name in LABELS and not renamed
        if name not in available and not removed:
            raise ValueError(f"cannot reduce {name!r}: choose among the dimensions {quoted(available)}")
    return [name for name in names if name in available]
