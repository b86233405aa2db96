"""The keys that each table of a study file may have, and the messages for a wrong one."""

import json
import math
import reprlib
from collections import Counter
from collections.abc import Collection, Mapping
from functools import partial
from typing import Annotated, Any, TypeVar

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field, ValidationError

from grokstore.errors import StudyError
from grokstore.study.cell import EARLY_STOP_ACCURACY, Protocol
from grokstore.study.config import DERIVED_KEYS
from grokstore.study.setting_types import built_in_or_own
from grokstore.text import unknown

METRICS = ("grad_norm", "tensor_norms", "softmax_collapse")  # nn/metrics.py measures each

MAX_CONFIGS = 10_000
MAX_DEPTH = 64
MAX_GROUPS = 1_000
MAX_HORIZON = 100_000_000
MAX_LABEL = 200
MAX_LISTED_CHECKPOINTS = 10_000
MAX_METRICS = 100
MAX_SWEPT_KEYS = 100
PARAMS = "params."  # before a param's name, in a sweep

_T = TypeVar("_T")
_Model = TypeVar("_Model", bound=BaseModel)


def _distinct(values: list[Any]) -> list[Any]:
    for value, count in Counter(map(repr, values)).items():
        if count > 1:
            raise ValueError(f"{value:.80} is listed {count} times")
    return values


def _early_stop(value: object) -> object:
    if not isinstance(value, bool) and not (isinstance(value, float) and 0 < value < 1):
        raise ValueError("it must be true, false, or an accuracy between 0 and 1, such as 0.9")
    return True if value == EARLY_STOP_ACCURACY else value  # one protocol, however it is typed


def _params_by_name(sweep: object) -> object:
    """A sweep with keys such as "params.rate", which TOML reads as a table unless they are quoted."""
    if not (isinstance(sweep, dict) and isinstance(sweep.get("params"), dict)):
        return sweep
    others = {key: values for key, values in sweep.items() if key != "params"}
    return others | {PARAMS + name: values for name, values in sweep["params"].items()}


_Distinct = Annotated[list[_T], Field(min_length=1), AfterValidator(_distinct)]
_Epoch = Annotated[int, Field(ge=1, le=MAX_HORIZON)]
_Seed = Annotated[int, Field(ge=0, lt=2**32)]  # torch's CPU generator reads only the low 32 bits
_Metric = Annotated[str, AfterValidator(partial(built_in_or_own, "metric", built_in=METRICS))]


class Sections(BaseModel):
    """The top level of a study file."""

    model_config = ConfigDict(strict=True)

    defaults: dict[str, Any] = {}
    configs: Annotated[dict[str, dict[str, Any]], Field(max_length=MAX_CONFIGS)] = {}
    groups: Annotated[dict[str, dict[str, Any]], Field(max_length=MAX_GROUPS)] = {}


class GroupKeys(BaseModel):
    """A group as it is typed, or the file's defaults."""

    model_config = ConfigDict(strict=True)

    configs: _Distinct[str] = []
    sweep: Annotated[
        dict[str, _Distinct[Any]], Field(max_length=MAX_SWEPT_KEYS), BeforeValidator(_params_by_name)
    ] = {}
    seeds: _Distinct[_Seed] = [42, 137, 256, 314, 555, 777, 1024, 1337, 2718, 9001]
    partitions: _Distinct[_Seed] = [42]
    depths: _Distinct[Annotated[int, Field(ge=1, le=MAX_DEPTH)]] = [1]
    horizon: _Epoch = Protocol.horizon
    eval_every: _Epoch = Protocol.eval_every
    eval_first: bool = Protocol.eval_first
    early_stop: Annotated[bool | float, BeforeValidator(_early_stop)] = Protocol.early_stop
    threshold: Annotated[float, Field(gt=0, lt=1)] = Protocol.threshold
    checkpoints: Annotated[list[_Epoch], Field(max_length=MAX_LISTED_CHECKPOINTS)] = []
    checkpoint_every: Annotated[int, Field(ge=0, le=MAX_HORIZON)] = 0
    evals_per_decade: Annotated[int, Field(ge=0, le=1_000)] = 0
    metrics: Annotated[list[_Metric], Field(max_length=MAX_METRICS)] = []

    def cell_count(self) -> int:
        axes: list[list[Any]] = [self.configs, self.seeds, self.partitions, self.depths, *self.sweep.values()]
        return math.prod(map(len, axes))


