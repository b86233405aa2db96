"""The loops between the matrix products, compiled by numba for float32 and float64.

A sum may be reordered only in a loop that stores nothing. A storing loop runs as vector or scalar code
according to where its arrays lie in memory, and both must round alike for a run to resume bit for bit.
"""

from collections.abc import Callable
from typing import Any, TypeVar, cast

import numba
import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]
Four = tuple[Any, Any, Any, Any]
Function = TypeVar("Function", bound=Callable[..., Any])


def kernel(*liberties: str) -> Callable[[Function], Function]:
    """Compile on first use, and keep the result on disk if numba finds a folder it can write to."""
    # Kernels allocate nothing, so they can do without the reference counts on each view of a row.
    options = {
        "fastmath": {"contract", *liberties},
        "error_model": "numpy",
        "_nrt": False,
        "forceinline": True,
    }

    def compiled(function: Function) -> Function:
        try:
            return cast(Function, numba.njit(cache=True, **options)(function))
        except RuntimeError:
            return cast(Function, numba.njit(**options)(function))

    return compiled


@kernel("reassoc")
def dot(x: Array, y: Array) -> Any:
    total = x.dtype.type(0)
    for i in range(len(x)):
        total += x[i] * y[i]
    return total


@kernel("reassoc")
def mean(x: Array) -> Any:
    total = x.dtype.type(0)
    for i in range(len(x)):
        total += x[i]
    return total / x.dtype.type(len(x))


@kernel("reassoc")
def dot4(x: Array, a: Array, b: Array, c: Array, d: Array) -> Four:
    xa = xb = xc = xd = x.dtype.type(0)
    for i in range(len(x)):
        xa += x[i] * a[i]
        xb += x[i] * b[i]
        xc += x[i] * c[i]
        xd += x[i] * d[i]
    return xa, xb, xc, xd


@kernel()
def add_scaled(out: Array, weight: Any, x: Array) -> None:
    for i in range(len(out)):
        out[i] += weight * x[i]


@kernel()
def add_scaled4(out: Array, w: Four, a: Array, b: Array, c: Array, d: Array) -> None:
    for i in range(len(out)):
        out[i] = out[i] + w[0] * a[i] + w[1] * b[i] + w[2] * c[i] + w[3] * d[i]


@kernel()
def gather(out: Array, start: Array, table: Array, terms: Array, weights: Array) -> None:
    """out = start + Σ weights[j]·table[terms[j]], four terms to a pass."""
    whole = len(terms) - len(terms) % 4
    if not whole:
        for i in range(len(out)):
            out[i] = start[i]
    for j in range(0, whole, 4):
        a, b, c, d = table[terms[j]], table[terms[j + 1]], table[terms[j + 2]], table[terms[j + 3]]
        w = weights[j], weights[j + 1], weights[j + 2], weights[j + 3]
        if j:
            add_scaled4(out, w, a, b, c, d)
        else:
            for i in range(len(out)):
                out[i] = start[i] + w[0] * a[i] + w[1] * b[i] + w[2] * c[i] + w[3] * d[i]
    for j in range(whole, len(terms)):
        add_scaled(out, weights[j], table[terms[j]])


@kernel()
def scatter(
    d_rows: Array, table: Array, terms: Array, weights: Array, order: Array, d_table: Array, d_weights: Array
) -> None:
    """Add the gradients of every row's `gather` to d_table and d_weights.

    `order` lists the rows by `a`, and again by `b`. Rows with the same operand read the same table
    rows, so four of them share a pass.
    """
    heads = len(weights) // 2
    for operand in range(2):
        rows, first, i = order[operand], operand * heads, 0
        while i < len(rows):
            r = rows[i]
            if i + 3 < len(rows) and terms[rows[i + 3], first] == terms[r, first]:
                s, t, u = rows[i + 1], rows[i + 2], rows[i + 3]
                a, b, c, d = d_rows[r], d_rows[s], d_rows[t], d_rows[u]
                for j in range(first, first + heads):
                    w, d_w, d_entry = weights[j], d_weights[j], d_table[terms[r, j]]
                    dots = dot4(table[terms[r, j]], a, b, c, d)
                    for k in range(4):
                        d_w[rows[i + k]] += dots[k]
                    add_scaled4(d_entry, (w[r], w[s], w[t], w[u]), a, b, c, d)
                i += 4
            else:
                for j in range(first, first + heads):
                    d_weights[j, r] += dot(table[terms[r, j]], d_rows[r])
                    add_scaled(d_table[terms[r, j]], weights[j, r], d_rows[r])
                i += 1


@kernel()
def rescale(x: Array, share: float, eps: float) -> Any:
    """Multiply x by (share·‖x‖² + eps)^-½, and return that factor."""
    scale = x.dtype.type(1 / np.sqrt(share * dot(x, x) + eps))
    for i in range(len(x)):
        x[i] *= scale
    return scale


