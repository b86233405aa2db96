"""What every model has in common: its task's shape, its initial weights, its readout and its loss."""

import math
from collections.abc import Callable
from typing import Self

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from grokstore.nn.data import task_shape
from grokstore.nn.losses import loss_named
from grokstore.study import Config

ACTIVATIONS: dict[str, Callable[[Tensor], Tensor]] = {
    "relu": F.relu,
    "gelu": F.gelu,
    "quadratic": torch.square,
}


class Network(nn.Module):
    """A model from a task's inputs (example, ...) to logits (example, class), with its training objective."""

    token: nn.Embedding
    readout: nn.Linear

    def __init__(self, config: Config, depth: int) -> None:
        super().__init__()
        self.config = config
        self.depth = depth
        self.shape = task_shape(config)
        self.criterion = loss_named(config.loss)

    @classmethod
    def seeded(cls, config: Config, depth: int, seed: int) -> Self:
        """The model as drawn on the CPU from `seed`. The caller's random state is left as it was."""
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(seed)
            return cls(config, depth)

    @property
    def module(self) -> nn.Module:
        """The module whose `state_dict` is a checkpoint."""
        return self

    @property
    def symbols(self) -> int:
        """For a table, the number of values that a, b and the answer can take."""
        return self.shape.classes

    @torch.no_grad()
    def initialise(self, tokens: int) -> None:
        """Turn PyTorch's initial weights into the config's. `tokens` is the size of the vocabulary."""
        if self.config.init == "normal":
            self._draw_normal_weights(tokens)
        for layer in self.modules():
            if "Norm" not in type(layer).__name__:
                for weight in layer.parameters(recurse=False):
                    weight.mul_(self.config.init_scale)
        self._write_fourier_start()

    def _draw_normal_weights(self, tokens: int) -> None:
        """As Nanda et al. 2023."""
        for layer in self.modules():
            if isinstance(layer, nn.Linear | nn.Embedding):
                size = tokens if layer is self.readout else self.config.width
                layer.weight.normal_(std=1 / math.sqrt(size))
            if isinstance(layer, nn.Linear) and layer.bias is not None:
                layer.bias.zero_()

    def _write_fourier_start(self) -> None:
        """Columns 2i and 2i + 1 of token x become cos and sin of 2πkx/p, for the i-th frequency k."""
        p = self.symbols
        for i, k in enumerate(self.config.frequencies):
            angle = 2 * math.pi * k * torch.arange(p, dtype=torch.float64) / p
            self.token.weight[:p, 2 * i] = angle.cos()
            self.token.weight[:p, 2 * i + 1] = angle.sin()

    def readout_matrix(self) -> Tensor:
        """The map from the last layer to the logits, as (class, feature)."""
        rows = F.normalize(self.readout.weight, dim=-1) if self.config.unit_readout else self.readout.weight
        return self.config.logit_scale * rows

    def readout_bias(self) -> Tensor | None:
        """What is added to the logits, if the readout has a bias."""
        return None if self.readout.bias is None else self.config.logit_scale * self.readout.bias

    def read_out(self, features: Tensor) -> Tensor:
        """The logits (example, class), from the last layer (example, feature)."""
        return F.linear(features, self.readout_matrix(), self.readout_bias())

    def loss(self, tokens: Tensor, targets: Tensor) -> Tensor:
        """The training objective."""
        return self.criterion(self(tokens), targets)
