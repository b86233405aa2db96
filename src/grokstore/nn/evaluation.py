"""Measure a model on its training and held-out examples. Nothing here changes a weight."""

import contextlib
import copy
import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property

import torch
from torch.nn import functional as F

from grokstore.nn import metrics, randomness
from grokstore.nn.data import Examples
from grokstore.nn.devices import arithmetic_of, on_host
from grokstore.nn.engines import ENGINES, Engine
from grokstore.nn.engines.base import side_tile_size, tile_size
from grokstore.nn.lanes import Lane
from grokstore.nn.network import Network
from grokstore.nn.transformer import Transformer


@dataclass
class Evaluator:
    """The measurements of one model in training."""

    network: Network
    train: Examples
    held_out: Examples
    engine: str
    train_engine: Engine  # the one that trains on all of `train`, whose buffers are reused
    device: str
    lane: Lane
    seeded: Callable[[], contextlib.AbstractContextManager[None]]  # for whatever the user's code draws

    @torch.no_grad()
    def scores(self) -> dict[str, float]:
        """Accuracy and cross-entropy (without any penalty) on both sets, and the L2 norm of all weights."""
        draws = randomness.draws(self.network.config)
        with self.lane.active(), self.seeded() if draws else contextlib.nullcontext():
            with _in_eval_mode(self.network), arithmetic_of(self.engine, self.device):
                train_acc, train_loss = accuracy_and_loss(self.train_engine)
                test_acc, test_loss = accuracy_and_loss(self._test_engine)
            weights = on_host(list(self.network.parameters()))
        squares = math.fsum(weight.double().square().sum().item() for weight in weights)
        return {
            "train_acc": train_acc,
            "test_acc": test_acc,
            "train_loss": train_loss,
            "test_loss": test_loss,
            "weight_norm": math.sqrt(squares),
        }

    def attention_entropy(self) -> float:
        with self.lane.active():
            return attention_entropy(self.network, self.held_out)

    def measure(self, metric: str) -> dict[str, float]:
        """The values of one of `metrics.METRICS`, or of the user's own. It is given a copy of the model."""
        with self.lane.active(), self.seeded():
            model = copy.deepcopy(self.network).eval()
            model.zero_grad()
            return metrics.measure(metric, model, self.train, self.held_out)

    @cached_property
    def _test_engine(self) -> Engine:
        """An engine keeps room for the examples that it was made with, and takes more in tiles."""
        room = self.held_out[: side_tile_size(self.network, len(self.held_out))]
        return ENGINES[self.engine](self.network, room).on(self.held_out)


@torch.no_grad()
def attention_entropy(network: Network, examples: Examples) -> float:
    """The plain model's attention entropy, averaged over the examples. NaN if it has no attention."""
    if not isinstance(network, Transformer):
        return math.nan
    tiles = examples.tiles(tile_size(network, 512))
    with _in_eval_mode(network):
        entropies = [network.attention_entropy(examples.tokens[tile]) for tile in tiles]
    return torch.cat(entropies).cpu().double().mean().item()


@contextlib.contextmanager
def _in_eval_mode(network: Network) -> Iterator[None]:
    network.eval()
    try:
        yield
    finally:
        network.train()


def accuracy_and_loss(engine: Engine) -> tuple[float, float]:
    """Accuracy and mean cross-entropy on an engine's examples."""
    correct = []
    losses = []
    for logits, targets in engine.predictions():
        best, answers = logits.max(-1)
        correct.append((answers == targets) & ~best.isnan())
        losses.append(F.cross_entropy(logits, targets, reduction="none"))
    accuracy = int(torch.cat(correct).sum()) / len(engine.examples)
    return accuracy, torch.cat(losses).cpu().double().mean().item()
