"""The settings of a run's task, model and updates."""

import re
from collections.abc import Iterator
from typing import Annotated, Literal, Self

import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel, ConfigDict, Field, ValidationInfo, field_validator, model_validator

from grokstore.study import tasks
from grokstore.study.tasks import MAX_MODULUS, Shape
from grokstore.text import unknown

MAX_PARAMETERS = 50_000_000
DEFAULT_MODULUS = 113

Size = Annotated[int, Field(strict=True, ge=1, le=65_536)]
Positive = Annotated[float, Field(strict=True, gt=0)]
NonNegative = Annotated[float, Field(strict=True, ge=0)]
BelowOne = Annotated[float, Field(strict=True, ge=0, lt=1)]
Count = Annotated[int, Field(strict=True, ge=0, le=100_000_000)]
Flag = Annotated[bool, Field(strict=True)]
Name = Annotated[str, Field(strict=True, max_length=1_000)]

BUILT_IN = {  # each may also be the user's own, as "module:name"
    "model": ("transformer", "mlp"),
    "loss": ("cross-entropy", "cross-entropy-64", "stablemax", "mse"),
    "optimizer": ("adamw", "adam", "sgd", "muon"),
    "metric": ("grad_norm", "tensor_norms", "softmax_collapse"),
}
_TRANSFORMER_ONLY = ("heads", "norm", "norm_position", "attention", "causal", "penalty", "penalty_radius")


def is_own(name: str) -> bool:
    """Whether a name stands for the user's own code, as "module:name" does."""
    return bool(re.fullmatch(r"(?!\d)\w+(\.(?!\d)\w+)*:(?!\d)\w+", name))


def check_name(kind: str, name: str) -> str:
    if name not in BUILT_IN[kind] and not is_own(name):
        raise ValueError(f'{unknown(kind, name, BUILT_IN[kind])}, or your own as "module:name"')
    return name


