"""How the settings of a table or a sweep override inherited ones.

Only the settings that a study file states are passed on, so a config's `model_fields_set` has just those.
"""

from collections.abc import Collection, Iterator, Mapping
from typing import Any

from grokstore.errors import StudyError
from grokstore.study.config import Config

# Whoever states one of these expects an effect, also at its default value.
_SIZES = ("train_fraction", "width")
_MAKE_SIZES_IDLE = ("dataset", "model", "embedding", "init")


def overridden(start: Mapping[str, Any], changes: Mapping[str, Any]) -> dict[str, Any]:
    """Some settings after some changes. Params are changed one by one, and {} clears them."""
    displaced = set(_displaced(start, changes))
    settings = {key: value for key, value in start.items() if key not in displaced} | dict(changes)
    if isinstance(params := changes.get("params"), Mapping) and params:
        settings["params"] = {**start.get("params", {}), **params}
    for key in _SIZES:
        default = Config.model_fields[key].default
        only_undoes = start.get(key, default) != default and _is_default(key, changes.get(key))
        if only_undoes:
            del settings[key]
    return settings


def _displaced(start: Mapping[str, Any], changes: Mapping[str, Any]) -> Iterator[str]:
    """The inherited settings that the changes take the place of, without naming them."""
    if changes.get("train_examples"):
        yield "train_fraction"
    if "train_fraction" in changes:
        yield "train_examples"
    if changes.get("schedule") == "constant":
        yield from ("schedule_epochs", "schedule_floor")
    if any(key in changes for key in _MAKE_SIZES_IDLE):
        yield from (key for key in _SIZES if _is_default(key, start.get(key)))


def _is_default(key: str, value: object) -> bool:
    default = Config.model_fields[key].default
    return type(value) is type(default) and value == default


def refuse_idle_sizes(config: Config, stated: Collection[str], where: str) -> None:
    """Refuse a size that has no effect, which the config itself cannot tell from one that was left out."""
    for reason, keys in config.ignored_settings():
        for key in keys:
            if key in _SIZES and key in stated:
                raise StudyError(f"{where}: {key} means nothing with {reason}. Leave it out")
