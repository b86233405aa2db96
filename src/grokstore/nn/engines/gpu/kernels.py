"""The loops between the matrix products, in Triton, for float32 and float64.

No kernel uses atomics, tensor cores or autotuning, so the order of every sum is fixed. Tensors are
contiguous. A program takes R rows and C columns, and an argument that is None drops its term.
"""

from collections.abc import Callable
from typing import Any, Protocol, cast

import triton
import triton.language as tl
from triton.language.extra import libdevice

# On a card, tl.exp is a fast approximation. The interpreter has no libdevice, and its tl.exp is NumPy's.
maths = tl if triton.knobs.runtime.interpret else libdevice


class Kernel(Protocol):
    def __getitem__(self, grid: tuple[int, ...]) -> Callable[..., object]: ...

    def __call__(self, *arguments: object) -> Any: ...


def kernel(function: Callable[..., object]) -> Kernel:
    return cast(Kernel, triton.jit(function))


@kernel
def reciprocal(x: tl.tensor) -> tl.tensor:
    """Correctly rounded, which Triton's own float32 division is not."""
    return tl.div_rn(tl.full(x.shape, 1, x.dtype), x) if x.dtype == tl.float32 else 1 / x


@kernel
def root(x: tl.tensor) -> tl.tensor:
    """Correctly rounded, which Triton's own float32 square root is not."""
    return tl.sqrt_rn(x) if x.dtype == tl.float32 else tl.sqrt(x)


@kernel
def dots(x: tl.tensor, y: tl.tensor) -> tl.tensor:
    return tl.sum(x * y, 1, keep_dims=True)


@kernel
def fetch(
    x: tl.tensor,
    index: tl.tensor,
    row: tl.tensor,
    column: tl.tensor,
    real: tl.tensor,
    inside: tl.tensor,
    WIDTH: tl.constexpr,
) -> tl.tensor:
    """x[index[row], column], or without an index x[row, column]. `real` masks rows, and `inside` both."""
    if index is not None:
        row = tl.load(index + row, real, 0)
    return tl.load(x + row * WIDTH + column, inside, 0.0)


@kernel
def attention(
    mixed: tl.tensor,
    d_queries: tl.tensor,
    d_keys_values: tl.tensor,
    queries: tl.tensor,
    query_index: tl.tensor,
    keys_values: tl.tensor,
    key_index: tl.tensor,
    examples: tl.tensor,
    QUERIES: tl.constexpr,
    HEADS: tl.constexpr,
    FACTOR: tl.constexpr,
    COLUMNS: tl.constexpr,
    R: tl.constexpr,
    C: tl.constexpr,
) -> None:
    """Softmax attention over three positions, into `mixed`. A row here is one head of one example.

    Given `d_queries`, it reads the gradient of `mixed` from there instead, and writes those of its inputs.
    """
    row = tl.program_id(0) * R + tl.arange(0, R)[:, None]
    within = tl.arange(0, C)[None, :]
    W: tl.constexpr = HEADS * COLUMNS
    first = row // HEADS
    column = row % HEADS * COLUMNS + within
    second = first + examples
    third = first + 2 * examples
    real = first < examples
    inside = real & (within < COLUMNS)
    k0 = fetch(keys_values, key_index, first, column, real, inside, 2 * W)
    k1 = fetch(keys_values, key_index, second, column, real, inside, 2 * W)
    k2 = fetch(keys_values, key_index, third, column, real, inside, 2 * W)
    v0 = fetch(keys_values + W, key_index, first, column, real, inside, 2 * W)
    v1 = fetch(keys_values + W, key_index, second, column, real, inside, 2 * W)
    v2 = fetch(keys_values + W, key_index, third, column, real, inside, 2 * W)
    factor = tl.full((1, 1), FACTOR, k0.dtype)
    zero = tl.full((R, C), 0, k0.dtype)
    d_k0 = zero
    d_k1 = zero
    d_k2 = zero
    d_v0 = zero
    d_v1 = zero
    d_v2 = zero
    for position in tl.static_range(QUERIES):
        own = first + position * examples
        q = fetch(queries, query_index, own, column, real, inside, W)
        # For each of the three keys: its score s, its weight w, and below the gradient g of its score.
        s0 = dots(q, k0) * factor
        s1 = dots(q, k1) * factor
        s2 = dots(q, k2) * factor
        top = tl.maximum(tl.maximum(s0, s1), s2)
        e0 = maths.exp(s0 - top)
        e1 = maths.exp(s1 - top)
        e2 = maths.exp(s2 - top)
        share = reciprocal(e0 + e1 + e2)
        w0 = e0 * share
        w1 = e1 * share
        w2 = e2 * share
        if d_queries is None:
            tl.store(mixed + own * W + column, w0 * v0 + w1 * v1 + w2 * v2, inside)
        else:
            d = tl.load(mixed + own * W + column, inside, 0.0)
            g0 = dots(d, v0)
            g1 = dots(d, v1)
            g2 = dots(d, v2)
            mean = w0 * g0 + w1 * g1 + w2 * g2
            g0 = (g0 - mean) * w0 * factor
            g1 = (g1 - mean) * w1 * factor
            g2 = (g2 - mean) * w2 * factor
            tl.store(d_queries + own * W + column, g0 * k0 + g1 * k1 + g2 * k2, inside)
            d_k0 = d_k0 + g0 * q
            d_k1 = d_k1 + g1 * q
            d_k2 = d_k2 + g2 * q
            d_v0 = d_v0 + w0 * d
            d_v1 = d_v1 + w1 * d
            d_v2 = d_v2 + w2 * d
    if d_queries is not None:
        tl.store(d_keys_values + first * 2 * W + column, d_k0, inside)
        tl.store(d_keys_values + second * 2 * W + column, d_k1, inside)
        tl.store(d_keys_values + third * 2 * W + column, d_k2, inside)
        tl.store(d_keys_values + W + first * 2 * W + column, d_v0, inside)
        tl.store(d_keys_values + W + second * 2 * W + column, d_v1, inside)
        tl.store(d_keys_values + W + third * 2 * W + column, d_v2, inside)


