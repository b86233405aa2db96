"""The random numbers of a run in training. They depend on the seed and the epoch alone, so a run resumes."""

import contextlib
import random
import threading
from collections.abc import Iterator

import numpy as np
import torch

from grokstore.study import Config

# Runs that share a process also share its global generators, so whoever draws from them holds this.
generator_lock = threading.RLock()


def draws(config: Config) -> bool:
    """Whether an update may draw random numbers."""
    return bool(config.own_code or config.dropout)


@contextlib.contextmanager
def seeded(seed: int, epoch: int, device: str) -> Iterator[None]:
    """Seed the global generators of PyTorch, NumPy and Python, and put the caller's back afterwards."""
    mixed = random.Random(f"{seed}@{epoch}").getrandbits(32)
    with generator_lock, torch.random.fork_rng(devices=[]), contextlib.ExitStack() as restore:
        restore.callback(random.setstate, random.getstate())
        restore.callback(np.random.set_state, np.random.get_state())  # noqa: NPY002
        random.seed(mixed)
        np.random.seed(mixed)  # noqa: NPY002 (the user's code may use the global generator)
        if device == "cpu":
            torch.default_generator.manual_seed(mixed)
        else:
            torch.manual_seed(mixed)
        yield
