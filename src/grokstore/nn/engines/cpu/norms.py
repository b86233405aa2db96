"""The norms of the residual stream, and the soft penalty on its length."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from grokstore.nn.data import Examples
from grokstore.nn.engines.cpu.compiling import kernel
from grokstore.nn.engines.cpu.panels import PANEL
from grokstore.nn.engines.cpu.stages import Gradients, Layer, Workspace, round_up
from grokstore.nn.engines.cpu.vectors import Array, lane_sum, load, store, zeros
from grokstore.nn.transformer import EPSILON
from grokstore.study import Config

# The rows of a norm's `table`. USED is 1 in each of the stream's columns, and 0 in the padding.
GAIN, OFFSET, USED = 0, 1, 2


@dataclass(frozen=True)
class Scaling:
    """Every norm, less its gain and offset, is x·(share·‖x‖² + eps)^-½, on centred x for LayerNorm."""

    share: float  # 0 for no norm
    eps: float
    centred: bool

    @classmethod
    def of(cls, config: Config) -> "Scaling":
        if config.norm == "none":
            return cls(0.0, 1.0, False)
        if config.norm == "sphere":
            return cls(1.0, EPSILON["sphere"] ** 2, False)
        return cls(1 / config.width, EPSILON[config.norm], config.norm == "layernorm")


@kernel()
def row_dot(x: Array, y: Array, r: int, columns: int) -> Any:
    """The dot product of row r of x and of y, over whole panels."""
    total = zeros(x, PANEL)
    for j in range(0, columns, PANEL):
        total = load(x, r, j, PANEL) * load(y, r, j, PANEL) + total
    return lane_sum(total)


@kernel()
def shifted(x: Array, r: int, j: int, shift: Any, table: Array) -> Any:
    """One panel of row r plus a number, with the padding left at zero."""
    return shift * load(table, USED, j, PANEL) + load(x, r, j, PANEL)


@kernel(inline=False)
def normalise(
    x: Array, table: Array, share: float, eps: float, shifts: Array, scales: Array, out: Array
) -> None:
    """Normalise each row, and note its factor in `scales`. If there are `shifts`, centre it first."""
    number = x.dtype.type
    columns = table.shape[1]
    for r in range(len(x)):
        shift = number(0)
        if len(shifts):
            total = zeros(x, PANEL)
            for j in range(0, columns, PANEL):
                total = total + load(x, r, j, PANEL)
            shift = number(-share * lane_sum(total))
            shifts[r] = shift
        squares = zeros(x, PANEL)
        for j in range(0, columns, PANEL):
            value = shifted(x, r, j, shift, table)
            squares = value * value + squares
        scale = number(1) / np.sqrt(number(share * lane_sum(squares) + eps))
        scales[r] = scale
        for j in range(0, columns, PANEL):
            unit = scale * shifted(x, r, j, shift, table)
            store(out, r, j, unit * load(table, GAIN, j, PANEL) + load(table, OFFSET, j, PANEL))


@kernel(inline=False)
def normalise_backward(
    x: Array, table: Array, share: float, shifts: Array, scales: Array, d_rows: Array, d_table: Array
) -> None:
    """Turn the gradient of `normalise`'s result into that of x, and add to d_table if it has rows."""
    number = x.dtype.type
    columns = table.shape[1]
    for r in range(len(x)):
        shift = shifts[r] if len(shifts) else number(0)
        scale = scales[r]
        along = zeros(x, PANEL)
        total = zeros(x, PANEL)
        for j in range(0, columns, PANEL):
            unit = scale * shifted(x, r, j, shift, table)
            d_out = load(d_rows, r, j, PANEL)
            if len(d_table):
                store(d_table, GAIN, j, d_out * unit + load(d_table, GAIN, j, PANEL))
                store(d_table, OFFSET, j, d_out + load(d_table, OFFSET, j, PANEL))
            d_unit = d_out * load(table, GAIN, j, PANEL)
            along = d_unit * unit + along
            total = total + d_unit
        # The result does not change along the row's own direction, nor, if centred, along (1, …, 1).
        radial = number(-share * lane_sum(along))
        level = number(-share * lane_sum(total)) if len(shifts) else number(0)
        for j in range(0, columns, PANEL):
            unit = scale * shifted(x, r, j, shift, table)
            d_unit = load(d_rows, r, j, PANEL) * load(table, GAIN, j, PANEL)
            store(d_rows, r, j, scale * (radial * unit + (level * load(table, USED, j, PANEL) + d_unit)))


@kernel(inline=False)
def penalise(x: Array, columns: int, radius: float, weight: float, d_x: Array) -> float:
    """weight·Σ(‖row‖ − radius)², whose gradient is added to d_x."""
    total = 0.0
    for r in range(len(x)):
        length = np.sqrt(row_dot(x, x, r, columns))
        total += (length - radius) ** 2
        pull = x.dtype.type(2 * weight * (length - radius) / length if length else 0.0)
        for j in range(0, columns, PANEL):
            store(d_x, r, j, pull * load(x, r, j, PANEL) + load(d_x, r, j, PANEL))
    return weight * total


class Norm(Layer):
    """The sphere, LayerNorm or RMSNorm."""

    def __init__(self, space: Workspace, rows: int, config: Config, module: nn.Module) -> None:
        self.scaling = Scaling.of(config)
        self.width = config.width
        self.gain: Tensor | None = getattr(module, "weight", None)
        self.offset: Tensor | None = getattr(module, "bias", None)
        self.table = space.zeros(3, round_up(self.width, PANEL))
        self.table[[GAIN, USED], : self.width] = 1
        self.d_table = space.zeros(0 if self.gain is None else 2, self.table.shape[1])
        self.shifts = space.zeros(rows if self.scaling.centred else 0)
        self.scales = space.zeros(rows)
        self.out = space.matrix(rows, self.width)

    def learned(self) -> list[tuple[int, Tensor]]:
        rows = [(GAIN, self.gain), (OFFSET, self.offset)]
        return [(row, weight) for row, weight in rows if weight is not None]

    def prepare(self) -> None:
        for row, weight in self.learned():
            self.table[row, : self.width] = weight.detach().numpy()
        self.d_table[:] = 0

    def forward(self, x: Array) -> Array:
        self.x = x
        out = self.out[: len(x)]
        normalise(x, self.table, self.scaling.share, self.scaling.eps, self.shifts, self.scales, out)
        return out

    def backward(self, d_out: Array) -> Array:
        normalise_backward(
            self.x, self.table, self.scaling.share, self.shifts, self.scales, d_out, self.d_table
        )
        return d_out

    def gradients(self) -> Gradients:
        for row, weight in self.learned():
            yield weight, torch.from_numpy(self.d_table[row, : self.width]).clone()


def norm_layer(space: Workspace, rows: int, config: Config, module: nn.Module) -> Layer:
    return Layer() if isinstance(module, nn.Identity) else Norm(space, rows, config, module)


class PenaltySite(Layer):
    """A place where the soft penalty reads the stream. `backward` adds its value to `total`."""

    def __init__(self, config: Config, sites: int) -> None:
        self.radius = config.penalty_radius
        self.strength = config.penalty / sites
        self.columns = round_up(config.width, PANEL)

    def load(self, examples: Examples) -> None:
        """The penalty is a mean over the sites, the examples and their positions."""
        self.weight = self.strength / examples.tokens.numel()

    def prepare(self) -> None:
        self.total = 0.0

    def forward(self, x: Array) -> Array:
        self.x = x
        return x

    def backward(self, d_out: Array) -> Array:
        self.total += penalise(self.x, self.columns, self.radius, self.weight, d_out)
        return d_out
