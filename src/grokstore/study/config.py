"""A config: the settings of a run's task, model, optimiser and objective, and where it branches."""

from collections.abc import Iterator
from typing import Annotated, Any, Literal, Self

from pydantic import ConfigDict, PlainSerializer, SerializationInfo, field_validator, model_validator

from grokstore.study.model_settings import ModelSettings
from grokstore.study.optimizers import OptimizerSettings
from grokstore.study.params import Params
from grokstore.study.setting_types import Count, Epoch, Name, NonNegative, Patterns, built_in_or_own, is_own

LOSSES = ("cross-entropy", "cross-entropy-64", "stablemax", "mse")  # nn/losses.py defines each
DERIVED_KEYS = ("data_sha256", "data_shape")  # of a config, which the reader of a study file works out
BRANCH_KEYS = ("parent", "branch_epoch", "branch_optimizer", "rewind")


def _without_defaults(parent: "Config", info: SerializationInfo) -> dict[str, Any]:
    """How a parent is stored, so that a setting which is added later changes no branch's id."""
    return parent.model_dump(mode=info.mode, exclude_defaults=True)


class Config(OptimizerSettings, ModelSettings):
    """Everything that defines a computation but its seed, partition and depth.

    The defaults are the paper's baseline. Stores hold configs, so making one opens no file and imports
    none of the user's code.
    """

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    # The objective
    loss: Name = "cross-entropy"
    penalty: NonNegative = 0.0
    penalty_radius: NonNegative = 1.0
    batch_size: Count = 0
    regularizer: Name = ""
    params: Params = Params()

    # The branch
    parent: "Annotated[Config, PlainSerializer(_without_defaults)] | None" = None
    branch_epoch: Epoch | None = None
    branch_optimizer: Literal["keep", "reset"] = "keep"
    rewind: Patterns = ()

    @field_validator("loss")
    @classmethod
    def _known_loss(cls, name: str) -> str:
        return built_in_or_own("loss", name, LOSSES)

    @field_validator("regularizer")
    @classmethod
    def _own_regularizer(cls, name: str) -> str:
        if name and not is_own(name):
            raise ValueError('it must name your own function, as "module:name"')
        return name

    @field_validator("*")
    @classmethod
    def _without_negative_zero(cls, value: object) -> object:
        return value + 0.0 if isinstance(value, float) else value  # −0.0 would name another trajectory

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        fields = type(self).model_fields
        for reason, keys in self.ignored_settings():
            for key in keys:
                if getattr(self, key) != fields[key].default:
                    raise ValueError(f"{key} means nothing with {reason}. Leave it at its default")
        if self.parent is not None and self.branch_epoch is None:
            raise ValueError(
                "a config with a parent needs branch_epoch, the last update that is the parent's"
            )
        self._check_task()
        self._check_model()
        return self

    def ignored_settings(self) -> Iterator[tuple[str, tuple[str, ...]]]:
        """The settings that would have no effect, after the choice that makes it so."""
        yield from self._ignored_by_task()
        yield from self._ignored_by_model()
        yield from self._ignored_by_optimizer()
        if self.parent is None:
            yield "no parent", BRANCH_KEYS
        if not self.own_code:
            yield "none of your own code", ("params",)

    @property
    def own_code(self) -> list[str]:
        """The "module:name" of each part that is the user's own, also before a branch."""
        parts: tuple[str, ...] = (self.dataset, self.operation, self.model, self.loss)
        parts += (self.optimizer, self.schedule, self.regularizer)
        earlier = [] if self.parent is None else self.parent.own_code
        return list(dict.fromkeys([*earlier, *filter(is_own, parts)]))

    @property
    def ancestry(self) -> "list[Config]":
        """This config, its parent, the parent of that and so on."""
        return [self] if self.parent is None else [self, *self.parent.ancestry]

    def at(self, update: int) -> "Config":
        """The config whose settings are in force for this update: this one, or one that it branched from."""
        if self.parent is not None and self.branch_epoch is not None and update <= self.branch_epoch:
            return self.parent.at(update)
        return self

    @property
    def branch_epochs(self) -> list[int]:
        """The epochs after which other settings come into force, in order."""
        if self.branch_epoch is None:
            return []
        return [*self.at(self.branch_epoch).branch_epochs, self.branch_epoch]

    @property
    def optimizer_start(self) -> int:
        """The epoch from which the warm-up and the schedule count: 0, or that of the latest reset."""
        if self.branch_epoch is None:
            return 0
        if self.branch_optimizer == "reset":
            return self.branch_epoch
        return self.at(self.branch_epoch).optimizer_start
