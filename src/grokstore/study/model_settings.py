"""The settings of a run's model, and the sizes that follow from them and the task."""

from collections.abc import Iterator
from typing import Annotated, Literal

from pydantic import Field, field_validator

from grokstore.study.setting_types import BelowOne, Flag, Name, Positive, Size, built_in_or_own, is_own
from grokstore.study.task_settings import TaskSettings
from grokstore.study.tasks import MAX_MODULUS, Shape

MODELS = ("transformer", "mlp")  # nn/models.py builds each
MAX_POSITIONS = 2_048  # of a transformer, whose attention grows with their square
_TRANSFORMER_ONLY = ("heads", "norm", "norm_position", "attention", "causal", "penalty", "penalty_radius")


class ModelSettings(TaskSettings):
    """The part of a config that says which network learns the task."""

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

    @field_validator("model")
    @classmethod
    def _known_model(cls, name: str) -> str:
        return built_in_or_own("model", name, MODELS)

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

    def _check_model(self) -> None:
        if self.model == "transformer" and self.width % self.heads:
            raise ValueError(f"width {self.width} must be a multiple of heads {self.heads}")
        if 2 * len(self.frequencies) > self.width:
            raise ValueError(
                f"{len(self.frequencies)} frequencies take two columns each, but width is {self.width}"
            )
        if self.model == "transformer" and self._shape_is_known:
            _check_tokens(self.shape)

    def _ignored_by_model(self) -> Iterator[tuple[str, tuple[str, ...]]]:
        """The settings that would have no effect, after the choice that makes it so."""
        model = f"model {self.model!r}"
        if self.model == "transformer":
            yield model, ("embedding",)
        elif self.model == "mlp":
            yield model, _TRANSFORMER_ONLY
        elif is_own(self.model):
            yield model, ("penalty", "frequencies", "embedding", "init")
        if self.embedding == "one-hot":
            yield 'embedding "one-hot"', ("frequencies",)
        width_sets_deviation = self.init == "normal"
        if self.model == "mlp" and not self.learns_tokens and not width_sets_deviation:
            yield "an MLP that has no token table", ("width",)
        if self.norm == "none" and not is_own(self.model):
            yield 'norm "none"', ("norm_position",)


def _check_tokens(shape: Shape) -> None:
    if not shape.tokens:
        raise ValueError(
            "the transformer takes rows of tokens, which are integers from 0, and this data set has "
            'features. Set model = "mlp"'
        )
    if shape.positions > MAX_POSITIONS:
        raise ValueError(f"a row has {shape.positions:,} tokens, and the limit is {MAX_POSITIONS:,}")
