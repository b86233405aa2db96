"""The loops between the matrix products, in Triton, for float32 and float64.

No kernel uses atomics, tensor cores or autotuning, so the order of every sum is fixed. Tensors are
contiguous, and the number of examples is a multiple of every block of rows.
"""

from collections.abc import Callable
from typing import Protocol, cast

import triton
import triton.language as tl


class Kernel(Protocol):
    def __getitem__(self, grid: tuple[int, ...]) -> Callable[..., object]: ...


def kernel(function: Callable[..., None]) -> Kernel:
    return cast(Kernel, triton.jit(function))


@kernel
def mix(
    out: tl.tensor,
    own: tl.tensor,
    operands: tl.tensor,
    weights: tl.tensor,
    start: tl.tensor,
    table: tl.tensor,
    scales: tl.tensor,
    bias: tl.tensor,
    examples: tl.tensor,
    POSITIONS: tl.constexpr,
    HEADS: tl.constexpr,
    ENTRIES: tl.constexpr,
    COLUMNS: tl.constexpr,
    R: tl.constexpr,
    C: tl.constexpr,
) -> None:
    """Each row's start plus its weighted table entries. With a bias, ReLU(scale·sum + bias)."""
    example = tl.program_id(0) * R + tl.arange(0, R)
    column = tl.program_id(1) * C + tl.arange(0, C)[None, :]
    inside = column < COLUMNS
    for position in tl.static_range(POSITIONS):
        row = position * examples + example
        total = tl.load(start + tl.load(own + row)[:, None] * COLUMNS + column, inside)
        for operand in tl.static_range(2):
            entry = tl.load(operands + operand * examples + example)[:, None]
            for head in tl.static_range(HEADS):
                weight = tl.load(weights + (operand * HEADS + head) * POSITIONS * examples + row)[:, None]
                total += weight * tl.load(table + (head * ENTRIES + entry) * COLUMNS + column, inside)
        if scales is not None:
            total *= tl.load(scales + row)[:, None]
        if bias is not None:
            total += tl.load(bias + column, inside)
            total = tl.where(total < 0, 0.0, total)  # NaN passes, as in torch.relu
        tl.store(out + row[:, None] * COLUMNS + column, total, inside)


@kernel
def mix_backward(
    d_out: tl.tensor,
    out: tl.tensor,
    order: tl.tensor,
    bounds: tl.tensor,
    weights: tl.tensor,
    table: tl.tensor,
    scales: tl.tensor,
    bias: tl.tensor,
    d_table: tl.tensor,
    d_rest: tl.tensor,
    d_weights: tl.tensor,
    d_log_scales: tl.tensor,
    examples: tl.tensor,
    POSITIONS: tl.constexpr,
    HEADS: tl.constexpr,
    ENTRIES: tl.constexpr,
    COLUMNS: tl.constexpr,
    H: tl.constexpr,
    R: tl.constexpr,
    C: tl.constexpr,
) -> None:
    """The gradients of `mix`. A program takes some columns of the rows that read one table entry.

    `d_weights` and `d_log_scales` get a share for each block of columns. `d_rest` gets each entry's share
    of three gradients: of its own start row, of the start row of "=", and of the bias.
    """
    entry, part = tl.program_id(0), tl.program_id(1)
    operand, rows = entry // (ENTRIES // 2), POSITIONS * examples
    head, column = tl.arange(0, H)[:, None], part * C + tl.arange(0, C)
    inside = column < COLUMNS
    place, in_table = (head * ENTRIES + entry) * COLUMNS + column[None, :], (head < HEADS) & inside[None, :]
    dtype = table.dtype.element_ty
    d_values = tl.full((H, C), 0, dtype)
    d_own = tl.full((C,), 0, dtype)
    d_equals = tl.full((C,), 0, dtype)
    d_bias = tl.full((C,), 0, dtype)
    first, end = tl.load(bounds + entry), tl.load(bounds + entry + 1)
    while first < end:
        at = first + tl.arange(0, R)
        real = at < end
        row = tl.load(order + at, real, 0)
        source, wanted = row[:, None] * COLUMNS + column[None, :], real[:, None] & inside[None, :]
        d = tl.load(d_out + source, wanted, 0.0)
        if bias is not None:
            hidden = tl.load(out + source, wanted, 0.0)
            d = tl.where(hidden <= 0, 0.0, d)
            d_bias += tl.sum(d, 0)
            if scales is not None:
                if operand == 0:
                    scaled = hidden - tl.load(bias + column, inside, 0.0)[None, :]
                    tl.store(d_log_scales + part * rows + row, tl.sum(d * scaled, 1), real)
                d *= tl.load(scales + row)[:, None]
        for h in tl.static_range(HEADS):
            term = (operand * HEADS + h) * rows + row
            update = tl.sum(tl.load(weights + term)[:, None] * d, 0)
            d_values = tl.where(head == h, d_values + update[None, :], d_values)
            value = tl.load(table + (h * ENTRIES + entry) * COLUMNS + column, inside, 0.0)
            tl.store(d_weights + part * 2 * HEADS * rows + term, tl.sum(d * value[None, :], 1), real)
        if POSITIONS > 1:
            is_own = (row >= operand * examples) & (row < (operand + 1) * examples)
            d_own += tl.sum(tl.where(is_own[:, None], d, 0.0), 0)
            d = tl.where(row[:, None] >= rows - examples, d, 0.0)
        d_equals += tl.sum(d, 0)
        first += R
    tl.store(d_table + place, d_values, in_table)
    tl.store(d_rest + entry * COLUMNS + column, d_own, inside)
    tl.store(d_rest + (ENTRIES + entry) * COLUMNS + column, d_equals, inside)
    tl.store(d_rest + (2 * ENTRIES + entry) * COLUMNS + column, d_bias, inside)


