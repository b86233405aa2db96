"""Study files: TOML in, checked groups out."""

import os
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from typing import Any

from grokstore.errors import StudyError
from grokstore.study.cell import Protocol
from grokstore.study.config import Config
from grokstore.study.datasets import DataReader
from grokstore.study.group import Group
from grokstore.study.inheritance import resolve_configs
from grokstore.study.keys import (
    GroupKeys,
    Sections,
    checked,
    refuse_dotted_labels,
)
from grokstore.study.overrides import refuse_idle_sizes
from grokstore.study.sweeps import swept_configs
from grokstore.study.toml_file import read_toml

MAX_CELLS = 100_000
MAX_CHECKPOINTS = 1_000  # from checkpoint_every. A run in training holds its checkpoints in memory
MAX_EVALUATIONS = 100_000
MAX_PARAMETERS = 50_000_000


@dataclass(frozen=True)
class Study:
    """The configs and groups of one study file."""

    configs: Mapping[str, Config]
    groups: Mapping[str, Group]
    data_files: Mapping[str, str] = field(default_factory=dict)  # each path, by the hash of its content


@cache
def paper() -> Study:
    """The published study's 13 groups."""
    return _read(Path(__file__).with_name("paper.toml"), {})


def read_study(path: str | os.PathLike[str]) -> Study:
    """Read a study file. Its configs may build on the paper's."""
    return _read(Path(os.path.expanduser(path)), paper().configs)  # noqa: PTH111 (Path's raises on "~name")


def known_groups(remembered: Mapping[str, str], study_file: Path | None = None) -> dict[str, Group]:
    """The paper's groups, then those a store remembers, then a file's. A later one replaces its namesake."""
    groups = dict(paper().groups)
    groups.update({name: Group.model_validate_json(text) for name, text in remembered.items()})
    if study_file is not None:
        groups.update(read_study(study_file).groups)
    return groups


def _read(path: Path, inherited: Mapping[str, Config]) -> Study:
    document = read_toml(path)
    try:
        return _study(document, inherited, DataReader(path.resolve().parent))
    except StudyError as error:
        raise StudyError(f"{path}: {error}") from None


def _study(document: dict[str, Any], inherited: Mapping[str, Config], data: DataReader) -> Study:
    sections = checked(Sections, document, "top level")
    checked(GroupKeys, sections.defaults, "[defaults]")
    refuse_dotted_labels("configs", sections.configs, Config.model_fields)
    refuse_dotted_labels("groups", sections.groups, GroupKeys.model_fields)
    configs = resolve_configs(sections.configs, inherited)
    available = {**inherited, **configs}
    groups = {name: _group(name, keys, available, data) for name, keys in _group_keys(sections).items()}
    _refuse_two_meanings(groups)
    return Study(configs, groups, data.files)


def _group_keys(sections: Sections) -> dict[str, GroupKeys]:
    """Each group's keys, with the file's defaults. Too many cells are refused before any is made."""
    if not sections.groups:
        raise StudyError('there is no group. Add one, such as [groups.mine] with configs = ["baseline"]')
    groups = {}
    cells = 0
    for name, table in sections.groups.items():
        keys = checked(GroupKeys, sections.defaults | table, f"[groups.{name}]")
        if not keys.configs:
            raise StudyError(f'[groups.{name}] needs configs, such as configs = ["baseline"]')
        cells += keys.cell_count()
        if cells > MAX_CELLS:
            raise StudyError(
                f"with [groups.{name}] the study has {cells:,} cells, and the limit is {MAX_CELLS:,}. "
                "Split it."
            )
        groups[name] = keys
    return groups


def _group(name: str, keys: GroupKeys, available: Mapping[str, Config], data: DataReader) -> Group:
    where = f"[groups.{name}]"
    protocol = _protocol(keys, where)
    configs = {}
    for label, config in swept_configs(keys, available, where).items():
        configs[label] = data.identified(config, f"{where} {label}")
        refuse_idle_sizes(configs[label], config.model_fields_set, f"{where} {label}")
        _check_in_group(configs[label], keys, f"{where}: {label!r}")
    return Group(
        name=name,
        configs=configs,
        seeds=tuple(keys.seeds),
        partitions=tuple(keys.partitions),
        depths=tuple(keys.depths),
        protocol=protocol,
    )


def _check_in_group(config: Config, keys: GroupKeys, subject: str) -> None:
    depth = max(keys.depths)
    if (size := config.parameters(depth)) > MAX_PARAMETERS:
        raise StudyError(
            f"{subject} has {size:,} parameters at depth {depth}, and the limit is {MAX_PARAMETERS:,}"
        )
    if config.branch_epoch is not None and config.branch_epoch >= keys.horizon:
        raise StudyError(
            f"{subject} branches at epoch {config.branch_epoch:,}, so the horizon {keys.horizon:,} ends it "
            "before its own settings hold. Epochs count from the parent's start: raise the horizon."
        )
    for name in config.params:
        if name in Config.model_fields:
            raise StudyError(f"{subject} has a param with the name of the setting {name!r}. Rename it.")
    takes_all = config.shape.held_out and config.train_size == config.shape.examples
    if len(keys.partitions) > 1 and takes_all and not config.label_noise:
        raise StudyError(
            f"{subject} trains on all of x_train, so its partitions would all have the same examples. "
            "Give one partition, or set train_examples."
        )


def _protocol(keys: GroupKeys, where: str) -> Protocol:
    if (evaluations := keys.horizon // keys.eval_every) > MAX_EVALUATIONS:
        raise StudyError(
            f"{where}: a run would have {evaluations:,} evaluations, and the limit is {MAX_EVALUATIONS:,}. "
            "Raise eval_every."
        )
    protocol = Protocol(
        horizon=keys.horizon,
        eval_every=keys.eval_every,
        eval_first=keys.eval_first,
        early_stop=keys.early_stop,
        checkpoints=_checkpoints(keys, where),
        evals_per_decade=keys.evals_per_decade,
        metrics=tuple(sorted(set(keys.metrics))),
        threshold=keys.threshold,
    )
    level = protocol.stop_accuracy
    if "threshold" in keys.model_fields_set and level is not None and level < keys.threshold:
        raise StudyError(
            f"{where}: runs would stop at an accuracy of {level}, before they reach the threshold "
            f"{keys.threshold}. Raise early_stop, or set it to false."
        )
    return protocol


def _checkpoints(keys: GroupKeys, where: str) -> tuple[int, ...]:
    if late := [epoch for epoch in keys.checkpoints if epoch > keys.horizon]:
        raise StudyError(f"{where}: checkpoint {late[0]} is past the horizon {keys.horizon}")
    step = keys.checkpoint_every
    regular = range(step, keys.horizon + 1, step) if step else ()
    if len(regular) > MAX_CHECKPOINTS:
        raise StudyError(f"{where}: a run may have {MAX_CHECKPOINTS:,} checkpoints. Raise checkpoint_every.")
    return tuple(sorted({*keys.checkpoints, *regular}))


def _refuse_two_meanings(groups: Mapping[str, Group]) -> None:
    """Refuse a label that stands for two configs, as when a swept label spells out another's."""
    seen: dict[str, Config] = {}
    for group in groups.values():
        for label, config in group.configs.items():
            if seen.setdefault(label, config) != config:
                raise StudyError(f"the label {label!r} stands for two different configs. Rename one.")
