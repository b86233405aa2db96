"""The values of training options, as people type them."""

import math
import re
from dataclasses import dataclass

from grokstore.errors import GrokstoreError
from grokstore.study import Cell

ENGINE_NAMES = ("auto", "triton", "fused", "hybrid", "tiled", "lookup", "plain")

_UNITS = {"d": 86_400, "h": 3_600, "m": 60, "s": 1}
_PART = r"(\d+(?:\.\d+)?)\s*([dhms])\s*"


@dataclass(frozen=True)
class Options:
    """The arguments of `train` that say how to train, and not what. See there."""

    max_epochs: int | None
    jobs: int | None
    device: str
    engine: str
    scheduler: str | None
    reuse_only: bool
    harmless_edit: bool

    def __post_init__(self) -> None:
        if self.engine not in ENGINE_NAMES:
            raise GrokstoreError(f"unknown engine {self.engine!r}. Choose from: {', '.join(ENGINE_NAMES)}")
        if self.jobs is not None and self.jobs < 1:
            raise GrokstoreError(f"--jobs must be at least 1, not {self.jobs}")
        if self.scheduler is not None and "," in self.device:
            raise GrokstoreError("with --scheduler, name one device, and give each worker its own card")

    @property
    def epoch_limit(self) -> float:
        return math.inf if self.max_epochs is None or self.reuse_only else self.max_epochs

    def devices(self) -> list[str]:
        if self.scheduler is not None or self.device == "cpu":  # a cluster's workers check their own
            return [self.device]
        from grokstore.nn.devices import parse_devices  # loads torch

        return parse_devices(self.device)


def parse_duration(value: str | float) -> float:
    """Seconds, from a number of them or from text such as 90s, 45m, 2h or 1h30m."""
    if not isinstance(value, str):
        seconds = float(value)
    elif re.fullmatch(f"(?:{_PART})+", text := value.strip().lower()):
        seconds = sum(float(number) * _UNITS[unit] for number, unit in re.findall(_PART, text))
    else:
        raise GrokstoreError(f"the time limit {value!r} needs a unit of s, m, h or d, as in 90s, 2h or 1h30m")
    if not seconds > 0:
        raise GrokstoreError(f"the time limit must be above zero, not {value!r}")
    return seconds


def parse_shard(text: str) -> tuple[int, int]:
    """I and N, from "I/N"."""
    match = re.fullmatch(r"\s*(\d{1,9})\s*/\s*(\d{1,9})\s*", text)
    if not match or not 1 <= int(match[1]) <= int(match[2]):
        raise GrokstoreError(f"the shard {text!r} must be I/N with I from 1 to N, as in 1/8")
    return int(match[1]), int(match[2])


def check_max_epochs(max_epochs: int, cells: list[Cell]) -> None:
    """Refuse a stop between two evaluations, where the cube could not show the last epochs trained."""
    for group, protocol in {cell.labels.group: cell.protocol for cell in cells}.items():
        grid = protocol.evaluations()
        if max_epochs < protocol.horizon and max_epochs not in grid:
            nearest = sorted(sorted(grid, key=lambda epoch: abs(epoch - max_epochs))[:2])
            raise GrokstoreError(
                f"--max-epochs {max_epochs} is not an epoch at which group {group!r} is evaluated. "
                f"Try {' or '.join(map(str, nearest))}."
            )
