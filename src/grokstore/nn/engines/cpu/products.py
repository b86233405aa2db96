"""Matrix products for the kernels, on blocks small enough to stay in the core's nearest cache.

BLAS is slower on these thin shapes, and its operands would have to pass through memory.
"""

import timeit

import torch

from grokstore.nn.engines.cpu.compiling import kernel
from grokstore.nn.engines.cpu.kernels import Array
from grokstore.nn.engines.cpu.vectors import AVX512, item, load, store, zeros

PANEL = 64  # columns taken at once
BLOCK = 48 if AVX512 else 96  # rows taken at once
GAP = 16  # unused entries after a row: rows a power of two apart would evict each other from the cache
DEPTH = 128  # terms of a long sum taken at once
# `product` holds six vectors of sums: 24 of the 32 registers of AVX-512 or NEON, 12 of the 16 of AVX2.
# The narrow vectors are for rows as short as a head.
WIDE, NARROW = (64, 32) if AVX512 else (16, 16)


@kernel(inline=False)
def product(x: Array, y: Array, out: Array, lanes: int, add: bool) -> None:
    """Write or add x @ y to out, six rows at a time.

    The rows of y and out are contiguous. Those of out are whole vectors, and y's are at least as long.
    """
    last = len(x) - 1
    for j in range(0, out.shape[1], lanes):
        for a in range(0, len(x), 6):
            # Past the end the last row repeats, and is stored again with the same value.
            b, c, d = min(a + 1, last), min(a + 2, last), min(a + 3, last)
            e, f = min(a + 4, last), min(a + 5, last)
            sa = sb = sc = sd = se = sf = zeros(out, lanes)
            for k in range(len(y)):
                row = load(y, k, j, lanes)
                sa, sb = item(x, a, k) * row + sa, item(x, b, k) * row + sb
                sc, sd = item(x, c, k) * row + sc, item(x, d, k) * row + sd
                se, sf = item(x, e, k) * row + se, item(x, f, k) * row + sf
            if add:
                sa, sb = sa + load(out, a, j, lanes), sb + load(out, b, j, lanes)
                sc, sd = sc + load(out, c, j, lanes), sd + load(out, d, j, lanes)
                se, sf = se + load(out, e, j, lanes), sf + load(out, f, j, lanes)
            store(out, a, j, sa)
            store(out, b, j, sb)
            store(out, c, j, sc)
            store(out, d, j, sd)
            store(out, e, j, se)
            store(out, f, j, sf)


@kernel()
def multiply(x: Array, y: Array, out: Array, add: bool) -> None:
    """`product` for a long y, and an out whose rows are whole panels."""
    for k in range(0, len(y), DEPTH):
        product(x[:, k : k + DEPTH], y[k : k + DEPTH], out, WIDE, add or k > 0)


def product_rate() -> float:
    """FLOP/s of the core's fastest float32 product, ours or PyTorch's, at the shape of the paper's MLP."""
    rows, terms, columns = 1_536, 128, 512
    x, y, out = torch.ones(rows, terms), torch.ones(terms, columns), torch.empty(rows, columns)
    panel, out_panel = torch.ones(terms, PANEL).numpy(), torch.empty(rows, PANEL).numpy()

    def ours() -> None:
        for _ in range(columns // PANEL):
            multiply(x.numpy(), panel, out_panel, False)

    def pytorchs() -> None:
        torch.mm(x, y, out=out)

    seconds = min(min(timeit.repeat(route, number=1, repeat=20)) for route in (ours, pytorchs))
    return 2 * rows * terms * columns / seconds
