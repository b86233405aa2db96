"""Loops over rows for the norms and for attention, compiled by numba for float32 and float64.

A sum may be reordered only in a loop that stores nothing. A storing loop runs as vector or scalar code
according to where its arrays lie in memory, and both must round alike for a run to resume bit for bit.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from grokstore.nn.engines.cpu.compiling import kernel

Array = NDArray[Any]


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
        d_row = d_rows[r, : rows.shape[1]]
        rescale_backward(d_row, rows[r], scales[r], share, 0.0)
        if centred:
            centre(d_row)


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
