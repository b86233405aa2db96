"""What a function computes, as far as its code shows, in values that can be hashed."""

import dis
import functools
import inspect
from collections.abc import Iterator
from contextlib import suppress
from types import CodeType, FunctionType
from typing import Any

_SCALARS = (bool, int, float, complex, str, bytes, type(None))


def fingerprint(function: Any) -> Any:
    """A function's code, with its default arguments, the constants that it reads and its module's helpers.

    Comments and the place in a file do not count. Nor do lists, arrays and other objects that can change,
    since those are as often a cache or a tally.
    """
    return _function(function, frozenset())


def _function(function: Any, callers: frozenset[FunctionType]) -> Any:
    if isinstance(function, functools.partial):
        keywords = {name: _value(value, callers) for name, value in function.keywords.items()}
        return [_function(function.func, callers), _value(function.args, callers), keywords]
    function = inspect.unwrap(function)
    if not isinstance(function, FunctionType):  # a method, or an object that can be called
        function = getattr(function, "__func__", type(function).__call__)
    if not isinstance(function, FunctionType) or function in callers:
        return None
    callers |= {function}
    inputs = {name: _value(value, callers) for name, value in _inputs(function).items()}
    return [_code(function.__code__), _value(function.__defaults__, callers), inputs]


def _inputs(function: FunctionType) -> dict[str, Any]:
    """The values that it reads from outside itself and never assigns, without other modules' functions."""
    steps = list(_instructions(function.__code__))
    read = {step.argval for step in steps if step.opname == "LOAD_GLOBAL"}
    assigned = {step.argval for step in steps if step.opname in ("STORE_GLOBAL", "STORE_DEREF")}
    found = {name: value for name, value in function.__globals__.items() if name in read}
    for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
        with suppress(ValueError):  # the variable has no value yet
            found[name] = cell.cell_contents
    outside = {
        name: value
        for name, value in found.items()
        if name not in assigned
        and not (isinstance(value, FunctionType) and value.__module__ != function.__module__)
    }
    return outside | (function.__kwdefaults__ or {})


def _instructions(code: CodeType) -> Iterator[dis.Instruction]:
    yield from dis.get_instructions(code)
    for inner in code.co_consts:
        if isinstance(inner, CodeType):
            yield from _instructions(inner)


def _value(value: Any, callers: frozenset[FunctionType]) -> Any:
    if isinstance(value, _SCALARS):
        return repr(value)
    if isinstance(value, tuple):
        return [_value(item, callers) for item in value]
    if isinstance(value, FunctionType | functools.partial):
        return _function(value, callers)
    return None


def _code(value: Any) -> Any:
    """Instructions, names and constants, with those of inner functions."""
    if isinstance(value, CodeType):
        return [value.co_code.hex(), value.co_names, [_code(inner) for inner in value.co_consts]]
    if isinstance(value, frozenset):  # whose order differs from one process to the next
        return sorted(map(repr, value))
    return repr(value)
