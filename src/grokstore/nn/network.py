"""What every model has in common."""

import math
from collections.abc import Callable
from typing import Self

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from grokstore.nn.data import symbols
from grokstore.nn.losses import loss_named
from grokstore.study import Config

ACTIVATIONS: dict[str, Callable[[Tensor], Tensor]] = {
    "relu": F.relu,
    "gelu": F.gelu,
    "quadratic": torch.square,
}


class Network(nn.Module):
    """A model from tokens (example, 3) to logits (example, answer), with its training objective."""

    token: nn.Embedding
    readout: nn.Linear

    def __init__(self, config: Config, depth: int) -> None:
        super().__init__()
        self.config, self.depth, self.symbols = config, depth, symbols(config)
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

    @torch.no_grad()
    def finish_drawing(self) -> None:
        """Scale the drawn weights, which a norm's are not, and then write the Fourier start."""
        for layer in self.modules():
            if "Norm" not in type(layer).__name__:
                for weight in layer.parameters(recurse=False):
                    weight.mul_(self.config.init_scale)
        p = self.symbols
        for i, k in enumerate(self.config.frequencies):
            angle = 2 * math.pi * k * torch.arange(p, dtype=torch.float64) / p
            self.token.weight[:p, 2 * i] = angle.cos()
            self.token.weight[:p, 2 * i + 1] = angle.sin()

    def readout_matrix(self) -> Tensor:
        """The map from the last layer to the logits, as (answer, feature)."""
        rows = F.normalize(self.readout.weight, dim=-1) if self.config.unit_readout else self.readout.weight
        return self.config.logit_scale * rows

    def loss(self, tokens: Tensor, targets: Tensor) -> Tensor:
        """The training objective."""
        return self.criterion(self(tokens), targets)
