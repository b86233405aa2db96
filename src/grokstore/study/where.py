"""Selecting by the values of settings, as `--where weight_decay=1` does."""

import tomllib
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from grokstore.errors import SelectionError
from grokstore.text import unknown

Where = Mapping[str, Any]
"""For each setting, a value or a list of them."""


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


def _plain(value: Any) -> Any:
    value = np.asarray(value).tolist() if hasattr(value, "__array__") else value
    return list(map(_plain, value)) if isinstance(value, list | tuple | set | range) else value


def _options(wanted: Any, known: Any) -> list[Any]:
    """A list is several values, unless the setting is itself a list and this is one such."""
    wanted = _plain(wanted)
    whole = isinstance(known, list | tuple) and not (
        wanted and isinstance(wanted, list) and isinstance(wanted[0], list)
    )
    return wanted if isinstance(wanted, list) and not whole else [wanted]


def matches(settings: Mapping[str, Any], where: Where) -> bool:
    return all(
        name in settings and _plain(settings[name]) in _options(wanted, settings[name])
        for name, wanted in where.items()
    )


def require(configs: Sequence[Mapping[str, Any]], where: Where) -> None:
    """Every value asked for must select something, so that a typing slip is never just fewer runs."""
    for name, wanted in where.items():
        values = [_plain(config[name]) for config in configs if name in config]
        if not values:
            raise SelectionError(
                unknown("setting", name, dict.fromkeys(key for each in configs for key in each))
            )
        for option in _options(wanted, values[0]):
            if option not in values:
                raise SelectionError(
                    f"in this selection, {unknown(name, option, dict.fromkeys(map(str, values)))}"
                )
    if where and not any(matches(config, where) for config in configs):
        raise SelectionError(f"no config has all of {', '.join(f'{k}={v}' for k, v in where.items())}.")
