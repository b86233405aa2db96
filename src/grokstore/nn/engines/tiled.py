"""The transformer on any device, by autograd, with the work that cannot matter left out."""

import math
from collections.abc import Iterator
from typing import cast

import torch
from torch import Tensor, nn

from grokstore.nn.data import Examples
from grokstore.nn.embedding import look_up
from grokstore.nn.engines.base import Engine, distinct_inputs, input_rows, tile_size
from grokstore.nn.transformer import Block, Transformer, causal_mask

TILE = 768


class Tiled(Engine):
    """Looks up the first block's queries, keys and values, and runs the last block at one position.

    The soft penalty reads every position, so with it the last block runs at all three.
    """

    model: Transformer

    def __init__(self, model: Transformer, examples: Examples) -> None:
        super().__init__(model, examples)
        self.tiles = list(examples.tiles(tile_size(model, TILE)))
        self.rows = input_rows(examples, model.symbols)
        self.blocks = list(model.layers())

    def backward(self) -> Tensor:
        return torch.stack([self.backward_tile(tile) for tile in self.tiles]).sum()

    def backward_tile(self, tile: slice) -> Tensor:
        sites: list[Tensor] = []
        logits = self.logits(tile, sites)
        loss = self.model.criterion(logits, self.examples.targets[tile], reduction="sum")
        if self.model.config.penalty:
            embedded = look_up(distinct_inputs(self.model), self.rows[tile])
            loss = loss + len(logits) * self.model.penalty([embedded, *sites])
        loss = loss / len(self.examples)
        torch.autograd.backward(loss)
        return loss.detach()

    def predictions(self) -> Iterator[tuple[Tensor, Tensor]]:
        for tile in self.tiles:
            yield self.logits(tile, []), self.examples.targets[tile]

    def logits(self, tile: slice, sites: list[Tensor]) -> Tensor:
        stream = self.first_block(tile, sites)
        for block in self.blocks[1:]:
            stream = self.later_block(block, stream, sites)
        return self.model.read_out(stream[:, -1])

    def first_block(self, tile: slice, sites: list[Tensor]) -> Tensor:
        block = self.blocks[0]
        rows = self.rows[tile]
        inputs = self.model.embedding_norm(distinct_inputs(self.model))
        needed_rows = self.needed(block, rows)
        values = look_up(block.value(inputs), rows)
        if block.uniform:
            mixed = values.mean(1, keepdim=True)
        else:
            queries = look_up(block.query(inputs), needed_rows)
            keys = look_up(block.key(inputs), rows)
            mixed = self.attend(queries, keys, values)
        return self.finish(block, look_up(inputs, needed_rows), mixed, sites)

    def later_block(self, block: Block, stream: Tensor, sites: list[Tensor]) -> Tensor:
        needed = self.needed(block, stream)
        if block.uniform:
            mixed = block.value(stream.mean(1, keepdim=True))
        else:
            mixed = self.attend(block.query(needed), block.key(stream), block.value(stream))
        return self.finish(block, needed, mixed, sites)

    def needed(self, block: Block, x: Tensor) -> Tensor:
        """The positions of x (example, position, ...) at which the block's output is read."""
        return x[:, -1:].contiguous() if block is self.blocks[-1] and not self.model.config.penalty else x

    def attend(self, queries: Tensor, keys: Tensor, values: Tensor) -> Tensor:
        """Attention as broadcast products, which beat batches of three-row matrices."""
        q, k, v = (torch.unflatten(x, -1, (self.model.config.heads, -1)) for x in (queries, keys, values))
        scores = (q[:, :, None] * k[:, None]).sum(-1) / math.sqrt(k.shape[-1])  # (example, query, key, head)
        if self.model.config.causal:
            scores = scores + causal_mask(scores)[-scores.shape[1] :, :, None]
        return torch.sum(scores.softmax(2)[..., None] * v[:, None], 2).flatten(2)

    def finish(self, block: Block, stream: Tensor, mixed: Tensor, sites: list[Tensor]) -> Tensor:
        """The rest of a block, after its heads have mixed the values."""
        stream = self.site(block.attention_norm, stream + block.output(mixed), sites)
        hidden = block.mlp_in(stream.flatten(0, 1))
        hidden = hidden.relu_() if self.model.config.activation == "relu" else block.activation(hidden)
        return self.site(block.mlp_norm, stream + block.mlp_out(hidden).view_as(stream), sites)

    def site(self, norm: nn.Module, stream: Tensor, sites: list[Tensor]) -> Tensor:
        if self.model.config.penalty:
            sites.append(stream)
        return cast(Tensor, norm(stream))
