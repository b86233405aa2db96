"""How fast runs train here, measured in a pool's workers with as many at once as training would have."""

import math
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import TypeVar

from grokstore.study import Config, Trajectory
from grokstore.train import cost, loop
from grokstore.train.learner import Learner
from grokstore.train.plan import Job
from grokstore.train.pools import LocalPool

PROBE_SECONDS = 1.5
_DEEPEST, _LARGEST = 3, 1e11  # layers, and flops an epoch, of a probe; beyond them, time follows flops
_held = threading.local()  # in a worker: the learner that this thread is timing

T = TypeVar("T")


@dataclass(frozen=True)
class Timing:
    """Seconds of one core or card, for a run of `flops` an epoch."""

    flops: float
    start: float  # to build the run, and to measure and hand over its end
    epoch: float  # with its share of the evaluations

    def seconds(self, trajectory: Trajectory, epochs: float) -> float:
        """The time of a run of about this shape."""
        return (self.start + epochs * self.epoch) * cost.epoch_flops(trajectory) / self.flops


class Probe:
    """Copies of one run in a pool's workers, to be timed. A pool holds one probe at a time."""

    def __init__(self, pool: LocalPool, trajectory: Trajectory, engine: str, runs: int) -> None:
        self._pool, self._flops, self._runs = pool, cost.epoch_flops(trajectory), runs
        self._processors = min(runs, pool.processors())
        built, self.warm_up = self._each(partial(_build, trajectory, engine), self._processors)
        self.engine, self.route = built[0]
        self._evaluations, self._start = self._each(partial(_start, trajectory, engine), runs)

    def timing(self, eval_every: int, seconds: float = PROBE_SECONDS, runs: int | None = None) -> Timing:
        """Train all the copies, or the first `runs` of them, for about `seconds`."""
        made, took = self._each(partial(_train, eval_every, seconds), runs or self._runs)
        updates, evaluations = map(sum, zip(*made, strict=True))
        owed = (updates / eval_every - evaluations) * min(self._evaluations)
        epoch = (took * min(len(made), self._processors) + owed) / updates
        return Timing(self._flops, self._start * self._processors / self._runs, epoch)

    def _each(self, task: Callable[[str], T], slots: int) -> tuple[list[T], float]:
        started = time.perf_counter()
        return self._pool.each(task, slots), time.perf_counter() - started


def estimate_seconds(pool: LocalPool, jobs: list[Job], max_epochs: float, engine: str) -> tuple[float, float]:
    """The likely and the longest time for these jobs, from a probe of each kind of run among them."""
    probes = [_stand_in(job.trajectory) for job in jobs]
    spacings = [min(cell.protocol.eval_every for cell in job.cells) for job in jobs]
    kinds = [(cost.kind(probe), spacing) for probe, spacing in zip(probes, spacings, strict=True)]
    timings, warm_ups = {}, []
    for kind, trajectory in dict(zip(kinds, probes, strict=True)).items():
        probe = Probe(pool, trajectory, engine, min(pool.capacity(), len(jobs)))
        timings[kind] = probe.timing(kind[1])
        warm_ups.append(probe.warm_up)

    def total(epochs: Callable[[Job, float], float]) -> float:
        pairs = zip(jobs, kinds, strict=True)
        times = [timings[kind].seconds(job.trajectory, epochs(job, max_epochs)) for job, kind in pairs]
        return warm_ups[0] + cost.makespan(times, pool.processors())

    return total(cost.likely_epochs), total(cost.most_epochs)


def _stand_in(trajectory: Trajectory) -> Trajectory:
    """The run itself, or one that is quicker to time and as fast for its flops."""
    probe = replace(trajectory, depth=min(trajectory.depth, _DEEPEST))
    return probe if cost.epoch_flops(probe) <= _LARGEST else replace(probe, config=Config())


def _build(trajectory: Trajectory, engine: str, device: str) -> tuple[str, str]:
    """Replace this thread's learner, and make its first update. Returns its engine and route."""
    if earlier := vars(_held).pop("learner", None):
        earlier.close()
    learner = _held.learner = loop.new_learner(trajectory, engine, device)
    learner.step()
    return learner.engine, learner.route


def _start(trajectory: Trajectory, engine: str, device: str) -> float:
    """Do what a run does once. Returns the time of an evaluation."""
    _build(trajectory, engine, device)
    learner: Learner = _held.learner
    _evaluate(learner, device)  # the first builds the held-out examples' engine
    learner.attention_entropy()
    learner.state()
    started = time.perf_counter()
    _evaluate(learner, device)
    return time.perf_counter() - started


def _train(eval_every: int, seconds: float, device: str) -> tuple[int, int]:
    """Returns the number of updates and of evaluations made."""
    learner: Learner = _held.learner
    deadline, first, evaluations, left = time.monotonic() + seconds, learner.epoch, 0, math.inf
    while left > 0:
        learner.step(eval_every - learner.epoch % eval_every, min(loop.STRIDE_SECONDS, seconds, left))
        if learner.epoch % eval_every == 0:
            _evaluate(learner, device)
            evaluations += 1
        left = deadline - time.monotonic()
    return learner.epoch - first, evaluations


def _evaluate(learner: Learner, device: str) -> None:
    loop.measure(learner, learner.weights())
    if device != "cpu":
        learner.attention_entropy()
