"""Runs and traces in and out of a store, for the trainer, the importer and the reports."""

import time
from collections.abc import Iterable, Iterator, Mapping
from contextlib import AbstractContextManager
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from grokstore.errors import StoreError
from grokstore.runs import Arrays, Origin, Run, Trace
from grokstore.store.schema import documents
from grokstore.store.schema.hashes import arrays_hash
from grokstore.store.schema.record_table import Document
from grokstore.store.schema.session import Session, reading, writing
from grokstore.study import Config, Group, Labels, Status, known_groups, where
from grokstore.study.token_table import find_token_table


@dataclass(frozen=True)
class RunInfo:
    """What is known of a run without reading its history."""

    labels: Labels
    trajectory_id: str
    settings: Mapping[str, Any]
    protocol: Mapping[str, Any]
    status: Status
    last_epoch: int
    horizon_inferred: bool
    origin: Origin
    params: Mapping[str, Any]

    @property
    def described(self) -> dict[str, Any]:
        return documents.described(self.settings, self.params)

    def reached(self, horizon: float) -> bool:
        """Whether training on to this horizon would add nothing to the history."""
        return self.status in (Status.STOPPED, Status.DIVERGED) or self.last_epoch >= horizon

    def done(self, horizon: float) -> bool:
        """Whether the run is finished under this horizon. One from elsewhere is held only to its own."""
        return self.status != Status.UNFINISHED and (self.origin != Origin.TRAINED or self.reached(horizon))


def read_arrays(path: Path, digest: str) -> Arrays:
    """Arrays are found by their hash, so a late read gives the same values or none."""
    with reading(path) as session:
        if digest not in session.pool:
            raise StoreError(f"{path} has changed, and no longer has these weights. Read the run again.")
        return session.pool.read(digest)


class StoredCheckpoints(Mapping[int, Arrays]):
    """The checkpoints whose full weights a store has, read on each access."""

    def __init__(self, path: Path, entries: Mapping[str, Document]) -> None:
        self.path, self.entries = path, entries
        self._digests = {int(epoch): e["sha256"] for epoch, e in entries.items() if e["kept"] == "all"}

    def __getitem__(self, epoch: int) -> Arrays:
        return read_arrays(self.path, self._digests[epoch])

    def __contains__(self, epoch: object) -> bool:
        return epoch in self._digests

    def __iter__(self) -> Iterator[int]:
        return iter(self._digests)

    def __len__(self) -> int:
        return len(self._digests)


class StoredState(Mapping[str, NDArray[Any]]):
    """A trace's weights and Adam moments, read on first use."""

    def __init__(self, path: Path, digest: str) -> None:
        self.path, self.digest = path, digest

    @cached_property
    def _arrays(self) -> Arrays:
        return read_arrays(self.path, self.digest)

    def __getitem__(self, name: str) -> NDArray[Any]:
        return self._arrays[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._arrays)

    def __len__(self) -> int:
        return len(self._arrays)


class _Incoming:
    """The arrays of a record on its way in: hashed now, or left in the store that has them."""

    def __init__(self) -> None:
        self._sources: dict[str, Arrays | Path] = {}

    def checkpoints(
        self, checkpoints: Mapping[int, Arrays], settings: Mapping[str, Any]
    ) -> Mapping[str, Document]:
        if isinstance(checkpoints, StoredCheckpoints):
            for digest in documents.held_arrays({"checkpoints": checkpoints.entries}).values():
                self._sources[digest] = checkpoints.path
            return checkpoints.entries
        entries = {}
        for epoch in sorted(checkpoints):
            arrays = {name: np.asarray(array) for name, array in checkpoints[epoch].items()}
            table = find_token_table(Config(**settings), arrays)
            entry = entries[str(int(epoch))] = documents.checkpoint_entry(arrays, table)
            self._sources[entry["sha256"]] = arrays
        return entries

    def state(self, state: Mapping[str, NDArray[Any]] | None) -> str | None:
        if state is None:
            return None
        if isinstance(state, StoredState):
            self._sources[state.digest] = state.path
            return state.digest
        arrays = {name: np.asarray(array) for name, array in state.items()}
        digest = arrays_hash(arrays)
        self._sources[digest] = arrays
        return digest

    def load(self, digest: str) -> Arrays:
        source = self._sources[digest]
        return read_arrays(source, digest) if isinstance(source, Path) else source


