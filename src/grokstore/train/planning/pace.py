"""The time left in a `train` command, from the speed of its own slices."""

import math
from collections import defaultdict
from collections.abc import Iterable

import numpy as np
from numpy.typing import NDArray

from grokstore.study import Trajectory
from grokstore.train.planning import cost


class Pace:
    def __init__(self) -> None:
        self._totals: dict[cost.Kind, NDArray[np.float64]] = defaultdict(
            lambda: np.zeros(2)
        )  # seconds, flops

    def __bool__(self) -> bool:
        return bool(self._totals)

    def record(self, trajectory: Trajectory, epochs: int, seconds: float) -> None:
        """Note that so many epochs took `seconds` of one core or card."""
        self._totals[cost.kind(trajectory)] += seconds, epochs * cost.epoch_flops(trajectory)

    def seconds_left(self, runs: Iterable[tuple[Trajectory, float]], processors: int) -> float:
        """The time for these runs and their epochs, in this order. Something must have been recorded."""
        return cost.makespan([epochs * self._epoch_seconds(run) for run, epochs in runs], processors)

    def _epoch_seconds(self, trajectory: Trajectory) -> float:
        """By flops, from the most similar kind of run that has been timed."""
        own = cost.kind(trajectory)
        seconds, flops = self._totals[
            min(self._totals, key=lambda kind: (kind[-1] != own[-1], math.dist(kind[:-1], own[:-1])))
        ]
        return float(seconds / flops) * cost.epoch_flops(trajectory)
