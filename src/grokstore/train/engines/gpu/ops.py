"""What the blocks are made of, on contiguous tensors whose last axis is the feature."""

from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.autograd import Function
from triton import cdiv, next_power_of_2

from grokstore.train.engines.gpu import kernels
from grokstore.train.model import EPSILON

ROWS = 128  # the examples are padded to a multiple of this
_ELEMENTS = 1_024  # that one program takes


def _row_blocks(rows: int, columns: int) -> tuple[tuple[int], dict[str, int]]:
    """The grid and sizes of a kernel whose programs take whole rows."""
    padded = next_power_of_2(columns)
    step = min(ROWS, max(1, _ELEMENTS // padded))
    return (cdiv(rows, step),), {"COLUMNS": columns, "R": step, "C": padded}


class Site(NamedTuple):
    """The stream after a norm site, and what the sphere multiplied each row by."""

    stream: Tensor
    scales: Tensor | None

    @classmethod
    def of(cls, sphere: bool, x: Tensor, y: Tensor | None = None, bias: Tensor | None = None) -> "Site":
        """The site that x + y + bias reaches."""
        if not sphere and y is None and bias is None:
            return cls(x, None)
        out, scales = torch.empty_like(x), x.new_empty(len(x)) if sphere else None
        grid, sizes = _row_blocks(*x.shape)
        kernels.settle[grid](out, scales, x, y, bias, len(x), EPS=EPSILON["sphere"] ** 2, **sizes)
        return cls(out, scales)

    def backward(self, d_out: Tensor, d_log_scales: Tensor | None = None) -> Tensor:
        if self.scales is None:
            return d_out
        d_in, parts = torch.empty_like(d_out), 0 if d_log_scales is None else len(d_log_scales)
        grid, sizes = _row_blocks(*d_out.shape)
        kernels.settle_backward[grid](
            d_in, d_out, self.stream, self.scales, d_log_scales, len(d_out), PARTS=parts, **sizes
        )
        return d_in


class _Normalise(Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor) -> Tensor:
        site = Site.of(True, x)
        ctx.save_for_backward(*site)
        return site.stream

    @staticmethod
    def backward(ctx: Any, d_out: Tensor) -> Tensor:
        return Site(*ctx.saved_tensors).backward(d_out.contiguous())


def normalise(x: Tensor) -> Tensor:
    """The rows of x on the unit sphere, for autograd."""
    function: Any = _Normalise
    result: Tensor = function.apply(x)
    return result


def pair_dots(x: Tensor, y: Tensor, factor: float = 1.0) -> Tensor:
    """(i, row, feature) and (j, row, feature) to (i, j, row)."""
    out, (grid, sizes) = x.new_empty(len(x), *y.shape[:2]), _row_blocks(*x.shape[1:])
    kernels.pair_dots[grid](out, x, y, x.shape[1], len(x), len(y), factor, **sizes)
    return out


def pair_sums(weights: Tensor, x: Tensor, factor: float = 1.0) -> Tensor:
    """(i, j, row) and (i, row, feature) to (j, row, feature). The first two axes may be transposed."""
    out, (grid, sizes) = x.new_empty(weights.shape[1], *x.shape[1:]), _row_blocks(*x.shape[1:])
    steps = (stride // x.shape[1] for stride in weights.stride()[:2])
    kernels.pair_sums[grid](out, weights, x, x.shape[1], len(x), len(out), *steps, factor, **sizes)
    return out


def softmax_backward(weights: Tensor, d_weights: Tensor) -> Tensor:
    """For a softmax along the first axis."""
    products = weights * d_weights
    return torch.addcmul(products, weights, products.sum(0), value=-1)


class Buckets(NamedTuple):
    """Items in the order of their keys, so that sums by key need no atomics."""

    order: Tensor
    bounds: Tensor  # where each key's items start in `order`, and last where they all end

    @classmethod
    def of(cls, keys: Tensor, count: int) -> "Buckets":
        ordered, order = keys.flatten().sort(stable=True)
        bounds = torch.searchsorted(ordered, torch.arange(count + 1, device=keys.device))
        return cls(order.int(), bounds.int())

    def sums(self, values: Tensor) -> Tensor:
        out = values.new_empty(len(self.bounds) - 1)
        kernels.bucket_sums[(cdiv(len(out), ROWS),)](out, values, *self, len(out), ROWS)
        return out


SPLIT = 0


def outer_sum(d_out: Tensor, x: Tensor) -> Tensor:
    """The gradient of a linear map's matrix."""
    if SPLIT:
        return torch.bmm(torch.unflatten(d_out, 0, (SPLIT, -1)).mT, torch.unflatten(x, 0, (SPLIT, -1))).sum(0)
    return d_out.T @ x


def add_gradient(parameter: Tensor, gradient: Tensor) -> None:
    parameter.grad = gradient if parameter.grad is None else parameter.grad + gradient


def linear_backward(layer: nn.Linear, x: Tensor, d_out: Tensor, d_x: Tensor | None = None) -> Tensor:
    """Add to the layer's gradients. The input's is returned, added in place to `d_x` if there is one."""
    add_gradient(layer.weight, outer_sum(d_out, x))
    if layer.bias is not None:
        add_gradient(layer.bias, d_out.sum(0))
    return d_out @ layer.weight if d_x is None else d_x.addmm_(d_out, layer.weight)
