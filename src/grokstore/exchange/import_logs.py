"""Logs into a store, with an account of how each was read."""

import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

import numpy as np

from grokstore.errors import StoreError
from grokstore.exchange.importing import doubts, horizons
from grokstore.exchange.importing.finding import read_all
from grokstore.exchange.importing.horizons import Horizon
from grokstore.exchange.importing.labelling import Candidate, label
from grokstore.exchange.importing.seeds import assign_labels
from grokstore.exchange.importing.stored_group import StoredGroup
from grokstore.exchange.logs import LogError, ReadingFlags, Scale
from grokstore.runs import Run
from grokstore.store.add_history import MAX_EPOCH, outside_run, to_store
from grokstore.store.names import checked_params
from grokstore.store.store import Store
from grokstore.study import Labels, paper
from grokstore.text import counted, printable

PathName = str | os.PathLike[str]


@dataclass(frozen=True, repr=False)
class Imported:
    """One run of an import. Printing it shows how its log was read."""

    run_id: str
    changed: bool
    """False if the store already had all of it."""
    account: str

    def __repr__(self) -> str:
        return self.account


def import_logs(
    store: Store | PathName,
    paths: PathName | Iterable[PathName],
    *,
    group: str,
    config: str | None = None,
    seed: int | Sequence[int] = (),
    partition: int | None = None,
    depth: int | None = None,
    horizon: int | None = None,
    pattern: str | None = None,
    scale: Scale | None = None,
    column: Mapping[str, str] | None = None,
    columns: str | Sequence[str] = (),
    every: int | None = None,
    resumed: bool = False,
    unsorted: bool = False,
    allow_copies: bool = False,
    allow_sample: bool = False,
    skip_damaged: bool = False,
    study: PathName | None = None,
    dry_run: bool = False,
) -> list[Imported]:
    """Add the runs of some logs in one commit, as `grokstore import` does. If one is refused, none is added.

    Args:
        store: A store that is open for writing, or its path. It is created if it is absent.
        paths: Files or folders.
        group: A group of a study, or a name of your own.
        config: The label of all these runs. Without it, each run's name becomes its config.
        seed: One for each run, or one to count up from. The default is what the log states, or a free one.
        partition: The default is what the log states, the group's first, or 42.
        depth: The default is the group's first, or 1.
        horizon: The step that the runs were meant to reach. The default is the group's longest log.
        pattern: Takes labels and params from each path, as in "{config}/alpha_{alpha}_seed_{seed}.csv".
        scale: "fraction" or "percent", where the accuracies leave it open.
        column: The log's name for "step", "run" or a metric, as in {"test_acc": "score"}. "" leaves one out.
        columns: The header of a log that has none.
        every: The steps between evaluations, for a log without steps.
        resumed: Where steps repeat with other values, keep the later rows.
        unsorted: Sort rows that are out of order by their steps.
        allow_copies: Count logs with exactly the same values as separate runs.
        allow_sample: Import a Weights & Biases history that looks like a sample.
        skip_damaged: Pass over damaged records in TensorBoard's files.
        study: A study file that defines the group.
        dry_run: Only say how each log would be read.

    Returns:
        An entry for each run, with its `run_id`, whether it `changed` the store, and an `account`.

    Examples:
        >>> np.savez("seed3.npz", step=[0, 100], val_acc=[0.01, 0.97])
        >>> _ = grokstore.import_logs("mine.h5", "seed3.npz", group="mine", config="adamw")
        >>> grokstore.open("mine.h5").runs().seed.tolist()
        [3]
    """
    _check_options(horizon, every, scale)
    if isinstance(columns, str):
        columns = columns.split(",") if columns else ()
    reading = ReadingFlags(
        named=column or {},
        scale=scale,
        header=[name.strip() for name in columns],
        every=every,
        resumed=resumed,
        unsorted=unsorted,
        allow_sample=allow_sample,
        skip_damaged=skip_damaged,
    )
    if isinstance(paths, str | os.PathLike):
        paths = [paths]
    found, remarks = read_all([Path(path).expanduser() for path in paths], reading, pattern)
    candidates = label(found, config, reading)
    doubts.require_one_scale([candidate.log for candidate in candidates])

    if isinstance(store, Store) and not dry_run:
        store.records.require_writable()
    path = store.path if isinstance(store, Store) else Path(store).expanduser()
    stored = StoredGroup.read(path, group, Path(study) if study else None)
    seeds = [seed] if isinstance(seed, int | np.integer) else list(seed)
    assigned = assign_labels(candidates, stored, seeds, partition, depth)
    by_labels = {labels: candidate for (labels, _), candidate in zip(assigned, candidates, strict=True)}
    doubts.check_copies(by_labels, stored, allowed=allow_copies)
    of_group = horizons.group_horizon(horizon, {k: run.log for k, run in by_labels.items()}, stored)
    planned = {cell.labels for cell in stored.planned.cells()} if stored.planned else None
    entries = []
    for labels, seed_origin in assigned:
        candidate = by_labels[labels]
        if planned is not None and labels not in planned:
            candidate.notes.append("the group's study has no cell with this seed, partition and depth")
        own = horizons.own_horizon(labels, candidate.log, of_group, stored)
        entries.append(_Entry(candidate, _run(candidate, labels, own, stored), seed_origin, own))
    restated = [run for run in horizons.restated(stored, of_group) if run.labels not in by_labels]
    if restated:
        remarks.append(
            f"The group's horizon is now {of_group.step:,}, which changes the status of "
            f"{counted(len(restated), 'stored run')} from complete to stopped or unfinished."
        )

    if dry_run:
        results = [_add(entry, stored.store, dry_run=True) for entry in entries]
    else:
        results = _commit(Store(path, "a"), entries, restated, stored if study else None)
    account = "\n".join([results[-1].account, *map(printable, remarks)])
    return [*results[:-1], replace(results[-1], account=account)]


