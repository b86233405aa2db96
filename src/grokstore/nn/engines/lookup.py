"""The MLP, with its first layer as two lookups: it has only 2n distinct inputs."""

from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor
from torch.autograd import Function
from torch.nn import functional as F

from grokstore.nn.data import Examples
from grokstore.nn.engines.base import Engine
from grokstore.nn.models import Mlp

TILE_FLOATS = 2**18  # of one layer, so that a tile stays in the core's cache


class RowSums(Function):
    """The sum of two table rows for each example. Its gradient is such a sum too, which beats a scatter."""

    @staticmethod
    def forward(ctx: Any, table: Tensor, rows: Tensor, readers: Tensor, starts: Tensor) -> Tensor:
        ctx.readers, ctx.starts = readers, starts
        return F.embedding_bag(rows, table.detach(), mode="sum")

    @staticmethod
    def backward(ctx: Any, d_out: Tensor) -> tuple[Tensor, None, None, None]:
        return F.embedding_bag(ctx.readers, d_out.contiguous(), ctx.starts, mode="sum"), None, None, None


class Lookup(Engine):
    model: Mlp

    def __init__(self, model: Mlp, examples: Examples) -> None:
        super().__init__(model, examples)
        self.on_cpu = examples.tokens.is_cpu
        size = max(256, TILE_FLOATS // model.config.mlp_width) if self.on_cpu else 2**16
        self.tiles = []
        for tile in examples.tiles(size):
            rows = examples.tokens[tile, :2] + examples.tokens.new_tensor([0, model.symbols])
            ordered, order = rows.flatten().sort(stable=True)
            starts = torch.searchsorted(ordered, torch.arange(2 * model.symbols, device=rows.device))
            self.tiles.append((examples.targets[tile], (rows, order // 2, starts)))

    def logits(self, table: Tensor, index: tuple[Tensor, Tensor, Tensor]) -> Tensor:
        sums: Any = RowSums
        return self.model.after_first(
            sums.apply(table, *index) if self.on_cpu else F.embedding(index[0], table).sum(1)
        )

    def backward(self) -> Tensor:
        table, losses = self.model.first_layer_table(), []
        leaf = table.detach().requires_grad_()
        for targets, index in self.tiles:
            loss = self.model.criterion(self.logits(leaf, index), targets, reduction="sum") / len(
                self.examples
            )
            torch.autograd.backward(loss)
            losses.append(loss.detach())
        torch.autograd.backward(table, leaf.grad)
        return torch.stack(losses).sum()

    def predictions(self) -> Iterator[tuple[Tensor, Tensor]]:
        table = self.model.first_layer_table()
        return ((self.logits(table, index), targets) for targets, index in self.tiles)