@kernel
def bucket_sums(
    out: tl.tensor,
    values: tl.tensor,
    order: tl.tensor,
    bounds: tl.tensor,
    buckets: tl.tensor,
    R: tl.constexpr,
) -> None:
    """out[i] = Σ values[order[bounds[i]:bounds[i + 1]]]"""
    bucket = tl.program_id(0) * R + tl.arange(0, R)
    real = bucket < buckets
    at, end = tl.load(bounds + bucket, real, 0), tl.load(bounds + bucket + 1, real, 0)
    total = tl.full((R,), 0, out.dtype.element_ty)
    left = tl.max(end - at)
    while left > 0:
        total += tl.load(values + tl.load(order + at, at < end, 0), at < end, 0.0)
        at += 1
        left -= 1
    tl.store(out + bucket, total, real)


@kernel
def settle(
    out: tl.tensor,
    scales: tl.tensor,
    x: tl.tensor,
    y: tl.tensor,
    bias: tl.tensor,
    rows: tl.tensor,
    COLUMNS: tl.constexpr,
    EPS: tl.constexpr,
    R: tl.constexpr,
    C: tl.constexpr,
) -> None:
    """x + y + bias, of which the last two are optional. With `scales`, on the unit sphere."""
    row, column = tl.program_id(0) * R + tl.arange(0, R)[:, None], tl.arange(0, C)[None, :]
    place, inside = row * COLUMNS + column, (row < rows) & (column < COLUMNS)
    total = tl.load(x + place, inside, 0.0)
    if bias is not None:
        total += tl.load(bias + column, column < COLUMNS, 0.0)
    if y is not None:
        total += tl.load(y + place, inside, 0.0)
    if scales is not None:
        square = tl.sum(total * total, 1, keep_dims=True) + EPS
        if square.dtype == tl.float32:  # where Triton's own root and division are approximate
            scale = tl.div_rn(tl.full(square.shape, 1, tl.float32), tl.sqrt_rn(square))
        else:
            scale = 1 / tl.sqrt(square)
        tl.store(scales + row, scale, row < rows)
        total *= scale
    tl.store(out + place, total, inside)


@kernel
def settle_backward(
    d_in: tl.tensor,
    d_out: tl.tensor,
    out: tl.tensor,
    scales: tl.tensor,
    d_log_scales: tl.tensor,
    rows: tl.tensor,
    PARTS: tl.constexpr,
    COLUMNS: tl.constexpr,
    R: tl.constexpr,
    C: tl.constexpr,
) -> None:
    """Undo the sphere on a gradient. `d_log_scales` has ∂loss/∂log(scale) by other paths, in parts."""
    row, column = tl.program_id(0) * R + tl.arange(0, R), tl.arange(0, C)[None, :]
    place, inside = row[:, None] * COLUMNS + column, (row[:, None] < rows) & (column < COLUMNS)
    d, x = tl.load(d_out + place, inside, 0.0), tl.load(out + place, inside, 0.0)
    radial = tl.sum(d * x, 1)
    for part in tl.static_range(PARTS):
        radial += tl.load(d_log_scales + part * rows + row, row < rows, 0.0)
    tl.store(
        d_in + place, tl.load(scales + row, row < rows, 0.0)[:, None] * (d - radial[:, None] * x), inside
    )


@kernel
def pair_dots(
    out: tl.tensor,
    x: tl.tensor,
    y: tl.tensor,
    rows: tl.tensor,
    X: tl.constexpr,
    Y: tl.constexpr,
    FACTOR: tl.constexpr,
    COLUMNS: tl.constexpr,
    R: tl.constexpr,
    C: tl.constexpr,
) -> None:
    """out[i, j, row] = FACTOR · x[i, row]·y[j, row]"""
    row, column = tl.program_id(0) * R + tl.arange(0, R)[:, None], tl.arange(0, C)[None, :]
    for i in tl.static_range(X):
        left = tl.load(x + (i * rows + row) * COLUMNS + column, column < COLUMNS, 0.0)
        for j in tl.static_range(Y):
            right = tl.load(y + (j * rows + row) * COLUMNS + column, column < COLUMNS, 0.0)
            dots = tl.sum(left * right, 1, keep_dims=True)
            tl.store(out + (i * Y + j) * rows + row, dots * tl.full((1, 1), FACTOR, dots.dtype))


@kernel
def pair_sums(
    out: tl.tensor,
    weights: tl.tensor,
    x: tl.tensor,
    rows: tl.tensor,
    X: tl.constexpr,
    Y: tl.constexpr,
    X_STEP: tl.constexpr,
    Y_STEP: tl.constexpr,
    FACTOR: tl.constexpr,
    COLUMNS: tl.constexpr,
    R: tl.constexpr,
    C: tl.constexpr,
) -> None:
    """out[j, row] = FACTOR · Σ weights[i, j, row]·x[i, row]. The steps are strides of i and j, in rows."""
    row, column = tl.program_id(0) * R + tl.arange(0, R), tl.arange(0, C)[None, :]
    for j in tl.static_range(Y):
        total = tl.full((R, C), 0, out.dtype.element_ty)
        for i in tl.static_range(X):
            weight = tl.load(weights + (i * X_STEP + j * Y_STEP) * rows + row)[:, None]
            total += weight * tl.load(x + (i * rows + row[:, None]) * COLUMNS + column, column < COLUMNS, 0.0)
        total *= tl.full((1, 1), FACTOR, total.dtype)
        tl.store(out + (j * rows + row[:, None]) * COLUMNS + column, total, column < COLUMNS)
