"""Matrix products for the kernels, on blocks small enough to stay in the core's nearest cache.

BLAS is slower on these thin shapes, and its operands would have to pass through memory.
"""

import timeit
from typing import Any

import torch

from grokstore.nn.engines.cpu.compiling import kernel
from grokstore.nn.engines.cpu.panels import PANEL
from grokstore.nn.engines.cpu.vectors import AVX512, Array, gate, item, load, prefetch, store, widen, zeros

LINE = 16  # floats in a cache line
GAP = LINE  # unused entries after a row: rows a power of two apart would evict each other from the cache
BLOCK = 48  # rows of the first factor that go through all panels together
# A product holds six vectors of sums: 24 of the 32 registers of AVX-512 or NEON, 12 of the 16 of AVX2.
STRIP = 6
WIDE = 64 if AVX512 else 16
HALF = WIDE // 2
NARROW = max(HALF, 16)  # for rows as short as a head

Stream = tuple[Array, int, int]  # a matrix, the flat index of its first entry to prefetch, and the step
Streams = tuple[Stream, ...]
Strip = tuple[int, int, int, int, int, int]  # rows


@kernel()
def rows_within(x: Array, first: int) -> Strip:
    """Six rows of x from `first`. Past its end the last row repeats."""
    last = len(x) - 1
    return (
        first,
        min(first + 1, last),
        min(first + 2, last),
        min(first + 3, last),
        min(first + 4, last),
        min(first + 5, last),
    )


@kernel()
def adjacent_rows(first: int) -> Strip:
    """Six rows of a transposed matrix, whose last strip may run into the gap.

    These share one pointer. For `rows_within` the compiler keeps twelve, more than x86 has registers for.
    """
    return first, first + 1, first + 2, first + 3, first + 4, first + 5


@kernel()
def six_sums(x: Array, rows: Strip, y: Array, j: int, lanes: int, streams: Streams | None) -> Any:
    """Six rows of x @ y, from column j, as vectors of a constant number of lanes.

    Meanwhile the streams are prefetched, a little with each term: a burst of prefetches would stall the sums.
    """
    a, b, c, d, e, f = rows
    sa = sb = sc = sd = se = sf = zeros(y, lanes)
    for k in range(len(y)):
        if streams is not None:
            for matrix, start, step in streams:
                prefetch(matrix, 0, start + k * step)
        row = load(y, k, j, lanes)
        sa = item(x, a, k) * row + sa
        sb = item(x, b, k) * row + sb
        sc = item(x, c, k) * row + sc
        sd = item(x, d, k) * row + sd
        se = item(x, e, k) * row + se
        sf = item(x, f, k) * row + sf
    return sa, sb, sc, sd, se, sf


@kernel()
def put(sums: Any, out: Array, first: int, j: int, lanes: int, add: bool) -> None:
    """Write or add six sums to the rows of out from `first`, as far as it has rows."""
    for i in range(STRIP):
        if first + i < len(out):
            store(out, first + i, j, sums[i] + load(out, first + i, j, lanes) if add else sums[i])


@kernel(inline=False)
def product(x: Array, y: Array, out: Array, lanes: int, add: bool) -> None:
    """Write or add x @ y to out, for small matrices that are in the cache.

    The rows of y and out are contiguous. Those of out are whole vectors, and y's are at least as long.
    """
    for j in range(0, out.shape[1], lanes):
        for first in range(0, len(x), STRIP):
            sums = six_sums(x, rows_within(x, first), y, j, lanes, None)
            put(sums, out[: len(x)], first, j, lanes, add)


@kernel(inline=False)
def add_transposed_product(x: Array, y: Array, out: Array) -> None:
    """Add xᵀ @ y to out, as `product` would. The rows of x have a gap after their len(out) values."""
    for j in range(0, out.shape[1], WIDE):
        for first in range(0, len(out), STRIP):
            sums = six_sums(x.T, adjacent_rows(first), y, j, WIDE, None)
            put(sums, out, first, j, WIDE, True)


