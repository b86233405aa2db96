"""The settings of a run's task, model and updates."""

from collections.abc import Iterator
from typing import Annotated, Any, Literal, Self

import numpy as np
from numpy.typing import NDArray
from pydantic import (
    ConfigDict,
    Field,
    PlainSerializer,
    SerializationInfo,
    ValidationInfo,
    field_validator,
    model_validator,
)

from grokstore.study import tasks
from grokstore.study.optimizers import OptimizerSettings
from grokstore.study.params import Params
from grokstore.study.parity import parity_shape
from grokstore.study.setting_types import (
    BelowOne,
    Count,
    Epoch,
    Flag,
    Name,
    NonNegative,
    Patterns,
    Positive,
    Size,
    built_in_or_own,
    is_own,
)
from grokstore.study.tasks import MAX_MODULUS, Shape

MAX_PARAMETERS = 50_000_000
MAX_POSITIONS = 2_048  # of a transformer, whose attention grows with their square
DEFAULT_MODULUS = 113
DERIVED_KEYS = ("data_sha256", "data_shape")  # of a config, which the reader of a study file works out
BRANCH_KEYS = ("parent", "branch_epoch", "branch_optimizer", "rewind")

BUILT_IN = {  # each may also be the user's own, as "module:name"
    "model": ("transformer", "mlp"),
    "loss": ("cross-entropy", "cross-entropy-64", "stablemax", "mse"),
    "metric": ("grad_norm", "tensor_norms", "softmax_collapse"),
}
_TRANSFORMER_ONLY = ("heads", "norm", "norm_position", "attention", "causal", "penalty", "penalty_radius")


def check_name(kind: str, name: str) -> str:
    return built_in_or_own(kind, name, BUILT_IN[kind])


def _without_defaults(parent: "Config", info: SerializationInfo) -> dict[str, Any]:
    """How a parent is stored, so that a setting which is added later changes no branch's id."""
    return parent.model_dump(mode=info.mode, exclude_defaults=True)


