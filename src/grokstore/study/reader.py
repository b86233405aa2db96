"""Study files: TOML in, checked groups out."""

import json
import math
import os
import tomllib
from collections import Counter
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass
from functools import cache, partial
from itertools import product
from pathlib import Path
from typing import Annotated, Any, TypeVar

from pydantic import AfterValidator, BaseModel, ConfigDict, Field, ValidationError

from grokstore.errors import StudyError
from grokstore.study.cell import Protocol
from grokstore.study.config import MAX_PARAMETERS, Config, check_name
from grokstore.study.group import Group
from grokstore.text import unknown

MAX_BYTES = 1_000_000
MAX_CELLS = 100_000
MAX_CHECKPOINTS = 1_000  # from checkpoint_every. A run in training holds its checkpoints in memory
MAX_DEPTH = 64
MAX_EVALUATIONS = 100_000
MAX_HORIZON = 100_000_000
MAX_LABEL = 200

_T = TypeVar("_T")
_Model = TypeVar("_Model", bound=BaseModel)


def _distinct(values: list[Any]) -> list[Any]:
    for value, count in Counter(map(repr, values)).items():
        if count > 1:
            raise ValueError(f"{value} is listed {count} times")
    return values


_Distinct = Annotated[list[_T], Field(min_length=1), AfterValidator(_distinct)]
_Epoch = Annotated[int, Field(ge=1, le=MAX_HORIZON)]
_Seed = Annotated[int, Field(ge=0, lt=2**32)]  # torch's CPU generator reads only the low 32 bits


class _GroupKeys(BaseModel):
    model_config = ConfigDict(strict=True)

    configs: _Distinct[str] = []
    sweep: dict[str, _Distinct[Any]] = {}
    seeds: _Distinct[_Seed] = [42, 137, 256, 314, 555, 777, 1024, 1337, 2718, 9001]
    partitions: _Distinct[_Seed] = [42]
    depths: _Distinct[Annotated[int, Field(ge=1, le=MAX_DEPTH)]] = [1]
    horizon: _Epoch = Protocol.horizon
    eval_every: _Epoch = Protocol.eval_every
    eval_first: bool = Protocol.eval_first
    early_stop: bool = Protocol.early_stop
    checkpoints: list[_Epoch] = []
    checkpoint_every: Annotated[int, Field(ge=0)] = 0
    evals_per_decade: Annotated[int, Field(ge=0, le=1_000)] = 0
    metrics: list[Annotated[str, AfterValidator(partial(check_name, "metric"))]] = []

    def size(self) -> int:
        axes: list[list[Any]] = [self.configs, self.seeds, self.partitions, self.depths, *self.sweep.values()]
        return math.prod(map(len, axes))


class _Sections(BaseModel):
    model_config = ConfigDict(strict=True)

    defaults: dict[str, Any] = {}
    configs: dict[str, dict[str, Any]] = {}
    groups: dict[str, dict[str, Any]] = {}


@dataclass(frozen=True)
class Study:
    """The configs and groups of one study file."""

    configs: Mapping[str, Config]
    groups: Mapping[str, Group]
    notices: tuple[str, ...] = ()  # what is valid, but probably not meant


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
    try:
        with path.open("rb") as file:
            data = file.read(MAX_BYTES + 1)
        if len(data) > MAX_BYTES:
            raise StudyError(f"a study file may have at most {MAX_BYTES:,} bytes")
        return _study(tomllib.loads(data.decode("utf-8-sig")), inherited)
    except OSError as error:
        raise StudyError(f"cannot read the study file {path}: {error.strerror}") from None
    except UnicodeDecodeError:
        raise StudyError(f"{path} is not UTF-8 text. Save it as UTF-8, which TOML requires.") from None
    except RecursionError:
        raise StudyError(f"{path}: its lists or bases nest too deeply") from None
    except StudyError as error:
        raise StudyError(f"{path}: {error}") from None
    except ValueError as error:
        raise StudyError(f"{path} is not valid TOML: {error}") from None


