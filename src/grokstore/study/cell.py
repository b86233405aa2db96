"""What a run is: its labels, its protocol, and the computation behind it."""

import hashlib
import json
import math
from collections.abc import Mapping
from dataclasses import asdict, dataclass
from enum import StrEnum
from functools import cached_property
from typing import Any, NamedTuple

from grokstore.study.config import Config
from grokstore.study.setting_types import is_own

EARLY_STOP_ACCURACY = 0.99
THRESHOLD = 0.95
# The keys of a protocol that the first file format lacked, with their defaults.
LATER_KEYS: dict[str, object] = {"evals_per_decade": 0, "metrics": [], "threshold": THRESHOLD}


def canonical_hash(value: object) -> str:
    """SHA-256 of a JSON value, whatever the order of its keys."""
    text = json.dumps(value, sort_keys=True, separators=(",", ":"))
    return hashlib.sha256(text.encode()).hexdigest()


class Status(StrEnum):
    """Why a run's history ends where it does."""

    UNFINISHED = "unfinished"
    STOPPED = "stopped"  # by the early-stop rule
    COMPLETE = "complete"  # at its horizon
    DIVERGED = "diverged"


class Labels(NamedTuple):
    """A cell's place in the cube."""

    group: str
    config: str
    seed: int
    partition: int
    depth: int

    @property
    def run_id(self) -> str:
        """The cell's name, which is the same in every store."""
        return canonical_hash(list(self))[:16]

    def __str__(self) -> str:
        return f"{self.group}/{self.config} seed {self.seed} partition {self.partition} depth {self.depth}"


@dataclass(frozen=True)
class Protocol:
    """When a run is evaluated, saved and ended. None of this changes the weights it passes through."""

    horizon: int = 50_000
    eval_every: int = 200
    eval_first: bool = True
    early_stop: bool | float = True  # a number is the accuracy to stop at, in place of 0.99
    checkpoints: tuple[int, ...] = ()
    evals_per_decade: int = 0
    metrics: tuple[str, ...] = ()  # recorded at each evaluation, beyond the standard ones
    threshold: float = THRESHOLD  # the test accuracy that counts as crossing

    @classmethod
    def of(cls, settings: Mapping[str, Any]) -> "Protocol":
        """The protocol whose `settings` these are."""
        values: dict[str, Any] = {
            key: tuple(value) if isinstance(value, list) else value for key, value in settings.items()
        }
        return cls(**values)

    def settings(self) -> dict[str, Any]:
        """The JSON values that a store keeps. A key that format 1 lacked is left out at its default."""
        values = {
            key: list(value) if isinstance(value, tuple) else value for key, value in asdict(self).items()
        }
        return {key: value for key, value in values.items() if (key, value) not in LATER_KEYS.items()}

    @property
    def stop_accuracy(self) -> float | None:
        """A run ends once its train and test accuracy are both above this. None if it never stops early."""
        if isinstance(self.early_stop, bool):
            return EARLY_STOP_ACCURACY if self.early_stop else None
        return self.early_stop

    @property
    def own_code(self) -> list[str]:
        return list(filter(is_own, self.metrics))

    def evaluations(self) -> list[int]:
        """The epochs evaluated, in order: the grid, every checkpoint, and the horizon."""
        epochs = {*range(self.eval_every, self.horizon, self.eval_every), *self.checkpoints, self.horizon}
        if self.evals_per_decade:
            for step in range(math.ceil(self.evals_per_decade * math.log10(self.horizon)) + 1):
                epochs.add(min(round(10 ** (step / self.evals_per_decade)), self.horizon))
        if self.eval_first:
            epochs.add(1)
        return sorted(epochs)


@dataclass(frozen=True)
class Trajectory:
    """One computation. Cells of several groups may show it."""

    config: Config
    seed: int
    partition: int
    depth: int

    @cached_property
    def id(self) -> str:
        # Defaults are left out, so that a config key added later does not rename stored trajectories.
        settings = self.config.model_dump(mode="json", exclude_defaults=True)
        return canonical_hash([settings, self.seed, self.partition, self.depth])[:16]

    def at(self, update: int) -> "Trajectory":
        """The trajectory that this one is the same as, up to this update: itself, or one it branched from."""
        config = self.config.at(update)
        return self if config is self.config else Trajectory(config, self.seed, self.partition, self.depth)


@dataclass(frozen=True)
class Cell:
    """One run that a study asks for."""

    labels: Labels
    config: Config
    protocol: Protocol

    @property
    def own_code(self) -> list[str]:
        return [*self.config.own_code, *self.protocol.own_code]

    @cached_property
    def trajectory(self) -> Trajectory:
        return Trajectory(self.config, self.labels.seed, self.labels.partition, self.labels.depth)
