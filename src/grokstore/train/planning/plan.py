"""What is left to do for some cells, given what a store has."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from grokstore.runs import History, Origin, Trace
from grokstore.store.label_conflicts import refuse_conflicts
from grokstore.store.repository import RunInfo
from grokstore.store.store import Store
from grokstore.study import Cell, Trajectory
from grokstore.train.planning.families import Families, Fork
from grokstore.train.trajectory.trace import FORK_PREFIX, adopted
from grokstore.train.trajectory.view import view


@dataclass
class Job:
    """One trajectory to train, and the cells that will be cut from it."""

    trajectory: Trajectory
    trace: Trace | None  # None to start at epoch 0
    cells: list[Cell] = field(default_factory=list)
    forks: tuple[Fork, ...] = ()  # that it passes through

    @property
    def epoch(self) -> int:
        return self.trace.epoch if self.trace else 0


@dataclass
class Plan:
    """Some cells, sorted by what they need."""

    done: list[Cell] = field(default_factory=list)  # stored, as far as was asked
    imported: list[Cell] = field(default_factory=list)  # held by a history from elsewhere
    outlived: list[Cell] = field(default_factory=list)  # ended before a horizon that has since been raised
    covered: list[tuple[Cell, Trace]] = field(default_factory=list)  # to be cut from a stored trace
    jobs: list[Job] = field(default_factory=list)
    # Those of the jobs' cells that are not stored, though a stored trace has their beginning. They are
    # stored as unfinished: which traces finish a cell depends on how they went, so the covered ones alone
    # would be a biased sample.
    begun: list[tuple[Cell, Trace]] = field(default_factory=list)

    @property
    def cells_to_train(self) -> int:
        return sum(len(job.cells) for job in self.jobs)


def make_plan(
    store: Store | None, cells: list[Cell], max_epochs: float, families: Families | None = None
) -> Plan:
    """Sort cells by what they need. A cell that the store has with other settings is refused."""
    index = store.records.index(cell.labels.run_id for cell in cells) if store else {}
    refuse_conflicts(cells, index)
    plan = Plan()
    open_cells = []
    for cell in cells:
        stored = index.get(cell.labels.run_id)
        if stored is None:
            open_cells.append(cell)
        elif stored.origin != Origin.TRAINED:
            plan.imported.append(cell)
        elif stored.outdated(cell.protocol):
            open_cells.append(cell)
        elif not stored.done(cell.protocol.horizon):
            (plan.done if stored.last_epoch >= max_epochs else open_cells).append(cell)
        elif stored.protocol["horizon"] == cell.protocol.horizon:
            plan.done.append(cell)
        else:
            plan.outlived.append(cell)

    _plan_training(plan, store, open_cells, index, max_epochs, families or Families())
    return plan


def _plan_training(
    plan: Plan,
    store: Store | None,
    cells: list[Cell],
    index: Mapping[str, RunInfo],
    max_epochs: float,
    families: Families,
) -> None:
    """Add the cells that the store lacks, or has too little of, with the best stored trace of each."""
    ids = {name for cell in cells for name in (cell.trajectory.id, *families.relatives(cell.trajectory))}
    traces = store.records.traces(ids) if store else {}
    jobs: dict[tuple[str, str | None], Job] = {}
    for cell in cells:
        trajectory = cell.trajectory
        own = traces.get(trajectory.id, [])
        copies = [*own, *_shared_beginning(cell, families, traces)]
        is_stored = cell.labels.run_id in index
        history = None
        if store and is_stored and len(copies) > 1:
            history = store.records.get_run(cell.labels.run_id).history
        best, finished = _best_copy(cell, copies, history)
        trace = _continuable(best, trajectory) if best else None
        if trace and (finished or trace.epoch >= max_epochs):
            plan.covered.append((cell, trace))
            continue
        key = trajectory.id, best.copy if best else None
        jobs.setdefault(key, Job(trajectory, trace, forks=families.forks(trajectory))).cells.append(cell)
        if copies and not is_stored:
            longest = max(copies, key=lambda copy: copy.epoch)
            plan.begun.append((cell, trace or _continuable(longest, trajectory)))
    plan.jobs = list(jobs.values())


def _shared_beginning(cell: Cell, families: Families, traces: Mapping[str, list[Trace]]) -> list[Trace]:
    """The longest usable trace of a relative that has not yet parted from this cell, if there is one."""
    candidates = [
        (trace, relative)
        for name, relative in families.relatives(cell.trajectory).items()
        for trace in traces.get(name, [])
    ]
    for trace, relative in sorted(candidates, key=lambda candidate: -candidate[0].epoch):
        if relative.config.at(trace.epoch) != cell.config.at(trace.epoch):
            continue
        if trace.epoch in cell.config.branch_epochs and trace.epoch not in trace.checkpoints:
            continue  # the weights at a branch go into the manifest
        if _best_copy(cell, [trace], None)[0]:
            return [trace]
    return []


def _continuable(trace: Trace, trajectory: Trajectory) -> Trace:
    """The trace itself, or a new copy of a relative's trace or of a fork, which must stay as they are."""
    if trace.trajectory_id == trajectory.id and not trace.copy.startswith(FORK_PREFIX):
        return trace
    return adopted(trace, trajectory)


def _best_copy(cell: Cell, copies: list[Trace], stored: History | None) -> tuple[Trace | None, bool]:
    """The copy to take a cell from, and whether it finishes the cell.

    One that agrees with the cell's stored history comes first, then one that finishes it, then the longest.
    """
    ranks = {}
    for trace in copies:
        seen = view(_continuable(trace, cell.trajectory), cell.protocol)
        if seen and (seen.finished or trace.state is not None):
            agrees = stored is None or stored.first_difference(seen.history) is None
            ranks[trace] = (agrees, seen.finished, trace.epoch)
    if not ranks:
        return None, False
    best = max(ranks, key=ranks.__getitem__)
    _, finished, _ = ranks[best]
    return best, finished
