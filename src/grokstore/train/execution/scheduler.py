"""Keeps an executor busy with slices of work, and the store and snapshots up to date with the results."""

import contextlib
import itertools
import math
import time
from collections import deque
from collections.abc import Callable, Mapping
from concurrent.futures import FIRST_COMPLETED, Future, wait
from dataclasses import dataclass, field, replace

from grokstore.errors import GrokstoreError
from grokstore.runs import Trace
from grokstore.store.disk.transaction import work_folder
from grokstore.store.store import Store
from grokstore.study import Cell, Protocol
from grokstore.study.own_code import Sources
from grokstore.train.execution.display import Display
from grokstore.train.execution.executors import Executor
from grokstore.train.execution.recovery import recover
from grokstore.train.execution.snapshots import Claim, Snapshot
from grokstore.train.execution.stopping import Stop
from grokstore.train.planning import cost
from grokstore.train.planning.commit import commit_cells, commit_trace, commit_untrained
from grokstore.train.planning.pace import Pace
from grokstore.train.planning.plan import Job, make_plan
from grokstore.train.trajectory.loop import OutOfMemory, work_on
from grokstore.train.trajectory.provenance import describe
from grokstore.train.trajectory.trace import Progress, extended, in_memory, new_trace, watching

SNAPSHOT_SECONDS = 25.0
_GRACE_SECONDS = 60.0  # how long a stop waits for slices under way
_ATTEMPTS = 3  # of one slice
_POLL_SECONDS = 0.5
_FORECAST_SECONDS = 5.0


@dataclass(eq=False)
class _Flight:
    """A run in training."""

    claim: Claim
    slot: int
    snapshot: Snapshot  # its cells are those not yet stored as finished
    name: str
    job: Job
    future: Future[Progress] = field(default_factory=Future)  # of the slice under way
    saved_at: float = field(default_factory=time.monotonic)
    answered_at: float = field(default_factory=time.monotonic)  # or started
    failures: int = 0


def _resumed(trace: Trace, protocols: tuple[Protocol, ...]) -> Trace:
    """A stored trace, with the weights of its pause kept for good if a group has since asked for them."""
    if any(trace.provenance["provisional"] in protocol.checkpoints for protocol in protocols):
        trace = replace(trace, provenance={**trace.provenance, "provisional": None})
    return in_memory(trace)


