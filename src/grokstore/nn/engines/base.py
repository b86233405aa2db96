"""What every engine offers."""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterator
from typing import Self

import torch
from torch import Tensor

from grokstore.nn.data import Examples
from grokstore.nn.network import Network
from grokstore.nn.transformer import Transformer
from grokstore.study import Config

CPU_FLOATS = 2**26  # 256 MB: the most activations that an engine holds on a CPU
GPU_FLOATS = 2**29  # 2 GB: the most activations that an engine holds on a GPU


class Engine(ABC):
    """A route to the model's loss and gradient on some examples. No call depends on an earlier one."""

    def __init__(self, model: Network, examples: Examples) -> None:
        self.model = model
        self.examples = examples

    def on(self, examples: Examples) -> Self:
        """An engine for the next batch. It may take over this one's memory, so use this one no more."""
        return type(self)(self.model, examples)

    @abstractmethod
    def backward(self) -> Tensor:
        """Add the objective's gradient to each trained parameter's `grad`, and return the objective."""

    @abstractmethod
    def predictions(self) -> Iterator[tuple[Tensor, Tensor]]:
        """Logits and targets, a tile at a time, under `torch.no_grad`. Use a tile before taking the next."""


def tile_size(model: Network, cpu_limit: int) -> int:
    """How many examples to take at once: enough for fast products, few enough to bound the activations."""
    config = model.config
    floats = example_floats(config, model.depth)
    if next(model.parameters()).device.type == "cpu":
        return max(1, min(cpu_limit, CPU_FLOATS // floats))
    return max(1, GPU_FLOATS // floats)


def side_tile_size(model: Network, cpu_limit: int) -> int:
    """For checks and evaluation, whose memory adds to that of training: an eighth of a tile's bound."""
    return math.ceil(tile_size(model, 8 * cpu_limit) / 8)


def example_floats(config: Config, depth: int) -> int:
    """About how many activations the plain module holds for one example."""
    shape = config.shape
    if config.dataset and config.model != "transformer":
        return shape.positions + 3 * depth * config.mlp_width + 3 * shape.classes
    block = shape.positions * (12 * config.width + 2 * config.mlp_width)
    attention = 3 * config.heads * shape.positions**2 if config.dataset else 0  # slight at three positions
    return depth * (block + attention) + 3 * shape.classes


def batch_floats(config: Config, depth: int) -> int:
    """The activations held by an engine that takes all examples at once, in training or in evaluation."""
    if config.dataset:
        return max(config.shape.examples, config.shape.held_out) * example_floats(config, depth)
    block = 3 * (8 * config.width + config.mlp_width)
    training = config.train_size * ((depth + 1) * block + 4 * config.shape.classes)
    return max(training, config.shape.examples * (block + 3 * config.shape.classes))


def bytes_on_card(config: Config, depth: int) -> int:
    """About the memory of a run on a GPU. Its graph and its evaluations each keep their activations."""
    weights = depth * config.width * (4 * config.width + 2 * config.mlp_width)
    inputs = 0
    if config.dataset:
        weights = config.parameters(depth)
        inputs = (config.shape.examples + config.shape.held_out) * config.shape.positions
    return 4 * (3 * min(batch_floats(config, depth), GPU_FLOATS) + 16 * weights + 3 * inputs) + 2**27


def distinct_inputs(model: Transformer) -> Tensor:
    """The embeddings of each `a`, each `b` and "=", before the norm: (2p + 1, width)."""
    numbers, equals = torch.split(model.token.weight, [model.symbols, 1])
    first, second, third = model.position.weight.unbind()
    return torch.cat([numbers + first, numbers + second, equals + third])


def input_rows(examples: Examples, modulus: int) -> Tensor:
    """Each example's three rows of `distinct_inputs`: (example, position)."""
    return examples.tokens + examples.tokens.new_tensor([0, modulus, modulus])
