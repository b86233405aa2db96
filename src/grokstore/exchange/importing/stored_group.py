"""What a store and a study already know of the group that logs are imported into."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np

from grokstore.exchange.precision import in_float32
from grokstore.runs import History, Origin, Run
from grokstore.store.repository import RunInfo
from grokstore.store.schema.session import reading
from grokstore.store.store import Store
from grokstore.study import Group, Labels, Protocol, known_groups


def file_hash(run: Run) -> str | None:
    """The SHA-256 of the log that a run was imported from."""
    digest: str | None = run.provenance.get("source", {}).get("sha256")
    return digest


@dataclass
class StoredGroup:
    name: str
    planned: Group | None  # its definition in a study, if it has one
    runs: dict[Labels, RunInfo]
    store: Store | None

    @classmethod
    def read(cls, path: Path, name: str, study: Path | None) -> "StoredGroup":
        if not path.exists():
            return cls(name, known_groups({}, study).get(name), {}, None)
        store = Store(path)
        runs = {run.labels: run for run in store.records.index().values() if run.labels.group == name}
        return cls(name, known_groups(store.records.groups(), study).get(name), runs, store)

    @property
    def threshold(self) -> float:
        """The test accuracy above which a run has generalised."""
        return self.planned.protocol.threshold if self.planned else Protocol.threshold

    @cached_property
    def imported(self) -> dict[Labels, Run]:
        """The runs of earlier imports, with their histories."""
        wanted = [labels for labels, run in self.runs.items() if run.origin == Origin.IMPORTED]
        if self.store is None or not wanted:
            return {}
        with reading(self.store.path):
            return {labels: self.store.records.get_run(labels.run_id) for labels in wanted}

    def with_stored_digits(self, labels: Labels, history: History) -> History:
        """The history, with the stored value in place of each that equals it in float32."""
        if labels not in self.imported:
            return history
        stored = self.imported[labels].history.having(history.names)
        _, here, there = np.intersect1d(history.epochs, stored.epochs, return_indices=True)
        same = in_float32(history).values[here] == in_float32(stored).values[there]
        values = history.values.copy()
        values[here] = np.where(same, stored.values[there], values[here])
        return History(history.epochs, values, history.names)