@kernel
def centre(x: tl.tensor, inside: tl.tensor, COLUMNS: tl.constexpr) -> tl.tensor:
    return tl.where(inside, x - tl.sum(x, 1, keep_dims=True) * tl.full((1, 1), 1 / COLUMNS, x.dtype), 0.0)


@kernel
def norm_scale(x: tl.tensor, SHARE: tl.constexpr, EPS: tl.constexpr) -> tl.tensor:
    return reciprocal(root(dots(x, x) * tl.full((1, 1), SHARE, x.dtype) + tl.full((1, 1), EPS, x.dtype)))


@kernel
def site(
    out: tl.tensor,
    penalties: tl.tensor,
    stream: tl.tensor,
    residual: tl.tensor,
    index: tl.tensor,
    bias: tl.tensor,
    gain: tl.tensor,
    offset: tl.tensor,
    penalty_weights: tl.tensor,
    rows: tl.tensor,
    SHARE: tl.constexpr,
    EPS: tl.constexpr,
    CENTRED: tl.constexpr,
    RADIUS: tl.constexpr,
    COLUMNS: tl.constexpr,
    R: tl.constexpr,
    C: tl.constexpr,
) -> None:
    """Add the bias and the residual to the stream in place. Write its norm, and each row's soft penalty."""
    row = tl.program_id(0) * R + tl.arange(0, R)[:, None]
    column = tl.arange(0, C)[None, :]
    place = row * COLUMNS + column
    inside = (row < rows) & (column < COLUMNS)
    x = tl.load(stream + place, inside, 0.0)
    if bias is not None:
        x += tl.load(bias + column, column < COLUMNS, 0.0)
    if residual is not None:
        x += fetch(residual, index, row, column, row < rows, inside, COLUMNS)
        tl.store(stream + place, x, inside)
    if penalty_weights is not None:
        excess = root(dots(x, x)) - tl.full((1, 1), RADIUS, x.dtype)
        tl.store(penalties + row, tl.load(penalty_weights + row, row < rows) * excess * excess, row < rows)
    if SHARE != 0:
        if CENTRED:
            x = centre(x, inside, COLUMNS)
        x *= norm_scale(x, SHARE, EPS)
        if gain is not None:
            x *= tl.load(gain + column, column < COLUMNS, 0.0)
        if offset is not None:
            x += tl.load(offset + column, column < COLUMNS, 0.0)
        tl.store(out + place, x, inside)


