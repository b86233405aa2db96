"""Selecting runs or configs by the values of their labels and settings."""

import tomllib
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from typing import Any

import numpy as np

from grokstore.errors import SelectionError
from grokstore.text import listing, suggestion, unknown

Where = Mapping[str, Any]
"""For each label or setting, a value or a list of them."""

_MOST_SHOWN = 60
_ABSENT = object()


def parse(conditions: Iterable[str]) -> dict[str, list[Any]]:
    """From NAME=VALUE, with the value as in a study file, less the quotes. A name may repeat."""
    where: dict[str, list[Any]] = {}
    for condition in conditions:
        name, equals, text = (part.strip() for part in condition.partition("="))
        if not (name and equals):
            raise SelectionError(f"--where takes NAME=VALUE, such as weight_decay=1, not {condition!r}.")
        try:
            value = tomllib.loads(f"value = {'0' + text if text.startswith('.') else text}")["value"]
        except (tomllib.TOMLDecodeError, RecursionError):
            value = {"True": True, "False": False}.get(text, text)
        where.setdefault(name, []).append(value)
    return where


def matching(records: Sequence[Mapping[str, Any]], where: Where, kind: str) -> list[int]:
    """The positions of the records that have one of the wanted values of each name.

    Every value asked for must be some record's, so that a typing slip is never just fewer runs.
    `kind` says in an error what the records are, such as "stored run".
    """
    positions = list(range(len(records)))
    conditions: list[str] = []
    for name, wanted in where.items():
        values = [_plain(record.get(name, _ABSENT)) for record in records]
        known = _distinct(values)
        if records and not known:
            names = dict.fromkeys(key for record in records for key in record)
            raise SelectionError(unknown("setting", name, names))
        options = _options(wanted, known[0] if known else None)
        for option in options:
            if option not in known:
                choices = f"Choose from: {_shown(known, str)}." if known else "There is none at all."
                raise SelectionError(f"No {kind} has {name} {option!r}.{suggestion(option, known)} {choices}")
        kept = [position for position in positions if values[position] in options]
        if options and positions and not kept:
            raise SelectionError(
                f"No {kind} with {' and '.join(conditions)} has {name} {_shown(options)}. "
                f"Those have: {_shown(_distinct(values[position] for position in positions))}."
            )
        positions = kept
        conditions.append(f"{name} {_shown(options)}")
    return positions


def matches(record: Mapping[str, Any], where: Where) -> bool:
    """Whether one record has the wanted values. Here a value that nothing has is no error."""
    return all(
        name in record and _plain(record[name]) in _options(wanted, record[name])
        for name, wanted in where.items()
    )


def _plain(value: Any) -> Any:
    """The value in Python's own types, with a list for any collection of values."""
    if type(value) in (str, int, float, bool):
        return value
    if hasattr(value, "__array__"):
        return np.asarray(value).tolist()
    if isinstance(value, Iterable) and not isinstance(value, str | Mapping):
        return [_plain(item) for item in value]
    return value


def _options(wanted: Any, example: Any) -> list[Any]:
    """The values that are asked for. Where the setting's `example` is itself a list, a flat list is one."""
    if not isinstance(example, list | tuple) and hasattr(wanted, "__array__"):
        wanted = np.asarray(wanted).ravel()  # as selected from a cube
    wanted = _plain(wanted)
    if not isinstance(wanted, list):
        return [wanted]
    is_nested = bool(wanted) and isinstance(wanted[0], list)
    return [wanted] if isinstance(example, list | tuple) and not is_nested else wanted


def _distinct(values: Iterable[Any]) -> list[Any]:
    return list({repr(value): value for value in values if value is not _ABSENT}.values())


def _shown(values: list[Any], spell: Callable[[Any], str] = repr) -> str:
    with suppress(TypeError):  # params may mix numbers and text
        values = sorted(values)
    return listing(map(spell, values), most=_MOST_SHOWN)
