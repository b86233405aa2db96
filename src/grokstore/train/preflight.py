"""Refuse, before any run starts, what would fail once it does."""

import contextlib
from collections.abc import Sequence
from functools import partial

from grokstore.errors import GrokstoreError
from grokstore.store.names import check_metric_names, check_names_of_params
from grokstore.study import Cell
from grokstore.study.own_code import Sources
from grokstore.train.execution.executors import local, tasks
from grokstore.train.planning.plan import Job


def check_engine_and_device(jobs: Sequence[Job], engine: str, device: str) -> None:
    """Refuse an engine or a device that cannot train all of these jobs."""
    if engine == "auto" and device == "cpu":
        return
    from grokstore.nn.devices import require_support  # loads torch
    from grokstore.nn.engines import choose

    for config, depth in dict.fromkeys((job.trajectory.config, job.trajectory.depth) for job in jobs):
        for part in [*map(config.at, config.branch_epochs), config]:
            require_support(part, device)
            choose(engine, part, depth, device)


def check_param_names(cells: Sequence[Cell]) -> None:
    """Refuse a param that the cube could not show under its name."""
    for cell in {cell.labels.config: cell for cell in cells if cell.config.params}.values():
        check_names_of_params(cell.config.params)


def try_out(jobs: Sequence[Job], sources: Sources, on_cpu: local.LocalExecutor | None) -> None:
    """Try each run with patterns, a parent or the user's code, in a worker of `on_cpu` or a new one."""
    distinct = {
        (cell.config, cell.labels.depth, cell.protocol.metrics): cell
        for job in jobs
        for cell in job.cells
        if cell.own_code or cell.config.freeze or cell.config.parent
    }
    if not distinct:
        return
    with contextlib.ExitStack() as stack:
        executor = on_cpu or stack.enter_context(contextlib.closing(local.LocalExecutor(1, ["cpu"])))
        for cell in distinct.values():
            trial = partial(tasks.try_out, cell.trajectory, cell.protocol.metrics, sources)
            try:
                (names,) = executor.in_each_slot(trial, 1)
                check_metric_names(names)
            except GrokstoreError as error:
                raise GrokstoreError(f"{cell.labels.config} cannot be trained: {error}") from None
