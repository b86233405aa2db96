"""The settings of a model and its optimiser."""

import re
from typing import Annotated, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, ValidationInfo, field_validator, model_validator

from grokstore.study import tasks
from grokstore.text import unknown

MAX_MODULUS = 1_000
MAX_PARAMETERS = 50_000_000

Size = Annotated[int, Field(strict=True, ge=1, le=65_536)]
Positive = Annotated[float, Field(strict=True, gt=0)]
NonNegative = Annotated[float, Field(strict=True, ge=0)]
Beta = Annotated[float, Field(strict=True, ge=0, lt=1)]
Count = Annotated[int, Field(strict=True, ge=0, le=100_000_000)]
Flag = Annotated[bool, Field(strict=True)]
Name = Annotated[str, Field(strict=True)]

BUILT_IN = {  # each may also be the user's own, as "module:name"
    "model": ("transformer", "mlp"),
    "loss": ("cross-entropy", "cross-entropy-64", "stablemax", "mse"),
    "optimizer": ("adamw", "adam", "sgd", "muon"),
    "metric": ("grad_norm", "tensor_norms", "softmax_collapse"),
}
_TRANSFORMER_ONLY = ("heads", "norm", "norm_position", "attention", "causal", "penalty", "penalty_radius")


def is_own(name: str) -> bool:
    """Whether a name stands for the user's own code."""
    return bool(re.fullmatch(r"(?!\d)\w+(\.(?!\d)\w+)*:(?!\d)\w+", name))


def check_name(kind: str, name: str) -> str:
    if name not in BUILT_IN[kind] and not is_own(name):
        raise ValueError(f'{unknown(kind, name, BUILT_IN[kind])}, or your own as "module:name"')
    return name


class Config(BaseModel):
    """Everything that defines a computation but its seed, partition and depth.

    The defaults are the paper's baseline.
    """

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    modulus: Annotated[int, Field(strict=True, ge=2, le=MAX_MODULUS)] = 113
    operation: Name = "add"
    train_fraction: Annotated[float, Field(strict=True, gt=0, lt=1)] = 0.3
    width: Size = 128
    heads: Size = 4
    mlp_width: Size = 512
    norm: Literal["none", "sphere", "layernorm", "rmsnorm"] = "none"
    unit_readout: Flag = False
    logit_scale: Positive = 1.0
    frequencies: tuple[Size, ...] = ()
    attention: Literal["learned", "uniform"] = "learned"
    penalty: NonNegative = 0.0
    penalty_radius: NonNegative = 1.0
    learning_rate: Positive = 6e-4
    betas: tuple[Beta, Beta] = (0.9, 0.999)
    weight_decay: NonNegative = 1.0
    model: Name = "transformer"
    activation: Literal["relu", "gelu", "quadratic"] = "relu"
    norm_position: Literal["post", "pre"] = "post"
    causal: Flag = False
    init_scale: Positive = 1.0
    loss: Name = "cross-entropy"
    optimizer: Name = "adamw"
    adam_eps: Annotated[float, Field(strict=True, ge=1e-37)] = 1e-8  # float32 holds nothing much smaller
    momentum: Beta = 0.0
    warmup: Count = 0
    batch_size: Count = 0
    grokfast: NonNegative = 0.0
    grokfast_alpha: Beta = 0.98
    orthogonal_gradients: Flag = False

    @field_validator("model", "loss", "optimizer")
    @classmethod
    def _known(cls, name: str, info: ValidationInfo) -> str:
        return check_name(str(info.field_name), name)

    @field_validator("operation")
    @classmethod
    def _task(cls, operation: str) -> str:
        if not is_own(operation):
            tasks.check(operation)
        return operation

    @field_validator("penalty", "penalty_radius", "weight_decay", "momentum", "grokfast", "grokfast_alpha")
    @classmethod
    def _one_zero(cls, value: float) -> float:
        return value + 0.0  # -0.0 would name another trajectory

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        for subject, keys in self._meaningless().items():
            for key in keys:
                if getattr(self, key) != type(self).model_fields[key].default:
                    raise ValueError(f"{key} means nothing with {subject}. Leave it at its default")
        if self.model == "transformer" and self.width % self.heads:
            raise ValueError(f"width {self.width} must be a multiple of heads {self.heads}")
        if 2 * len(self.frequencies) > self.width:
            raise ValueError(
                f"{len(self.frequencies)} frequencies take two columns each, but width is {self.width}"
            )
        if self.train_size < 1:
            raise ValueError(
                f"train_fraction {self.train_fraction} leaves none of the {self.pairs} pairs to train on"
            )
        return self

    def _meaningless(self) -> dict[str, tuple[str, ...]]:
        """The settings that would be ignored, by the reason."""
        task = (
            ("modulus", "frequencies")
            if self.operation in tasks.GROUPS
            else ()
            if self.cyclic
            else ("frequencies",)
        )
        model = {"transformer": (), "mlp": _TRANSFORMER_ONLY}.get(self.model, ("penalty", "frequencies"))
        return {
            f"operation {self.operation!r}": task,
            f"model {self.model!r}": model,
            'norm "none"': ("norm_position",) if self.norm == "none" and not is_own(self.model) else (),
            f"optimizer {self.optimizer!r}": ()
            if self.optimizer == "sgd" or is_own(self.optimizer)
            else ("momentum",),
        }

    @property
    def own_code(self) -> list[str]:
        """The "module:name" of each part that is the user's own."""
        return list(filter(is_own, (self.operation, self.model, self.loss, self.optimizer)))

    @property
    def cyclic(self) -> bool:
        """Whether the tokens are the numbers mod p, which gives a Fourier measure its meaning."""
        return self.operation not in tasks.GROUPS and not is_own(self.operation)

    @property
    def symbols(self) -> int:
        """The number of values of a, b and the answer. For the user's own table it is only a guess."""
        return tasks.GROUPS.get(self.operation, self.modulus)

    @property
    def pairs(self) -> int:
        return self.symbols * (tasks.invertible(self.modulus) if self.operation == "div" else self.symbols)

    @property
    def train_size(self) -> int:
        """The number of training pairs."""
        return int(self.train_fraction * self.pairs)

    def parameters(self, depth: int) -> int:
        """The number of weights at this depth, leaving out the few of a learned norm."""
        if self.model == "mlp":
            hidden = 2 * self.width + (depth - 1) * self.mlp_width + depth + self.symbols
            return self.symbols * self.width + hidden * self.mlp_width
        block = 4 * self.width**2 + 2 * self.width * self.mlp_width + self.mlp_width + self.width
        return (2 * self.symbols + 4) * self.width + depth * block
