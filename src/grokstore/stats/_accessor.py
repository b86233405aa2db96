"""`cube.grok`: every statistic as a method. Nothing is computed here."""

import inspect
from collections.abc import Callable, Iterable
from functools import wraps
from typing import Any

import xarray as xr

from grokstore.stats._token_tables import token_tables


@xr.register_dataset_accessor("grok")  # type: ignore[no-untyped-call]
class Accessor:
    """The functions of `grokstore.stats`, with this Dataset as their first argument.

    Measures of a table use `token_embedding`. Methods for any values take the name of a variable first.
    """

    def __init__(self, cube: xr.Dataset) -> None:
        self._cube = cube


def add_methods(exported: Iterable[object]) -> None:
    """Make each function among these a method of the accessor."""
    for function in filter(inspect.isfunction, exported):
        setattr(Accessor, function.__name__, _as_method(function))


def _as_method(function: Callable[..., Any]) -> Callable[..., Any]:
    """The name of a statistic's first parameter says what it takes from the Dataset."""
    first, *others = inspect.signature(function).parameters

    @wraps(function)
    def method(self: Accessor, /, *args: Any, **kwargs: Any) -> Any:
        cube = self._cube
        if first == "e":
            return function(token_tables(cube), *args, **kwargs)
        if first in ("values", "weights"):
            if not args and "variable" in kwargs:
                args = (kwargs.pop("variable"),)
            two_labels_only = others[:2] == ["a", "b"] and len(args) + ("a" in kwargs) + ("b" in kwargs) == 2
            if args and not two_labels_only:
                return function(cube[args[0]], *args[1:], **kwargs)
        if others[:1] == ["event"]:
            return function(cube, None, *args, **kwargs)
        return function(cube, *args, **kwargs)

    return method