class Config(OptimizerSettings):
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
    dataset: Name = ""  # the reader of a study file turns a path into a name made of the content's hash
    bits: Annotated[int, Field(strict=True, ge=1, le=4_096)] = 40
    parity_bits: Size = 3
    data_sha256: Name = ""
    data_shape: Shape | None = None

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
    batch_size: Count = 0
    regularizer: Name = ""
    params: Params = Params()

    # The branch
    parent: "Annotated[Config, PlainSerializer(_without_defaults)] | None" = None
    branch_epoch: Epoch | None = None
    branch_optimizer: Literal["keep", "reset"] = "keep"
    rewind: Patterns = ()

    @field_validator("model", "loss")
    @classmethod
    def _known_name(cls, name: str, info: ValidationInfo) -> str:
        return check_name(str(info.field_name), name)

    @field_validator("operation")
    @classmethod
    def _known_operation(cls, operation: str) -> str:
        if not is_own(operation):
            tasks.check_operation(operation)
        return operation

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
        for reason, keys in self._ignored_settings():
            for key in keys:
                if getattr(self, key) != fields[key].default:
                    raise ValueError(f"{key} means nothing with {reason}. Leave it at its default")
        if self.parent is not None and self.branch_epoch is None:
            raise ValueError(
                "a config with a parent needs branch_epoch, the last update that is the parent's"
            )
        if self.model == "transformer" and self.width % self.heads:
            raise ValueError(f"width {self.width} must be a multiple of heads {self.heads}")
        if 2 * len(self.frequencies) > self.width:
            raise ValueError(
                f"{len(self.frequencies)} frequencies take two columns each, but width is {self.width}"
            )
        if self.dataset == "parity" and self.parity_bits > self.bits:
            raise ValueError(f"parity_bits {self.parity_bits} must be at most bits {self.bits}")
        unread = self.has_own_data and self.data_shape is None
        if not unread and not is_own(self.operation):  # either is checked once its examples are known
            self.training_size(self.shape)
            self._check_inputs(self.shape)
        return self

    def _check_inputs(self, shape: Shape) -> None:
        if self.model == "transformer" and not shape.tokens:
            raise ValueError(
                "the transformer takes rows of tokens, which are integers from 0, and this data set has "
                'features. Set model = "mlp"'
            )
        if self.model == "transformer" and shape.positions > MAX_POSITIONS:
            raise ValueError(f"a row has {shape.positions:,} tokens, and the limit is {MAX_POSITIONS:,}")

    def _ignored_settings(self) -> Iterator[tuple[str, tuple[str, ...]]]:
        """The settings that would have no effect, after the choice that makes it so."""
        task = f"dataset {self.dataset!r}" if self.dataset else f"operation {self.operation!r}"
        if not self.modular:
            yield task, ("frequencies",)
        if self.dataset:
            yield task, ("operation", "embedding")
        if not is_own(self.dataset):  # the user's function may read any of these
            if self.dataset != "parity":
                yield task, ("bits", "parity_bits")
            if self.dataset or self._table_ignores_modulus():
                yield task, ("modulus",)
        if self.data_shape and self.data_shape.held_out:
            yield "a data set that has its own test set", ("train_fraction",)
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
        no_table = self.model == "mlp" and (self.dataset or self.embedding == "one-hot")
        if no_table and self.init != "normal":  # which takes its deviation from the width
            yield "an MLP that has no token table", ("width",)
        if self.norm == "none" and not is_own(self.model):
            yield 'norm "none"', ("norm_position",)

        yield from self._ignored_by_optimizer()
        if self.parent is None:
            yield "no parent", BRANCH_KEYS
        if not self.own_code:
            yield "none of your own code", ("params",)

    def _table_ignores_modulus(self) -> bool:
        return not is_own(self.operation) and tasks.same_table(self.operation, self.modulus, DEFAULT_MODULUS)

    @property
    def has_own_data(self) -> bool:
        """Whether the examples come from the user's file or function."""
        return self.dataset not in ("", "parity")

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

    @property
    def shape(self) -> Shape:
        """The sizes of the task. For the user's own table they are a guess, from the modulus."""
        if self.dataset == "parity":
            return parity_shape(self.bits, self.train_examples)
        if self.dataset:
            if self.data_shape is None:
                raise ValueError(f"the shape of {self.dataset} is known only once it has been read")
            return self.data_shape
        if is_own(self.operation):
            return Shape.of_table(self.modulus, self.modulus**2)
        return tasks.table_shape(self.operation, self.modulus)

    @property
    def modular(self) -> bool:
        """Whether the tokens are known to be the numbers mod p, which the Fourier start needs."""
        return not self.dataset and not is_own(self.operation) and self.shape.classes == self.modulus

    @property
    def fourier_order(self) -> NDArray[np.int64] | None:
        """The tokens in the order in which Fourier measures make sense, if one is known."""
        return None if self.dataset else tasks.fourier_order(self.operation, self.modulus)

    @property
    def symbols(self) -> int:
        return self.shape.classes

    @property
    def pairs(self) -> int:
        return self.shape.examples

    @property
    def train_size(self) -> int:
        """The number of training examples, for costs and limits."""
        share = 1 if self.shape.held_out else self.train_fraction
        return self.train_examples or max(1, int(share * self.shape.examples))

    def training_size(self, shape: Shape) -> int:
        """How many of a task's examples are trained on. A ValueError if that leaves either set empty."""
        if shape.held_out:
            if self.train_examples > shape.examples:
                raise ValueError(
                    f"train_examples is {self.train_examples:,}, but x_train has {shape.examples:,}"
                )
            return self.train_examples or shape.examples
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
            token_table = shape.classes * self.width if self.learns_tokens else 0
            first = linear(self.mlp_inputs(shape), self.mlp_width, in_mlp=True)
            later = (depth - 1) * linear(self.mlp_width, self.mlp_width, in_mlp=True)
            return token_table + first + later + linear(self.mlp_width, shape.classes)
        embeddings = (shape.tokens + shape.positions) * self.width
        attention = 4 * linear(self.width, self.width)
        mlp_in = linear(self.width, self.mlp_width, in_mlp=True)
        mlp_out = linear(self.mlp_width, self.width, in_mlp=True)
        return embeddings + depth * (attention + mlp_in + mlp_out) + linear(self.width, shape.classes)

    @property
    def learns_tokens(self) -> bool:
        """Whether the MLP has a token table."""
        return not self.dataset and self.embedding == "learned"

    def mlp_inputs(self, shape: Shape) -> int:
        """The number of inputs of the MLP's first layer."""
        if self.dataset:
            return shape.positions
        return 2 * (self.width if self.learns_tokens else shape.classes)

    def has_bias(self, in_mlp: bool = False) -> bool:
        """Whether a linear layer has a bias: one of an MLP, or else one of attention or the readout."""
        return self.biases == "all" or (self.biases == "mlp" and in_mlp)
