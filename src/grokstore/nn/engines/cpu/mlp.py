"""The MLP on the CPU: its first layer from a table, and the rest on our own products."""

from typing import cast

from torch import Tensor, nn

from grokstore.nn.data import Examples
from grokstore.nn.engines.cpu.activations import activation_layer
from grokstore.nn.engines.cpu.embedding import TableRows
from grokstore.nn.engines.cpu.linear import weights_of
from grokstore.nn.engines.cpu.staged import Dense, Staged
from grokstore.nn.engines.cpu.stages import Chain, Layer
from grokstore.nn.engines.lookup import table_rows
from grokstore.nn.models import Mlp

TILE = 384


class CpuLookup(Staged):
    model: Mlp

    def __init__(self, model: Mlp, examples: Examples) -> None:
        super().__init__(model, examples, TILE)

    def build(self) -> Layer:
        config = self.model.config
        relu = config.activation == "relu"

        def activation() -> Layer:
            return activation_layer(config.activation, self.space, self.tile, config.mlp_width)

        def choose(examples: Examples) -> Tensor:
            return table_rows(examples, self.model.symbols)[:, None]

        layers = [TableRows(self.space, self.tile, self.model.first_layer_table, choose, relu), activation()]
        for hidden in list(self.model.hidden)[1:]:
            weights = weights_of(cast(nn.Linear, hidden))
            layers += [Dense(self.space, self.tile, weights, after_relu=relu, relu=relu), activation()]
        return Chain(*layers, Dense(self.space, self.tile, self.readout_weights, after_relu=relu))
