"""The MLP on the CPU: its layers on our own products, and for an operation table the first from lookups."""

from typing import cast

from torch import Tensor, nn

from grokstore.nn.data import Examples
from grokstore.nn.engines.cpu.activations import activation_layer
from grokstore.nn.engines.cpu.embedding import TableRows
from grokstore.nn.engines.cpu.linear import weights_of
from grokstore.nn.engines.cpu.staged import Dense, Staged
from grokstore.nn.engines.cpu.stages import Chain, Layer, Workspace
from grokstore.nn.engines.cpu.vectors import Array
from grokstore.nn.engines.lookup import table_rows
from grokstore.nn.models import Mlp

TILE = 384


class Features(Layer):
    """The inputs of a data set. Its own input is a slice of the examples."""

    def __init__(self, space: Workspace, tile: int, model: Mlp, inputs: int) -> None:
        self.model = model
        self.inputs = inputs
        self.out = space.matrix(tile, inputs)

    def load(self, examples: Examples) -> None:
        self.examples = examples

    def forward(self, tile: slice) -> Array:
        features = self.model.features(self.examples.tokens[tile])
        out = self.out[: len(features)]
        out[:, : self.inputs] = features.numpy()
        return out


class CpuLookup(Staged):
    model: Mlp

    def __init__(self, model: Mlp, examples: Examples) -> None:
        self.relu = model.config.activation == "relu"
        self.hidden = cast(list[nn.Linear], list(model.hidden))
        super().__init__(model, examples, TILE)

    def build(self) -> Layer:
        layers = [self.first_on_features() if self.model.config.dataset else self.first_on_table()]
        for hidden in self.hidden[1:]:
            layers.append(self.activation())
            layers.append(
                Dense(self.space, self.tile, weights_of(hidden), after_relu=self.relu, relu=self.relu)
            )
        layers.append(self.activation())
        layers.append(Dense(self.space, self.tile, self.readout_weights, after_relu=self.relu))
        return Chain(*layers)

    def activation(self) -> Layer:
        config = self.model.config
        return activation_layer(config.activation, self.space, self.tile, config.mlp_width)

    def first_on_table(self) -> Layer:
        def choose(examples: Examples) -> Tensor:
            return table_rows(examples, self.model.symbols)[:, None]

        return TableRows(self.space, self.tile, self.model.first_layer_table, choose, self.relu)

    def first_on_features(self) -> Layer:
        first = Dense(self.space, self.tile, weights_of(self.hidden[0]), relu=self.relu)
        first.linear.leave_out_input_gradient()
        return Chain(Features(self.space, self.tile, self.model, first.linear.inputs), first)
