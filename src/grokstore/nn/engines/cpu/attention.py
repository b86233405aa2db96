"""Attention over the three positions of each example.

Each head's columns are padded with zeros to whole vectors, by padding the weights of the projections.
"""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from grokstore.nn.engines.cpu.compiling import kernel
from grokstore.nn.engines.cpu.linear import Linear, Weights
from grokstore.nn.engines.cpu.stages import Branch, Projection, Workspace, round_up
from grokstore.nn.engines.cpu.vectors import LANES, Array, lane_sum, load, store, zeros
from grokstore.nn.transformer import Block
from grokstore.study import Config

POSITIONS = 3  # the kernels are written out for a, b and "="


@kernel(inline=False)
def head_dots(x: Array, y: Array, head_width: int, out: Array) -> None:
    """out[r, h, j] is the dot product, in head h, of row r of x and position j of its example in y."""
    for r in range(len(x)):
        first = r - r % POSITIONS
        for head in range(out.shape[1]):
            with_a = with_b = with_c = zeros(x, LANES)
            for i in range(head * head_width, (head + 1) * head_width, LANES):
                own = load(x, r, i, LANES)
                with_a = own * load(y, first, i, LANES) + with_a
                with_b = own * load(y, first + 1, i, LANES) + with_b
                with_c = own * load(y, first + 2, i, LANES) + with_c
            out[r, head, 0] = lane_sum(with_a)
            out[r, head, 1] = lane_sum(with_b)
            out[r, head, 2] = lane_sum(with_c)


@kernel()
def weighted(wa: Any, wb: Any, wc: Any, y: Array, first: int, i: int) -> Any:
    """One vector of the weighted sum of three rows of y."""
    total = wa * load(y, first, i, LANES)
    total = wb * load(y, first + 1, i, LANES) + total
    return wc * load(y, first + 2, i, LANES) + total


@kernel(inline=False)
def sum_over_keys(weights: Array, y: Array, head_width: int, out: Array) -> None:
    """Row r of out is, in head h, Σⱼ weights[r, h, j] × position j of its example in y."""
    for r in range(len(out)):
        first = r - r % POSITIONS
        for head in range(weights.shape[1]):
            wa, wb, wc = weights[r, head, 0], weights[r, head, 1], weights[r, head, 2]
            for i in range(head * head_width, (head + 1) * head_width, LANES):
                store(out, r, i, weighted(wa, wb, wc, y, first, i))


@kernel(inline=False)
def sum_over_queries(weights: Array, x: Array, head_width: int, out: Array) -> None:
    """Position j of an example in out is, in head h, Σᵣ weights[r, h, j] × row r of x, over its rows r."""
    for r in range(len(out)):
        first = r - r % POSITIONS
        j = r % POSITIONS
        for head in range(weights.shape[1]):
            wa, wb, wc = weights[first, head, j], weights[first + 1, head, j], weights[first + 2, head, j]
            for i in range(head * head_width, (head + 1) * head_width, LANES):
                store(out, r, i, weighted(wa, wb, wc, x, first, i))


@kernel(inline=False)
def softmax(scores: Array, scale: float, causal: bool) -> None:
    """The softmax of scale × scores (row, head, key), in place. With `causal`, rows are all positions."""
    number = scores.dtype.type
    factor = number(scale)
    for r in range(len(scores)):
        visible = r % POSITIONS + 1 if causal else POSITIONS
        for head in range(scores.shape[1]):
            a = scores[r, head, 0]
            b = scores[r, head, 1] if visible > 1 else number(-np.inf)
            c = scores[r, head, 2] if visible > 2 else number(-np.inf)
            largest = max(a, b, c)
            a = np.exp(factor * (a - largest))
            b = np.exp(factor * (b - largest))
            c = np.exp(factor * (c - largest))
            share = number(1) / (a + b + c)
            scores[r, head, 0] = a * share
            scores[r, head, 1] = b * share
            scores[r, head, 2] = c * share