class Config(BaseModel):
    """Everything that defines a computation but its seed, partition and depth.

    The defaults are the paper's baseline. Stores hold configs, so making one opens no file and imports
    none of the user's code.
    """

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    # The task
    modulus: Annotated[int, Field(strict=True, ge=2, le=MAX_MODULUS)] = DEFAULT_MODULUS
    operation: Name = "add"
    train_fraction: Annotated[float, Field(strict=True, gt=0, lt=1)] = 0.3
    train_examples: Count = 0
    label_noise: Annotated[float, Field(strict=True, ge=0, le=1)] = 0.0

    # The model
    model: Name = "transformer"
    width: Size = 128
    heads: Size = 4
    mlp_width: Size = 512
    norm: Literal["none", "sphere", "layernorm", "rmsnorm"] = "none"
    norm_position: Literal["post", "pre"] = "post"
    unit_readout: Flag = False
    logit_scale: Positive = 1.0
    frequencies: Annotated[tuple[Size, ...], Field(max_length=MAX_MODULUS)] = ()
    attention: Literal["learned", "uniform"] = "learned"
    causal: Flag = False
    activation: Literal["relu", "gelu", "quadratic"] = "relu"
    embedding: Literal["learned", "one-hot"] = "learned"
    biases: Literal["mlp", "none", "all"] = "mlp"
    init: Literal["pytorch", "normal"] = "pytorch"
    init_scale: Positive = 1.0
    dropout: BelowOne = 0.0

    # The updates
    loss: Name = "cross-entropy"
    penalty: NonNegative = 0.0
    penalty_radius: NonNegative = 1.0
    optimizer: Name = "adamw"
    learning_rate: Positive = 6e-4
    betas: tuple[BelowOne, BelowOne] = (0.9, 0.999)
    weight_decay: NonNegative = 1.0
    adam_eps: Annotated[float, Field(strict=True, ge=1e-37)] = 1e-8  # float32 holds nothing much smaller
    momentum: BelowOne = 0.0
    warmup: Count = 0
    batch_size: Count = 0
    grokfast: NonNegative = 0.0
    grokfast_alpha: BelowOne = 0.98
    orthogonal_gradients: Flag = False

    @field_validator("model", "loss", "optimizer")
    @classmethod
    def _known_name(cls, name: str, info: ValidationInfo) -> str:
        return check_name(str(info.field_name), name)

    @field_validator("operation")
    @classmethod
    def _known_operation(cls, operation: str) -> str:
        if not is_own(operation):
            tasks.check_operation(operation)
        return operation

    @field_validator("*")
    @classmethod
    def _without_negative_zero(cls, value: object) -> object:
        return value + 0.0 if isinstance(value, float) else value  # −0.0 would name another trajectory

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        fields = type(self).model_fields
        for reason, keys in self._ignored_settings():
            for key in keys:
                if getattr(self, key) != fields[key].default:
                    raise ValueError(f"{key} means nothing with {reason}. Leave it at its default")
        if self.model == "transformer" and self.width % self.heads:
            raise ValueError(f"width {self.width} must be a multiple of heads {self.heads}")
        if 2 * len(self.frequencies) > self.width:
            raise ValueError(
                f"{len(self.frequencies)} frequencies take two columns each, but width is {self.width}"
            )
        if not is_own(self.operation):  # whose table is checked when it is made
            self.training_size(self.shape)
        return self

    def _ignored_settings(self) -> Iterator[tuple[str, tuple[str, ...]]]:
        """The settings that would have no effect, after the choice that makes it so."""
        operation = f"operation {self.operation!r}"
        if not self.modular:
            yield operation, ("frequencies",)
        if not is_own(self.operation) and tasks.same_table(self.operation, self.modulus, DEFAULT_MODULUS):
            yield operation, ("modulus",)
        if self.train_examples:
            yield "train_examples", ("train_fraction",)

        model = f"model {self.model!r}"
        if self.model == "transformer":
            yield model, ("embedding",)
        elif self.model == "mlp":
            yield model, _TRANSFORMER_ONLY
        elif is_own(self.model):
            yield model, ("penalty", "frequencies", "embedding", "init")
        if self.embedding == "one-hot":
            yield 'embedding "one-hot"', ("frequencies",)
            if self.init != "normal":  # which takes its deviation from the width
                yield 'embedding "one-hot"', ("width",)
        if self.norm == "none" and not is_own(self.model):
            yield 'norm "none"', ("norm_position",)

        if self.optimizer != "sgd" and not is_own(self.optimizer):
            yield f"optimizer {self.optimizer!r}", ("momentum",)

    @property
    def own_code(self) -> list[str]:
        """The "module:name" of each part that is the user's own."""
        return list(filter(is_own, (self.operation, self.model, self.loss, self.optimizer)))

    @property
    def shape(self) -> Shape:
        """The sizes of the task. For the user's own table they are a guess, from the modulus."""
        if is_own(self.operation):
            return Shape.of_table(self.modulus, self.modulus**2)
        return tasks.table_shape(self.operation, self.modulus)

    @property
    def modular(self) -> bool:
        """Whether the tokens are known to be the numbers mod p, which the Fourier start needs."""
        return not is_own(self.operation) and self.shape.classes == self.modulus

    @property
    def fourier_order(self) -> NDArray[np.int64] | None:
        """The tokens in the order in which Fourier measures make sense, if one is known."""
        return tasks.fourier_order(self.operation, self.modulus)

    @property
    def symbols(self) -> int:
        return self.shape.classes

    @property
    def pairs(self) -> int:
        return self.shape.examples

    @property
    def train_size(self) -> int:
        """The number of training examples, for costs and limits."""
        return self.train_examples or max(1, int(self.train_fraction * self.shape.examples))

    def training_size(self, shape: Shape) -> int:
        """How many of a task's examples are trained on. A ValueError if that leaves either set empty."""
        if self.train_examples and self.train_examples >= shape.examples:
            raise ValueError(
                f"train_examples {self.train_examples:,} leaves none of the {shape.examples:,} examples "
                "to test on"
            )
        size = self.train_examples or int(self.train_fraction * shape.examples)
        if size < 1:
            raise ValueError(
                f"train_fraction {self.train_fraction} leaves none of the {shape.examples:,} examples "
                "to train on"
            )
        return size

    def parameters(self, depth: int) -> int:
        """The number of weights at this depth, leaving out the few of a learned norm."""
        shape = self.shape

        def linear(inputs: int, outputs: int, in_mlp: bool = False) -> int:
            return inputs * outputs + (outputs if self.has_bias(in_mlp) else 0)

        if self.model == "mlp":
            learned = self.embedding == "learned"
            token_table = shape.classes * self.width if learned else 0
            first = linear(2 * (self.width if learned else shape.classes), self.mlp_width, in_mlp=True)
            later = (depth - 1) * linear(self.mlp_width, self.mlp_width, in_mlp=True)
            return token_table + first + later + linear(self.mlp_width, shape.classes)
        embeddings = (shape.tokens + shape.positions) * self.width
        attention = 4 * linear(self.width, self.width)
        mlp_in = linear(self.width, self.mlp_width, in_mlp=True)
        mlp_out = linear(self.mlp_width, self.width, in_mlp=True)
        return embeddings + depth * (attention + mlp_in + mlp_out) + linear(self.width, shape.classes)

    def has_bias(self, in_mlp: bool = False) -> bool:
        """Whether a linear layer has a bias: one of an MLP, or else one of attention or the readout."""
        return self.biases == "all" or (self.biases == "mlp" and in_mlp)