@kernel()
def strip_product(x: Array, rows: Strip, y: Array, j: int, needed: int, streams: Streams | None) -> Any:
    """`six_sums` in wide vectors, of which only `needed` columns are not padding."""
    if needed > HALF:
        return six_sums(x, rows, y, j, WIDE, streams)
    a, b, c, d, e, f = six_sums(x, rows, y, j, HALF, streams)
    return widen(a), widen(b), widen(c), widen(d), widen(e), widen(f)


@kernel()
def stream(matrix: Array, row: int, part: int, parts: int, terms: int) -> Stream:
    """One of so many parts of the BLOCK rows from `row`, in `terms` steps."""
    step = BLOCK * matrix.shape[1] // (parts * terms) + 1
    return matrix, row * matrix.shape[1] + part * terms * step, step


@kernel(inline=False)
def linear(
    x: Array,
    panels: Array,
    columns: int,
    bias: Array,
    residual: Array,
    relu: bool,
    mask: Array,
    soon: Array,
    out: Array,
) -> None:
    """out = x @ panels + bias + residual, then a ReLU if asked, and then zero where mask ≤ 0.

    `panels` is a matrix as (panel, row, column of the panel). A bias, residual or mask without rows is left
    out, and the residual may be `out` itself. `soon`, of the shape of out, is only brought into the cache.
    """
    terms = panels.shape[1]
    parts = len(panels) * (BLOCK // STRIP)
    also_read = residual if len(residual) else out
    if len(soon):
        also_read = soon
    for low in range(0, len(x), BLOCK):
        part = 0
        for panel in range(len(panels)):
            for first in range(low, min(low + BLOCK, len(x)), STRIP):
                rows = rows_within(x, first)
                next_block = (
                    stream(x, low + BLOCK, part, parts, terms),
                    stream(out, low + BLOCK, part, parts, terms),
                    stream(also_read, low + BLOCK, part, parts, terms),
                )
                part += 1
                for offset in range(0, PANEL, WIDE):
                    j = panel * PANEL + offset
                    if offset == 0:  # narrow vectors have too few sums to hide the prefetches in each pass
                        sums = strip_product(x, rows, panels[panel], offset, columns - j, next_block)
                    else:
                        sums = strip_product(x, rows, panels[panel], offset, columns - j, None)
                    for i in range(STRIP):
                        r = first + i
                        if r < len(x):
                            value = sums[i]
                            if len(bias):
                                value = value + load(bias, 0, j, WIDE)
                            if len(residual):
                                value = value + load(residual, r, j, WIDE)
                            if relu:
                                value = gate(value, value)
                            if len(mask):
                                value = gate(value, load(mask, r, j, WIDE))
                            store(out, r, j, value)


@kernel(inline=False)
def add_outer_products(x: Array, y: Array, panels: Array, columns: int) -> None:
    """Add xᵀ @ y to a matrix that is held as (panel, row, column of the panel). x and y have gaps."""
    for panel in range(len(panels)):
        out = panels[panel]
        for first in range(0, len(out), STRIP):
            for offset in range(0, PANEL, WIDE):
                j = panel * PANEL + offset
                this_strip = (out, first * PANEL, STRIP * PANEL // len(y) + 1)
                sums = strip_product(x.T, adjacent_rows(first), y, j, columns - j, (this_strip,))
                put(sums, out, first, offset, WIDE, True)


def product_rate() -> float:
    """FLOP/s of the core's fastest float32 product: ours within the cache, or PyTorch's."""
    rows = 1_536
    terms = 128
    columns = 512
    x = torch.ones(rows, terms)
    y = torch.ones(terms, columns)
    out = torch.empty(rows, columns)
    left, panel, sums = (
        torch.ones(shape).numpy() for shape in [(rows, terms), (terms, PANEL), (rows, PANEL)]
    )

    def ours() -> None:
        _repeat_product(left[: 4 * BLOCK], panel, sums, rows * columns // (4 * BLOCK * PANEL))

    def pytorchs() -> None:
        torch.mm(x, y, out=out)

    seconds = min(min(timeit.repeat(route, number=1, repeat=20)) for route in (ours, pytorchs))
    return 2 * rows * terms * columns / seconds


@kernel(inline=False)
def _repeat_product(x: Array, y: Array, out: Array, repeats: int) -> None:
    for _ in range(repeats):
        product(x, y, out, WIDE, False)
