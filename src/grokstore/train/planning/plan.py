"""What is left to do for some cells, given what a store has."""

from dataclasses import dataclass, field

from grokstore.runs import History, Origin, Trace
from grokstore.store.label_conflicts import refuse_conflicts
from grokstore.store.store import Store
from grokstore.study import Cell, Trajectory
from grokstore.train.trajectory.view import view


@dataclass
class Job:
    """One trajectory to train, and the cells that will be cut from it."""

    trajectory: Trajectory
    trace: Trace | None  # None to start at epoch 0
    cells: list[Cell] = field(default_factory=list)

    @property
    def epoch(self) -> int:
        return self.trace.epoch if self.trace else 0


@dataclass
class Plan:
    done: list[Cell] = field(default_factory=list)  # stored, as far as was asked
    imported: list[Cell] = field(default_factory=list)  # held by a history from elsewhere
    outlived: list[Cell] = field(default_factory=list)  # ended before a horizon that has since been raised
    covered: list[tuple[Cell, Trace]] = field(default_factory=list)  # to be cut from a stored trace
    jobs: list[Job] = field(default_factory=list)


def make_plan(store: Store | None, cells: list[Cell], max_epochs: float) -> Plan:
    """Sort cells by what they need. A cell that the store has with other settings is refused."""
    index = store.records.index(cell.labels.run_id for cell in cells) if store else {}
    refuse_conflicts(cells, index)
    plan, rest = Plan(), []
    for cell in cells:
        stored = index.get(cell.labels.run_id)
        if stored is None:
            rest.append(cell)
        elif stored.origin != Origin.TRAINED:
            plan.imported.append(cell)
        elif stored.done(cell.protocol.horizon):
            (plan.done if stored.protocol["horizon"] == cell.protocol.horizon else plan.outlived).append(cell)
        else:
            (plan.done if stored.last_epoch >= max_epochs else rest).append(cell)

    traces = store.records.traces({cell.trajectory.id for cell in rest}) if store else {}
    jobs: dict[tuple[str, str | None], Job] = {}
    for cell in rest:
        copies = traces.get(cell.trajectory.id, [])
        ambiguous = store and len(copies) > 1 and cell.labels.run_id in index
        own = store.records.get_run(cell.labels.run_id).history if store and ambiguous else None
        trace, finished = _best_copy(cell, copies, own)
        if trace and (finished or trace.epoch >= max_epochs):
            plan.covered.append((cell, trace))
        else:
            key = cell.trajectory.id, trace.copy if trace else None
            jobs.setdefault(key, Job(cell.trajectory, trace)).cells.append(cell)
    plan.jobs = list(jobs.values())
    return plan


def _best_copy(cell: Cell, copies: list[Trace], own: History | None) -> tuple[Trace | None, bool]:
    """The copy to take a cell from, and whether it finishes the cell. The cell's own copy comes first."""
    usable = [
        (own is None or own.first_difference(seen.history) is None, seen.finished, trace.epoch, trace)
        for trace in copies
        if (seen := view(trace, cell.protocol)) and (seen.finished or trace.state is not None)
    ]
    if not usable:
        return None, False
    _, finished, _, trace = max(usable, key=lambda option: option[:3])
    return trace, finished
