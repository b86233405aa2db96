"""What a command asks of its workers. Each loads PyTorch where it runs, so the command need not."""

from collections.abc import Sequence

from grokstore.study import Trajectory
from grokstore.study.own_code import Sources
from grokstore.train.trajectory.work import Progress, Work


def advance(work: Work) -> Progress:
    from grokstore.train.trajectory import loop

    return loop.advance(work)


def try_out(trajectory: Trajectory, metrics: Sequence[str], sources: Sources, _device: str) -> list[str]:
    from grokstore.train.trajectory import trial

    return trial.try_out(trajectory, metrics, sources)
