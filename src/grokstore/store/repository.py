"""Runs and traces in and out of a store, for the trainer, the importer and the reports."""

import time
from collections.abc import Iterable, Mapping
from contextlib import AbstractContextManager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import numpy as np

from grokstore.errors import StoreError
from grokstore.runs import Origin, Run, Trace
from grokstore.store import attempts
from grokstore.store.schema import documents
from grokstore.store.schema.hashes import arrays_hash
from grokstore.store.schema.record_table import Document
from grokstore.store.schema.session import Session, reading, writing
from grokstore.store.schema.settings import described, params_of, refines
from grokstore.store.stored_arrays import Incoming, StoredCheckpoints, StoredState
from grokstore.study import Labels, Protocol, Status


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

    @classmethod
    def of(cls, document: Document) -> Self:
        return cls(
            documents.labels_of(document),
            document["trajectory_id"],
            document["settings"],
            document["protocol"],
            Status(document["status"]),
            document["last_epoch"],
            document["horizon_inferred"],
            documents.origin_of(document),
            params_of(document),
        )

    @property
    def described(self) -> dict[str, Any]:
        return described(self.settings, self.params)

    def reached(self, horizon: float) -> bool:
        """Whether training on to this horizon would add nothing to the history."""
        return self.status in (Status.STOPPED, Status.DIVERGED) or self.last_epoch >= horizon

    def outdated(self, protocol: Protocol) -> bool:
        """Whether this protocol records more than the run did, so that the run is to be trained again."""
        return self.origin == Origin.TRAINED and refines(protocol.settings(), self.protocol)

    def satisfies(self, protocol: Protocol) -> bool:
        """Whether nothing is left to train for the run under this protocol."""
        return self.done(protocol.horizon) and not self.outdated(protocol)

    def done(self, horizon: float) -> bool:
        """Whether the run is finished under this horizon. One from elsewhere is held only to its own."""
        return self.status != Status.UNFINISHED and (self.origin != Origin.TRAINED or self.reached(horizon))


class Records:
    """Reads and writes a store's runs, traces and groups. Internal: it may change in any release.

    Every method joins an open `store.transaction()`, and otherwise takes the lock and commits by itself.
    """

    def __init__(self, path: Path, *, writable: bool) -> None:
        self.path = path
        self._writable = writable

    def require_writable(self) -> None:
        if not self._writable:
            raise StoreError(f'{self.path} is open for reading. To change it, open it with mode="a".')

    def writing(self) -> AbstractContextManager[Session]:
        self.require_writable()
        return writing(self.path)

    def put_run(self, run: Run) -> None:
        """Add or replace a cell, whole. Refuses a config label that is stored with other settings."""
        incoming = Incoming()
        history = documents.plain_history(run.history)
        document = documents.run_document(run, history, incoming.checkpoints(run.checkpoints, run.settings))
        with self.writing() as session:
            session.put_run(document, history, incoming.load)

    def replace_run(self, run: Run) -> None:
        """Store a cell that was trained again. The old one stays as an attempt, unless this has all of it."""
        with self.writing() as session:
            row, old = session.run(run.labels.run_id)
            (history,) = session.runs.histories([row], [old])
            old_weights = {entry["sha256"] for entry in old["checkpoints"].values()}
            new_weights = set(map(arrays_hash, run.checkpoints.values()))
            if not (run.history.contains(history) and old_weights <= new_weights):
                attempts.abandon(session, run.labels.run_id)
            self.put_run(run)

    def get_run(self, run_id: str) -> Run:
        """The stored run with this id. Its checkpoints are read on access; a slim store lists none."""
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
            wanted = keys if run_ids is None else np.array([run_id.encode() for run_id in run_ids], "S")
            rows = np.flatnonzero(np.isin(keys, wanted)).tolist()
            stored = session.runs.documents(rows)
            return {session.runs.key(row): RunInfo.of(run) for row, run in zip(rows, stored, strict=True)}

    def put_trace(self, trace: Trace) -> None:
        """Add a trace, or replace the same copy unless the stored one is further along."""
        incoming = Incoming()
        history = documents.plain_history(trace.history)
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