def checked(model: type[_Model], table: Mapping[str, Any], where: str) -> _Model:
    """The table as a model, or a StudyError about its first mistake. `where` names the table."""
    refuse_unknown_keys(table, model.model_fields, where)
    try:
        return model.model_validate(table)
    except ValidationError as error:
        first = error.errors()[0]
    key = ".".join(part for part in first["loc"] if isinstance(part, str))
    reason = first["msg"].removeprefix("Value error, ")
    for pydantics, ours in _TOML_WORDS.items():
        reason = reason.replace(pydantics, ours)
    if isinstance(first["input"], str) and first["type"] in ("int_type", "float_type", "bool_type"):
        reason += ", without quotes"
    subject = f"{key:.{MAX_LABEL}} has {_shown(first['input'])}: " if key else ""
    raise StudyError(f"{where}: {subject}{reason}")


_TOML_WORDS = {
    "valid tuple": "valid list",
    "Tuple should": "List should",
    "valid dictionary": "table",
    "Dictionary should": "Table should",
    " after validation": "",
    "Field required": "Too few values",
}


def _shown(value: object) -> str:
    try:
        return reprlib.repr(value)
    except ValueError:  # Python refuses to print an integer of thousands of digits
        return "a huge number"


def checked_label(text: str) -> str:
    if not (text.strip() and text.isprintable() and len(text) <= MAX_LABEL):
        raise StudyError(f"the label {text[:MAX_LABEL]!r} must have 1 to {MAX_LABEL} printable characters")
    return text


def spelled(value: object) -> str:
    """A setting's value as it stands in a swept label."""
    return value if isinstance(value, str) else json.dumps(value, separators=(",", ":"))


def refuse_unknown_keys(table: Mapping[str, Any], valid: Collection[str], where: str) -> None:
    for key in table:
        if key not in valid:
            choices = [choice for choice in valid if choice not in DERIVED_KEYS]
            raise StudyError(f"{where}: {unknown('key', key[:MAX_LABEL], choices)}")


def refuse_dotted_labels(
    section: str, tables: Mapping[str, Mapping[str, Any]], valid: Collection[str]
) -> None:
    """Refuse a label with a dot and no quotes.

    TOML reads [configs.soft-0.5] as a table "5" inside the config "soft-0".
    """
    for label, table in tables.items():
        checked_label(label)
        for key, value in table.items():
            if key not in valid and isinstance(value, dict):
                shown = key[:MAX_LABEL]
                raise StudyError(
                    f"[{section}.{label}]: {unknown('key', shown, valid)}. "
                    f'A label with a dot needs quotes: [{section}."{label}.{shown}"]'
                )


def refuse_group_keys(settings: Mapping[str, Any], where: str) -> None:
    """Refuse in a config or a sweep what is no setting of one, and say where it belongs."""
    for key, value in settings.items():
        if key in DERIVED_KEYS:
            raise StudyError(f"{where}: {key} is worked out from the data set. Leave it out")
        plural = f"{key.removesuffix('s')}s"
        if plural in ("depths", "seeds", "partitions"):
            values = _shown(value if isinstance(value, list) else [value])
            raise StudyError(
                f"{where}: {key} is not a setting of a config. Give the group {plural} = {values}"
            )
        if key in (*Protocol.__dataclass_fields__, "checkpoint_every"):
            raise StudyError(
                f"{where}: {key} is not a setting of a config. Make a group for each value, and set it there"
            )