def _check_options(horizon: int | None, every: int | None, scale: Scale | None) -> None:
    for flag, value in (("horizon", horizon), ("every", every)):
        if value is not None and not (isinstance(value, int | np.integer) and 1 <= value <= MAX_EPOCH):
            raise LogError(f"--{flag} must be a whole number from 1 to {MAX_EPOCH:,}, not {value}.")
    if scale not in (None, "fraction", "percent"):
        raise LogError(f'scale may be "fraction" or "percent", not {scale!r}.')


class _Entry(NamedTuple):
    """A run that is ready for the store, with what its account needs."""

    candidate: Candidate
    run: Run
    seed_origin: str
    horizon: Horizon


def _run(candidate: Candidate, labels: Labels, horizon: Horizon, group: StoredGroup) -> Run:
    log = candidate.log
    if horizon.step == 0:
        raise LogError(f"{log.path} has only step 0, which cannot be its horizon. Pass --horizon.")
    if log.history.epochs[0] > horizon.step:
        raise LogError(
            f"{log.path} has no evaluation up to the horizon of {horizon.step:,}. Raise --horizon."
        )
    if horizons.length(log) > horizon.step:
        candidate.notes.append("the steps past the horizon are stored too")
    provenance = {
        "source": {"name": printable(candidate.file_name), "sha256": log.sha256},
        "read_as": {"columns": log.columns, "scales": log.scales},
        **({"summary": dict(log.summary)} if log.summary else {}),
    }
    # A run without a stated horizon keeps its own length. A store shows its group's longest.
    run = outside_run(
        labels,
        group.with_stored_digits(labels, log.history),
        horizons.length(log) if horizon.inferred else horizon.step,
        horizons.status(log.history, log.last_step, horizon.step, group.threshold),
        checked_params(candidate.params, labels, horizon.step),
        provenance,
        diverged_at=log.diverged_at,
    )
    return replace(run, horizon_inferred=horizon.inferred)


def _commit(
    store: Store, entries: Sequence[_Entry], restated: Sequence[Run], from_study: StoredGroup | None
) -> list[Imported]:
    with store.transaction():
        if from_study and from_study.planned and from_study.planned != paper().groups.get(from_study.name):
            store.records.put_groups({from_study.name: from_study.planned.model_dump_json()})
        for run in restated:
            if store.records.get_run(run.labels.run_id).trajectory_id == run.trajectory_id:  # not grown since
                store.records.put_run(run)
        return [_add(entry, store, dry_run=False) for entry in entries]


def _add(entry: _Entry, store: Store | None, *, dry_run: bool) -> Imported:
    run_id = entry.run.labels.run_id
    if store is None:
        return Imported(run_id, True, _account(entry, entry.run, "would be imported as"))
    try:
        new = to_store(store.records, entry.run, keep_horizon=False)
        if new is None:
            return Imported(
                run_id, False, _account(entry, store.records.get_run(run_id), "already stored as")
            )
        if not dry_run:
            store.records.put_run(new)
    except StoreError as error:
        raise LogError(f"{entry.candidate.log.path}: {error} Nothing was imported.") from error
    return Imported(run_id, True, _account(entry, new, "would be imported as" if dry_run else "imported as"))


def _account(entry: _Entry, run: Run, verb: str) -> str:
    log = entry.candidate.log
    epochs = run.history.epochs
    columns = (
        f"{role} = {name!r}" + (f" ({log.scales[role]})" if role in log.scales else "")
        for role, name in log.columns.items()
    )
    lines = [
        f"{log.path}: {verb} {run.labels}",
        f"  run_id   {run.labels.run_id} (seed {entry.seed_origin})",
        f"  columns  {', '.join(columns)}",
        f"  steps    {len(epochs):,}, from {epochs[0]:,} to {epochs[-1]:,}",
        f"  horizon  {entry.horizon.step:,} ({entry.horizon.origin}); the run is {run.status}",
        *(f"  note     {note}" for note in [*log.notes, *entry.candidate.notes]),
    ]
    return "\n".join(map(printable, lines))
