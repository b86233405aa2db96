"""Refuse, before any run starts, what would fail once it does."""

import contextlib
from collections.abc import Sequence
from functools import partial

from grokstore.errors import GrokstoreError
from grokstore.store.names import check_metric_names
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
        require_support(config, device)
        choose(engine, config, depth, device)


def try_out(jobs: Sequence[Job], sources: Sources, on_cpu: local.LocalExecutor | None) -> None:
    """Try each model that has the user's own code, in a worker of `on_cpu` or else in one of its own."""
    distinct = {
        (cell.config, cell.labels.depth, cell.protocol.metrics): cell
        for job in jobs
        for cell in job.cells
        if cell.own_code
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