def _study(document: dict[str, Any], inherited: Mapping[str, Config]) -> Study:
    sections = _checked(_Sections, document, "top level")
    _checked(_GroupKeys, sections.defaults, "[defaults]")
    _refuse_dotted("configs", sections.configs, Config.model_fields)
    _refuse_dotted("groups", sections.groups, _GroupKeys.model_fields)
    own = {label: _config(label, sections.configs, inherited, ()) for label in sections.configs}
    if not sections.groups:
        raise StudyError('there is no group. Add one, such as [groups.mine] with configs = ["baseline"]')
    keys = {
        name: _checked(_GroupKeys, sections.defaults | table, f"[groups.{_label(name)}]")
        for name, table in sections.groups.items()
    }
    if (cells := sum(group.size() for group in keys.values())) > MAX_CELLS:
        raise StudyError(f"the study has {cells:,} cells, and the limit is {MAX_CELLS:,}. Split it.")
    configs = {**inherited, **own}
    groups = {name: _group(name, keys[name], configs) for name in keys}
    meanings: dict[str, Config] = {}
    for group in groups.values():
        for label, config in group.configs.items():
            if meanings.setdefault(label, config) != config:
                raise StudyError(f"the label {label!r} stands for two different configs. Rename one.")
    return Study(own, groups, tuple(_namesakes(sections.configs, own, inherited)))


def _namesakes(
    tables: Mapping[str, dict[str, Any]], own: Mapping[str, Config], inherited: Mapping[str, Config]
) -> Iterator[str]:
    """A config that has only the name of one of the paper's, and not the settings that it leaves unsaid."""
    for label, table in tables.items():
        if label in inherited and "base" not in table:
            lost = [
                f"{key} is {_spelled(getattr(own[label], key))}, not {_spelled(theirs)}"
                for key, theirs in inherited[label]
                if key not in table and getattr(own[label], key) != theirs
            ]
            if lost:
                yield (
                    f"[configs.{label}] has no base, so it starts from the baseline and not from the paper's "
                    f'{label}: {"; ".join(lost)}. Add base = "{label}" to start from that, or '
                    'base = "baseline" if this is meant.'
                )


def _refuse_dotted(section: str, tables: Mapping[str, dict[str, Any]], valid: Collection[str]) -> None:
    """TOML reads [configs.soft-0.5] as a table "5" inside the config "soft-0"."""
    for label, table in tables.items():
        for key, value in table.items():
            if key not in valid and isinstance(value, dict):
                raise StudyError(
                    f"[{section}.{_label(label)}]: {unknown('key', key, valid)}. "
                    f'A label with a dot needs quotes: [{section}."{label}.{key}"]'
                )


def _config(
    label: str, tables: Mapping[str, dict[str, Any]], inherited: Mapping[str, Config], chain: tuple[str, ...]
) -> Config:
    where = f"[configs.{_label(label)}]"
    if label in chain:
        raise StudyError(f"{where}: the bases form a circle: {' -> '.join([*chain, label])}")
    table = dict(tables[label])
    _refuse_group_keys(table, where)
    _known_keys(table, ["base", *Config.model_fields], where)
    base = table.pop("base", None)
    if base is None:
        start = Config()
    elif not isinstance(base, str) or (base not in tables and base not in inherited):
        raise StudyError(f"{where}: {unknown('base', base, {**tables, **inherited})}")
    elif base in tables and not (base == label and base in inherited):
        start = _config(base, tables, inherited, (*chain, label))
    else:
        start = inherited[base]
    return _checked(Config, start.model_dump() | table, where)


