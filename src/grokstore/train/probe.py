"""The little that the command computes in its own process, which may be a user's IPython."""

import contextlib
import threading
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor

import torch
from threadpoolctl import threadpool_limits

from grokstore.records import Arrays
from grokstore.study import Trajectory
from grokstore.train import graphs
from grokstore.train.learner import STRIDE, Learner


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


def shared_epoch_seconds(
    trajectory: Trajectory, engine: str, device: str, runs: int, seconds: float = 0.3
) -> float:
    """The time between a run's epochs, while `runs` of them share a CUDA card."""
    everyone = threading.Barrier(runs)

    def run(_: int) -> float:
        try:
            with graphs.exclusive:
                graphs.take_stream(device)
                learner = Learner(trajectory, engine, device)
            learner.step()
            learner.diverged()  # waits for the device
        finally:
            everyone.wait()
        start = time.perf_counter()
        while (took := time.perf_counter() - start) < seconds:
            learner.stride(STRIDE)
            learner.diverged()
        return (learner.epoch - 1) / took

    with ThreadPoolExecutor(runs) as threads:
        rate = sum(threads.map(run, range(runs)))
    torch.cuda.empty_cache()  # the worker needs that memory
    return runs / rate


def attention_entropy(trajectory: Trajectory, weights: Arrays) -> float:
    with _as_in_a_worker():
        learner = Learner(trajectory, "plain")
        learner.model.load_state_dict({name: torch.tensor(array) for name, array in weights.items()})
        return learner.attention_entropy()
