"""The steps of one `train` command: check, plan, and then estimate or train."""

import contextlib
import math
from collections.abc import Iterator
from pathlib import Path

import grokstore
from grokstore.store.label_conflicts import refuse_conflicts
from grokstore.store.overview import unstored
from grokstore.store.store import Store
from grokstore.text import counted
from grokstore.train import preflight
from grokstore.train.execution import forecast
from grokstore.train.execution.display import Display
from grokstore.train.execution.executors import Executor, cluster, local
from grokstore.train.execution.recovery import recover_all
from grokstore.train.execution.scheduler import Scheduler
from grokstore.train.execution.stopping import Stop
from grokstore.train.options import Options, check_max_epochs
from grokstore.train.outcome import Outcome, describe_estimate, describe_plan
from grokstore.train.planning import cost
from grokstore.train.planning.commit import commit_untrained
from grokstore.train.planning.edits import CodeVersions
from grokstore.train.planning.families import Families
from grokstore.train.planning.plan import Job, Plan, make_plan
from grokstore.train.selection import Selection
from grokstore.train.trajectory.work import Setup


class Command:
    """A request to train that has been checked against its store. Making one writes nothing."""

    def __init__(self, path: Path, store: Store | None, selection: Selection, options: Options) -> None:
        self._path = path
        self._store = store
        self._selection = selection
        self._cells = selection.cells
        self._options = options
        if options.max_epochs is not None:
            check_max_epochs(options.max_epochs, self._cells)
        self._devices = options.devices()
        sources = selection.sources()
        self._setup = Setup(options.engine, self._devices[0], sources)
        self._versions = CodeVersions(sources, options.harmless_edit)
        self._families = Families(selection.known_cells())
        preflight.check_param_names(self._cells)
        self._plan = self._checked_plan(store)
        self._jobs = [] if options.reuse_only else self._plan.jobs
        if self._jobs:
            preflight.check_engine_and_device(self._jobs, options.engine, self._devices[0])

    def dry_run(self) -> Outcome:
        lines = [describe_plan(self._plan, self._options)]
        if self._jobs and self._options.scheduler is None:
            with self._executor() as executor:
                jobs = self._in_order(self._plan)
                estimate = forecast.estimate_ahead(executor, jobs, self._options.epoch_limit, self._setup)
                lines.append(describe_estimate(estimate, min(executor.capacity(), len(jobs))))
        else:  # a cluster cannot be timed from here
            preflight.try_out(self._jobs, self._setup.sources, None)
        if notice := unstored(self._path):
            lines.append(f"{notice} The figures above leave it out.")
        return Outcome(len(self._cells), self._count_done(self._store), 0, None, "\n".join(lines))

    def run(self, stop: Stop, display: Display) -> Outcome:
        trained = 0
        with self._executor() if self._jobs else contextlib.nullcontext() as executor:
            store = grokstore.open(self._path, "a")
            if executor:
                with store.transaction():  # a store that cannot be written is refused before any training
                    pass
            recover_all(store, display)
            plan = self._checked_plan(store)  # again, since the store may have gained runs meanwhile
            store.records.put_groups(self._selection.to_remember(store))
            self._versions.record_vouching(store)
            commit_untrained(store, plan)
            display.say(describe_plan(plan, self._options))
            if executor:
                trained = self._train(store, executor, plan, stop, display)
        return self._outcome(store, trained, stop)

    def _checked_plan(self, store: Store | None) -> Plan:
        """Plan the cells, unless their labels or their code mean something else in the store."""
        index = store.records.index() if store else {}
        # The store will remember these groups whole, so its runs outside the selection must fit them too.
        groups = [self._selection.groups[name] for name in self._selection.asked] if index else []
        stored = [cell for group in groups for cell in group.cells() if cell.labels.run_id in index]
        refuse_conflicts([*stored, *self._cells], index)
        if store:
            self._versions.check_store(store, self._cells)
        plan = make_plan(store, self._cells, self._options.epoch_limit, self._families)
        return self._versions.admitted(plan)

    @contextlib.contextmanager
    def _executor(self) -> Iterator[Executor]:
        """The workers, once the jobs have passed their trial."""
        options = self._options
        executor: Executor
        on_cpu = None
        if options.scheduler is not None:
            executor = cluster.DaskExecutor(options.scheduler, options.jobs)
        elif self._devices == ["cpu"]:
            executor = on_cpu = local.LocalExecutor(options.jobs, self._devices)
        else:
            executor = local.LocalExecutor(options.jobs, self._devices)
        with contextlib.closing(executor):
            preflight.try_out(self._jobs, self._setup.sources, on_cpu)
            executor.fit(job.trajectory for job in self._jobs)
            yield executor

    def _in_order(self, plan: Plan) -> list[Job]:
        return cost.ordered(plan.jobs, self._cells, self._options.epoch_limit)

    def _train(self, store: Store, executor: Executor, plan: Plan, stop: Stop, display: Display) -> int:
        """Returns the number of trajectories that were advanced."""
        scheduler = Scheduler(
            store=store,
            executor=executor,
            protocols=self._selection.protocols(),
            families=self._families,
            max_epochs=self._options.epoch_limit,
            setup=self._setup,
            versions=self._versions,
            stop=stop,
            display=display,
        )
        display.expect(plan.cells_to_train)
        try:
            with stop.listening(), display:
                scheduler.run(self._in_order(plan))
        except KeyboardInterrupt:
            display.say(unstored(self._path))
            raise
        return len(scheduler.trained)

    def _count_done(self, store: Store | None) -> int:
        index = store.records.index() if store else {}
        stored = [cell for cell in self._cells if cell.labels.run_id in index]
        return sum(index[cell.labels.run_id].satisfies(cell.protocol) for cell in stored)

    def _outcome(self, store: Store, trained: int, stop: Stop) -> Outcome:
        runs = len(self._cells)
        done = self._count_done(store)
        limit = self._options.epoch_limit
        stopped_by = stop.reason if done < runs or stop.signals else None
        message = f"{done:,} of {counted(runs, 'run')} finished in {self._path}."
        if stopped_by:
            message += (
                f" Stopped by {'' if stop.signals else 'the '}{stopped_by}; the same command continues."
            )
        elif done < runs and limit < math.inf:
            message += (
                f" Unfinished runs wait at epoch {limit:,} or later; without --max-epochs they continue."
            )
        return Outcome(runs, done, trained, stopped_by, message)
