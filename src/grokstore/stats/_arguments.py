"""Arguments that many statistics share, and the warning that they all use."""

import inspect
import warnings
from collections.abc import Callable, Hashable, Sequence
from statistics import NormalDist
from typing import Any, Literal, TypeVar

import numpy as np
import xarray as xr
from numpy.typing import ArrayLike, NDArray

Floats = NDArray[np.float64]
Ints = NDArray[np.int64]
Flags = NDArray[np.bool_]
Dims = str | Sequence[Hashable] | None
"""The dimensions to reduce: one, several, or None for all."""
Direction = Literal["above", "below"] | None
"""The side of a threshold that counts as crossed. None is below for a loss, and otherwise above."""
Interval = Literal["normal", "bounded"]
Labelled = TypeVar("Labelled", xr.DataArray, xr.Dataset)

LABELS = ("group", "config", "seed", "partition", "depth")
REPEATS = ("seed", "partition")
_AXES = ("epoch", "checkpoint", "threshold", "horizon", "lag")


class StatsWarning(UserWarning):
    """A result was computed, but an assumption behind it does not hold for these runs."""


def warn(message: str) -> None:
    """Warn at the caller's own line, however deep in this package the cause was found."""
    frame, level = inspect.currentframe(), 1
    while frame is not None and frame.f_globals.get("__package__") == __package__:
        frame, level = frame.f_back, level + 1
    warnings.warn(message, StatsWarning, stacklevel=level)


def listing(names: Any) -> str:
    return ", ".join(map(repr, names)) or "none"


def is_accuracy(name: str) -> bool:
    return name.lower().endswith(("acc", "accuracy"))


def is_loss(name: str) -> bool:
    return name.lower().endswith("loss")


def chosen(name: str, value: object, *choices: str) -> None:
    if not isinstance(value, str) or value not in choices:
        raise ValueError(f"{name} must be one of {listing(choices)}, not {value!r}")


def numbers(name: str, value: ArrayLike) -> Floats:
    """One finite number, or a list of distinct ones."""
    values = np.asarray(value)
    if values.dtype.kind not in "iuf" or values.ndim > 1 or not values.size or not np.isfinite(values).all():
        raise ValueError(f"{name} must be a finite number or a list of them, not {value!r}")
    if np.unique(values).size < values.size:
        raise ValueError(f"{name} lists a value twice: {values.tolist()}")
    return values.astype(np.float64)


def tail(level: float) -> float:
    """The probability on each side of an interval."""
    if not 0 < level < 1:
        raise ValueError(f"level must lie between 0 and 1, such as 0.95, not {level!r}")
    return (1 - level) / 2


def normal_quantile(level: float) -> float:
    return NormalDist().inv_cdf(1 - tail(level))


def _stack(name: str, values: Floats, results: list[xr.Dataset]) -> xr.Dataset:
    results = [result.drop_vars(name, errors="ignore") for result in results]
    stacked = xr.concat(results, name, data_vars="all", coords="minimal", compat="override", join="exact")
    return stacked.assign_coords({name: values})


def each_threshold(threshold: ArrayLike, compute: Callable[[float], xr.Dataset]) -> xr.Dataset:
    """The result at one threshold, or the results at several along a `threshold` dimension."""
    values = numbers("threshold", threshold)
    if values.ndim:
        result = _stack("threshold", values, [compute(value) for value in values.tolist()])
    else:
        result = compute(float(values)).assign_coords(threshold=float(values))
    return result.assign_attrs(threshold=values.tolist())


def each_horizon(horizon: ArrayLike | None, compute: Callable[[float | None], xr.Dataset]) -> xr.Dataset:
    """The result at one horizon, or the results at several along a `horizon` dimension."""
    if horizon is None:
        return compute(None)
    values = numbers("horizon", horizon)
    if (values <= 0).any():
        raise ValueError(f"horizon must be a positive number of epochs, not {values.tolist()}")
    if values.ndim:
        result = _stack("horizon", values, [compute(value) for value in values.tolist()])
    else:
        result = compute(float(values))
    return result.assign_attrs(horizon=values.tolist())


def each_setting(
    threshold: ArrayLike, horizon: ArrayLike | None, compute: Callable[[float, float | None], xr.Dataset]
) -> xr.Dataset:
    return each_threshold(threshold, lambda t: each_horizon(horizon, lambda h: compute(t, h)))


def reduced(dim: Dims, available: Sequence[Hashable], source: xr.Dataset | xr.DataArray) -> list[Hashable]:
    """The dimensions to reduce. One that a scalar selection has removed has nothing left to reduce."""
    if dim is None:
        return list(available)
    names = [dim] if isinstance(dim, str) else list(dict.fromkeys(dim))
    # Where nothing would be reduced, a dimension that no cube has is the runs under another name.
    renamed = set(names).isdisjoint(available) and not set(available) <= {*LABELS, *_AXES}
    for name in names:
        # A label that varies along some other dimension, as after `stack`, was not removed.
        removed = source[name].ndim == 0 if name in source.coords else name in LABELS and not renamed
        if name not in available and not removed:
            raise ValueError(f"cannot reduce {name!r}: choose among the dimensions {listing(available)}")
    return [name for name in names if name in available]


def pair(source: Labelled, a: Hashable, b: Hashable, along: str) -> Labelled:
    """The two sides of a comparison, in this order."""
    if along not in source.dims:
        raise ValueError(f"cannot compare along {along!r}: the dimensions are {listing(source.dims)}")
    labels = source[along].values.tolist()
    for label in (a, b):
        if label not in labels:
            raise ValueError(f"there is no {along} {label!r}; choose among {listing(labels)}")
    if a == b:
        raise ValueError(f"both sides of the comparison are {a!r}; name two different values of {along}")
    return source.isel({along: [labels.index(a), labels.index(b)]})
