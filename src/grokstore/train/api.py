"""`grokstore train`, as a Python call."""

import contextlib
import math
import os
from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import grokstore
from grokstore.errors import GrokstoreError
from grokstore.store.label_conflicts import refuse_conflicts
from grokstore.store.overview import unstored
from grokstore.store.store import Store
from grokstore.study import Cell, Group, Protocol, Study, known_groups, own_code, read_study, select
from grokstore.study.where import matching
from grokstore.text import counted
from grokstore.train import options, preflight
from grokstore.train.execution.display import Display, duration
from grokstore.train.execution.recovery import recover_all
from grokstore.train.execution.stopping import Stop
from grokstore.train.planning import cost
from grokstore.train.planning.commit import commit_untrained
from grokstore.train.planning.plan import Job, Plan, make_plan

if TYPE_CHECKING:
    from grokstore.train.execution.executors import Executor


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


def train(
    store: str | os.PathLike[str] = "runs.h5",
    *,
    group: str | Iterable[str] | None = None,
    all_groups: bool = False,
    study: str | os.PathLike[str] | None = None,
    config: str | Iterable[str] | None = None,
    seed: int | Iterable[int] | None = None,
    partition: int | Iterable[int] | None = None,
    depth: int | Iterable[int] | None = None,
    where: Mapping[str, Any] | None = None,
    max_epochs: int | None = None,
    time_limit: str | float | None = None,
    jobs: int | None = None,
    device: str = "cpu",
    engine: str = "auto",
    scheduler: str | None = None,
    shard: str | None = None,
    reuse_only: bool = False,
    dry_run: bool = False,
    quiet: bool = False,
) -> Outcome:
    """Train what a store lacks of some groups. The arguments are the flags of `grokstore train`.

    Ctrl-C and the time limit (seconds, or text such as "2h") store the runs in flight and return; the same
    call again continues them. Progress goes to standard error unless `quiet`.

    Args:
        store: The file to train into. It is created if it is absent.
        group: A group, or several.
        all_groups: Train every group, in place of `group`.
        study: A study file, whose groups are added to the paper's.
        config: A config label, or several.
        seed: A model seed, or several.
        partition: A partition seed, or several.
        depth: A number of layers, or several.
        where: Values of settings, as in {"weight_decay": [0.1, 1]}.
        max_epochs: Pause each run at this evaluation.
        time_limit: Stop after this long.
        jobs: The number of runs at once.
        device: "cpu", "mps", "cuda" or a list such as "cuda:0,cuda:1".
        engine: "auto", or an engine's name.
        scheduler: The address of a Dask scheduler.
        shard: "I/N", for one of N parts of like cost.
        reuse_only: Store only the runs that stored trajectories already finish.
        dry_run: Give the counts and an estimate of the time, and write nothing.
        quiet: Show no progress.

    Returns:
        How many of the selected runs are done, and why training ended.

    Examples:
        >>> outcome = grokstore.train.train(group="transfer", config="add-59", seed=42, max_epochs=1)
        >>> outcome.runs, outcome.done
        (1, 0)
    """
    stop = Stop(math.inf if time_limit is None else options.parse_duration(time_limit))
    if engine not in options.ENGINE_NAMES:
        raise GrokstoreError(f"unknown engine {engine!r}. Choose from: {', '.join(options.ENGINE_NAMES)}")
    if jobs is not None and jobs < 1:
        raise GrokstoreError(f"--jobs must be at least 1, not {jobs}")
    path = Path(os.path.expanduser(store))  # noqa: PTH111 (Path's raises on "~name")
    existing = grokstore.open(path) if path.exists() else None
    file = Study({}, {}) if study is None else read_study(study)
    from_file = file.groups
    groups = {**known_groups(existing.records.groups() if existing else {}), **from_file}
    studied = from_file or groups
    if all_groups == bool(names := _listed(group)):
        raise GrokstoreError(f"give either --group or --all. The groups are: {', '.join(studied)}")
    names = names or list(studied)
    labels = {"config": config, "seed": seed, "partition": partition, "depth": depth}
    wanted = {label: _listed(values) for label, values in labels.items() if values is not None}
    if empty := [label for label, values in wanted.items() if not values]:
        raise GrokstoreError(f"{empty[0]} is empty, which selects nothing. Leave it out to train them all.")
    cells = select(groups, names, **wanted)
    if where:
        configs = {cell.labels.config: cell.config for cell in cells}
        settings = [{**config.model_dump(), "config": label} for label, config in configs.items()]
        kept = {settings[position]["config"] for position in matching(settings, where, "selected config")}
        cells = [cell for cell in cells if cell.labels.config in kept]
    for cell in cells:
        if cell.labels.group not in from_file and cell.own_code and not reuse_only:
            raise GrokstoreError(
                f"the group {cell.labels.group!r} runs the code {cell.own_code[0]}. A store alone is not "
                "trusted to name code, so give its study file with --study."
            )
        if cell.labels.group not in from_file and cell.config.has_own_data and not reuse_only:
            raise GrokstoreError(
                f"the group {cell.labels.group!r} trains on a data file. A store does not name files, so "
                "give its study file with --study."
            )
    if shard is not None:
        cells = cost.shard(cells, *options.parse_shard(shard))
    if max_epochs is not None:
        options.check_max_epochs(max_epochs, cells)
    limit = math.inf if max_epochs is None or reuse_only else max_epochs
    index = existing.records.index() if existing else {}
    # The store is about to remember these groups whole, so its runs outside the selection must fit them too.
    stored = [cell for name in names for cell in groups[name].cells() if cell.labels.run_id in index]
    refuse_conflicts([*stored, *cells], index)
    plan = make_plan(existing, cells, limit)
    devices = _devices(device, scheduler)
    if plan.jobs and not reuse_only:
        _check_engine(engine, plan.jobs, devices[0])
    sources = preflight.sources_of(
        [] if reuse_only else (name for cell in cells for name in cell.own_code), study, file.data_files
    )
    if plan.jobs and sources.hashes:
        for job in plan.jobs:
            preflight.require_unchanged(job, sources)
        for notice in preflight.notices(existing, cells, sources) if existing else ():
            Display(quiet=False).say(notice)
        preflight.try_out(plan.jobs, sources)

    if dry_run:
        text = _summary(plan, [] if reuse_only else plan.jobs, limit)
        if plan.jobs and not reuse_only and scheduler is None:  # a cluster cannot be timed from here
            text += (
                f"\n{_forecast(cost.ordered(plan.jobs, cells, limit), limit, jobs, devices, engine, sources)}"
            )
        if notice := unstored(path):
            text += f"\n{notice} The figures above leave it out."
        return Outcome(len(cells), _count_done(existing, cells), 0, None, text)

    display, trained = Display(quiet), 0
    with contextlib.ExitStack() as stack:
        executor: Executor | None = None
        if plan.jobs and not reuse_only:
            from grokstore.train.execution.executors import DaskExecutor, LocalExecutor  # loads torch

            executor = LocalExecutor(jobs, devices) if scheduler is None else DaskExecutor(scheduler, jobs)
            stack.callback(executor.close)
            executor.fit(job.trajectory for job in plan.jobs)
        target = grokstore.open(path, "a")
        if executor:
            with target.transaction():  # a store that cannot be written is refused before any training
                pass
        recover_all(target, display)
        plan = make_plan(target, cells, limit)
        refuse_conflicts(cells, target.records.index())  # another command may have stored runs meanwhile
        remembered = {*from_file, *names}
        target.records.put_groups(_to_remember(target, {name: groups[name] for name in remembered}, names))
        commit_untrained(target, plan)
        display.say(_summary(plan, plan.jobs if executor else [], limit))
        if executor:
            from grokstore.train.execution.scheduler import Scheduler

            runner = Scheduler(
                target, executor, _protocols(groups, names), limit, engine, devices[0], stop, display, sources
            )
            runner.admit = lambda job: preflight.require_unchanged(job, sources)
            display.expect(sum(len(job.cells) for job in plan.jobs))
            try:
                with stop.listening(), display:
                    runner.run(cost.ordered(plan.jobs, cells, limit))
            except KeyboardInterrupt:
                display.say(unstored(path))
                raise
            trained = len(runner.trained)

    done = _count_done(target, cells)
    stopped_by = stop.reason if done < len(cells) or stop.signals else None
    message = f"{done:,} of {counted(len(cells), 'run')} finished in {path}."
    if stopped_by:
        message += f" Stopped by {'' if stop.signals else 'the '}{stopped_by}; the same command continues."
    elif done < len(cells) and limit < math.inf:
        message += (
            f" Unfinished runs wait at epoch {max_epochs:,} or later; without --max-epochs they continue."
        )
    return Outcome(len(cells), done, trained, stopped_by, message)


