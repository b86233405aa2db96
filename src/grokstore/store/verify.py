"""Recomputing every hash in a store."""

import json
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from grokstore.store.schema.checkpoints import held_arrays
from grokstore.store.schema.damage import DamageError
from grokstore.store.schema.documents import labels_of, part_hashes
from grokstore.store.schema.record_table import Document, RecordTable
from grokstore.store.schema.session import Session, reading

OnProgress = Callable[[int, int], None]
"""Told how many records have been checked, and how many there are."""

BATCH = 32  # records checked under one lock, so that a long check does not hold up training


@dataclass(frozen=True)
class Damage:
    """One part of a store that is unreadable or differs from its hash."""

    subject: str  # a record, such as a run or a trace, or a whole table
    part: str
    problem: str
    run_id: str | None = None

    def __str__(self) -> str:
        return f"{self.subject}: {self.part}: {self.problem}"


def verify(path: Path, progress: OnProgress | None = None) -> list[Damage]:
    damage = []
    keys = {}
    with reading(path) as session:
        for name, table in session.tables.items():
            try:
                keys[name] = table.keys
                table.check_layout()
            except DamageError as error:
                damage.append(Damage(f"/{name}", "table", error.problem))
        try:
            session.pool.check_spares()
        except DamageError as error:
            damage.append(Damage("/spare", "free space", error.problem))
    checker = Checker()
    done = 0
    total = sum(map(len, keys.values()))
    for name, listed in keys.items():
        for start in range(0, len(listed), BATCH):
            rows = range(start, min(start + BATCH, len(listed)))
            with reading(path) as session:
                table = session.tables[name]
                renumbered = not np.array_equal(table.keys[: len(listed)], listed)  # by a drop meanwhile
                if not renumbered:
                    damage += [found for row in rows for found in checker.check(session, table, row)]
            if renumbered:
                return verify(path, progress)
            done += len(rows)
            if progress:
                progress(done, total)
    return damage


class Checker:
    """Checks records, and reads weights that several share only once."""

    def __init__(self) -> None:
        self._arrays: dict[str, str] = {}

    def check(self, session: Session, table: RecordTable, row: int) -> list[Damage]:
        key = table.key(row)
        try:
            ((text, intact),) = table.texts([row])
        except DamageError as error:
            problems = [("record", error.problem)]
            document = None
        else:
            document = _parsed(text)
            if document is None or not intact:
                problems = [(part, "differs from its hash") for part in _changed_parts(table, key, document)]
            else:
                problems = list(self._contents(session, table, row, document))
        run_id = key if table is session.runs else None
        return [Damage(_subject(table, key, document), *problem, run_id) for problem in problems]

    def _contents(
        self, session: Session, table: RecordTable, row: int, document: Document
    ) -> Iterator[tuple[str, str]]:
        if table in (session.configs, session.groups):
            return
        if table in (session.runs, session.attempts):
            yield from ((part, "differs from its hash") for part in _wrong_hashes(document))
        try:
            table.rests([row], [document])
        except DamageError as error:
            yield "history", error.problem if error.__cause__ else "differs from its hash"
        for part, digest in held_arrays(document).items():
            if digest not in self._arrays:
                try:
                    session.pool.read(digest)
                    session.pool.users(digest)
                    self._arrays[digest] = ""
                except DamageError as error:
                    self._arrays[digest] = error.problem if error.__cause__ else "differs from its hash"
            if self._arrays[digest]:
                yield part, self._arrays[digest]


def _parsed(text: bytes) -> Document | None:
    try:
        document = json.loads(text)
    except ValueError:
        return None
    return document if isinstance(document, dict) else None


def _wrong_hashes(run: Document) -> list[str]:
    return [name.removesuffix("_sha256") for name, digest in part_hashes(run).items() if run[name] != digest]


def _changed_parts(table: RecordTable, key: str, document: Document | None) -> list[str]:
    """Narrow the damage to a record down, where enough of it is left."""
    if table.name != "runs" or document is None:
        return ["record"]
    try:
        labels = [] if labels_of(document).run_id == key else ["labels"]
        return labels + _wrong_hashes(document) or ["record"]
    except KeyError:
        return ["record"]


def _subject(table: RecordTable, key: str, document: Document | None) -> str:
    kind = table.name.removesuffix("s")
    try:
        if document is None:
            return f"{kind} {key}"
        if kind in ("run", "attempt", "measure"):
            return f"{kind} {key} ({labels_of(document)})"
        if kind == "trace":
            return f"trace of trajectory {document['trajectory_id']} (copy {document['copy']})"
        return f"{kind} {document[kind]!r}"
    except KeyError:
        return f"{kind} {key}"
