"""A run while it trains, and how it reaches its snapshot and the store."""

import math
import time
from concurrent.futures import Future
from dataclasses import dataclass, field

from grokstore.errors import GrokstoreError
from grokstore.runs import Run, Trace
from grokstore.store.in_flight import Reporter
from grokstore.store.store import Store
from grokstore.study import Cell, Protocol, Trajectory
from grokstore.train.execution.snapshots import Snapshot, TrajectoryClaim
from grokstore.train.planning.commit import commit_cells, commit_trace
from grokstore.train.planning.families import Fork
from grokstore.train.planning.plan import Job
from grokstore.train.trajectory.trace import watching
from grokstore.train.trajectory.work import Progress

SNAPSHOT_SECONDS = 25.0
REFRESH_SECONDS = 600.0  # between commits of a run that is still training


@dataclass(eq=False)
class ActiveRun:
    """A trajectory that this command has claimed and is training."""

    claim: TrajectoryClaim
    slot: int
    trajectory: Trajectory
    trace: Trace
    cells: list[Cell]  # those not yet stored as finished
    own_protocols: tuple[Protocol, ...]  # of every group that shows it
    shared_protocols: tuple[Protocol, ...]  # of the branches that leave it, each up to its last fork
    forks: tuple[Fork, ...]
    reporter: Reporter
    future: Future[Progress] = field(default_factory=Future)  # of the slice under way
    failures: int = 0  # of that slice
    saved_at: float = field(default_factory=time.monotonic)
    shown_at: float = -math.inf  # in the store, as unfinished

    @property
    def name(self) -> str:
        return str(self.cells[0].labels)

    @property
    def job(self) -> Job:
        """What is left of it."""
        return Job(self.trajectory, self.trace, self.cells, self.forks)

    @property
    def forks_ahead(self) -> list[Fork]:
        return [fork for fork in self.forks if fork.epoch > self.trace.epoch]

    @property
    def protocols(self) -> tuple[Protocol, ...]:
        """Every protocol that the run records for. It keeps its optimiser's state while any could go on."""
        shared = [protocol for protocol in self.shared_protocols if protocol.horizon >= self.trace.epoch]
        return (*self.own_protocols, *shared, *(fork.protocol for fork in self.forks_ahead[:1]))

    @property
    def goals(self) -> tuple[Protocol, ...]:
        """The protocols of its cells that have not ended."""
        return watching(self.trace, dict.fromkeys(cell.protocol for cell in self.cells))

    @property
    def due_in_store(self) -> bool:
        return bool(self.trace.epoch) and time.monotonic() - self.shown_at >= REFRESH_SECONDS

    def save(self) -> None:
        self.claim.save(Snapshot(self.trajectory, self.trace, self.cells, self.protocols))
        self.saved_at = time.monotonic()

    def keep_progress(self, store: Store) -> list[Run]:
        """After a slice: save a snapshot if one is due, and store the cells that have just finished."""
        goals = self.goals
        finished = [cell for cell in self.cells if cell.protocol not in goals]
        if finished or self.due_in_store or time.monotonic() - self.saved_at >= SNAPSHOT_SECONDS:
            self.save()
        if not finished:
            return []
        runs = commit_cells(store, [(cell, self.trace) for cell in finished])
        self.cells = [cell for cell in self.cells if cell.protocol in goals]
        return runs

    def store(self, store: Store | None) -> list[Run]:
        """Store the run as far as it has got. If that fails, or without a store, its snapshot stays."""
        if not self.trace.epoch:
            return []
        kept = "It is kept in"
        try:
            self.save()
        except OSError:  # the commit may still fit
            kept = "An earlier snapshot is in"
        if store is None:
            return []
        try:
            runs = commit_trace(store, self.trajectory, self.trace, self.cells, self.protocols)
            self.claim.discard()
        except (GrokstoreError, OSError) as error:
            if self.claim.snapshot_path.exists():
                rest = f"{kept} {self.claim.snapshot_path}, and the next `grokstore train` stores it."
            else:
                rest = "No snapshot could be written either, so it will go on from what the store has."
            raise GrokstoreError(f"cannot store {self.name}: {str(error).rstrip('.')}. {rest}") from None
        return runs