def _group(name: str, keys: _GroupKeys, available: Mapping[str, Config]) -> Group:
    where = f"[groups.{name}]"
    if not keys.configs:
        raise StudyError(f'{where} needs configs, such as configs = ["baseline"]')
    if late := [epoch for epoch in keys.checkpoints if epoch > keys.horizon]:
        raise StudyError(f"{where}: checkpoint {late[0]} is past the horizon {keys.horizon}")
    if (evaluations := keys.horizon // keys.eval_every) > MAX_EVALUATIONS:
        raise StudyError(
            f"{where}: a run would have {evaluations:,} evaluations, and the limit is {MAX_EVALUATIONS:,}. "
            "Raise eval_every."
        )
    _refuse_group_keys(keys.sweep, f"{where} sweep")
    configs: dict[str, Config] = {}
    for label, values in product(keys.configs, product(*keys.sweep.values())):
        if label not in available:
            raise StudyError(f"{where}: {unknown('config', label, available)}")
        changes = dict(zip(keys.sweep, values, strict=True))
        config = _checked(Config, available[label].model_dump() | changes, f"{where} sweep")
        swept = _label(",".join([label, *(f"{key}={_spelled(getattr(config, key))}" for key in changes)]))
        if swept in configs:
            raise StudyError(f"{where}: the sweep gives {swept!r} twice")
        if (size := config.parameters(max(keys.depths))) > MAX_PARAMETERS:
            raise StudyError(
                f"{where}: {swept!r} has {size:,} parameters at depth {max(keys.depths)}, "
                f"and the limit is {MAX_PARAMETERS:,}"
            )
        configs[swept] = config
    regular = (
        range(keys.checkpoint_every, keys.horizon + 1, keys.checkpoint_every) if keys.checkpoint_every else ()
    )
    if len(regular) > MAX_CHECKPOINTS:
        raise StudyError(f"{where}: a run may have {MAX_CHECKPOINTS:,} checkpoints. Raise checkpoint_every.")
    checkpoints, metrics = tuple(sorted({*keys.checkpoints, *regular})), tuple(sorted(set(keys.metrics)))
    return Group(
        name=name,
        configs=configs,
        seeds=tuple(keys.seeds),
        partitions=tuple(keys.partitions),
        depths=tuple(keys.depths),
        protocol=Protocol(
            keys.horizon,
            keys.eval_every,
            keys.eval_first,
            keys.early_stop,
            checkpoints,
            keys.evals_per_decade,
            metrics,
        ),
    )


def _spelled(value: object) -> str:
    return value if isinstance(value, str) else json.dumps(value, separators=(",", ":"))


def _label(text: str) -> str:
    if not (text.strip() and text.isprintable() and len(text) <= MAX_LABEL):
        raise StudyError(f"the label {text[:MAX_LABEL]!r} must have 1 to {MAX_LABEL} printable characters")
    return text


def _known_keys(table: Mapping[str, Any], valid: Collection[str], where: str) -> None:
    for key in table:
        if key not in valid:
            raise StudyError(f"{where}: {unknown('key', key, valid)}")


def _refuse_group_keys(settings: Mapping[str, Any], where: str) -> None:
    for key, value in settings.items():
        if (plural := f"{key.removesuffix('s')}s") in ("depths", "seeds", "partitions"):
            values = json.dumps(value if isinstance(value, list) else [value], default=str)
            raise StudyError(
                f"{where}: {key} is not a setting of a config. Give the group {plural} = {values:.80}"
            )
        if key in (*Protocol.__dataclass_fields__, "checkpoint_every"):
            raise StudyError(
                f"{where}: {key} is not a setting of a config. Make a group for each value, and set it there"
            )


def _checked(model: type[_Model], table: Mapping[str, Any], where: str) -> _Model:
    _known_keys(table, model.model_fields, where)
    try:
        return model.model_validate(table)
    except ValidationError as error:
        first = error.errors()[0]
        key = ".".join(part for part in first["loc"] if isinstance(part, str))
        reason = first["msg"].removeprefix("Value error, ").replace("valid tuple", "valid list")
        reason = reason.replace("valid dictionary", "table").replace("Field required", "Too few values")
        subject = f"{key} has {first['input']!r:.80}: " if key else ""
        raise StudyError(f"{where}: {subject}{reason}") from None
