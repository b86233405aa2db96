"""The settings of a model and its optimiser."""

from typing import Annotated, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, field_validator, model_validator

MAX_MODULUS = 1_000
MAX_PARAMETERS = 50_000_000

Size = Annotated[int, Field(strict=True, ge=1, le=65_536)]
Positive = Annotated[float, Field(strict=True, gt=0)]
NonNegative = Annotated[float, Field(strict=True, ge=0)]
Beta = Annotated[float, Field(strict=True, ge=0, lt=1)]


class Config(BaseModel):
    """Everything that defines a computation but its seed, partition and depth.

    The defaults are the paper's baseline.
    """

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    modulus: Annotated[int, Field(strict=True, ge=2, le=MAX_MODULUS)] = 113
    operation: Literal["add", "sub", "mul"] = "add"
    train_fraction: Annotated[float, Field(strict=True, gt=0, lt=1)] = 0.3
    width: Size = 128
    heads: Size = 4
    mlp_width: Size = 512
    norm: Literal["none", "sphere", "layernorm", "rmsnorm"] = "none"
    unit_readout: Annotated[bool, Field(strict=True)] = False
    logit_scale: Positive = 1.0
    frequencies: tuple[Size, ...] = ()
    attention: Literal["learned", "uniform"] = "learned"
    penalty: NonNegative = 0.0
    penalty_radius: NonNegative = 1.0
    learning_rate: Positive = 6e-4
    betas: tuple[Beta, Beta] = (0.9, 0.999)
    weight_decay: NonNegative = 1.0

    @field_validator("penalty", "penalty_radius", "weight_decay")
    @classmethod
    def _one_zero(cls, value: float) -> float:
        return value + 0.0  # -0.0 would name another trajectory

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if self.width % self.heads:
            raise ValueError(f"width {self.width} must be a multiple of heads {self.heads}")
        if 2 * len(self.frequencies) > self.width:
            raise ValueError(
                f"{len(self.frequencies)} frequencies take two columns each, but width is {self.width}"
            )
        if self.train_size < 1:
            raise ValueError(
                f"train_fraction {self.train_fraction} leaves none of the {self.modulus**2} pairs to train on"
            )
        return self

    @property
    def train_size(self) -> int:
        """The number of training pairs."""
        return int(self.train_fraction * self.modulus**2)

    def parameters(self, depth: int) -> int:
        """The number of weights at this depth, leaving out the few of a learned norm."""
        block = 4 * self.width**2 + 2 * self.width * self.mlp_width + self.mlp_width + self.width
        return (2 * self.modulus + 4) * self.width + depth * block
