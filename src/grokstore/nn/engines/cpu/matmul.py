"""`F.linear` on our own products, under autograd, for the larger products that make a table."""

from typing import Any

import torch
from torch import Tensor
from torch.autograd import Function

from grokstore.nn.engines.cpu.linear import Linear
from grokstore.nn.engines.cpu.stages import Workspace


class _Product(Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor, owner: "TableProduct") -> Tensor:
        ctx.owner = owner
        layer = owner.layer
        owner.x[:, : layer.inputs] = x.detach().numpy()  # the products read whole vectors, past a row's end
        return torch.from_numpy(layer.forward(owner.x))[:, : layer.outputs]

    @staticmethod
    def backward(ctx: Any, d_out: Tensor) -> tuple[Tensor, Tensor, None]:
        owner = ctx.owner
        layer = owner.layer
        torch.from_numpy(owner.d_out)[:, : layer.outputs] = d_out
        d_x = torch.from_numpy(layer.backward(owner.d_out, owner.d_x))[:, : layer.inputs]
        return d_x, layer.weight_gradient(), None


class TableProduct:
    """x @ weightᵀ for one shape of each. A result lasts until the next call."""

    def __init__(self, space: Workspace, rows: int, inputs: int, outputs: int) -> None:
        self.weight = torch.empty(outputs, inputs, dtype=space.dtype)
        self.layer = Linear(space, rows, lambda: (self.weight, None))
        self.x = space.matrix(rows, inputs)
        self.d_out = space.matrix(rows, outputs)
        self.d_x = space.matrix(rows, inputs)

    def __call__(self, x: Tensor, weight: Tensor) -> Tensor:
        self.weight = weight
        self.layer.prepare()
        function: Any = _Product
        result: Tensor = function.apply(x, weight, self)
        return result
