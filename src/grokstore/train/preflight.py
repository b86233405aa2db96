"""Check the user's own code before any training: that it is there, is unchanged, and works."""

import contextlib
import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

from grokstore.errors import GrokstoreError
from grokstore.runs import METRICS, Origin
from grokstore.store.names import check_metric_names
from grokstore.store.store import Store
from grokstore.study import Cell, Trajectory, own_code
from grokstore.study.own_code import Sources
from grokstore.train.planning.plan import Job


def sources_of(
    names: Iterable[str], study: str | os.PathLike[str] | None, data_files: Mapping[str, str] | None = None
) -> Sources:
    folder = None if study is None else str(Path(study).expanduser().resolve().parent)
    return replace(own_code.find_sources(names, folder), data_files=data_files or {})


def changed_modules(then: object, sources: Sources) -> list[str]:
    """The modules whose source is not what a manifest's `modules` says."""
    hashes = then if isinstance(then, dict) else {}
    return [module for module, digest in hashes.items() if sources.hashes.get(module, digest) != digest]


def require_unchanged(job: Job, sources: Sources) -> None:
    for segment in job.trace.provenance["segments"] if job.trace else ():
        for module in changed_modules(segment.get("modules"), sources.only(_names(job.cells))):
            raise GrokstoreError(
                f"{job.cells[0].labels} was started with another version of the module {module!r}, and is "
                "not continued under changed code. Restore that version, drop the run, or use another store."
            )


def notices(store: Store, cells: Sequence[Cell], sources: Sources) -> list[str]:
    """New runs would stand beside ones that other code made. An edit elsewhere in the file is harmless."""
    labels = {cell.labels.config for cell in cells if cell.own_code}
    index = store.records.index() if labels else {}
    one_each = {run.labels.config: key for key, run in index.items() if run.origin == Origin.TRAINED}
    return [
        f"The module {module!r} has changed since runs of {label} were stored. If that changes what it "
        "computes, give the new runs another name for it."
        for label in sorted(labels & one_each.keys())
        for module in changed_modules(store.manifest(one_each[label]).get("modules"), sources)
    ]


def try_out(jobs: Sequence[Job], sources: Sources) -> None:
    """Make one update and one evaluation of each model with such code, in a worker on the CPU."""
    from grokstore.train.execution.executors import LocalExecutor, WorkerLost  # loads torch

    kinds = {
        (cell.config, cell.labels.depth, cell.protocol.metrics): cell
        for job in jobs
        for cell in job.cells
        if cell.own_code
    }
    with contextlib.closing(LocalExecutor(1, ["cpu"])) as executor:
        for cell in kinds.values():
            try:
                (names,) = executor.each(partial(_try, cell.trajectory, cell.protocol.metrics, sources), 1)
                check_metric_names(names)
            except (GrokstoreError, WorkerLost, RuntimeError) as error:
                raise GrokstoreError(f"{cell.labels.config} cannot be trained: {error}") from None


def _names(cells: Iterable[Cell]) -> list[str]:
    return [name for cell in cells for name in cell.own_code]


def _try(trajectory: Trajectory, metrics: Sequence[str], sources: Sources, device: str) -> list[str]:
    from grokstore.train.trajectory import loop

    own_code.adopt(sources)
    with contextlib.closing(loop.new_learner(trajectory, "plain", device)) as learner:
        learner.step()
        loop.measure(learner, learner.state())
        names = [name for metric in metrics for name in learner.measure(metric)]
    if twice := [name for name in names if names.count(name) + (name in METRICS) > 1]:
        raise GrokstoreError(f"two metrics are called {twice[0]!r}. Rename yours.")
    return names
