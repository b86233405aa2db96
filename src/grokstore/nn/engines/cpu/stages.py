"""A network as a chain of stages, each with a hand-written backward pass over a tile of examples.

Between stages, activations and their gradients are NumPy matrices with a row for each position of each
example. A row holds its values, then zeros up to a whole number of panels, and then a gap. The products
read into the padding and the gap, and check no index, so they must be given no other kind of matrix.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from grokstore.nn.data import Examples
from grokstore.nn.engines.cpu.panels import PANEL
from grokstore.nn.engines.cpu.products import GAP, LINE
from grokstore.nn.engines.cpu.vectors import Array

Gradients = Iterator[tuple[Tensor, Tensor]]  # tensors that depend on the weights, with their gradients

# Matrices are cut from slabs of this many entries, for which NumPy asks the system for huge pages.
SLAB = 2**23


def round_up(count: int, multiple: int) -> int:
    return -(-count // multiple) * multiple


def padded_to_panels(x: Tensor) -> Tensor:
    """x with zeros after its last dimension's entries, up to whole panels."""
    missing = -x.shape[-1] % PANEL
    return F.pad(x, (0, missing)) if missing else x


class Workspace:
    """Allocates the matrices of one engine, in the dtype of its model and aligned to the cache's lines."""

    def __init__(self, dtype: torch.dtype) -> None:
        self.dtype = dtype
        self._free = torch.empty(0, dtype=dtype).numpy()
        self._scratch: dict[tuple[str, int, int], Array] = {}

    def zeros(self, *shape: int) -> Array:
        size = math.prod(shape)
        if size > len(self._free):
            self._free = self._slab(max(size, SLAB))
        array = self._free[:size].reshape(shape)
        self._free = self._free[round_up(size, LINE) :]
        array.fill(0)
        return array

    def _slab(self, size: int) -> Array:
        """Uninitialised memory that starts at a cache line."""
        slab = np.empty(size + LINE, self._free.dtype)
        return slab[-slab.ctypes.data // slab.itemsize % LINE :]

    def matrix(self, rows: int, columns: int) -> Array:
        """A matrix of activations."""
        return self.zeros(rows, round_up(columns, PANEL) + GAP)

    def matrices(self, count: int, rows: int, columns: int) -> Array:
        return self.matrix(count * rows, columns).reshape(count, rows, -1)

    def scratch(self, role: str, rows: int, columns: int) -> Array:
        """A matrix that all blocks use in turn for one role, so that it stays in the cache."""
        key = (role, rows, columns)
        if key not in self._scratch:
            self._scratch[key] = self.matrix(rows, columns)
        return self._scratch[key]


class Stage:
    """A part of a network, which passes each call on to its `parts`.

    `load` gives it the examples. Then in each update `prepare` is called, then `forward` and `backward` on
    each tile in turn, and last `gradients`.
    """

    parts: tuple["Stage", ...] = ()

    def load(self, examples: Examples) -> None:
        for part in self.parts:
            part.load(examples)

    def prepare(self) -> None:
        """Read the current weights and, if autograd is on, clear their gradients."""
        for part in self.parts:
            part.prepare()

    def gradients(self) -> Gradients:
        """What `backward` has summed since `prepare`."""
        for part in self.parts:
            yield from part.gradients()


class Layer(Stage):
    """A stage with one input and one output. This one is the identity."""

    def forward(self, x: Any) -> Array:
        """The output for a tile. x must stay as it is until `backward`, which may read it."""
        output: Array = x
        return output

    def backward(self, d_out: Array) -> Array:
        """The gradient of the last `forward`'s input. d_out may be overwritten."""
        return d_out


class Branch(Stage, ABC):
    """A stage whose output is added to the residual stream."""

    @abstractmethod
    def forward(self, x: Any, residual: Array) -> Array:
        """The residual plus the branch's output on x."""

    @abstractmethod
    def backward(self, d_out: Array, d_x: Array, add: bool) -> Array:
        """Write or add the gradient of x to d_x, which may be d_out."""


class Projection(Stage, ABC):
    """A stage that is one of several to read its input."""

    @abstractmethod
    def forward(self, x: Any) -> Array:
        """The output for a tile."""

    @abstractmethod
    def backward(self, d_out: Array, d_x: Array, add: bool) -> Array:
        """Write or add the gradient of x to d_x."""


class Chain(Layer):
    """Layers, one after another."""

    parts: tuple[Layer, ...]

    def __init__(self, *layers: Layer) -> None:
        self.parts = layers

    def forward(self, x: Any) -> Array:
        for layer in self.parts:
            x = layer.forward(x)
        return super().forward(x)

    def backward(self, d_out: Array) -> Array:
        for layer in reversed(self.parts):
            d_out = layer.backward(d_out)
        return d_out