@kernel()
def rescale_backward(d_x: Array, x: Array, scale: Any, share: float, elsewhere: Any) -> None:
    """Undo `rescale` on the gradient of its result x. `elsewhere` is ∂loss/∂log(scale) by other paths."""
    radial = x.dtype.type(share * (dot(d_x, x) + elsewhere))
    for i in range(len(x)):
        d_x[i] = scale * (d_x[i] - radial * x[i])


@kernel()
def centre(x: Array) -> None:
    middle = mean(x)
    for i in range(len(x)):
        x[i] -= middle


@kernel()
def normalise(rows: Array, scales: Array, share: float, eps: float, centred: bool) -> None:
    """A norm site without its gain and offset, in place."""
    for r in range(len(rows)):
        if centred:
            centre(rows[r])
        scales[r] = rescale(rows[r], share, eps)


@kernel()
def normalise_backward(d_rows: Array, rows: Array, scales: Array, share: float, centred: bool) -> None:
    for r in range(len(rows)):
        rescale_backward(d_rows[r], rows[r], scales[r], share, 0.0)
        if centred:
            centre(d_rows[r])


@kernel()
def mix(
    own: Array,
    terms: Array,
    weights: Array,
    tables: tuple[Array, Array, Array, Array, Array],
    share: float,
    eps: float,
    stream: Array,
    hidden: Array,
    scales: Array,
) -> None:
    """Sum each row's table entries into its normalised stream and its MLP activations."""
    stream_start, stream_table, hidden_start, hidden_table, bias = tables
    zero = bias.dtype.type(0)
    for r in range(len(own)):
        gather(stream[r], stream_start[own[r]], stream_table, terms[r], weights[:, r])
        scales[r] = rescale(stream[r], share, eps) if share else 1
        h, scale = hidden[r], scales[r]
        gather(h, hidden_start[own[r]], hidden_table, terms[r], weights[:, r])
        for i in range(len(h)):
            value = scale * h[i] + bias[i]
            h[i] = zero if value < zero else value  # NaN passes, as in torch.relu


@kernel("reassoc")
def dot_without(x: Array, y: Array, offset: Array) -> Any:
    """x·(y − offset)"""
    total = x.dtype.type(0)
    for i in range(len(x)):
        total += x[i] * (y[i] - offset[i])
    return total


@kernel()
def mix_backward(
    own: Array,
    terms: Array,
    weights: Array,
    order: Array,
    tables: tuple[Array, Array, Array, Array, Array],
    share: float,
    stream: Array,
    hidden: Array,
    scales: Array,
    d_stream: Array,
    d_hidden: Array,
    d_weights: Array,
    d_tables: tuple[Array, Array, Array, Array, Array],
) -> None:
    """Add the gradients of `mix` to d_weights and d_tables. Overwrites d_stream and d_hidden."""
    _, stream_table, _, hidden_table, bias = tables
    d_stream_start, d_stream_table, d_hidden_start, d_hidden_table, d_bias = d_tables
    zero, one = bias.dtype.type(0), bias.dtype.type(1)
    for r in range(len(own)):
        h, d_h, d_start, scale = hidden[r], d_hidden[r], d_hidden_start[own[r]], scales[r]
        for i in range(len(h)):
            slope = d_h[i]  # read whatever the sign: a masked load or store is slow
            slope = slope if h[i] > zero else zero
            d_bias[i] += slope
            d_h[i] = scale * slope
            d_start[i] += scale * slope
        if share:  # where a neuron is active, its table sum times the scale is h − bias
            rescale_backward(d_stream[r], stream[r], scale, share, dot_without(d_h, h, bias) / scale)
        add_scaled(d_stream_start[own[r]], one, d_stream[r])
    scatter(d_hidden, hidden_table, terms, weights, order, d_hidden_table, d_weights)
    scatter(d_stream, stream_table, terms, weights, order, d_stream_table, d_weights)


@kernel()
def pair_dots(x: Array, y: Array, out: Array) -> None:
    """out[i, j, e, h] = x[e, i, h]·y[e, j, h], for example e and head h."""
    for e in range(x.shape[0]):
        for i in range(x.shape[1]):
            for j in range(y.shape[1]):
                for h in range(x.shape[2]):
                    out[i, j, e, h] = dot(x[e, i, h], y[e, j, h])


@kernel()
def pair_sums(weights: Array, x: Array, out: Array) -> None:
    """out[e, j, h] = Σᵢ weights[i, j, e, h]·x[e, i, h], over one position i or three."""
    for e in range(x.shape[0]):
        for j in range(out.shape[1]):
            for h in range(x.shape[2]):
                row, a, wa = out[e, j, h], x[e, 0, h], weights[0, j, e, h]
                if x.shape[1] == 1:
                    for k in range(len(row)):
                        row[k] = wa * a[k]
                else:
                    b, c, wb, wc = x[e, 1, h], x[e, 2, h], weights[1, j, e, h], weights[2, j, e, h]
                    for k in range(len(row)):
                        row[k] = wa * a[k] + wb * b[k] + wc * c[k]
