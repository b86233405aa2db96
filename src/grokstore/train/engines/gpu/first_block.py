"""The first block from tables, as `engines/first_block.py` explains, in GPU kernels."""

import math
from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional as F
from triton import cdiv, next_power_of_2

from grokstore.train.engines.base import distinct_inputs, input_rows
from grokstore.train.engines.gpu import kernels, ops
from grokstore.train.model import Transformer
from grokstore.train.task import Examples

Backward = Callable[[Tensor], None]
FORWARD = {"R": 16, "C": 128, "num_warps": 4}
BACKWARD = {"R": 8, "C": 128, "num_warps": 1}


class Mix(NamedTuple):
    """The rows that one of the block's weighted sums draws on, or their gradients."""

    start: Tensor  # (query, column)
    table: Tensor  # (head, operand value, column)


class FirstBlock:
    """Its rows are (position, example): all three positions, or in a one-layer model the last."""

    def __init__(self, model: Transformer, examples: Examples) -> None:
        self.model, self.block = model, next(model.layers())
        self.sphere = model.config.norm == "sphere"
        self.positions, self.examples = 3 if len(model.blocks) > 1 else 1, len(examples)
        heads, entries = model.config.heads, 2 * model.config.modulus
        self.sizes = {"POSITIONS": self.positions, "HEADS": heads, "ENTRIES": entries}

        inputs = input_rows(examples, model.config.modulus).T.contiguous()  # (position, example)
        own, queries = (inputs, entries + 1) if self.positions == 3 else (torch.zeros_like(inputs[:1]), 1)
        self.own, self.operands = own.int(), inputs[:2].int()
        head = torch.arange(heads, device=inputs.device)[:, None, None]
        # Where each (key position, head, position, example) finds its score among (head, query, key).
        self.score_index = (head * queries + own) * (entries + 1) + inputs[:, None, None]
        self.by_score = ops.Buckets.of(self.score_index[:2], heads * queries * (entries + 1))
        order, bounds = ops.Buckets.of(inputs[:2, None].expand(-1, self.positions, -1), entries)
        self.by_entry = ops.Buckets(order % own.numel(), bounds)

    def tables(self) -> tuple[Tensor, Mix, Mix]:
        """The scores, and the rows of the stream and of the MLP's input. Autograd differentiates these."""
        block, heads = self.block, self.block.heads

        def by_head(x: Tensor) -> Tensor:
            return torch.unflatten(x, 1, (heads, -1)).transpose(0, 1)

        inputs = distinct_inputs(self.model)
        inputs = ops.normalise(inputs) if self.sphere else inputs
        equals = inputs[-1:]
        queries = inputs if self.positions == 3 else equals
        relative = inputs - equals  # a softmax ignores the shift, and "=" then scores zero with no gradient
        query, key = by_head(block.query(queries)), by_head(block.key(relative))
        scores = torch.bmm(query / math.sqrt(key.shape[-1]), key.mT)
        values = by_head(block.value(relative[:-1]))
        start = queries + block.output(block.value(equals))
        hidden_output = block.mlp_in.weight @ block.output.weight
        return (
            scores,
            Mix(start, torch.bmm(values, by_head(block.output.weight).mT)),
            Mix(F.linear(start, block.mlp_in.weight), torch.bmm(values, by_head(hidden_output).mT)),
        )

    def forward(self) -> tuple[Tensor, Backward]:
        """The stream after the block, and a function that takes its gradient back to the parameters."""
        block, (scores, stream_rows, hidden_rows) = self.block, self.tables()
        with torch.no_grad():
            weights = scores.take(self.score_index).softmax(0)
            attended = ops.Site.of(self.sphere, self.mix(weights, stream_rows))
            hidden = self.mix(weights, hidden_rows, attended.scales, block.mlp_in.bias)
            update = F.linear(hidden, block.mlp_out.weight)
            out = ops.Site.of(self.sphere, update, attended.stream, block.mlp_out.bias)

        def backward(d_out: Tensor) -> None:
            d_sum = out.backward(d_out)
            d_hidden = ops.linear_backward(block.mlp_out, hidden, d_sum)
            parts = [cdiv(x.shape[1], BACKWARD["C"]) for x in (hidden, d_sum)]
            d_weights = weights.new_empty(sum(parts), *weights[:2].shape)
            d_log_scales = weights.new_empty(parts[0], len(hidden))
            through_relu = hidden, attended.scales, block.mlp_in.bias, d_log_scales
            d_hidden_rows = self.mix_backward(weights, hidden_rows, d_hidden, d_weights, *through_relu)
            d_stream = attended.backward(d_sum, d_log_scales)
            d_stream_rows = self.mix_backward(weights, stream_rows, d_stream, d_weights[parts[0] :])
            d_scores = self.by_score.sums(ops.softmax_backward(weights[:2], d_weights.sum(0)))
            torch.autograd.backward(
                [scores, *stream_rows, *hidden_rows],
                [d_scores.view_as(scores), *d_stream_rows, *d_hidden_rows],
            )

        return out.stream, backward

    def mix(
        self, weights: Tensor, rows: Mix, scales: Tensor | None = None, bias: Tensor | None = None
    ) -> Tensor:
        columns = rows.start.shape[1]
        out = weights.new_empty(self.positions * self.examples, columns)
        grid = self.examples // FORWARD["R"], cdiv(columns, FORWARD["C"])
        tensors = out, self.own, self.operands, weights, *rows, scales, bias
        kernels.mix[grid](*tensors, self.examples, COLUMNS=columns, **self.sizes, **FORWARD)
        return out

    def mix_backward(
        self,
        weights: Tensor,
        rows: Mix,
        d_out: Tensor,
        d_weights: Tensor,
        out: Tensor | None = None,
        scales: Tensor | None = None,
        bias: Tensor | None = None,
        d_log_scales: Tensor | None = None,
    ) -> Mix:
        """Fill `d_weights` and `d_log_scales`, add to the bias's gradient, and return that of the rows."""
        heads, entries, columns = rows.table.shape
        d_table, d_rest = torch.empty_like(rows.table), d_out.new_empty(3, entries, columns)
        kernels.mix_backward[entries, cdiv(columns, BACKWARD["C"])](
            *(d_out, out, *self.by_entry, weights, rows.table, scales, bias),
            *(d_table, d_rest, d_weights, d_log_scales, self.examples),
            COLUMNS=columns,
            H=next_power_of_2(heads),
            **self.sizes,
            **BACKWARD,
        )
        d_equals, d_bias = d_rest[1:, : entries // 2].sum(1, keepdim=True)  # each row has one `a`
        if bias is not None:
            ops.add_gradient(bias, d_bias[0])
        return Mix(torch.cat([d_rest[0], d_equals]) if self.positions == 3 else d_equals, d_table)
