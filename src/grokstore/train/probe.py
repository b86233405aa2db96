"""The little that the command computes in its own process, which may be a user's IPython."""

import contextlib
import time
from collections.abc import Iterator

import torch
from threadpoolctl import threadpool_limits

from grokstore.records import Arrays
from grokstore.study import Trajectory
from grokstore.train.learner import Learner


@contextlib.contextmanager
def _as_in_a_worker() -> Iterator[None]:
    """One thread and gradients on, with the caller's settings put back afterwards."""
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        with threadpool_limits(1), torch.enable_grad():
            yield
    finally:
        torch.set_num_threads(threads)


def epoch_seconds(trajectory: Trajectory, engine: str, device: str) -> float:
    """The time of the quickest of a few epochs."""
    times: list[float] = []
    with _as_in_a_worker():
        learner = Learner(trajectory, engine, device)
        learner.step()  # compiles and allocates
        while len(times) < 10 and sum(times) < 0.3:
            start = time.perf_counter()
            learner.step()
            learner.diverged()  # waits for the device
            times.append(time.perf_counter() - start)
    return min(times)


def attention_entropy(trajectory: Trajectory, weights: Arrays) -> float:
    with _as_in_a_worker():
        learner = Learner(trajectory, "plain")
        learner.model.load_state_dict({name: torch.tensor(array) for name, array in weights.items()})
        return learner.attention_entropy()
