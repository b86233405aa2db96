"""Keep an executor busy with slices of work, and hand each result to its run."""

import contextlib
import itertools
import time
from collections import deque
from collections.abc import Mapping
from concurrent.futures import FIRST_COMPLETED, wait
from dataclasses import dataclass, field, replace

from grokstore.errors import GrokstoreError
from grokstore.nn.faults import CaptureError, OutOfMemory
from grokstore.store.disk.transaction import work_folder
from grokstore.store.in_flight import Reporter
from grokstore.store.store import Store
from grokstore.study import Cell, Config, Protocol
from grokstore.train.execution.active_run import ActiveRun
from grokstore.train.execution.display import Display
from grokstore.train.execution.executors import Executor
from grokstore.train.execution.forecast import Forecast
from grokstore.train.execution.probe import PROBE_SECONDS, Probe
from grokstore.train.execution.recovery import recover
from grokstore.train.execution.snapshots import TrajectoryClaim
from grokstore.train.execution.stopping import Stop
from grokstore.train.planning import cost
from grokstore.train.planning.commit import commit_cells, commit_untrained
from grokstore.train.planning.edits import CodeVersions
from grokstore.train.planning.families import Families
from grokstore.train.planning.forks import commit_fork
from grokstore.train.planning.plan import Job, make_plan
from grokstore.train.trajectory.provenance import describe
from grokstore.train.trajectory.trace import extended, new_trace, next_work, resumed
from grokstore.train.trajectory.work import Progress, Setup, Work

_GRACE_SECONDS = 60.0  # how long a stop waits for slices under way
_ATTEMPTS = 3  # of one slice
_POLL_SECONDS = 0.5
_LEAST_SECONDS_TO_PROBE = 120.0  # of the time limit


