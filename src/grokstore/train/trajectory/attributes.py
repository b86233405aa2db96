"""Take a picture of all that an object holds, to find state that a `state_dict` leaves out."""

import collections
import hashlib
import io
import random
import types
from collections.abc import Iterator, Mapping

import numpy as np
import torch

MAX_DEPTH = 32
Picture = dict[str, object]  # each value that can be reached, by its path


def picture_of(root: object, name: str, modules: set[str]) -> Picture:
    """The values under `root`. Of classes, only those defined in `modules` are looked into."""
    picture: Picture = {}
    seen: dict[int, object] = {}  # holds each object, so that no other takes its id
    unseen = collections.deque([(root, name, 0)])  # breadth first, so a value gets its shortest path
    while unseen:
        value, path, depth = unseen.popleft()
        if (summary := _summary(value)) is not None:
            picture[path] = summary
            if not isinstance(value, torch.Tensor):  # which may have been given attributes, as in `p.steps`
                continue
        if id(value) not in seen and depth < MAX_DEPTH:
            seen[id(value)] = value
            unseen.extend((part, path + step, depth + 1) for step, part in _parts(value, modules))
    return picture


def first_difference(one: Picture, other: Picture) -> str | None:
    """The first path of `one` that `other` lacks, or has another value at."""
    return next((path for path, value in one.items() if other.get(path) != value), None)


def _summary(value: object) -> object:
    """Something to compare a value by, or None if the value is made of parts."""
    if isinstance(value, torch.Generator):
        value = value.get_state()
    if isinstance(value, torch.Tensor):
        flat = value.detach().cpu().to_dense().contiguous().reshape(-1)
        value = flat.view(torch.uint8).numpy()
    if isinstance(value, np.ndarray) and not value.dtype.hasobject:
        return hashlib.sha256(value.tobytes()).hexdigest()
    if isinstance(value, np.random.Generator):
        return repr(value.bit_generator.state)
    if isinstance(value, np.random.RandomState):
        return repr([np.asarray(part).tolist() for part in value.get_state()])
    if isinstance(value, random.Random):
        return value.getstate()
    if isinstance(value, set | frozenset):
        return sorted(str(_summary(item)) for item in value)
    if isinstance(value, types.NoneType | int | float | complex | str | bytes | np.generic):
        return repr(value)
    if isinstance(value, types.GeneratorType) and value.gi_frame is None:
        return "exhausted"
    if isinstance(value, Iterator) and not isinstance(value, io.IOBase):
        return object()  # equal to nothing: an iterator is all state, and does not show how far it is
    return None


def _parts(value: object, modules: set[str]) -> Iterator[tuple[str, object]]:
    """What an object holds, each after its step of the path."""
    if isinstance(value, Mapping):
        for position, (key, item) in enumerate(value.items()):
            yield f"[{key!r}]" if isinstance(key, str) else f"[{position}]", item  # other keys may be ids
    elif isinstance(value, list | tuple | collections.deque):
        yield from ((f"[{position}]", item) for position, item in enumerate(value))
    elif isinstance(value, types.MethodType):
        yield ".__self__", value.__self__
    elif isinstance(value, types.FunctionType):
        if value.__module__ in modules:
            yield ".__defaults__", value.__defaults__
            for name, cell in zip(value.__code__.co_freevars, value.__closure__ or (), strict=True):
                yield f".{name}", cell
            yield from _named(vars(value))
    elif isinstance(value, types.CellType):
        try:
            yield "", value.cell_contents
        except ValueError:  # a variable that was never given a value
            return
    elif isinstance(value, types.ModuleType):
        yield from _named(vars(value) if value.__name__ in modules else {})
    elif isinstance(value, type):
        yield from _named(vars(value) if value.__module__ in modules else {})
    else:
        if isinstance(value, torch.nn.Module):
            yield from _named(dict(value.named_children()))
        yield from _named(getattr(value, "__dict__", {}))
        slots = getattr(type(value), "__slots__", ())
        yield from _named({name: getattr(value, name, None) for name in slots})


def _named(attributes: Mapping[str, object]) -> Iterator[tuple[str, object]]:
    return ((f".{name}", item) for name, item in attributes.items() if not name.startswith("__"))
