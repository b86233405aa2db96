"""The last block's attention, which has one query for each example.

A head's score is q·(K x) = (Kᵀq)·x, and its output Σ w (V x) = V (Σ w x). So K and V are each applied to one
row of an example, where keys and values would take three.
"""

import math

import torch
from torch import nn

from grokstore.nn.engines.cpu.attention import POSITIONS, softmax, softmax_backward, weighted
from grokstore.nn.engines.cpu.compiling import kernel
from grokstore.nn.engines.cpu.linear import Linear, Weights, weights_of
from grokstore.nn.engines.cpu.products import GAP
from grokstore.nn.engines.cpu.stages import Branch, Gradients, Layer, Workspace
from grokstore.nn.engines.cpu.vectors import LANES, Array, lane_sum, load, store, zeros
from grokstore.nn.transformer import Block
from grokstore.study import Config

LAST = slice(POSITIONS - 1, None, POSITIONS)  # the rows of "="


@kernel(inline=False)
def dots_with_inputs(by_head: Array, x: Array, out: Array) -> None:
    """out[e, h, j] = by_head[h, e] · position j of example e in x."""
    for example in range(len(out)):
        first = example * POSITIONS
        for head in range(len(by_head)):
            with_a = with_b = with_c = zeros(x, LANES)
            for i in range(0, x.shape[1] - GAP, LANES):
                own = load(by_head[head], example, i, LANES)
                with_a = own * load(x, first, i, LANES) + with_a
                with_b = own * load(x, first + 1, i, LANES) + with_b
                with_c = own * load(x, first + 2, i, LANES) + with_c
            out[example, head, 0] = lane_sum(with_a)
            out[example, head, 1] = lane_sum(with_b)
            out[example, head, 2] = lane_sum(with_c)


@kernel(inline=False)
def sum_inputs(weights: Array, x: Array, by_head: Array) -> None:
    """by_head[h, e] = Σⱼ weights[e, h, j] × position j of example e in x."""
    for example in range(len(weights)):
        for head in range(len(by_head)):
            wa, wb, wc = weights[example, head, 0], weights[example, head, 1], weights[example, head, 2]
            for i in range(0, x.shape[1] - GAP, LANES):
                store(by_head[head], example, i, weighted(wa, wb, wc, x, example * POSITIONS, i))


@kernel(inline=False)
def add_to_inputs(weights: Array, by_head: Array, d_x: Array) -> None:
    """Add Σₕ weights[e, h, j] × by_head[h, e] to position j of example e in d_x."""
    for example in range(len(weights)):
        first = example * POSITIONS
        for head in range(len(by_head)):
            wa, wb, wc = weights[example, head, 0], weights[example, head, 1], weights[example, head, 2]
            for i in range(0, d_x.shape[1] - GAP, LANES):
                own = load(by_head[head], example, i, LANES)
                store(d_x, first, i, wa * own + load(d_x, first, i, LANES))
                store(d_x, first + 1, i, wb * own + load(d_x, first + 1, i, LANES))
                store(d_x, first + 2, i, wc * own + load(d_x, first + 2, i, LANES))