def _listed(values: object) -> list[Any]:
    if values is None:
        return []
    return list(values) if isinstance(values, Iterable) and not isinstance(values, str) else [values]


def _devices(device: str, scheduler: str | None) -> list[str]:
    if scheduler is not None and "," in device:
        raise GrokstoreError("with --scheduler, name one device, and give each worker its own card")
    if scheduler is not None or device == "cpu":  # a cluster's workers check their own devices
        return [device]
    from grokstore.nn.devices import parse_devices  # loads torch

    return parse_devices(device)


def _check_engine(engine: str, jobs: list[Job], device: str) -> None:
    """Refuse, before any run starts, an engine that cannot train them all."""
    if engine != "auto":
        from grokstore.nn.engines import choose  # loads torch

        for config, depth in dict.fromkeys((job.trajectory.config, job.trajectory.depth) for job in jobs):
            choose(engine, config, depth, device)


def _protocols(groups: Mapping[str, Group], asked: list[str]) -> dict[str, tuple[Protocol, ...]]:
    """What each trajectory records. A group's own metrics run only when that group is asked for."""
    shown: dict[str, dict[Protocol, None]] = defaultdict(dict)
    for group in groups.values():
        for cell in group.cells() if group.name in asked or not group.protocol.own_code else ():
            shown[cell.trajectory.id][cell.protocol] = None
    return {name: tuple(protocols) for name, protocols in shown.items()}


