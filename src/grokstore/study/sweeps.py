"""A group's sweep: each of its configs with each combination of the swept values."""

from collections.abc import Iterable, Mapping
from itertools import product
from typing import Any

from grokstore.errors import StudyError
from grokstore.study.config import BRANCH_KEYS, Config
from grokstore.study.inheritance import changed
from grokstore.study.keys import PARAMS, GroupKeys, checked_label, refuse_group_keys, spelled
from grokstore.study.params import with_params_spread
from grokstore.text import suggestion, unknown


def swept_configs(keys: GroupKeys, available: Mapping[str, Config], where: str) -> dict[str, Config]:
    """The configs of a group, under labels such as "gentle,weight_decay=1.0"."""
    refuse_group_keys(keys.sweep, f"{where} sweep")
    if "parent" in keys.sweep:
        raise StudyError(f"{where}: parent cannot be swept. Write a config for each parent")
    if "params" in keys.sweep:
        raise StudyError(
            f'{where}: params are swept one by one, as in sweep = {{ "params.rate" = [0.1, 1] }}'
        )
    configs: dict[str, Config] = {}
    for label in keys.configs:
        if label not in available:
            raise StudyError(f"{where}: {unknown('config', checked_label(label), available)}")
        stated = available[label].model_dump(exclude_unset=True)
        sweep = _sweep_of(available[label], keys, available)
        _refuse_unknown_params(available[label], sweep, f"{where} sweep: {label!r}")
        for values in product(*sweep.values()):
            changes = dict(zip(sweep, values, strict=True))
            config = changed(stated, _nested(changes), f"{where} sweep")
            shown = with_params_spread(config.model_dump())
            names = [key.removeprefix(PARAMS) for key in changes]
            swept_label = checked_label(
                ",".join([label, *(f"{name}={spelled(shown[name])}" for name in names)])
            )
            if swept_label in configs:
                raise StudyError(f"{where}: the sweep gives {swept_label!r} twice")
            configs[swept_label] = config
    return configs


def _sweep_of(config: Config, keys: GroupKeys, available: Mapping[str, Config]) -> Mapping[str, list[Any]]:
    """The part of a sweep that applies to a config. A control without a parent skips the branch's keys."""
    has_branches = any(available[label].parent is not None for label in keys.configs if label in available)
    if config.parent is None and has_branches:
        return {key: values for key, values in keys.sweep.items() if key not in BRANCH_KEYS}
    return keys.sweep


def _refuse_unknown_params(config: Config, swept: Iterable[str], subject: str) -> None:
    """A misspelt param would leave the real one fixed, and the sweep would seem to show no effect."""
    names = [key.removeprefix(PARAMS) for key in swept if key.startswith(PARAMS)]
    for name in names:
        if config.params and name not in config.params:
            raise StudyError(
                f"{subject} has no param {name!r}.{suggestion(name, config.params)} "
                "To sweep a new one, first add it to the config's params."
            )


def _nested(changes: Mapping[str, Any]) -> dict[str, Any]:
    """The changes, with each "params.NAME" as an entry of `params`."""
    params = {key.removeprefix(PARAMS): value for key, value in changes.items() if key.startswith(PARAMS)}
    others = {key: value for key, value in changes.items() if not key.startswith(PARAMS)}
    return others | {"params": params} if params else others
