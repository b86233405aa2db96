"""The activations between two linear layers. ReLU is folded into their products."""

import torch

from grokstore.nn.engines.cpu.stages import Layer, Workspace
from grokstore.nn.engines.cpu.vectors import Array


class Gelu(Layer):
    """PyTorch's own exact GELU, on a whole tile."""

    def __init__(self, out: Array) -> None:
        self.out = torch.from_numpy(out)

    def forward(self, x: Array) -> Array:
        self.x = torch.from_numpy(x)
        out = self.out[: len(x)]
        torch.ops.aten.gelu.out(self.x, out=out)
        return out.numpy()

    def backward(self, d_out: Array) -> Array:
        gradient = torch.from_numpy(d_out)
        torch.ops.aten.gelu_backward.grad_input(gradient, self.x, grad_input=gradient)
        return d_out


class Quadratic(Layer):
    def __init__(self, out: Array) -> None:
        self.out = torch.from_numpy(out)

    def forward(self, x: Array) -> Array:
        self.x = torch.from_numpy(x)
        return torch.square(self.x, out=self.out[: len(x)]).numpy()

    def backward(self, d_out: Array) -> Array:
        return torch.from_numpy(d_out).mul_(self.x).mul_(2).numpy()


def activation_layer(name: str, space: Workspace, rows: int, width: int) -> Layer:
    """What is left of an activation once the products have done their part: nothing, of a ReLU."""
    if name == "relu":
        return Layer()
    return {"gelu": Gelu, "quadratic": Quadratic}[name](space.matrix(rows, width))