def _to_remember(store: Store, groups: Mapping[str, Group], trained: list[str]) -> dict[str, str]:
    """A group that was not trained just now has not been checked against its runs, and keeps its meaning."""
    held = {run.labels.group for run in store.records.index().values()} - set(trained)
    return {name: group.model_dump_json() for name, group in sorted(groups.items()) if name not in held}


def _count_done(store: Store | None, cells: list[Cell]) -> int:
    index = store.records.index() if store else {}
    return sum(run.done(cell.protocol.horizon) for cell in cells if (run := index.get(cell.labels.run_id)))


def _summary(plan: Plan, jobs: list[Job], limit: float) -> str:
    to_train = sum(len(job.cells) for job in jobs)
    counts = {
        "already stored": len(plan.done),
        "imported and left as they are": len(plan.imported),
        "taken from stored trajectories": len(plan.covered) + len(plan.outlived),
        "left untrained": sum(len(job.cells) for job in plan.jobs) - to_train,
    }
    total = sum(counts.values()) + to_train
    parts = [f"{number:,} {what}" for what, number in counts.items() if number] + [f"{to_train:,} to train"]
    lines = [f"{counted(total, 'run')} selected: {', '.join(parts)}."]
    if jobs:
        epochs = sum(int(cost.most_epochs(job, limit)) for job in jobs)
        lines.append(f"That is {counted(len(jobs), 'trajectory')} and at most {counted(epochs, 'epoch')}.")
    return "\n".join(lines)


def _forecast(
    jobs: list[Job],
    limit: float,
    at_once: int | None,
    devices: list[str],
    engine: str,
    sources: own_code.Sources,
) -> str:
    from grokstore.train.execution.executors import LocalExecutor  # loads torch
    from grokstore.train.execution.speed import estimate_seconds

    with contextlib.closing(LocalExecutor(at_once, devices)) as executor:
        executor.fit(job.trajectory for job in jobs)
        if sources.hashes or sources.data_files:
            executor.each(partial(_adopt, sources), min(executor.capacity(), len(jobs)))
        likely, longest = map(duration, estimate_seconds(executor, jobs, limit, engine))
    text = f"Estimated time here with {counted(min(executor.capacity(), len(jobs)), 'job')}: about {likely}"
    if likely != longest:
        text += f" if runs cross when the paper's did, and {longest} if none stops early"
    return f"{text}."


def _adopt(sources: own_code.Sources, device: str) -> None:
    own_code.adopt(sources)
