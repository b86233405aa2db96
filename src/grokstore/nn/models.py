"""The models by name: the transformer, the MLP, and the user's own."""

from typing import cast

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from grokstore.errors import GrokstoreError
from grokstore.nn.embedding import Embedding
from grokstore.nn.network import ACTIVATIONS, Network
from grokstore.nn.transformer import Transformer
from grokstore.study import Config, own_code


class Mlp(Network):
    """`depth` hidden layers and a readout.

    For a table the input is the embeddings of a and b, joined. A data set's input is flattened.
    """

    def __init__(self, config: Config, depth: int) -> None:
        super().__init__(config, depth)
        self.one_hot = config.embedding == "one-hot"
        if config.learns_tokens:
            self.token = Embedding(self.symbols, config.width)
        self.hidden = nn.ModuleList(
            nn.Linear(inputs, config.mlp_width, bias=config.has_bias(in_mlp=True))
            for inputs in [config.mlp_inputs(self.shape)] + [config.mlp_width] * (depth - 1)
        )
        self.activation = ACTIVATIONS[config.activation]
        self.dropout = nn.Dropout(config.dropout)
        self.readout = nn.Linear(config.mlp_width, self.shape.classes, bias=config.has_bias())
        self.initialise(self.shape.classes)

    def forward(self, tokens: Tensor) -> Tensor:
        return self.after_first(self.hidden[0](self.features(tokens)))

    def features(self, tokens: Tensor) -> Tensor:
        """The first layer's input, as (example, feature)."""
        dtype = self.readout.weight.dtype
        if self.config.dataset:
            features = tokens.flatten(1).to(dtype)
            return features.div_(255) if tokens.dtype == torch.uint8 else features
        operands = tokens[:, :2]
        if self.one_hot:
            return F.one_hot(operands, self.symbols).flatten(1).to(dtype)
        return cast(Tensor, self.token(operands).flatten(1))

    def after_first(self, x: Tensor) -> Tensor:
        """The logits, from the first layer's output before its activation."""
        for layer in list(self.hidden)[1:]:
            x = layer(self.dropout(self.activation(x)))
        return self.read_out(self.dropout(self.activation(x)))

    def first_layer_table(self) -> Tensor:
        """What each value of a, and then each value of b, adds to the first layer: (2n, mlp_width).

        The layer's bias is counted with a.
        """
        first = cast(nn.Linear, self.hidden[0])
        of_a, of_b = first.weight.chunk(2, 1)
        if self.one_hot:
            return torch.cat([of_a.T if first.bias is None else of_a.T + first.bias, of_b.T])
        return torch.cat([F.linear(self.token.weight, of_a, first.bias), F.linear(self.token.weight, of_b)])


class OwnModel(Network):
    """The user's module, with a check of what it returns."""

    def __init__(self, config: Config, depth: int) -> None:
        super().__init__(config, depth)
        with own_code.reporting_errors(config.model):
            self.inner = own_code.resolve(config.model)(config, depth)
        if not isinstance(self.inner, nn.Module) or not any(p.requires_grad for p in self.parameters()):
            raise GrokstoreError(f"{config.model} must return a torch.nn.Module that has weights to train.")
        self.initialise(self.shape.tokens)

    @property
    def module(self) -> nn.Module:
        return cast(nn.Module, self.inner)

    def forward(self, tokens: Tensor) -> Tensor:
        with own_code.reporting_errors(self.config.model):
            logits = self.inner(tokens)
        expected = (len(tokens), self.shape.classes)
        if not isinstance(logits, Tensor) or logits.shape != expected:
            given = tuple(logits.shape) if isinstance(logits, Tensor) else type(logits)
            raise GrokstoreError(
                f"{self.config.model} must map tokens {tuple(tokens.shape)} to logits {expected}, "
                f"but gave {given}."
            )
        return logits


MODELS: dict[str, type[Network]] = {"transformer": Transformer, "mlp": Mlp}


def seeded(config: Config, depth: int, seed: int) -> Network:
    """The config's model, with the initial weights of a seed."""
    return MODELS.get(config.model, OwnModel).seeded(config, depth, seed)
