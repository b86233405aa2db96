"""A first stage that looks its rows up in a small table."""

from collections.abc import Callable

import torch
from torch import Tensor

from grokstore.nn.data import Examples
from grokstore.nn.engines.cpu.compiling import kernel
from grokstore.nn.engines.cpu.linear import Weights
from grokstore.nn.engines.cpu.matmul import TableProduct
from grokstore.nn.engines.cpu.panels import PANEL
from grokstore.nn.engines.cpu.stages import Gradients, Layer, Projection, Workspace, round_up
from grokstore.nn.engines.cpu.vectors import Array, gate, load, store


@kernel(inline=False)
def sum_rows(table: Array, chosen: Array, relu: bool, out: Array) -> None:
    """out[r] is the sum of the table's rows chosen[r], through a ReLU if asked."""
    for r in range(len(out)):
        for j in range(0, table.shape[1], PANEL):
            total = load(table, chosen[r, 0], j, PANEL)
            for term in range(1, chosen.shape[1]):
                total = total + load(table, chosen[r, term], j, PANEL)
            store(out, r, j, gate(total, total) if relu else total)


@kernel(inline=False)
def sum_rows_backward(d_out: Array, chosen: Array, d_table: Array) -> None:
    for r in range(len(d_out)):
        for term in range(chosen.shape[1]):
            row = chosen[r, term]
            for j in range(0, d_table.shape[1], PANEL):
                store(d_table, row, j, load(d_table, row, j, PANEL) + load(d_out, r, j, PANEL))


class TableRows(Layer):
    """Sums of rows of `table()`, which `choose` names as (example, position, term). Its input is a slice.

    With `relu`, the next layer's backward pass must go through the ReLU.
    """

    def __init__(
        self,
        space: Workspace,
        rows: int,
        table: Callable[[], Tensor],
        choose: Callable[[Examples], Tensor],
        relu: bool = False,
    ) -> None:
        self.make_table = table
        self.choose = choose
        self.relu = relu
        self.table = table()
        self.out = space.matrix(rows, self.table.shape[1])
        self.padded = space.zeros(len(self.table), round_up(self.table.shape[1], PANEL))
        self.d_padded = space.zeros(*self.padded.shape)

    def load(self, examples: Examples) -> None:
        self.chosen = self.choose(examples).contiguous().numpy()

    def prepare(self) -> None:
        self.table = self.make_table()
        torch.from_numpy(self.padded)[:, : self.table.shape[1]] = self.table.detach()
        self.d_padded.fill(0)

    def forward(self, tile: slice) -> Array:
        self.tile = tile
        self.rows = self.chosen[tile].reshape(-1, self.chosen.shape[2])
        out = self.out[: len(self.rows)]
        sum_rows(self.padded, self.rows, self.relu, out)
        return out

    def backward(self, d_out: Array) -> Array:
        sum_rows_backward(d_out, self.rows, self.d_padded)
        return d_out

    def gradients(self) -> Gradients:
        yield self.table, torch.from_numpy(self.d_padded)[:, : self.table.shape[1]]


class ProjectedRows(Projection):
    """A linear map of rows that come from a table: the table is mapped, and its rows are looked up."""

    def __init__(self, space: Workspace, rows: int, source: TableRows, weights: Weights) -> None:
        self.source = source
        self.weights = weights
        outputs, inputs = weights()[0].shape
        self.product = TableProduct(space, len(source.table), inputs, outputs)
        self.rows = TableRows(space, rows, self.table, source.choose)
        self.parts = (self.rows,)

    def table(self) -> Tensor:
        weight, bias = self.weights()
        mapped = self.product(self.source.table, weight)
        return mapped if bias is None else mapped + bias

    def forward(self, x: Array) -> Array:
        return self.rows.forward(self.source.tile)

    def backward(self, d_out: Array, d_x: Array, add: bool) -> Array:
        """The gradient reaches the source's table by autograd, so d_x gets none."""
        self.rows.backward(d_out)
        if not add:
            d_x.fill(0)
        return d_x[: len(d_out)]
