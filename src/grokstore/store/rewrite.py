"""Writing part of a store into a new file: dropping cells, and the slim copy."""

from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import h5py

from grokstore.errors import StoreError
from grokstore.runs import Arrays
from grokstore.store.disk import superblock, transaction
from grokstore.store.schema.checkpoints import token_table
from grokstore.store.schema.damage import DamageError
from grokstore.store.schema.documents import labels_of, name_key
from grokstore.store.schema.record_table import Document, RecordTable
from grokstore.store.schema.session import Session, initialise, is_open, reading
from grokstore.store.selection import select
from grokstore.store.verify import Checker


@dataclass(frozen=True)
class Unwanted:
    """What a drop removes. A selection of None is no record, and an empty one is all."""

    runs: Mapping[str, Any] | None = None
    attempts: Mapping[str, Any] | None = None
    damaged: bool = False


def drop(path: Path, unwanted: Unwanted) -> list[str]:
    """Replace the store by one without some runs and attempts, and give their ids."""
    if is_open(path):
        raise StoreError("drop replaces the whole file, so it cannot be part of a transaction.")
    with transaction.rewriting(path) as (old_file, new_file):
        old = Session(old_file, path)
        initialise(new_file)
        new = Session(new_file, path, writable=True)
        checker = Checker() if unwanted.damaged else None
        sound = {table: _sound_records(old, table, checker) for table in old.tables.values()}

        runs = _unselected(old.runs, sound[old.runs], unwanted.runs)
        for row, run in runs.items():
            (rest,) = old.runs.rests([row], [run])
            new.put_run(run, rest, old.pool.read)
        attempts = _unselected(old.attempts, sound[old.attempts], unwanted.attempts)
        _copy(old, new, "attempts", attempts)
        used = {run["trajectory_id"] for run in runs.values()}
        traces = {row: trace for row, trace in sound[old.traces].items() if trace["trajectory_id"] in used}
        _copy(old, new, "traces", traces)
        cells = {labels_of(run) for run in (*runs.values(), *attempts.values())}
        measures = {row: found for row, found in sound[old.measures].items() if labels_of(found) in cells}
        _copy(old, new, "measures", measures)
        gone = [run for row, run in sound[old.runs].items() if row not in runs]
        emptied = {run["group"] for run in gone} - {run["group"] for run in runs.values()}
        _put_groups(new, (group for group in sound[old.groups].values() if group["group"] not in emptied))

        dropped = [old.runs.key(row) for row in range(len(old.runs.keys)) if row not in runs]
        dropped += [old.attempts.key(row) for row in sound[old.attempts] if row not in attempts]
    unused = {run["trajectory_id"] for run in gone} - used
    for trajectory_id, snapshot in transaction.snapshots(path).items():
        if trajectory_id in unused:  # or the next `train` would bring the run back
            snapshot.unlink(missing_ok=True)
    return dropped


def _sound_records(session: Session, table: RecordTable, checker: Checker | None) -> dict[int, Document]:
    """The documents by row. Damaged records are left out with a checker, and an error without one."""
    if table is session.configs:
        return {}  # the new file gets them from its runs
    try:
        rows = range(len(table.keys))
    except DamageError as error:
        if table is session.runs:
            raise superblock.damaged(session.path, error.problem) from error
        if checker is None:
            raise
        return {}
    kept = [row for row in rows if not (checker and checker.check(session, table, row))]
    return dict(zip(kept, table.documents(kept), strict=True))


def _unselected(
    table: RecordTable, records: Mapping[int, Document], selection: Mapping[str, Any] | None
) -> dict[int, Document]:
    if selection is None:
        return dict(records)
    rows = list(records)
    named = [
        {**run, "run_id": labels_of(run).run_id, "attempt_id": table.key(row)} for row, run in records.items()
    ]
    kind = table.name.removesuffix("s")
    selected = {rows[position] for position in select(named, selection, kind)}
    return {row: run for row, run in records.items() if row not in selected}


def _copy(old: Session, new: Session, name: str, records: Mapping[int, Document]) -> None:
    """Copy records of the named table under the keys that they have."""
    table = old.tables[name]
    for row, document in records.items():
        (rest,) = table.rests([row], [document])
        new.put(new.tables[name], table.key(row), document, rest, old.pool.read)


def export_slim(path: Path, target: Path, tables: Collection[str], *, overwrite: bool) -> None:
    """Write histories, manifests, and the token tables of the groups in `tables`."""
    exists = target.exists()
    if exists and target.samefile(path):
        raise StoreError(f"{target} is the store itself, whose weights would be lost. Name another file.")
    if exists and not overwrite:
        raise StoreError(f"{target} exists, and was left as it is. Name another file, or remove it first.")
    written = False

    def fill(file: h5py.File) -> None:
        nonlocal written
        initialise(file)
        new = Session(file, target, writable=True)
        with reading(path) as old:
            _put_slim(old, new, tables)
            _copy(old, new, "measures", dict(enumerate(old.measures.documents())))
            _put_groups(new, old.groups.documents())
        written = True

    if exists:
        with transaction.rewriting(target) as (old_file, new_file):
            Session(old_file, target)  # refuses anything but a store
            fill(new_file)
    else:
        with transaction.writing(target, create=fill):
            if not written:
                raise StoreError(f"{target} was created by another program meanwhile. Name another file.")


def _put_slim(old: Session, new: Session, tables: Collection[str]) -> None:
    holders: dict[str, Document] = {}  # from the hash of a token table to its checkpoint's entry

    def load(digest: str) -> Arrays:
        if digest not in holders:  # a part of a history
            return old.pool.read(digest)
        holder = holders[digest]["sha256"]
        name = token_table(holders[digest]).name
        table = old.pool.read_part(holder, name, digest)
        if table is None:
            raise DamageError(old.path, f"weights {holder[:16]} are missing")
        return {name: table}

    def slim(run: Document) -> Document:
        checkpoints = {}
        for epoch, entry in run["checkpoints"].items():
            wanted = run["group"] in tables and entry["kept"] != "nothing" and entry["tokens_sha256"]
            checkpoints[epoch] = {**entry, "kept": "tokens" if wanted else "nothing"}
            if wanted:
                holders[entry["tokens_sha256"]] = entry
        return {**run, "checkpoints": checkpoints}

    stored = old.runs.documents()
    rows = select(stored, {})  # in order of their labels
    runs = [stored[row] for row in rows]
    for run, rest in zip(runs, old.runs.rests(rows, runs), strict=True):
        new.put_run(slim(run), rest, load)
    for row, attempt in enumerate(old.attempts.documents()):
        (rest,) = old.attempts.rests([row], [attempt])
        new.put(new.attempts, old.attempts.key(row), slim(attempt), rest, load)


def _put_groups(session: Session, groups: Iterable[Document]) -> None:
    for group in groups:
        session.groups.put(name_key(group["group"]), group)
