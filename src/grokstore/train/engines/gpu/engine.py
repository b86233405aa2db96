"""The whole batch at once on a GPU, with a hand-written gradient for everything that is per example."""

import math
from collections.abc import Callable, Iterator

import torch
from torch import Tensor
from torch.nn import functional as F

from grokstore.train.engines.base import Engine
from grokstore.train.engines.gpu import ops
from grokstore.train.engines.gpu.first_block import FirstBlock
from grokstore.train.model import POSITIONS, Block, Transformer
from grokstore.train.task import Examples

Backward = Callable[[Tensor], Tensor]


class Triton(Engine):
    """For learned attention, with the sphere or no norm, and without the soft penalty."""

    def __init__(self, model: Transformer, examples: Examples) -> None:
        super().__init__(model, examples[examples.tokens[:, 0].argsort(stable=True)])
        count = len(examples)
        index = torch.arange(count + -count % ops.ROWS, device=examples.targets.device)
        self.padded = self.examples[index % count]
        self.shares = (index < count).to(model.readout.weight.dtype) / count  # the padding counts for nothing
        self.first = FirstBlock(model, self.padded)

    def backward(self) -> Tensor:
        readout = self.readout()
        stream, first_backward = self.first.forward()
        with torch.no_grad():
            stream, backwards = self.later_blocks(stream)
            logits = F.linear(stream, readout)
        losses = F.cross_entropy(logits.requires_grad_(), self.padded.targets, reduction="none")
        (d_logits,) = torch.autograd.grad(losses, logits, self.shares)
        with torch.no_grad():
            torch.autograd.backward(readout, ops.outer_sum(d_logits, stream))
            d_stream = d_logits @ readout
            while backwards:
                d_stream = backwards.pop()(d_stream)
            first_backward(d_stream)
            return (losses * self.shares).sum()

    def predictions(self) -> Iterator[tuple[Tensor, Tensor]]:
        stream, _ = self.later_blocks(self.first.forward()[0], keep=False)
        yield F.linear(stream, self.readout())[: len(self.examples)], self.examples.targets

    def readout(self) -> Tensor:
        config, rows = self.model.config, self.model.readout.weight
        rows = ops.normalise(rows) if config.unit_readout else rows
        return rows if config.logit_scale == 1 else config.logit_scale * rows

    def later_blocks(self, stream: Tensor, keep: bool = True) -> tuple[Tensor, list[Backward]]:
        """The final stream, and with `keep` each block's backward function, which holds its activations."""
        backwards = []
        for block in list(self.model.layers())[1:]:
            stream, backward = self.later_block(block, stream)
            backwards += [backward] * keep
        return stream, backwards

    def later_block(self, block: Block, stream: Tensor) -> tuple[Tensor, Backward]:
        """The stream's rows are (position, example). The last block answers at the last position alone."""
        examples, sphere = len(stream) // POSITIONS, self.first.sphere
        needed = slice(-examples if block is self.model.blocks[-1] else 0, None)
        own, width = stream[needed], stream.shape[1]
        by_head, factor = (-1, examples * block.heads, width // block.heads), math.sqrt(block.heads / width)

        query = block.query(own).view(by_head)
        key, value = block.key(stream).view(by_head), block.value(stream).view(by_head)
        weights = ops.pair_dots(key, query, factor).softmax(0)
        mixed = ops.pair_sums(weights, value).view_as(own)
        attended = ops.Site.of(sphere, block.output(mixed), own)
        hidden = block.mlp_in(attended.stream).relu_()
        out = ops.Site.of(sphere, F.linear(hidden, block.mlp_out.weight), attended.stream, block.mlp_out.bias)

        def backward(d_out: Tensor) -> Tensor:
            d_sum = out.backward(d_out)
            d_hidden = ops.linear_backward(block.mlp_out, hidden, d_sum)
            d_hidden = torch.ops.aten.threshold_backward(d_hidden, hidden, 0)
            d_own = attended.backward(ops.linear_backward(block.mlp_in, attended.stream, d_hidden, d_sum))
            d_mixed = ops.linear_backward(block.output, mixed, d_own).view(by_head)
            d_scores = ops.softmax_backward(weights, ops.pair_dots(value, d_mixed))
            d_query = ops.pair_sums(d_scores, key, factor).view_as(own)
            d_key = ops.pair_sums(d_scores.transpose(0, 1), query, factor).view_as(stream)
            d_value = ops.pair_sums(weights.transpose(0, 1), d_mixed).view_as(stream)
            d_stream = ops.linear_backward(block.key, stream, d_key)
            ops.linear_backward(block.value, stream, d_value, d_stream)
            d_stream[needed] += ops.linear_backward(block.query, own, d_query, d_own)
            return d_stream

        return out.stream, backward
