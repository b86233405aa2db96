"""Deeper models and the soft penalty on the CPU: the fused first block, then autograd with kernels."""

import math
from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor, nn
from torch.autograd import Function

from grokstore.nn.data import Examples
from grokstore.nn.engines.base import tile_size
from grokstore.nn.engines.cpu import kernels
from grokstore.nn.engines.cpu.first_block import FirstBlock, Scaling, by_operands
from grokstore.nn.engines.tiled import TILE, Tiled
from grokstore.nn.transformer import Sphere, Transformer


class Hybrid(Tiled):
    """The tiled engine with its first block, attention and sphere replaced by kernels.

    It takes the soft penalty only without a norm: the fused block keeps no stream from before one.
    """

    def __init__(self, model: Transformer, examples: Examples) -> None:
        config, tile = model.config, tile_size(model, TILE)
        super().__init__(model, by_operands(examples, model.symbols, tile))
        self.first = FirstBlock(model, self.examples, tile, True, config.width)

    def backward(self) -> Tensor:
        self.first.prepare()
        loss = super().backward()
        self.first.finish()
        return loss

    def backward_tile(self, tile: slice) -> Tensor:
        loss = super().backward_tile(tile)
        assert self.out.grad is not None
        self.first.backward(tile, self.out.grad, self.attended.grad)
        return loss

    def predictions(self) -> Iterator[tuple[Tensor, Tensor]]:
        self.first.prepare()
        return super().predictions()

    def first_block(self, tile: slice, sites: list[Tensor]) -> Tensor:
        # Autograd stops at these two; `backward_tile` carries their gradients on.
        self.out = self.first.forward(tile).detach().requires_grad_()
        self.attended = self.first.stream[: len(self.out)].detach().requires_grad_()
        sites.append(torch.unflatten(self.attended, 0, (-1, 3)))
        return self.site(self.blocks[0].mlp_norm, torch.unflatten(self.out, 0, (-1, 3)), sites)

    def attend(self, queries: Tensor, keys: Tensor, values: Tensor) -> Tensor:
        q, k, v = (torch.unflatten(x, -1, (self.model.config.heads, -1)) for x in (queries, keys, values))
        scores = _apply(PairDots, k, q) / math.sqrt(k.shape[-1])  # (key, query, example, head)
        return _apply(PairSums, scores.softmax(0), v).flatten(2)

    def normalise(self, norm: nn.Module, stream: Tensor) -> Tensor:
        if isinstance(norm, Sphere):
            return _apply(Normalise, stream, self.first.scaling)
        return super().normalise(norm, stream)


def _apply(function: Any, *arguments: object) -> Tensor:
    result: Tensor = function.apply(*arguments)
    return result


def _array(x: Tensor) -> kernels.Array:
    return x.detach().contiguous().numpy()


def _pair_dots(x: Tensor, y: Tensor) -> Tensor:
    out = x.new_empty(x.shape[1], y.shape[1], len(x), x.shape[2])
    kernels.pair_dots(_array(x), _array(y), out.numpy())
    return out


def _pair_sums(weights: Tensor, x: Tensor) -> Tensor:
    out = x.new_empty(len(x), weights.shape[1], *x.shape[2:])
    kernels.pair_sums(_array(weights), _array(x), out.numpy())
    return out


class PairDots(Function):
    """Each head's dot products between the positions of x and of y."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, y: Tensor) -> Tensor:
        ctx.save_for_backward(x, y)
        return _pair_dots(x, y)

    @staticmethod
    def backward(ctx: Any, d_out: Tensor) -> tuple[Tensor, Tensor]:
        x, y = ctx.saved_tensors
        return _pair_sums(d_out.transpose(0, 1), y), _pair_sums(d_out, x)


class PairSums(Function):
    """Each head's weighted sums over the positions of x."""

    @staticmethod
    def forward(ctx: Any, weights: Tensor, x: Tensor) -> Tensor:
        ctx.save_for_backward(weights, x)
        return _pair_sums(weights, x)

    @staticmethod
    def backward(ctx: Any, d_out: Tensor) -> tuple[Tensor, Tensor]:
        weights, x = ctx.saved_tensors
        return _pair_dots(x, d_out), _pair_sums(weights.transpose(0, 1), d_out)


class Normalise(Function):
    """A norm without gain or offset, in one pass each way."""

    @staticmethod
    def forward(ctx: Any, stream: Tensor, scaling: Scaling) -> Tensor:
        out = stream.clone(memory_format=torch.contiguous_format)
        rows = out.flatten(0, -2)
        ctx.scaling, ctx.scales = scaling, rows.new_empty(len(rows)).numpy()
        kernels.normalise(rows.numpy(), ctx.scales, scaling.share, scaling.eps, scaling.centred)
        ctx.save_for_backward(out)
        return out

    @staticmethod
    def backward(ctx: Any, d_out: Tensor) -> tuple[Tensor, None]:
        d_stream = d_out.clone(memory_format=torch.contiguous_format)
        d_rows, rows = d_stream.flatten(0, -2).numpy(), _array(ctx.saved_tensors[0].flatten(0, -2))
        kernels.normalise_backward(d_rows, rows, ctx.scales, ctx.scaling.share, ctx.scaling.centred)
        return d_stream, None
