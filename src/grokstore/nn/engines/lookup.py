"""The MLP on any device, with its first layer as two lookups: it has only 2n distinct inputs."""

from collections.abc import Iterator

import torch
from torch import Tensor

from grokstore.nn.data import Examples
from grokstore.nn.embedding import look_up
from grokstore.nn.engines.base import Engine
from grokstore.nn.models import Mlp

TILE = 2**16


def table_rows(examples: Examples, symbols: int) -> Tensor:
    """Each example's two rows of `Mlp.first_layer_table`."""
    return examples.tokens[:, :2] + examples.tokens.new_tensor([0, symbols])


class Lookup(Engine):
    model: Mlp

    def __init__(self, model: Mlp, examples: Examples) -> None:
        super().__init__(model, examples)
        self.tiles = list(examples.tiles(TILE))
        self.rows = table_rows(examples, model.symbols)

    def logits(self, tile: slice) -> Tensor:
        return self.model.after_first(look_up(self.model.first_layer_table(), self.rows[tile]).sum(1))

    def backward(self) -> Tensor:
        losses = []
        for tile in self.tiles:
            total = self.model.criterion(self.logits(tile), self.examples.targets[tile], reduction="sum")
            loss = total / len(self.examples)
            torch.autograd.backward(loss)
            losses.append(loss.detach())
        return torch.stack(losses).sum()

    def predictions(self) -> Iterator[tuple[Tensor, Tensor]]:
        for tile in self.tiles:
            yield self.logits(tile), self.examples.targets[tile]