@dataclass
class Scheduler:
    store: Store
    executor: Executor
    protocols: Mapping[str, tuple[Protocol, ...]]  # by trajectory: those of every group that shows it
    max_epochs: float
    engine: str
    device: str
    stop: Stop
    display: Display
    sources: Sources
    admit: Callable[[Job], None] = lambda job: None  # raises if a job may not go on
    trained: set[str] = field(default_factory=set)
    _queue: deque[Job] = field(default_factory=deque)
    _flights: list[_Flight] = field(default_factory=list)
    _failed: list[str] = field(default_factory=list)
    _fatal: Exception | None = None
    _full: set[int] = field(default_factory=set)  # slots that are left empty, for lack of memory
    _warm: set[int] = field(default_factory=set)  # slots whose worker has loaded, so that slices can be timed
    _pace: Pace = field(default_factory=Pace)
    _forecast_at: float = -math.inf

    def run(self, jobs: list[Job]) -> None:
        """Train until the jobs are done or it is time to stop. What was trained is kept, whatever happens."""
        self._queue.extend(jobs)
        try:
            while (self._queue or self._flights) and not self._stopping:
                self._fill()
                self._collect()
                self._forecast()
            self._drain()
        finally:
            with contextlib.ExitStack() as each:  # one failure must not lose the other runs
                for flight in self._flights:
                    each.callback(self._land, flight)
                self.executor.close()
        if self._fatal:
            raise self._fatal
        if self._failed:
            raise GrokstoreError("some runs failed, and the others are stored:\n" + "\n".join(self._failed))

    @property
    def _stopping(self) -> bool:
        return bool(self.stop.reason or self._fatal)

    def _drain(self) -> None:
        if self._flights and self.stop.signals:
            self.display.say("Stopping, and storing the runs in flight. A second Ctrl-C hurries that.")
        deadline = time.monotonic() + _GRACE_SECONDS
        while self._flights and len(self.stop.signals) < 2 and time.monotonic() < deadline:
            self._collect()

    def _fill(self) -> None:
        slots = self.executor.capacity()
        capacity = max(slots - len(self._full), min(slots, 1))
        if not capacity:
            self.display.say_once("Waiting for a worker to join the scheduler.")
        busy: list[Job] = []
        while self._queue and len(self._flights) < capacity and not self._stopping:
            job = self._queue.popleft()
            if claim := Claim.take(work_folder(self.store.path), job.trajectory.id):
                self._start(claim, job.cells)
            else:
                busy.append(job)
        self._queue.extendleft(reversed(busy))
        if busy and not self._flights:
            self.display.say_once("Waiting for runs that another command is training into this store.")

    def _start(self, claim: Claim, cells: list[Cell]) -> None:
        """Plan these cells afresh, since another command may have trained them meanwhile."""
        with contextlib.ExitStack() as undo:
            undo.callback(claim.release)
            recover(self.store, claim, self.display)
            plan = make_plan(self.store, cells, self.max_epochs)
            commit_untrained(self.store, plan)
            self.display.count(len(cells) - sum(len(job.cells) for job in plan.jobs))
            if not plan.jobs:
                return
            job, *later = plan.jobs
            self.admit(job)
            self._queue.extendleft(later)
            protocols = self.protocols[job.trajectory.id]
            trace = _resumed(job.trace, protocols) if job.trace else new_trace(job.trajectory)
            taken = {other.slot for other in self._flights} | self._full
            slot = next(slot for slot in itertools.count() if slot not in taken)
            snapshot = Snapshot(job.trajectory, trace, job.cells, protocols)
            flight = _Flight(claim, slot, snapshot, str(job.cells[0].labels), job)
            self.display.start(trace, job.cells[0].labels, cost.last_epoch(job, self.max_epochs))
            self._flights.append(flight)
            undo.pop_all()
        self._submit(flight)

    def _submit(self, flight: _Flight) -> None:
        now = flight.snapshot
        work = work_on(
            now.trace,
            now.trajectory,
            now.protocols,
            tuple(cell.protocol for cell in now.cells),
            max_epochs=self.max_epochs,
            seconds=min(self.executor.slice_seconds, self.stop.seconds_left),
            engine=self.engine,
            device=self.device,
            sources=self.sources,
        )
        try:
            flight.future = self.executor.submit(flight.slot, work)
        except Exception as error:
            self._fatal = self._fatal or GrokstoreError(f"cannot hand work to a worker: {error}")
            self._land(flight)

    def _collect(self) -> None:
        if not self._flights and self._queue:
            time.sleep(_POLL_SECONDS)
        wait([flight.future for flight in self._flights], _POLL_SECONDS, FIRST_COMPLETED)
        for flight in [flight for flight in self._flights if flight.future.done()]:
            try:
                progress = flight.future.result()
            except OutOfMemory as error:
                self._make_room(flight, str(error))
            except GrokstoreError as error:  # a refusal, which every other run would meet too
                self._fatal = self._fatal or error
                self._land(flight)
            except Exception as error:
                self._retry(flight, str(error) or f"its work was lost ({type(error).__name__})")
            else:
                self._continue(flight, progress)

    def _forecast(self) -> None:
        jobs = [*(replace(flight.job, trace=flight.snapshot.trace) for flight in self._flights), *self._queue]
        if jobs and self._pace and time.monotonic() - self._forecast_at >= _FORECAST_SECONDS:
            likely, most = (
                self._pace.seconds_left(
                    [(job.trajectory, epochs(job, self.max_epochs)) for job in jobs],
                    self.executor.processors(),
                )
                for epochs in (cost.likely_epochs, cost.most_epochs)
            )
            self.display.time_left(likely, most)
            self._forecast_at = time.monotonic()

    def _make_room(self, flight: _Flight, cause: str) -> None:
        """Store the run and put it back in the queue, and go on with one fewer at once."""
        if len(self._flights) == 1:
            self._full.clear()  # it does not fit alone, which says nothing about the other runs
            self._retry(flight, f"{cause}, even for this run alone")
            return
        self._full.add(flight.slot)
        self._land(flight)
        self._queue.appendleft(replace(flight.job, cells=flight.snapshot.cells))
        self.display.say_once(f"{cause}. Going on with fewer runs at once; nothing is lost.")

    def _retry(self, flight: _Flight, cause: str) -> None:
        flight.failures += 1
        if flight.failures == _ATTEMPTS:
            self._failed.append(f"{flight.name}: {cause}")
        if flight.failures == _ATTEMPTS or self._stopping:
            self._land(flight)
        else:
            self.display.say(f"{flight.name}: {cause}; going on from epoch {flight.snapshot.trace.epoch:,}")
            self._submit(flight)

    def _continue(self, flight: _Flight, progress: Progress) -> None:
        before = flight.snapshot
        trace = extended(before.trace, progress)
        flight.snapshot, flight.failures = replace(before, trace=trace), 0
        self.trained.add(trace.trajectory_id)
        self._report(flight, progress, progress.epoch - before.trace.epoch)
        open_goals = watching(trace, {cell.protocol for cell in before.cells})
        if not open_goals or trace.epoch >= self.max_epochs or self._stopping:
            self._land(flight)
            return
        finished = [cell for cell in before.cells if cell.protocol not in open_goals]
        try:
            if finished or time.monotonic() - flight.saved_at >= SNAPSHOT_SECONDS:
                flight.claim.save(flight.snapshot)
                flight.saved_at = time.monotonic()
            if finished:
                for run in commit_cells(self.store, [(cell, trace) for cell in finished]):
                    self.display.stored(run)
                left = [cell for cell in before.cells if cell not in finished]
                flight.snapshot = replace(flight.snapshot, cells=left)
        except (GrokstoreError, OSError) as error:
            self._fatal = self._fatal or GrokstoreError(f"cannot save {flight.name}: {error}")
            self._land(flight)
        else:
            self._submit(flight)

    def _report(self, flight: _Flight, progress: Progress, epochs: int) -> None:
        took, flight.answered_at = time.monotonic() - flight.answered_at, time.monotonic()
        if flight.slot in self._warm:
            sharing = max(1.0, len(self._flights) / self.executor.processors())
            self._pace.record(flight.job.trajectory, epochs, took / sharing)
        self._warm.add(flight.slot)
        for notice in progress.notices:
            self.display.say_once(notice)
        self.display.say_once(describe(progress.environment))
        self.display.update(flight.snapshot.trace)

    def _land(self, flight: _Flight) -> None:
        """Store a run as far as it has got. If that fails, its snapshot stays for the next command."""
        now, kept = flight.snapshot, "It is kept in"
        self._flights.remove(flight)
        try:
            if now.trace.epoch:
                try:
                    flight.claim.save(now)
                except OSError:  # the commit may still fit
                    kept = "An earlier snapshot is in"
                if self.stop.at_once:
                    return
                for run in commit_trace(self.store, now.trajectory, now.trace, now.cells, now.protocols):
                    self.display.stored(run)
                flight.claim.discard()
        except (GrokstoreError, OSError) as error:
            rest = (
                f"{kept} {flight.claim.path}, and the next `grokstore train` stores it."
                if flight.claim.path.exists()
                else "No snapshot could be written either, so it will go on from what the store has."
            )
            self._fatal = self._fatal or GrokstoreError(
                f"cannot store {flight.name}: {str(error).rstrip('.')}. {rest}"
            )
        finally:
            flight.claim.release()
            self.display.end(now.trace)
