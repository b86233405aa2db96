"""The configs of a study file, each built on its `base` or its `parent`."""

from collections.abc import Mapping
from typing import Any

from grokstore.errors import StudyError
from grokstore.study.branches import check_branch, inherited_settings
from grokstore.study.config import Config
from grokstore.study.keys import checked, checked_label, refuse_group_keys, refuse_unknown_keys, spelled
from grokstore.study.overrides import overridden
from grokstore.text import unknown

MAX_CHAIN = 100  # of configs that build on one another

Tables = Mapping[str, Mapping[str, Any]]


def resolve_configs(tables: Tables, inherited: Mapping[str, Config]) -> dict[str, Config]:
    """The config of each table. Its base and its parent are other tables, or `inherited` configs."""
    configs: dict[str, Config] = {}
    lengths: dict[str, int] = {}  # of the longest chain that ends in each

    def resolve(chain: list[str]) -> Config:
        """The config of the chain's last label, on which those before it build."""
        label = chain[-1]
        if len(chain) + lengths.get(label, 1) - 1 > MAX_CHAIN:
            raise StudyError(f"[configs.{chain[0]}]: a chain of bases may have at most {MAX_CHAIN} configs")
        if label not in configs:
            lengths[label] = 1
            configs[label] = _config(
                label, tables[label], link(chain, "base"), link(chain, "parent"), inherited
            )
        return configs[label]

    def link(chain: list[str], key: str) -> Config | None:
        """The config that the chain's last table names under this key."""
        label = chain[-1]
        where = f"[configs.{label}]"
        if (other := tables[label].get(key)) is None:
            return None
        if not isinstance(other, str):
            raise StudyError(f'{where}: {key} must be the label of one config, such as {key} = "baseline"')
        if other in inherited and (other not in tables or other == label):
            return inherited[other]
        if other not in tables:
            raise StudyError(f"{where}: {unknown(key, checked_label(other), {**tables, **inherited})}")
        if other in chain:
            raise StudyError(f"{where}: the {key}s form a circle: {' -> '.join([*chain, other])}")
        config = resolve([*chain, other])
        lengths[label] = max(lengths[label], lengths[other] + 1)
        return config

    return {label: resolve([label]) for label in tables}


def _config(
    label: str,
    table: Mapping[str, Any],
    base: Config | None,
    parent: Config | None,
    inherited: Mapping[str, Config],
) -> Config:
    """A table's config. It starts from its base's settings, or else from its parent's."""
    where = f"[configs.{label}]"
    refuse_group_keys(table, where)
    refuse_unknown_keys(table, ["base", *Config.model_fields], where)
    settings = {key: value for key, value in table.items() if key != "base"}
    if parent is not None:
        settings["parent"] = parent
    if base is not None:
        start = base.model_dump(exclude_unset=True)
    elif parent is not None:
        start = inherited_settings(parent)
    else:
        start = {}
        if label in inherited:
            _refuse_namesake(label, settings, inherited[label])
    return changed(start, settings, where)


def changed(start: Mapping[str, Any], changes: Mapping[str, Any], where: str) -> Config:
    """The config of some settings after some changes."""
    config = checked(Config, overridden(start, changes), where)
    check_branch(config, where)
    return config


def _refuse_namesake(label: str, settings: Mapping[str, Any], namesake: Config) -> None:
    """Refuse a config without a base that has a label of the paper's, but omits some of its settings."""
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
