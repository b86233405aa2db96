"""Runs' settings and params, as coordinates along `config` and as columns of `Store.runs`."""

import json
from collections.abc import Collection, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from grokstore.store.schema.settings import DEFAULT_SETTINGS, described

Values = Mapping[str, Any]


def shared(runs: Sequence[Values]) -> dict[str, Any]:
    """What holds for all the runs of one config label."""
    distinct = list({id(run): run for run in runs}.values())
    return {
        name: value
        for name, value in distinct[0].items()
        if all(name in run and run[name] == value for run in distinct)
    }


def _scalar(value: Any) -> Any:
    return json.dumps(value, separators=(",", ":")) if isinstance(value, list | dict) else value


def coordinates(configs: Sequence[Values], metrics: Collection[str]) -> dict[str, tuple[str, NDArray[Any]]]:
    """Each setting along `config`, a list as its JSON. An unknown number is NaN, and unknown text is "".

    One that has a metric's name is called NAME_setting.
    """
    found = {}
    typed = described(DEFAULT_SETTINGS, {})
    for name in dict.fromkeys([*typed, *(name for config in configs for name in config)]):
        values = [_scalar(config.get(name)) for config in configs]
        known = [value for value in values if value is not None] or [_scalar(DEFAULT_SETTINGS.get(name))]
        if all(isinstance(value, int | float | str) for value in known):
            if any(isinstance(value, str) for value in known):
                array = np.array(["" if value is None else str(value) for value in values], str)
            else:
                array = np.array(values, float if None in values else np.array(known).dtype)
            found[f"{name}_setting" if name in metrics else name] = ("config", array)
    return found
