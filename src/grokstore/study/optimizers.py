"""The optimisers' names, settings and checks, with those of the schedules and the gradient's filters.

A new optimiser is an entry of `OPTIMIZERS` here, a field for each new setting, and an entry of `OPTIMIZERS`
in nn/optimizers.py, which builds it. That part is apart only because reading a study loads no PyTorch.
"""

from collections.abc import Iterator
from typing import Annotated, Self

from pydantic import BaseModel, Field, field_validator, model_validator

from grokstore.study.setting_types import (
    BelowOne,
    Count,
    Epoch,
    Flag,
    Name,
    NonNegative,
    Patterns,
    Positive,
    Share,
    built_in_or_own,
    is_own,
)

# Each optimiser, with those of its settings that are refused for the optimisers that do not list them.
OPTIMIZERS: dict[str, tuple[str, ...]] = {
    "adamw": (),
    "adam": (),
    "sgd": ("momentum",),
    "muon": (),
}
SCHEDULES = ("constant", "cosine", "linear")


class OptimizerSettings(BaseModel):
    """The part of a config that turns a gradient into a step. Every engine takes any of it."""

    optimizer: Name = "adamw"
    learning_rate: Positive = 6e-4
    betas: tuple[BelowOne, BelowOne] = (0.9, 0.999)
    weight_decay: NonNegative = 1.0
    adam_eps: Annotated[float, Field(strict=True, ge=1e-37)] = 1e-8  # float32 holds nothing much smaller
    momentum: BelowOne = 0.0

    warmup: Count = 0
    schedule: Name = "constant"
    schedule_epochs: Epoch | None = None
    schedule_floor: Share = 0.0

    grokfast: NonNegative = 0.0
    grokfast_alpha: BelowOne = 0.98
    orthogonal_gradients: Flag = False
    freeze: Patterns = ()

    @field_validator("optimizer")
    @classmethod
    def _known_optimizer(cls, name: str) -> str:
        return built_in_or_own("optimizer", name, OPTIMIZERS)

    @field_validator("schedule")
    @classmethod
    def _known_schedule(cls, name: str) -> str:
        return built_in_or_own("schedule", name, SCHEDULES)

    @model_validator(mode="after")
    def _schedule_has_a_length(self) -> Self:
        if self.schedule != "constant" and not is_own(self.schedule) and self.schedule_epochs is None:
            raise ValueError(
                f"the schedule {self.schedule!r} needs schedule_epochs, its length. It does not take the "
                "horizon, since a longer horizon must continue the same run"
            )
        return self

    def _ignored_by_optimizer(self) -> Iterator[tuple[str, tuple[str, ...]]]:
        """The settings that would have no effect, after the choice that makes it so."""
        if not is_own(self.optimizer):
            of_others = {key for keys in OPTIMIZERS.values() for key in keys} - {*OPTIMIZERS[self.optimizer]}
            yield f"optimizer {self.optimizer!r}", tuple(sorted(of_others))
        if self.schedule == "constant":
            yield 'schedule "constant"', ("schedule_epochs", "schedule_floor")
