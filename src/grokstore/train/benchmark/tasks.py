"""What the benchmark has workers do."""

import contextlib
import time
from collections.abc import Callable
from functools import lru_cache
from typing import NamedTuple

import torch

from grokstore.nn import devices
from grokstore.nn.data import split
from grokstore.nn.engines.cpu import products
from grokstore.nn.learner import Learner
from grokstore.nn.transformer import Transformer
from grokstore.store.schema.hashes import arrays_hash
from grokstore.study import Trajectory
from grokstore.train.trajectory.loop import STRIDE_SECONDS


class Trained(NamedTuple):
    """Where a few updates led."""

    losses: tuple[float, float]  # on the training and the held-out examples
    state_sha256: str
    notices: list[str]


def make_updates(learner: Learner, updates: int, stride_seconds: float) -> None:
    """Make exactly so many more updates, in strides of about that length."""
    end = learner.epoch + updates
    while learner.epoch < end:
        learner.step(end - learner.epoch, stride_seconds)


def train_briefly(
    trajectory: Trajectory, engine: str, graphs: bool, stretches: tuple[int, ...], device: str
) -> Trained:
    """Make so many updates in turn, each time with a new learner that resumes from the last one's state."""
    state = None
    for updates in stretches:
        with contextlib.closing(Learner(trajectory, engine, device, state, graphs=graphs)) as learner:
            make_updates(learner, updates, STRIDE_SECONDS)
            state = learner.state()
            metrics = learner.evaluate()
            trained = Trained(
                (metrics["train_loss"], metrics["test_loss"]), arrays_hash(state), learner.notices
            )
    return trained


def product_rate(_device: str) -> float:
    return products.product_rate()


def plain_epoch_seconds(trajectory: Trajectory, seconds: float, device: str) -> float:
    """The mean time of an epoch of plain PyTorch, over about `seconds`."""
    epoch = plain_epoch(trajectory, device)
    wait = torch.get_device_module(device).synchronize
    wait()
    started = time.perf_counter()
    epochs = 0
    while not epochs or time.perf_counter() - started < seconds:
        epoch()
        epochs += 1
    wait()
    return (time.perf_counter() - started) / epochs


@lru_cache(maxsize=1)
def plain_epoch(trajectory: Trajectory, device: str) -> Callable[[], None]:
    """An epoch as one would write it without this package: the whole batch, and nothing read back.

    It gets the allocator setting that our workers have, which any program could take.
    """
    devices.keep_freed_memory()
    if device.startswith("cuda"):
        torch.cuda.set_device(device)
    config = trajectory.config
    model = Transformer.seeded(config, trajectory.depth, trajectory.seed).to(device)
    train = split(config, trajectory.partition)[0].to(device)
    optimiser = torch.optim.AdamW(
        model.parameters(), config.learning_rate, config.betas, weight_decay=config.weight_decay
    )

    def epoch() -> None:
        optimiser.zero_grad()
        torch.autograd.backward(model.loss(train.tokens, train.targets))
        optimiser.step()

    epoch()  # allocates
    return epoch
