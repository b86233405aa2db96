"""Get the timings that `Pace` needs: ahead of training for a dry run, and alongside it otherwise."""

import math
import time
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace

from grokstore.nn.faults import CaptureError
from grokstore.train.execution.display import Display
from grokstore.train.execution.executors import Executor
from grokstore.train.execution.probe import PROBE_SECONDS, Probe
from grokstore.train.planning import cost
from grokstore.train.planning.pace import Estimate, Kind, Pace, kind_of
from grokstore.train.planning.plan import Job
from grokstore.train.trajectory.work import Setup

_EVERY_SECONDS = 5.0
_WORTH_A_PROBE_SECONDS = 60.0  # of the runs of one kind
_MOST_UNTIMED = 0.1  # the share of an estimate that may rest on the speed of other kinds


def estimate_ahead(executor: Executor, jobs: list[Job], max_epochs: float, setup: Setup) -> Estimate | None:
    """Probe each kind of run among the jobs, with as many at once as training would have.

    None if every run diverges before it can be timed.
    """
    copies = min(executor.capacity(), len(jobs))
    sharing = max(1.0, copies / executor.processors())
    pace = Pace()
    try:
        started = time.monotonic()
        Probe.of(jobs[0], setup, copies).run(executor, 0.0)
        warm_up = time.monotonic() - started  # of the workers, which training waits for once too
        for job in {kind_of(job.trajectory): job for job in jobs}.values():
            probe = Probe.of(job, setup, copies)
            for progress in probe.run(executor, PROBE_SECONDS):
                pace.record(probe.trajectory, progress.timing, sharing)
    except CaptureError:
        return estimate_ahead(executor, jobs, max_epochs, replace(setup, graphs=False))
    if not pace:
        return None
    likely, longest = pace.estimate(jobs, max_epochs, executor.processors())
    return Estimate(warm_up + likely, warm_up + longest)


class Forecast:
    """The time left of a command in training.

    Deep runs may wait for days behind shallow ones, whose speed says little of theirs. So a kind of run
    that has not started yet is probed, and no figure is shown while it would rest on guesses.
    """

    def __init__(self, display: Display, max_epochs: float) -> None:
        self.pace = Pace()
        self._display = display
        self._max_epochs = max_epochs
        self._updated_at = -math.inf
        self._asked: set[Kind] = set()
        self._answered: set[Kind] = set()  # probed, whether or not that gave a timing
        self.to_probe: list[Job] = []

    @property
    def due(self) -> bool:
        return bool(self.pace) and time.monotonic() - self._updated_at >= _EVERY_SECONDS

    def probed(self, job: Job) -> None:
        self._answered.add(kind_of(job.trajectory))

    def update(self, active: Sequence[Job], waiting: Sequence[Job], processors: int) -> None:
        """Show the time that these jobs will take, or note what must be probed first."""
        self._updated_at = time.monotonic()
        jobs = [*active, *waiting]
        total = 0.0
        untimed: dict[Kind, float] = defaultdict(float)
        for job, epochs in zip(jobs, cost.epochs_left(jobs, self._max_epochs), strict=True):
            seconds = self.pace.seconds(job, epochs.likely)
            total += seconds
            if not self.pace.knows(job.trajectory):
                untimed[kind_of(job.trajectory)] += seconds

        started = {kind_of(job.trajectory) for job in active}
        for job in waiting:
            kind = kind_of(job.trajectory)
            if untimed[kind] >= _WORTH_A_PROBE_SECONDS and kind not in started and kind not in self._asked:
                self._asked.add(kind)
                self.to_probe.append(job)
        guessed = sum(seconds for kind, seconds in untimed.items() if kind not in self._answered)
        if guessed <= _MOST_UNTIMED * total:
            self._display.time_left(*self.pace.estimate(jobs, self._max_epochs, processors))
