"""What the CPU engines share: a chain of stages from a tile of examples to its logits."""

from abc import abstractmethod
from collections.abc import Iterator
from typing import Self

import torch
from torch import Tensor

from grokstore.nn.data import Examples
from grokstore.nn.engines.base import Engine
from grokstore.nn.engines.cpu.linear import Linear, Weights
from grokstore.nn.engines.cpu.objective import loss_and_gradient
from grokstore.nn.engines.cpu.stages import Gradients, Layer, Workspace
from grokstore.nn.engines.cpu.vectors import Array
from grokstore.nn.network import Network


class Dense(Layer):
    """A linear layer by itself, which may come from a ReLU or end in one."""

    def __init__(
        self, space: Workspace, rows: int, weights: Weights, *, after_relu: bool = False, relu: bool = False
    ) -> None:
        self.linear = Linear(space, rows, weights)
        self.after_relu = after_relu
        self.relu = relu
        self.parts = (self.linear,)
        self.d_x = space.matrix(rows, self.linear.inputs)

    def forward(self, x: Array) -> Array:
        return self.linear.forward(x, relu=self.relu)

    def backward(self, d_out: Array) -> Array:
        return self.linear.backward(d_out, self.d_x, through_relu=self.after_relu)


def add_to_parameters(gradients: Gradients) -> None:
    """Autograd carries the gradient of each tensor that was computed from the parameters back to them."""
    computed: list[Tensor] = []
    d_computed: list[Tensor] = []
    for tensor, gradient in gradients:
        if tensor.grad_fn is not None:
            computed.append(tensor)
            d_computed.append(gradient)
        elif tensor.requires_grad:
            tensor.grad = gradient if tensor.grad is None else tensor.grad + gradient
    torch.autograd.backward(computed, d_computed)


class Staged(Engine):
    """Runs the chain that a subclass builds. Its first stage takes a slice of the examples."""

    def __init__(self, model: Network, examples: Examples, tile: int) -> None:
        self.model = model
        self.tile = min(tile, len(examples))
        self.space = Workspace(model.readout.weight.dtype)
        self.classes = model.shape.classes
        self.d_logits = self.space.matrix(self.tile, self.classes)
        with torch.no_grad():
            self.network = self.build()
        self.load(examples)

    @abstractmethod
    def build(self) -> Layer:
        """The stages, with room in `self.space` for `self.tile` examples."""

    def load(self, examples: Examples) -> None:
        self.examples = examples
        self.tiles = list(examples.tiles(self.tile))
        self.network.load(examples)

    def on(self, examples: Examples) -> Self:
        self.load(examples)
        return self

    def readout_weights(self) -> tuple[Tensor, Tensor | None]:
        return self.model.readout_matrix(), self.model.readout_bias()

    def backward(self) -> Tensor:
        self.network.prepare()
        share = 1 / len(self.examples)
        loss = 0.0
        for tile in self.tiles:
            logits = self.network.forward(tile)
            d_logits = self.d_logits[: len(logits)]
            loss += loss_and_gradient(self.model, logits, self.examples.targets[tile], share, d_logits)
            self.network.backward(d_logits)
        add_to_parameters(self.network.gradients())
        return torch.tensor(loss * share, dtype=self.space.dtype)

    def predictions(self) -> Iterator[tuple[Tensor, Tensor]]:
        self.network.prepare()
        for tile in self.tiles:
            logits = torch.from_numpy(self.network.forward(tile))
            yield logits[:, : self.classes], self.examples.targets[tile]
