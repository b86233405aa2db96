"""What every engine offers."""

from abc import ABC, abstractmethod
from collections.abc import Iterator

import torch
from torch import Tensor

from grokstore.train.model import Transformer
from grokstore.train.task import Examples


class Engine(ABC):
    """A route to the model's loss and gradient on fixed examples. It keeps nothing between calls."""

    def __init__(self, model: Transformer, examples: Examples) -> None:
        self.model = model
        self.examples = examples

    @abstractmethod
    def backward(self) -> Tensor:
        """Add the objective's gradient to each trained parameter's `grad`, and return the objective."""

    @abstractmethod
    def predictions(self) -> Iterator[tuple[Tensor, Tensor]]:
        """Logits and targets, a tile at a time, under `torch.no_grad`. Use a tile before taking the next."""


def tile_size(model: Transformer, cpu_limit: int) -> int:
    """How many examples to take at once: enough for fast products, few enough to bound the activations."""
    config = model.config
    floats = len(model.blocks) * 3 * (12 * config.width + 2 * config.mlp_width) + 3 * config.modulus
    if model.readout.weight.device.type == "cpu":
        return max(1, min(cpu_limit, 2**26 // floats))  # 256 MB
    return max(1, 2**29 // floats)  # 2 GB


def distinct_inputs(model: Transformer) -> Tensor:
    """The embeddings of each `a`, each `b` and "=", before the norm: (2p + 1, width)."""
    numbers, equals = torch.split(model.token.weight, [model.config.modulus, 1])
    first, second, third = model.position.weight.unbind()
    return torch.cat([numbers + first, numbers + second, equals + third])


def input_rows(examples: Examples, modulus: int) -> Tensor:
    """Each example's three rows of `distinct_inputs`: (example, position)."""
    return examples.tokens + examples.tokens.new_tensor([0, modulus, modulus])