class Records:
    """Internal: `store.records` may change in any release.

    Every method joins an open `store.transaction()`, and otherwise takes the lock and commits by itself.
    """

    def __init__(self, path: Path, *, writable: bool) -> None:
        self.path, self._writable = path, writable
        self.where: where.Where = {}  # set by a command's --where: other runs are then not listed

    def narrow(self, wanted: where.Where) -> None:
        where.require([run.described for run in self.index().values()] if wanted else [], wanted)
        self.where = wanted

    def require_writable(self) -> None:
        if not self._writable:
            raise StoreError(f'{self.path} is open for reading. To change it, open it with mode="a".')

    def writing(self) -> AbstractContextManager[Session]:
        self.require_writable()
        return writing(self.path)

    def put_run(self, run: Run) -> None:
        """Add or replace a cell, whole. Refuses a config label that is stored with other settings."""
        incoming, history = _Incoming(), documents.plain_history(run.history)
        document = documents.run_document(run, history, incoming.checkpoints(run.checkpoints, run.settings))
        with self.writing() as session:
            session.put_run(document, history, incoming.load)

    def get_run(self, run_id: str) -> Run:
        """A cell. Its checkpoints are read on access; a slim store lists none."""
        with reading(self.path) as session:
            row, document = session.run(run_id)
            (history,) = session.runs.histories([row], [document])
        return Run(
            documents.labels_of(document),
            document["trajectory_id"],
            document["settings"],
            document["protocol"],
            Status(document["status"]),
            history,
            StoredCheckpoints(self.path, document["checkpoints"]),
            document["provenance"],
            document["horizon_inferred"],
            document.get("params", {}),
            document.get("seconds"),
            document.get("diverged_at"),
        )

    def index(self, run_ids: Iterable[str] | None = None) -> dict[str, RunInfo]:
        """Every cell, or those of these that are stored, by run_id."""
        with reading(self.path) as session:
            keys = session.runs.keys
            wanted = keys if run_ids is None else np.array([each.encode() for each in run_ids], "S")
            rows = np.flatnonzero(np.isin(keys, wanted)).tolist()
            return {
                session.runs.key(row): RunInfo(
                    documents.labels_of(document),
                    document["trajectory_id"],
                    document["settings"],
                    document["protocol"],
                    Status(document["status"]),
                    document["last_epoch"],
                    document["horizon_inferred"],
                    documents.origin_of(document),
                    document.get("params", {}),
                )
                for row, document in zip(rows, session.runs.documents(rows), strict=True)
                if not self.where
                or where.matches(
                    documents.described(document["settings"], document.get("params", {})), self.where
                )
            }

    def put_trace(self, trace: Trace) -> None:
        """Add a trace, or replace the same copy unless the stored one is further along."""
        incoming, history = _Incoming(), documents.plain_history(trace.history)
        document = documents.trace_document(
            trace, history, incoming.checkpoints(trace.checkpoints, {}), incoming.state(trace.state)
        )
        key = documents.trace_key(document)
        with self.writing() as session:
            stored = session.traces.get(key)
            if stored is None or stored["epoch"] <= trace.epoch:
                session.put(session.traces, key, document, history, incoming.load)

    def traces(self, trajectory_ids: Iterable[str]) -> dict[str, list[Trace]]:
        """The copies of each trajectory, in the order they arrived. Weights and state are read on access."""
        found: dict[str, list[Trace]] = {trajectory_id: [] for trajectory_id in trajectory_ids}
        prefixes = np.array([documents.name_key(trajectory_id) for trajectory_id in found], "S16")
        with reading(self.path) as session:
            rows = np.flatnonzero(np.isin(session.traces.keys.astype("S16"), prefixes)).tolist()
            stored = session.traces.documents(rows)
            histories = session.traces.histories(rows, stored)
        for document, history in zip(stored, histories, strict=True):
            state = document["state_sha256"]
            found[document["trajectory_id"]].append(
                Trace(
                    document["trajectory_id"],
                    document["copy"],
                    document["epoch"],
                    document["diverged"],
                    history,
                    StoredCheckpoints(self.path, document["checkpoints"]),
                    None if state is None else StoredState(self.path, state),
                    document["provenance"],
                )
            )
        return found

    def put_groups(self, groups: Mapping[str, str]) -> None:
        """Remember the definition of each group, as opaque text. The latest wins."""
        stored = self.groups()
        changed = {name: text for name, text in groups.items() if stored.get(name) != text}
        if changed:
            with self.writing() as session, session.changing():
                for name, text in changed.items():
                    document = {"group": name, "text": text, "time": time.time()}
                    session.groups.put(documents.name_key(name), document)

    def groups(self) -> dict[str, str]:
        with reading(self.path) as session:
            return {document["group"]: document["text"] for document in session.groups.documents()}

    def planned(self, study: Path | None) -> dict[str, Group]:
        """The known groups, with only the configs that `where` selects. A group may be left with none."""
        groups = known_groups(self.groups(), study)
        for name, group in groups.items() if self.where else ():
            kept = {k: v for k, v in group.configs.items() if where.matches(v.model_dump(), self.where)}
            groups[name] = group.model_copy(update={"configs": kept})
        return groups
