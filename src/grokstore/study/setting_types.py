"""The kinds of value that a config's settings take."""

import re
from collections.abc import Collection
from typing import Annotated

from pydantic import Field

from grokstore.text import unknown

Size = Annotated[int, Field(strict=True, ge=1, le=65_536)]
Positive = Annotated[float, Field(strict=True, gt=0)]
NonNegative = Annotated[float, Field(strict=True, ge=0)]
BelowOne = Annotated[float, Field(strict=True, ge=0, lt=1)]
Share = Annotated[float, Field(strict=True, ge=0, le=1)]
Count = Annotated[int, Field(strict=True, ge=0, le=100_000_000)]
Epoch = Annotated[int, Field(strict=True, ge=1, le=100_000_000)]
Flag = Annotated[bool, Field(strict=True)]
Name = Annotated[str, Field(strict=True, max_length=1_000)]
Patterns = Annotated[tuple[Name, ...], Field(max_length=1_000)]  # of the names in a checkpoint


def is_own(name: str) -> bool:
    """Whether a name stands for the user's own code, as "module:name" does."""
    return bool(re.fullmatch(r"(?!\d)\w+(\.(?!\d)\w+)*:(?!\d)\w+", name))


def built_in_or_own(kind: str, name: str, built_in: Collection[str]) -> str:
    if name not in built_in and not is_own(name):
        raise ValueError(f'{unknown(kind, name, built_in)}, or your own as "module:name"')
    return name
