"""The parts of a block, each with its gradient. Tensors are contiguous matrices of (row, feature)."""

import math
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from triton import cdiv, next_power_of_2

from grokstore.nn.engines.cpu.norms import Scaling
from grokstore.nn.engines.gpu import kernels
from grokstore.nn.transformer import Block

CHUNK = 256  # rows to each partial sum of a weight's gradient; the examples are padded to a multiple of it
# A kernel that works in place needs at least one element for each thread, or threads would share elements.
SITE_ELEMENTS = 2_048
ATTENTION_ELEMENTS = 512
RELU_BLOCK = {"R": 32, "C": 128}
BUCKET_BLOCK = {"R": 16, "C": 128}


def _whole_rows(rows: int, columns: int, elements: int) -> tuple[tuple[int], dict[str, Any]]:
    """The grid and block sizes of a kernel whose programs take whole rows, about `elements` at a time."""
    padded = next_power_of_2(columns)
    step = max(1, elements // padded)
    return (cdiv(rows, step),), {"COLUMNS": columns, "R": step, "C": padded}


def add_gradient(parameter: Tensor | None, gradient: Tensor) -> None:
    if parameter is not None and parameter.requires_grad:
        parameter.grad = gradient if parameter.grad is None else parameter.grad + gradient


def project(x: Tensor, weight: Tensor) -> Tensor:
    return x @ weight.T


def weight_gradient(d_out: Tensor, x: Tensor) -> Tensor:
    """d_outᵀ·x. The result is small and the sum long, so it is split to give the card enough to do."""
    if len(x) % CHUNK:
        return d_out.T @ x
    return (d_out.view(-1, CHUNK, d_out.shape[1]).mT @ x.view(-1, CHUNK, x.shape[1])).sum(0)


def hidden_layer(layer: nn.Linear, x: Tensor) -> Tensor:
    hidden = project(x, layer.weight)
    grid = cdiv(len(hidden), RELU_BLOCK["R"]), cdiv(layer.out_features, RELU_BLOCK["C"])
    kernels.relu[grid](hidden, layer.bias, *hidden.shape, **RELU_BLOCK)
    return hidden


def relu_backward(layer: nn.Linear, hidden: Tensor, d_hidden: Tensor) -> Tensor:
    """The gradient before `hidden_layer`'s ReLU, in place. The bias gets its own."""
    grid = cdiv(len(hidden), RELU_BLOCK["R"]), cdiv(layer.out_features, RELU_BLOCK["C"])
    sums = hidden.new_empty(grid[0], layer.out_features)
    kernels.relu_backward[grid](d_hidden, sums, hidden, *hidden.shape, **RELU_BLOCK)
    add_gradient(layer.bias, sums.sum(0))
    return d_hidden


class RowLookup(NamedTuple):
    """Which row of a table each row of the batch reads. The default is its own, with no table."""

    rows: Tensor | None = None
    order: Tensor | None = None  # the batch's rows, sorted by the row that they read
    bounds: Tensor | None = None  # where each table row's readers start in `order`, and last where all end

    @classmethod
    def of(cls, rows: Tensor, table_rows: int) -> "RowLookup":
        ordered, order = rows.sort(stable=True)
        bounds = torch.searchsorted(ordered, torch.arange(table_rows + 1, device=rows.device))
        return cls(rows.int(), order.int(), bounds.int())

    def backward(self, d_batch: Tensor) -> Tensor:
        """The table's gradient, summed in a fixed order."""
        if self.bounds is None:
            return d_batch
        d_table = d_batch.new_empty(len(self.bounds) - 1, d_batch.shape[1])
        grid = len(d_table), cdiv(d_table.shape[1], BUCKET_BLOCK["C"])
        kernels.bucket_sums[grid](d_table, d_batch, self.order, self.bounds, d_table.shape[1], **BUCKET_BLOCK)
        return d_table


@dataclass(frozen=True)
class GpuAttention:
    """A block's attention for `examples` examples. Rows of the batch are (position, example)."""

    block: Block
    queries: Tensor
    query_lookup: RowLookup
    keys_values: Tensor  # side by side
    key_lookup: RowLookup
    examples: int
    positions: int  # that have a query: all three, or the last

    def forward(self) -> Tensor:
        mixed = self.queries.new_empty(self.positions * self.examples, self.queries.shape[1])
        self._launch(mixed, None, None)
        return mixed

    def backward(self, d_mixed: Tensor) -> tuple[Tensor, Tensor]:
        """The gradients of `queries` and of `keys_values`."""
        d_queries = torch.empty_like(d_mixed)
        d_keys_values = d_mixed.new_empty(3 * self.examples, self.keys_values.shape[1])
        self._launch(d_mixed, d_queries, d_keys_values)
        return self.query_lookup.backward(d_queries), self.key_lookup.backward(d_keys_values)

    def _launch(self, *results: Tensor | None) -> None:
        heads = self.block.heads
        columns = self.queries.shape[1] // heads
        factor = 0.0 if self.block.uniform else 1 / math.sqrt(columns)
        grid, sizes = _whole_rows(self.examples * heads, columns, ATTENTION_ELEMENTS)
        inputs = self.queries, self.query_lookup.rows, self.keys_values, self.key_lookup.rows
        kernels.attention[grid](*results, *inputs, self.examples, self.positions, heads, factor, **sizes)


@dataclass(frozen=True)
class Site:
    """A residual sum, the soft penalty on it, and the norm after it."""

    stream: Tensor  # a layer's output, to which `forward` adds in place
    scaling: Scaling
    norm: nn.Module | None = None  # for its gain and offset, if it has them
    bias: Tensor | None = None
    penalty_weights: Tensor | None = None  # (row,), what each row's squared excess length counts for
    radius: float = 0.0

    def forward(
        self, penalties: list[Tensor], residual: Tensor | None = None, rows: Tensor | None = None
    ) -> Tensor:
        """The stream after the norm. Each row's penalty is added to `penalties`."""
        out = torch.empty_like(self.stream) if self.scaling.share else None
        penalty = None if self.penalty_weights is None else torch.empty_like(self.penalty_weights)
        if penalty is not None:
            penalties.append(penalty)
        if out is not None or penalty is not None or residual is not None:
            grid, constants = self._layout()
            terms = residual, rows, self.bias, self._gain, self._offset, self.penalty_weights
            kernels.site[grid](out, penalty, self.stream, *terms, len(self.stream), **constants)
        return self.stream if out is None else out

    def backward(self, d_out: Tensor) -> Tensor:
        """The gradient of the sum, in place of `d_out`. The bias, gain and offset get theirs."""
        learned = [self.bias] if self._gain is None else [self.bias, self._gain, self._offset]
        grid, constants = self._layout()
        needs_sums = self.bias is not None or self._gain is not None
        sums = d_out.new_empty(*grid, len(learned), d_out.shape[1]) if needs_sums else None
        if needs_sums or self.scaling.share or self.penalty_weights is not None:
            inputs = self.stream, self._gain, self.penalty_weights
            kernels.site_backward[grid](d_out, sums, *inputs, len(d_out), **constants)
        if sums is not None:
            for parameter, gradient in zip(learned, sums.sum(0), strict=True):
                add_gradient(parameter, gradient)
        return d_out

    @property
    def _gain(self) -> Tensor | None:
        return getattr(self.norm, "weight", None)

    @property
    def _offset(self) -> Tensor | None:
        return getattr(self.norm, "bias", None)

    def _layout(self) -> tuple[tuple[int], dict[str, Any]]:
        grid, sizes = _whole_rows(len(self.stream), self.stream.shape[1], SITE_ELEMENTS)
        norm = {"SHARE": self.scaling.share, "EPS": self.scaling.eps, "CENTRED": self.scaling.centred}
        return grid, sizes | norm | {"RADIUS": self.radius}
