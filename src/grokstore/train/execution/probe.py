"""Time a kind of run by training a copy of it for a moment, by the same loop as any run."""

from dataclasses import replace

from grokstore.study import Config, Protocol, Trajectory
from grokstore.study.config import BRANCH_KEYS
from grokstore.train.execution.executors import Executor, results
from grokstore.train.planning import cost
from grokstore.train.planning.pace import stand_in
from grokstore.train.planning.plan import Job
from grokstore.train.trajectory.trace import extended, new_trace, next_work
from grokstore.train.trajectory.work import Progress, Setup, Work

PROBE_SECONDS = 1.5
_EVALUATIONS = 10_000  # more than any probe gets to
_MOST_FLOPS = 1e12  # of an update. A larger one would take minutes to time
_UNBRANCHED = {key: Config.model_fields[key].default for key in BRANCH_KEYS}


class Probe:
    """Copies of one run, one for each of an executor's first slots. Nothing of them is stored."""

    def __init__(self, trajectory: Trajectory, protocol: Protocol, setup: Setup, copies: int = 1) -> None:
        self.trajectory = trajectory
        self._protocol = Protocol(
            horizon=_EVALUATIONS * protocol.eval_every,
            eval_every=protocol.eval_every,
            early_stop=False,
            metrics=protocol.metrics,
        )
        self._setup = setup
        self._traces = [new_trace(trajectory) for _ in range(copies)]

    @classmethod
    def of(cls, job: Job, setup: Setup, copies: int = 1) -> "Probe":
        """The probe for runs like this job's."""
        trajectory = stand_in(job.trajectory)
        if trajectory.config.parent is not None:  # its own settings, from the start
            trajectory = replace(trajectory, config=trajectory.config.model_copy(update=_UNBRANCHED))
        if cost.epoch_flops(trajectory) > _MOST_FLOPS:
            trajectory = replace(trajectory, config=Config())
            setup = replace(setup, engine="auto")
        finest = min((cell.protocol for cell in job.cells), key=lambda protocol: protocol.eval_every)
        return cls(trajectory, finest, setup, copies)

    def work(self, seconds: float, copy: int = 0) -> Work:
        """The next slice of one copy."""
        trace = self._traces[copy]
        if trace.diverged or trace.epoch >= self._protocol.horizon:
            trace = self._traces[copy] = new_trace(self.trajectory)
        return next_work(trace, self.trajectory, (), (self._protocol,), self._setup, seconds=seconds)

    def run(self, executor: Executor, seconds: float, copies: int | None = None) -> list[Progress]:
        """Train all the copies at once, or the first few, for about `seconds`."""
        slots = range(copies or len(self._traces))
        slices = results([executor.submit(slot, self.work(seconds, slot)) for slot in slots])
        for slot, progress in enumerate(slices):
            self._traces[slot] = extended(self._traces[slot], progress)
        return slices
