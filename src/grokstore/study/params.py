"""A config's `params`: free scalars for the user's own code."""

import math
from collections.abc import Iterator, Mapping
from typing import Any

from pydantic_core import core_schema

MAX_PARAMS = 100
MAX_TEXT = 1_000

Scalar = bool | int | float | str


class Params(Mapping[str, Scalar]):
    """A mapping that cannot be changed. As in a run's id, 1, 1.0 and true are three values."""

    def __init__(self, values: Mapping[str, Scalar] | None = None) -> None:
        self._values = dict(sorted((values or {}).items()))

    def __getitem__(self, name: str) -> Scalar:
        return self._values[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._values)

    def __len__(self) -> int:
        return len(self._values)

    def __repr__(self) -> str:
        return repr(self._values)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Mapping) and repr(self) == repr(Params(other))

    def __hash__(self) -> int:
        return hash(repr(self))

    @classmethod
    def __get_pydantic_core_schema__(cls, source: object, handler: object) -> core_schema.CoreSchema:
        as_dict = core_schema.plain_serializer_function_ser_schema(dict)
        return core_schema.no_info_plain_validator_function(_checked, serialization=as_dict)


def _checked(values: object) -> Params:
    if not isinstance(values, Mapping):
        raise ValueError("it must be a table, such as { rate = 0.1 }")
    if len(values) > MAX_PARAMS:
        raise ValueError(f"it may have at most {MAX_PARAMS} entries")
    for name, value in values.items():
        is_number = isinstance(value, float) and math.isfinite(value)
        is_whole = isinstance(value, int) and abs(value) < 2**63
        is_text = isinstance(value, str) and len(value) <= MAX_TEXT
        if not (is_number or is_whole or is_text):
            raise ValueError(f"{name!r:.80} must be one finite number, true, false or a short text")
    return Params(values)


def with_params_spread(settings: Mapping[str, Any]) -> dict[str, Any]:
    """A config's settings as the cube and `--where` show them: each param under its own name."""
    spread = {name: value for name, value in settings.items() if name != "params"}
    for name, value in settings.get("params", {}).items():
        spread.setdefault(name, value)
    return spread
