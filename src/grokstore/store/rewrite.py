"""Writing part of a store into a new file: dropping cells, and the slim copy."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import h5py

from grokstore.errors import StoreError
from grokstore.runs import Arrays
from grokstore.store.disk import superblock, transaction
from grokstore.store.schema.damage import DamageError
from grokstore.store.schema.documents import name_key, token_table, trace_key
from grokstore.store.schema.record_table import Document, RecordTable
from grokstore.store.schema.session import Session, initialise, is_open, reading
from grokstore.store.selection import select
from grokstore.store.verify import Checker


def drop(path: Path, selection: Mapping[str, Any], *, damaged: bool) -> list[str]:
    """Replace the store by one without the selected runs, and give their ids."""
    if is_open(path):
        raise StoreError("drop replaces the whole file, so it cannot be part of a transaction.")
    with transaction.rewriting(path) as (old_file, new_file):
        old = Session(old_file, path)
        initialise(new_file)
        new = Session(new_file, path, writable=True)
        checker = Checker()

        def sound(table: RecordTable) -> dict[int, Document]:
            try:
                rows = range(len(table.keys))
            except DamageError as error:
                if table is old.runs:
                    raise superblock.damaged(path, error.problem) from error
                if not damaged:
                    raise
                return {}
            kept = [row for row in rows if not (damaged and checker.check(old, table, row))]
            return dict(zip(kept, table.documents(kept), strict=True)) if kept else {}

        runs = sound(old.runs)
        rows = list(runs)
        groups = {run["group"] for run in runs.values()}
        trajectories = {run["trajectory_id"] for run in runs.values()}
        if any(value is not None for value in selection.values()):
            named = [{**run, "run_id": old.runs.key(row)} for row, run in runs.items()]
            for position in select(named, selection):
                del runs[rows[position]]
        for row, run in runs.items():
            new.put_run(run, old.runs.histories([row], [run])[0], old.pool.read)
        used = {run["trajectory_id"] for run in runs.values()}
        for row, trace in sound(old.traces).items():
            if trace["trajectory_id"] in used:
                (history,) = old.traces.histories([row], [trace])
                new.put(new.traces, trace_key(trace), trace, history, old.pool.read)
        emptied = groups - {run["group"] for run in runs.values()}
        _put_groups(new, (group for group in sound(old.groups).values() if group["group"] not in emptied))
        dropped = [old.runs.key(row) for row in range(len(old.runs.keys)) if row not in runs]
    for trajectory_id, snapshot in transaction.snapshots(path).items():
        if trajectory_id in trajectories - used:  # or the next `train` would bring the run back
            snapshot.unlink(missing_ok=True)
    return dropped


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
            runs = old.runs.documents()
            _put_slim(old, new, select(runs, {}), runs, tables)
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


def _put_slim(
    old: Session, new: Session, rows: Sequence[int], runs: Sequence[Document], tables: Collection[str]
) -> None:
    holders: dict[str, Document] = {}  # from the hash of a token table to its checkpoint's entry

    def load(digest: str) -> Arrays:
        holder = holders[digest]["sha256"]
        name = token_table(holders[digest]).name
        table = old.pool.read_part(holder, name, digest)
        if table is None:
            raise DamageError(old.path, f"weights {holder[:16]} are missing")
        return {name: table}

    chosen = [runs[row] for row in rows]
    for run, history in zip(chosen, old.runs.histories(rows, chosen), strict=True):
        checkpoints = {}
        for epoch, entry in run["checkpoints"].items():
            wanted = run["group"] in tables and entry["kept"] != "nothing" and entry["tokens_sha256"]
            checkpoints[epoch] = {**entry, "kept": "tokens" if wanted else "nothing"}
            if wanted:
                holders[entry["tokens_sha256"]] = entry
        new.put_run({**run, "checkpoints": checkpoints}, history, load)


def _put_groups(session: Session, groups: Iterable[Document]) -> None:
    for group in groups:
        session.groups.put(name_key(group["group"]), group)