@dataclass
class Scheduler:
    """Trains a queue of jobs into a store, and keeps what was trained whatever happens."""

    store: Store
    executor: Executor
    protocols: Mapping[str, tuple[Protocol, ...]]  # by trajectory: those of every group that shows it
    families: Families
    max_epochs: float
    setup: Setup
    versions: CodeVersions
    stop: Stop
    display: Display
    trained: set[str] = field(default_factory=set)  # the trajectories that have been advanced

    def __post_init__(self) -> None:
        self._queue: deque[Job] = deque()
        self._active: list[ActiveRun] = []
        self._failures: list[str] = []
        self._fatal: Exception | None = None
        self._idle_slots: set[int] = set()  # for lack of memory
        self._without_graph: set[Config] = set()
        self._forecast = Forecast(self.display, self.max_epochs)
        self._probes: dict[int, tuple[Job, Probe]] = {}  # by the slot that each has borrowed from a run

    def run(self, jobs: list[Job]) -> None:
        """Train until the jobs are done or it is time to stop."""
        self._queue.extend(jobs)
        try:
            while (self._queue or self._active) and not self._stopping:
                self._fill_slots()
                self._collect()
                self._show_in_store()
                if self._forecast.due and (self._queue or self._active):
                    active = [run.job for run in self._active]
                    self._forecast.update(active, self._queue, self.executor.processors())
            self._drain()
        finally:
            with contextlib.ExitStack() as afterwards:  # one failure must not lose the other runs
                for run in self._active:
                    afterwards.callback(self._end, run)
                self.executor.close()
        if self._fatal:
            raise self._fatal
        if self._failures:
            raise GrokstoreError("some runs failed, and the others are stored:\n" + "\n".join(self._failures))

    @property
    def _stopping(self) -> bool:
        return bool(self.stop.reason or self._fatal)

    @property
    def _sharing(self) -> float:
        """How many runs are on each core or card."""
        return max(1.0, len(self._active) / self.executor.processors())

    def _drain(self) -> None:
        """Wait for the slices under way."""
        if self._active and self.stop.signals:
            self.display.say("Stopping, and storing the runs in flight. A second Ctrl-C hurries that.")
        deadline = time.monotonic() + _GRACE_SECONDS
        while self._active and len(self.stop.signals) < 2 and time.monotonic() < deadline:
            self._collect()

    # Starting runs and slices

    def _fill_slots(self) -> None:
        slots = self.executor.capacity()
        if not slots:
            self.display.say_once("Waiting for a worker to join the scheduler.")
            return
        capacity = max(slots - len(self._idle_slots), 1)
        waiting: list[Job] = []
        while self._queue and len(self._active) < capacity and not self._stopping:
            job = self._queue.popleft()
            if self._awaits_a_fork(job):
                waiting.append(job)
            elif claim := TrajectoryClaim.take(work_folder(self.store.path), job.trajectory.id):
                self._start(claim, job.cells)
            else:
                waiting.append(job)
        self._queue.extendleft(reversed(waiting))
        if waiting and not self._active:
            self.display.say_once("Waiting for runs that another command is training into this store.")

    def _awaits_a_fork(self, job: Job) -> bool:
        """Whether a run in training is on its way to a point that this job can start from."""
        wanted = {fork for fork in job.forks if fork.epoch > job.epoch}
        return bool(wanted) and any(not wanted.isdisjoint(run.forks_ahead) for run in self._active)

    def _start(self, claim: TrajectoryClaim, cells: list[Cell]) -> None:
        """Plan these cells afresh, since another command may have trained them meanwhile."""
        with contextlib.ExitStack() as undo:
            undo.callback(claim.release)
            recover(self.store, claim, self.display)
            plan = self.versions.admitted(make_plan(self.store, cells, self.max_epochs, self.families))
            commit_untrained(self.store, plan)
            self.display.count(len(cells) - plan.cells_to_train)
            if not plan.jobs:
                return
            job, *later = plan.jobs
            self._queue.extendleft(later)
            protocols = self.protocols[job.trajectory.id]
            wanted = [*protocols, *(fork.protocol for fork in job.forks)]
            trace = resumed(job.trace, wanted) if job.trace else new_trace(job.trajectory)
            trace = self.versions.stamped(trace, job.cells)
            taken = {run.slot for run in self._active} | self._idle_slots
            slot = next(slot for slot in itertools.count() if slot not in taken)
            labels = job.cells[0].labels
            last_epoch = cost.last_epoch(job, self.max_epochs)
            may_stop = all(cell.protocol.early_stop for cell in job.cells)
            reporter = Reporter(claim.path, labels, last_epoch, may_stop_early=may_stop)
            shared = self.families.shared_protocols(job.trajectory)
            run = ActiveRun(
                claim, slot, job.trajectory, trace, job.cells, protocols, shared, job.forks, reporter
            )
            reporter.report(trace.epoch, trace.history)
            self.display.start(trace, labels, last_epoch)
            self._active.append(run)
            undo.pop_all()
        self._submit_slice(run)

    def _setup_for(self, config: Config) -> Setup:
        return replace(self.setup, graphs=config not in self._without_graph)

    def _submit_slice(self, run: ActiveRun) -> None:
        """Go on with a run, as far as its next fork. If it stands at one, that is stored first."""
        try:
            for fork in run.forks:
                if fork.epoch == run.trace.epoch:
                    commit_fork(self.store, run.trace, fork, self.families.arms(fork))
        except (GrokstoreError, OSError) as error:
            self._abort(run, GrokstoreError(f"cannot go on with {run.name}: {error}"))
            return
        last = min([self.max_epochs, *(fork.epoch for fork in run.forks_ahead)])
        seconds = min(self.executor.slice_seconds, self.stop.seconds_left)
        setup = self._setup_for(run.trajectory.config)
        work = next_work(run.trace, run.trajectory, run.protocols, run.goals, setup, last, seconds)
        self._submit(run, work)

    def _submit_probe(self, run: ActiveRun, job: Job) -> None:
        """Time a job that is still waiting, in this run's slot and between two of its slices."""
        probe = Probe.of(job, self._setup_for(job.trajectory.config))
        self._probes[run.slot] = job, probe
        self._submit(run, probe.work(PROBE_SECONDS))

    def _submit(self, run: ActiveRun, work: Work) -> None:
        try:
            run.future = self.executor.submit(run.slot, work)
        except Exception as error:
            self._abort(run, GrokstoreError(f"cannot hand work to a worker: {error}"))

    # Taking in results

    def _collect(self) -> None:
        if not self._active and self._queue:
            time.sleep(_POLL_SECONDS)
        wait([run.future for run in self._active], _POLL_SECONDS, FIRST_COMPLETED)
        for run in [run for run in self._active if run.future.done()]:
            if run.slot in self._probes:
                self._after_probe(run, *self._probes.pop(run.slot))
                continue
            try:
                progress = run.future.result()
            except OutOfMemory as error:
                self._make_room(run, str(error))
            except CaptureError as error:
                self._after_failed_capture(run, error)
            except GrokstoreError as error:  # a refusal, which every other run would meet too
                self._abort(run, error)
            except Exception as error:
                self._retry(run, str(error) or f"its work was lost ({type(error).__name__})")
            else:
                self._after_slice(run, progress)

    def _after_slice(self, run: ActiveRun, progress: Progress) -> None:
        run.trace = extended(run.trace, progress)
        run.failures = 0
        self.trained.add(run.trajectory.id)
        self._forecast.pace.record(run.trajectory, progress.timing, self._sharing)
        for notice in (*progress.notices, describe(progress.environment)):
            self.display.say_once(notice)
        self.display.update(run.trace)
        run.reporter.report(run.trace.epoch, run.trace.history)
        if not run.goals or run.trace.epoch >= self.max_epochs or self._stopping:
            self._end(run)
            return
        try:
            for stored in run.keep_progress(self.store):
                self.display.stored(stored)
        except (GrokstoreError, OSError) as error:
            self._abort(run, GrokstoreError(f"cannot save {run.name}: {error}"))
            return
        has_time = self.stop.seconds_left >= _LEAST_SECONDS_TO_PROBE
        at_fork = any(fork.epoch == run.trace.epoch for fork in run.forks)  # which other jobs wait for
        if self._forecast.to_probe and has_time and not at_fork:
            self._submit_probe(run, self._forecast.to_probe.pop())
        else:
            self._submit_slice(run)

    def _after_probe(self, run: ActiveRun, job: Job, probe: Probe) -> None:
        with contextlib.suppress(Exception):  # the job itself will meet the same failure, and report it
            self._forecast.pace.record(probe.trajectory, run.future.result().timing, self._sharing)
        self._forecast.probed(job)
        if self._stopping:
            self._end(run)
        else:
            self._submit_slice(run)

    def _show_in_store(self) -> None:
        """Store the runs in training as unfinished. Else a reader would see only those that end soonest."""
        due = [run for run in self._active if run.due_in_store]
        if not due or self._stopping:
            return
        try:
            commit_cells(self.store, [(cell, run.trace) for run in due for cell in run.cells])
        except (GrokstoreError, OSError) as error:
            self._fatal = GrokstoreError(f"cannot store {due[0].name}: {error}")
        for run in due:
            run.shown_at = time.monotonic()

    # Failures

    def _make_room(self, run: ActiveRun, cause: str) -> None:
        """Store the run and put it back in the queue, and go on with one fewer at once."""
        if len(self._active) == 1:
            self._idle_slots.clear()  # it does not fit alone, which says nothing about the other runs
            self._retry(run, f"{cause}, even for this run alone")
            return
        self._idle_slots.add(run.slot)
        self._end(run)
        self._queue.appendleft(run.job)
        self.display.say_once(f"{cause}. Going on with fewer runs at once; nothing is lost.")

    def _after_failed_capture(self, run: ActiveRun, error: CaptureError) -> None:
        """Try a run again after its CUDA graph failed: with fewer runs at once, or else without a graph."""
        if error.out_of_memory:
            self._make_room(run, f"{self.setup.device} is out of memory")
            return
        self._without_graph.add(run.trajectory.config)
        self.display.say_once(f"Training without a CUDA graph, which is slower: {error}.")
        self._retry(run, "its worker was replaced")

    def _retry(self, run: ActiveRun, cause: str) -> None:
        run.failures += 1
        if run.failures == _ATTEMPTS:
            self._failures.append(f"{run.name}: {cause}")
        if run.failures == _ATTEMPTS or self._stopping:
            self._end(run)
        else:
            self.display.say(f"{run.name}: {cause}; going on from epoch {run.trace.epoch:,}")
            self._submit_slice(run)

    def _abort(self, run: ActiveRun, error: GrokstoreError) -> None:
        """Stop the whole command, for the first such error."""
        self._fatal = self._fatal or error
        self._end(run)

    def _end(self, run: ActiveRun) -> None:
        """Store a run as far as it has got, and free its slot and its claim."""
        self._active.remove(run)
        self._probes.pop(run.slot, None)
        try:
            for stored in run.store(None if self.stop.at_once else self.store):
                self.display.stored(stored)
        except GrokstoreError as error:
            self._fatal = self._fatal or error
        finally:
            run.claim.release()
            self.display.end(run.trace)
