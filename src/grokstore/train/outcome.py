"""What `train` returns, and its sentences about a plan and an estimate."""

from dataclasses import dataclass

from grokstore.text import counted, duration
from grokstore.train.options import Options
from grokstore.train.planning import cost
from grokstore.train.planning.pace import Estimate
from grokstore.train.planning.plan import Plan


@dataclass(frozen=True)
class Outcome:
    """Where a selection of runs stands after `train`."""

    runs: int  # selected
    done: int  # of those, finished and in the store
    trained: int  # trajectories that this call advanced
    stopped_by: str | None  # "SIGINT", "SIGTERM" or "time limit"
    message: str

    def __str__(self) -> str:
        return self.message


def describe_plan(plan: Plan, options: Options) -> str:
    """How many of the selected runs need what."""
    counts = {
        "already stored": len(plan.done),
        "imported and left as they are": len(plan.imported),
        "taken from stored trajectories": len(plan.covered) + len(plan.outlived),
    }
    to_train = plan.cells_to_train
    total = sum(counts.values()) + to_train
    if options.reuse_only:
        counts["taken from them as unfinished"] = len(plan.begun)
        counts["left untrained"] = to_train - len(plan.begun)
        to_train = 0
    parts = [f"{number:,} {state}" for state, number in counts.items() if number]
    text = f"{counted(total, 'run')} selected: {', '.join([*parts, f'{to_train:,} to train'])}."
    if to_train:
        epochs = sum(left.most for left in cost.epochs_left(plan.jobs, options.epoch_limit))
        text += f"\nThat is {counted(len(plan.jobs), 'trajectory')} and at most {counted(epochs, 'epoch')}."
    return text


def describe_estimate(estimate: Estimate | None, jobs: int) -> str:
    if estimate is None:
        return "There is no estimate of the time: the runs that were tried diverged at once."
    likely = duration(estimate.likely)
    longest = duration(estimate.longest)
    text = f"Estimated time here with {counted(jobs, 'job')}: about {likely}"
    if likely != longest:
        text += f" if runs cross when the paper's did, and {longest} if none stops early"
    return f"{text}."