class LastPosition(Layer):
    """Keeps the last of each example's rows."""

    def __init__(self, space: Workspace, tile: int, width: int) -> None:
        self.out = space.matrix(tile, width)
        self.d_x = space.scratch("stream at every position", POSITIONS * tile, width)

    def forward(self, x: Array) -> Array:
        out = self.out[: len(x) // POSITIONS]
        out[:] = x[LAST]
        return out

    def backward(self, d_out: Array) -> Array:
        d_x = self.d_x[: POSITIONS * len(d_out)]
        d_x.fill(0)
        d_x[LAST] = d_out
        return d_x


def _key_transposed(key: nn.Linear, head: slice) -> Weights:
    return lambda: (key.weight.data[head].T, None)


def _value_of(value: nn.Linear, head: slice) -> Weights:
    return lambda: (value.weight.data[head], None if value.bias is None else value.bias.data[head])


class LastAttention(Branch):
    """A *probe* is Kᵀq, for one head and example."""

    def __init__(self, space: Workspace, tile: int, config: Config, block: Block) -> None:
        width = config.width
        heads = config.heads
        self.block = block
        self.head_width = width // heads
        self.heads = [slice(low, low + self.head_width) for low in range(0, width, self.head_width)]
        self.scale = 1 / math.sqrt(self.head_width)

        self.probes = space.matrices(heads, tile, width)  # they stay zero if attention is uniform
        self.last = LastPosition(space, tile, width)
        self.query = Linear(space, tile, weights_of(block.query))
        self.keys = [
            Linear(space, tile, _key_transposed(block.key, head), out=probes)
            for head, probes in zip(self.heads, self.probes, strict=True)
        ]
        self.values = [Linear(space, tile, _value_of(block.value, head)) for head in self.heads]
        self.output = Linear(space, tile, weights_of(block.output))
        self.parts = (*self.values, self.output)
        if not block.uniform:
            self.parts += (self.query, *self.keys)

        self.queries = space.matrices(heads, tile, self.head_width)
        self.weights = space.zeros(tile, heads, POSITIONS)
        self.mixed_inputs = space.matrices(heads, tile, width)
        self.mixed_values = space.matrix(tile, width)
        self.d_weights = space.zeros(tile, heads, POSITIONS)
        self.d_by_head = space.matrices(heads, tile, width)
        self.d_head = space.matrix(tile, self.head_width)
        self.d_all_heads = space.matrix(tile, width)
        self.d_last = space.matrix(tile, width)

    def forward(self, x: Array, residual: Array) -> Array:
        self.x = x
        examples = len(residual)
        if not self.block.uniform:
            all_queries = self.query.forward(self.last.forward(x))
            for head, key, queries in zip(self.heads, self.keys, self.queries[:, :examples], strict=True):
                queries[:, : self.head_width] = all_queries[:, head]
                key.forward(queries)
        weights = self.weights[:examples]
        dots_with_inputs(self.probes, x, weights)
        softmax(weights, self.scale, False)  # the last position sees all three, causal or not
        sum_inputs(weights, x, self.mixed_inputs)
        mixed_values = self.mixed_values[:examples]
        for head, value, inputs in zip(self.heads, self.values, self.mixed_inputs, strict=True):
            mixed_values[:, head] = value.forward(inputs[:examples])[:, : self.head_width]
        return self.output.forward(mixed_values, residual)

    def backward(self, d_out: Array, d_x: Array, add: bool) -> Array:
        examples = len(d_out)
        weights = self.weights[:examples]
        d_head = self.d_head[:examples]
        d_x = d_x[: len(self.x)]
        if not add:
            d_x.fill(0)
        d_all_heads = self.output.backward(d_out, self.d_all_heads)
        for head, value, d_inputs in zip(self.heads, self.values, self.d_by_head, strict=True):
            d_head[:, : self.head_width] = d_all_heads[:, head]
            value.backward(d_head, d_inputs)
        add_to_inputs(weights, self.d_by_head, d_x)
        if self.block.uniform:
            return d_x

        d_scores = self.d_weights[:examples]
        dots_with_inputs(self.d_by_head, self.x, d_scores)
        softmax_backward(weights, self.scale, d_scores)
        add_to_inputs(d_scores, self.probes, d_x)
        sum_inputs(d_scores, self.x, self.d_by_head)
        for head, key, d_probes in zip(self.heads, self.keys, self.d_by_head, strict=True):
            d_all_heads[:, head] = key.backward(d_probes[:examples], d_head)[:, : self.head_width]
        d_x[LAST] += self.query.backward(d_all_heads, self.d_last)
        return d_x

    def gradients(self) -> Gradients:
        yield from self.output.gradients()
        value = self.block.value
        yield value.weight, torch.cat([head.weight_gradient() for head in self.values])
        if value.bias is not None:
            yield value.bias, torch.cat([head.bias_gradient() for head in self.values])
        if self.block.uniform:
            return

        yield from self.query.gradients()
        key = self.block.key
        yield key.weight, torch.cat([head.weight_gradient().T for head in self.keys])
        if key.bias is not None:  # it adds the same to each of a query's scores
            yield key.bias, torch.zeros_like(key.bias)
