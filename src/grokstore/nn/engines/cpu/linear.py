"""A linear layer on our own products, with its bias, ReLU and residual sum folded in."""

from collections.abc import Callable

import torch
from torch import Tensor, nn

from grokstore.nn.engines.cpu.compiling import kernel
from grokstore.nn.engines.cpu.panels import PANEL, from_panels, panel_count, to_panels
from grokstore.nn.engines.cpu.products import BLOCK, add_outer_products, linear
from grokstore.nn.engines.cpu.stages import Gradients, Projection, Workspace, round_up
from grokstore.nn.engines.cpu.vectors import Array, load, store

Weights = Callable[[], tuple[Tensor, Tensor | None]]  # gives the matrix (output, input) and the bias
DEPTH = 2 * BLOCK  # rows whose two gradients are taken together, while they are in the core's own cache


@kernel(inline=False)
def add_rows(x: Array, total: Array) -> None:
    """Add the sum of the rows of x to the one row of total."""
    for j in range(0, total.shape[1], PANEL):
        partial = load(total, 0, j, PANEL)
        for r in range(len(x)):
            partial = partial + load(x, r, j, PANEL)
        store(total, 0, j, partial)


@kernel(inline=False)
def linear_backward(
    x: Array,
    panels: Array,
    columns: int,
    d_out: Array,
    add: bool,
    through_relu: bool,
    transposed: bool,
    d_x: Array,
    d_panels: Array,
    d_bias: Array,
) -> None:
    """Write or add d_out @ panels to d_x. Add to the gradients of the bias and the (transposed) weight."""
    nothing = x[:0]
    for low in range(0, len(x), DEPTH):
        inputs = x[low : low + DEPTH]
        d_outputs = d_out[low : low + DEPTH]
        d_inputs = d_x[low : low + DEPTH]
        residual = d_inputs if add else nothing
        mask = inputs if through_relu else nothing
        linear(d_outputs, panels, columns, nothing, residual, False, mask, inputs, d_inputs)
        if transposed:
            add_outer_products(inputs, d_outputs, d_panels, panels.shape[1])
        else:
            add_outer_products(d_outputs, inputs, d_panels, columns)
        if len(d_bias):
            add_rows(d_outputs, d_bias)


def weights_of(layer: nn.Linear) -> Weights:
    return lambda: (layer.weight, layer.bias)


class Linear(Projection):
    """x @ weightᵀ + bias, for at most `rows` rows. `weights` may compute the two from the parameters."""

    def __init__(self, space: Workspace, rows: int, weights: Weights, out: Array | None = None) -> None:
        self.weights = weights
        weight, bias = weights()
        self.outputs, self.inputs = weight.shape
        self.out = space.matrix(rows, self.outputs) if out is None else out
        self.nothing = space.zeros(0, 0)
        # The products take six rows at a time, and waste least when the rows are the longer side.
        self.transposed_gradient = self.inputs > self.outputs
        self.forward_panels = space.zeros(panel_count(self.outputs), self.inputs, PANEL)
        self.backward_panels = space.zeros(panel_count(self.inputs), self.outputs, PANEL)
        gradient_like = self.forward_panels if self.transposed_gradient else self.backward_panels
        self.d_panels = space.zeros(*gradient_like.shape)
        self.bias_row = space.zeros(0 if bias is None else 1, round_up(self.outputs, PANEL))
        self.d_bias = space.zeros(*self.bias_row.shape)

    def prepare(self) -> None:
        self.weight, self.bias = self.weights()
        weight = self.weight.detach().contiguous().numpy()
        to_panels(weight, True, self.forward_panels)
        if self.bias is not None:
            self.bias_row[0, : self.outputs] = self.bias.detach().numpy()
        if torch.is_grad_enabled():
            to_panels(weight, False, self.backward_panels)
            self.d_panels.fill(0)
            self.d_bias.fill(0)

    def forward(self, x: Array, residual: Array | None = None, relu: bool = False) -> Array:
        self.x = x
        out = self.out[: len(x)]
        residual = self.nothing if residual is None else residual
        linear(
            x,
            self.forward_panels,
            self.outputs,
            self.bias_row,
            residual,
            relu,
            self.nothing,
            self.nothing,
            out,
        )
        return out

    def backward(self, d_out: Array, d_x: Array, add: bool = False, through_relu: bool = False) -> Array:
        """Write or add the input's gradient to d_x. `through_relu` says that the input came from a ReLU."""
        d_x = d_x[: len(d_out)]
        linear_backward(
            self.x,
            self.backward_panels,
            self.inputs,
            d_out,
            add,
            through_relu,
            self.transposed_gradient,
            d_x,
            self.d_panels,
            self.d_bias,
        )
        return d_x

    def leave_out_input_gradient(self) -> None:
        """For a first layer: `backward` will leave d_x as it is."""
        self.backward_panels = self.backward_panels[:0]

    def weight_gradient(self) -> Tensor:
        gradient = self.weight.new_empty(self.outputs, self.inputs)
        from_panels(self.d_panels, self.transposed_gradient, gradient.numpy())
        return gradient

    def bias_gradient(self) -> Tensor:
        return torch.from_numpy(self.d_bias[0, : self.outputs]).clone()

    def gradients(self) -> Gradients:
        yield self.weight, self.weight_gradient()
        if self.bias is not None:
            yield self.bias, self.bias_gradient()