@kernel
def site_backward(
    gradient: tl.tensor,
    sums: tl.tensor,
    stream: tl.tensor,
    gain: tl.tensor,
    penalty_weights: tl.tensor,
    rows: tl.tensor,
    SHARE: tl.constexpr,
    EPS: tl.constexpr,
    CENTRED: tl.constexpr,
    RADIUS: tl.constexpr,
    COLUMNS: tl.constexpr,
    R: tl.constexpr,
    C: tl.constexpr,
) -> None:
    """Turn the gradient of `site`'s result into the stream's, in place.

    `sums` gets this program's share of the bias's gradient and, with a gain, of the gain's and the offset's.
    """
    row = tl.program_id(0) * R + tl.arange(0, R)[:, None]
    column = tl.arange(0, C)[None, :]
    place = row * COLUMNS + column
    inside = (row < rows) & (column < COLUMNS)
    share = tl.program_id(0) * (1 if gain is None else 3) * COLUMNS + column
    d = tl.load(gradient + place, inside, 0.0)
    x = tl.load(stream + place, inside, 0.0)
    if SHARE != 0:
        unit = centre(x, inside, COLUMNS) if CENTRED else x
        scale = norm_scale(unit, SHARE, EPS)
        unit *= scale
        if gain is not None:
            tl.store(sums + COLUMNS + share, tl.sum(d * unit, 0, keep_dims=True), column < COLUMNS)
            tl.store(sums + 2 * COLUMNS + share, tl.sum(d, 0, keep_dims=True), column < COLUMNS)
            d *= tl.load(gain + column, column < COLUMNS, 0.0)
        d = scale * (d - unit * (dots(d, unit) * tl.full((1, 1), SHARE, x.dtype)))
        if CENTRED:
            d = centre(d, inside, COLUMNS)
    if penalty_weights is not None:
        length = root(dots(x, x))
        slope = (
            2 * tl.load(penalty_weights + row, row < rows, 0.0) * (length - tl.full((1, 1), RADIUS, x.dtype))
        )
        d += slope * reciprocal(tl.where(length == 0, 1.0, length)) * x
    if SHARE != 0 or penalty_weights is not None:
        tl.store(gradient + place, d, inside)
    if sums is not None:
        tl.store(sums + share, tl.sum(d, 0, keep_dims=True), column < COLUMNS)


@kernel
def relu(
    hidden: tl.tensor,
    bias: tl.tensor,
    rows: tl.tensor,
    COLUMNS: tl.constexpr,
    R: tl.constexpr,
    C: tl.constexpr,
) -> None:
    """Add the bias and apply the ReLU, in place."""
    row = tl.program_id(0) * R + tl.arange(0, R)[:, None]
    column = tl.program_id(1) * C + tl.arange(0, C)[None, :]
    place = row * COLUMNS + column
    inside = (row < rows) & (column < COLUMNS)
    x = tl.load(hidden + place, inside, 0.0) + tl.load(bias + column, column < COLUMNS, 0.0)
    tl.store(hidden + place, tl.where(x < 0, 0.0, x), inside)  # NaN passes, as in torch.relu


@kernel
def relu_backward(
    gradient: tl.tensor,
    sums: tl.tensor,
    hidden: tl.tensor,
    rows: tl.tensor,
    COLUMNS: tl.constexpr,
    R: tl.constexpr,
    C: tl.constexpr,
) -> None:
    """Zero the gradient where the ReLU gave zero. `sums` gets this program's share of the bias's gradient."""
    row = tl.program_id(0) * R + tl.arange(0, R)[:, None]
    column = tl.program_id(1) * C + tl.arange(0, C)[None, :]
    place = row * COLUMNS + column
    inside = (row < rows) & (column < COLUMNS)
    d = tl.where(tl.load(hidden + place, inside, 0.0) <= 0, 0.0, tl.load(gradient + place, inside, 0.0))
    tl.store(gradient + place, d, inside)
    tl.store(sums + tl.program_id(0) * COLUMNS + column, tl.sum(d, 0, keep_dims=True), column < COLUMNS)


@kernel
def bucket_sums(
    out: tl.tensor,
    values: tl.tensor,
    order: tl.tensor,
    bounds: tl.tensor,
    COLUMNS: tl.constexpr,
    R: tl.constexpr,
    C: tl.constexpr,
) -> None:
    """out[i] = Σ values[order[bounds[i]:bounds[i + 1]]]"""
    bucket = tl.program_id(0)
    column = tl.program_id(1) * C + tl.arange(0, C)[None, :]
    first = tl.load(bounds + bucket)
    end = tl.load(bounds + bucket + 1)
    total = tl.full((R, C), 0, out.dtype.element_ty)
    while first < end:
        row = first + tl.arange(0, R)[:, None]
        total += fetch(values, order, row, column, row < end, (row < end) & (column < COLUMNS), COLUMNS)
        first += R
    tl.store(out + bucket * COLUMNS + column, tl.sum(total, 0, keep_dims=True), column < COLUMNS)
