"""The configs of a study file, each built on its `base`."""

from collections.abc import Mapping
from typing import Any

from grokstore.errors import StudyError
from grokstore.study.config import Config
from grokstore.study.keys import checked, checked_label, refuse_group_keys, refuse_unknown_keys, spelled
from grokstore.text import unknown

MAX_CHAIN = 100  # of configs that build on one another

Tables = Mapping[str, Mapping[str, Any]]


def resolve_configs(tables: Tables, inherited: Mapping[str, Config]) -> dict[str, Config]:
    """The config of each table. Its base is another table, or one of the `inherited` configs."""
    configs: dict[str, Config] = {}
    for label in tables:
        start = None
        for link in reversed(_chain(label, tables, inherited)):
            if link not in configs:
                configs[link] = _config(link, tables[link], start, inherited)
            start = configs[link]
    return {label: configs[label] for label in tables}


def _chain(label: str, tables: Tables, inherited: Mapping[str, Config]) -> list[str]:
    """The label, its base, the base of that and so on, as far as they are tables of this file."""
    chain = [label]
    while (base := tables[chain[-1]].get("base")) is not None:
        where = f"[configs.{chain[-1]}]"
        if not isinstance(base, str):
            raise StudyError(f'{where}: base must be the label of one config, such as base = "baseline"')
        if base in inherited and (base not in tables or base == chain[-1]):
            break
        if base not in tables:
            raise StudyError(f"{where}: {unknown('base', checked_label(base), {**tables, **inherited})}")
        if base in chain:
            raise StudyError(f"{where}: the bases form a circle: {' -> '.join([*chain, base])}")
        chain.append(base)
        if len(chain) > MAX_CHAIN:
            raise StudyError(f"[configs.{label}]: a chain of bases may have at most {MAX_CHAIN} configs")
    return chain


def _config(
    label: str, table: Mapping[str, Any], start: Config | None, inherited: Mapping[str, Config]
) -> Config:
    """`start` is the config of the table's base, if that is in the same file."""
    where = f"[configs.{label}]"
    refuse_group_keys(table, where)
    refuse_unknown_keys(table, ["base", *Config.model_fields], where)
    settings = dict(table)
    base = settings.pop("base", None)
    if base is None and label in inherited:
        _refuse_namesake(label, settings, inherited[label])
    if start is None:
        start = Config() if base is None else inherited[base]
    return checked(Config, start.model_dump() | settings, where)


def _refuse_namesake(label: str, settings: Mapping[str, Any], namesake: Config) -> None:
    """Under the label of one of the paper's configs, a table must not leave open what it starts from."""
    defaults = Config()
    unsaid = [
        f"{key} is {spelled(value)} there and {spelled(getattr(defaults, key))} by default"
        for key, value in namesake
        if key not in settings and value != getattr(defaults, key)
    ]
    if unsaid:
        raise StudyError(
            f"[configs.{label}] has the label of one of the paper's configs, but no base: "
            f'{"; ".join(unsaid)}. Add base = "{label}" to start from the paper\'s config, or '
            'base = "baseline" to start from the defaults.'
        )
