"""The one estimator of training time. A dry run, a command in training and the benchmark all feed it."""

import heapq
import math
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import NamedTuple

from grokstore.study import Config, Trajectory
from grokstore.train.planning import cost
from grokstore.train.planning.plan import Job
from grokstore.train.trajectory.work import Timing

DEEPEST_TIMED = 3  # from this depth on, a model's time follows its arithmetic
_CHOICES = (  # the settings that choose the code of an update, and those of which only "any or none" does
    *("model", "norm", "norm_position", "attention", "activation", "causal", "loss", "optimizer"),
    "orthogonal_gradients",
)
_SWITCHES = ("penalty", "batch_size", "dropout", "dataset")


class Kind(NamedTuple):
    """Runs of one kind take about the same time for each unit of arithmetic."""

    settings: tuple[object, ...]
    depth: int
    size: int  # the binary logarithm of an update's arithmetic


class Estimate(NamedTuple):
    """Seconds of wall-clock time."""

    likely: float  # if runs stop early when the built-in study expects them to
    longest: float  # if none stops early


def stand_in(trajectory: Trajectory) -> Trajectory:
    """The shallowest run of this one's kind, which is the quickest to time."""
    return replace(trajectory, depth=min(trajectory.depth, DEEPEST_TIMED))


def kind_of(trajectory: Trajectory) -> Kind:
    return _kind(trajectory.config, min(trajectory.depth, DEEPEST_TIMED))


@lru_cache(maxsize=4096)
def _kind(config: Config, depth: int) -> Kind:
    choices = [getattr(config, name) for name in _CHOICES]
    switches = [bool(getattr(config, name)) for name in _SWITCHES]
    size = round(math.log2(cost.epoch_flops(Trajectory(config, 0, 0, depth))))
    return Kind((*choices, *switches), depth, size)


@dataclass
class _Rate:
    """A running total of the seconds that some step took, and of the model's flops for each time."""

    seconds: float = 0.0
    flops: float = 0.0

    def add(self, seconds: float, flops: float) -> None:
        self.seconds += seconds
        self.flops += flops

    @property
    def seconds_per_flop(self) -> float:
        return self.seconds / self.flops if self.flops else 0.0


class _Rates:
    def __init__(self) -> None:
        self.start = _Rate()
        self.update = _Rate()
        self.evaluation = _Rate()


class Pace:
    """How fast each kind of run has gone, and from that the time that some jobs would take."""

    def __init__(self) -> None:
        self._rates: dict[Kind, _Rates] = defaultdict(_Rates)
        self._timed: dict[Kind, _Rates] = {}  # those that have had an update timed

    def __bool__(self) -> bool:
        return bool(self._timed)

    def knows(self, trajectory: Trajectory) -> bool:
        return kind_of(trajectory) in self._timed

    def record(self, trajectory: Trajectory, timing: Timing, sharing: float = 1.0) -> None:
        """Take in the timing of a slice, during which `sharing` runs were on its core or card."""
        flops = cost.epoch_flops(trajectory)
        rates = self._rates[kind_of(trajectory)]
        rates.start.add(timing.start_seconds / sharing, timing.starts * flops)
        rates.update.add(timing.update_seconds / sharing, timing.updates * flops)
        rates.evaluation.add(timing.evaluation_seconds / sharing, timing.evaluations * flops)
        if timing.updates:
            self._timed[kind_of(trajectory)] = rates

    def seconds(self, job: Job, epochs: float) -> float:
        """The time of so many epochs of a job on one core or card. Some kind must have been timed."""
        rates = self._nearest(kind_of(job.trajectory))
        spacing = min(cell.protocol.eval_every for cell in job.cells)
        per_flop = (
            rates.start.seconds_per_flop
            + rates.update.seconds_per_flop * epochs
            + rates.evaluation.seconds_per_flop * math.ceil(epochs / spacing)
        )
        return per_flop * cost.epoch_flops(job.trajectory)

    def estimate(self, jobs: Sequence[Job], max_epochs: float, processors: int) -> Estimate:
        """The time of these jobs, started in this order."""
        left = list(zip(jobs, cost.epochs_left(jobs, max_epochs), strict=True))
        likely = [self.seconds(job, epochs.likely) for job, epochs in left]
        longest = [self.seconds(job, epochs.most) for job, epochs in left]
        return Estimate(makespan(likely, processors), makespan(longest, processors))

    def _nearest(self, kind: Kind) -> _Rates:
        def distance(other: Kind) -> tuple[int, int, int]:
            unlike = sum(a != b for a, b in zip(kind.settings, other.settings, strict=True))
            return abs(kind.depth - other.depth), unlike, abs(kind.size - other.size)

        return self._timed.get(kind) or self._timed[min(self._timed, key=distance)]


def makespan(times: Iterable[float], processors: int) -> float:
    """When the last job ends, if each in turn goes to the first processor that is free."""
    ends = [0.0] * processors
    for seconds in times:
        heapq.heapreplace(ends, ends[0] + seconds)
    return max(ends)