@kernel(inline=False)
def softmax_backward(weights: Array, scale: float, d: Array) -> None:
    """Turn the gradient of `softmax`'s weights into that of its scores."""
    factor = d.dtype.type(scale)
    for r in range(len(d)):
        for head in range(d.shape[1]):
            mean = d.dtype.type(0)
            for j in range(POSITIONS):
                mean += weights[r, head, j] * d[r, head, j]
            for j in range(POSITIONS):
                d[r, head, j] = factor * weights[r, head, j] * (d[r, head, j] - mean)


class Heads:
    """Gives the weights of a block's projections, with each head padded with zeros to whole vectors."""

    def __init__(self, config: Config) -> None:
        self.count = config.heads
        self.true_width = config.width // config.heads
        self.width = round_up(self.true_width, LANES)

    def padded(self, x: Tensor) -> Tensor:
        """x with zeros after each head's part of its last dimension."""
        missing = self.width - self.true_width
        return F.pad(torch.unflatten(x, -1, (self.count, -1)), (0, missing)).flatten(-2) if missing else x

    def into(self, layer: nn.Linear) -> Weights:
        def weights() -> tuple[Tensor, Tensor | None]:
            if self.width == self.true_width:
                return layer.weight, layer.bias
            return self.padded(layer.weight.T).T, None if layer.bias is None else self.padded(layer.bias)

        return weights

    def out_of(self, layer: nn.Linear) -> Weights:
        return lambda: (self.padded(layer.weight), layer.bias)


class Attention(Branch):
    """A block's attention at every position. `projection` makes the stages of queries, keys and values."""

    def __init__(
        self,
        space: Workspace,
        rows: int,
        config: Config,
        block: Block,
        projection: Callable[[Weights], Projection],
    ) -> None:
        heads = Heads(config)
        self.uniform = block.uniform
        self.causal = config.causal
        self.head_width = heads.width
        self.scale = 1 / math.sqrt(heads.true_width)
        self.value = projection(heads.into(block.value))
        self.output = Linear(space, rows, heads.out_of(block.output))
        self.parts = (self.value, self.output)
        if not self.uniform:
            self.query = projection(heads.into(block.query))
            self.key = projection(heads.into(block.key))
            self.parts += (self.query, self.key)

        self.weights = space.zeros(rows, heads.count, POSITIONS)
        self.d_weights = space.zeros(rows, heads.count, POSITIONS)
        self.mixed = space.matrix(rows, heads.count * heads.width)
        self.d_mixed = space.scratch("mixed values", rows, heads.count * heads.width)
        self.d_projection = space.scratch("projection", rows, heads.count * heads.width)

    def forward(self, x: Array, residual: Array) -> Array:
        weights = self.weights[: len(residual)]
        if self.uniform:
            weights[:] = 0
        else:
            self.queries = self.query.forward(x)
            self.keys = self.key.forward(x)
            head_dots(self.queries, self.keys, self.head_width, weights)
        softmax(weights, self.scale, self.causal)
        self.values = self.value.forward(x)
        mixed = self.mixed[: len(residual)]
        sum_over_keys(weights, self.values, self.head_width, mixed)
        return self.output.forward(mixed, residual)

    def backward(self, d_out: Array, d_x: Array, add: bool) -> Array:
        weights = self.weights[: len(d_out)]
        d_mixed = self.output.backward(d_out, self.d_mixed)
        d_projection = self.d_projection[: len(d_out)]
        sum_over_queries(weights, d_mixed, self.head_width, d_projection)
        d_x = self.value.backward(d_projection, d_x, add)
        if self.uniform:
            return d_x

        d_scores = self.d_weights[: len(d_out)]
        head_dots(d_mixed, self.values, self.head_width, d_scores)
        softmax_backward(weights, self.scale, d_scores)
        sum_over_queries(d_scores, self.queries, self.head_width, d_projection)
        self.key.backward(d_projection, d_x, add=True)
        sum_over_keys(d_scores, self.keys, self.head_width, d_projection)
        return self.query.backward(d_projection, d_x, add=True)
