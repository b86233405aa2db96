"""Under a causal mask, an example's first position depends on its `a` alone, so examples share that row."""

import numpy as np

from grokstore.nn.engines.cpu.attention import POSITIONS
from grokstore.nn.engines.cpu.compiling import kernel
from grokstore.nn.engines.cpu.embedding import TableRows
from grokstore.nn.engines.cpu.panels import PANEL
from grokstore.nn.engines.cpu.products import GAP
from grokstore.nn.engines.cpu.stages import Layer, Workspace
from grokstore.nn.engines.cpu.vectors import Array, load, store, zeros


@kernel(inline=False)
def find_repeats(inputs: Array, seen: Array, kept: Array, places: Array) -> int:
    """List in `kept` the rows that repeat no earlier one, and count them. Row r equals row kept[places[r]].

    `inputs` is each row's place in the table of distinct inputs, and `seen` has room for that table.
    """
    for i in range(len(seen)):
        seen[i] = -1
    count = 0
    for r in range(len(inputs)):
        if r % POSITIONS or seen[inputs[r]] < 0:
            seen[inputs[r]] = count
            kept[count] = r
            count += 1
        places[r] = seen[inputs[r]]
    return count


@kernel(inline=False)
def take_rows(x: Array, chosen: Array, out: Array) -> None:
    for r in range(len(chosen)):
        for j in range(0, out.shape[1] - GAP, PANEL):
            store(out, r, j, load(x, chosen[r], j, PANEL))


@kernel(inline=False)
def merge_rows(d_out: Array, kept: Array, places: Array, d_kept: Array) -> None:
    """Sum the gradients of equal rows."""
    for r in range(len(d_out)):
        place = places[r]
        for j in range(0, d_out.shape[1] - GAP, PANEL):
            so_far = zeros(d_out, PANEL) if kept[place] == r else load(d_kept, place, j, PANEL)
            store(d_kept, place, j, so_far + load(d_out, r, j, PANEL))


@kernel(inline=False)
def spread_rows(d_kept: Array, kept: Array, places: Array, d_x: Array) -> None:
    """Equal rows are one function of the weights, so the first of them may carry the gradient of all."""
    for r in range(len(d_x)):
        place = places[r]
        for j in range(0, d_x.shape[1] - GAP, PANEL):
            store(d_x, r, j, load(d_kept, place, j, PANEL) if kept[place] == r else zeros(d_x, PANEL))


class OncePerRow(Layer):
    """Runs a layer that treats each row by itself, and leaves out the first positions that repeat."""

    def __init__(self, space: Workspace, rows: int, width: int, source: TableRows, layer: Layer) -> None:
        self.source = source
        self.layer = layer
        self.parts = (layer,)
        self.seen = np.empty(len(source.table), np.int64)
        self.kept = np.empty(rows, np.int64)
        self.places = np.empty(rows, np.int64)
        self.distinct = space.matrix(rows, width)
        self.d_distinct = space.matrix(rows, width)
        self.out = space.matrix(rows, width)

    def forward(self, x: Array) -> Array:
        self.count = find_repeats(self.source.rows.ravel(), self.seen, self.kept, self.places)
        take_rows(x, self.kept[: self.count], self.distinct)
        result = self.layer.forward(self.distinct[: self.count])
        take_rows(result, self.places[: len(x)], self.out)
        return self.out[: len(x)]

    def backward(self, d_out: Array) -> Array:
        merge_rows(d_out, self.kept, self.places, self.d_distinct)
        d_distinct = self.layer.backward(self.d_distinct[: self.count])
        spread_rows(d_distinct, self.kept, self.places, d_out)
        return d_out
