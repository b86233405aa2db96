"""Metrics that were measured afterwards, on stored checkpoints.

Each run and metric has a record of its own, so the run's record and hashes stay as they are. A value names
the weights that it was measured on, and is shown only while the run has those at that epoch.
"""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from grokstore.errors import StoreError
from grokstore.runs import History
from grokstore.store.schema import documents
from grokstore.store.schema.record_table import Document
from grokstore.store.schema.session import Session
from grokstore.study import Labels


@dataclass(frozen=True, eq=False)
class Measure:
    """One metric's values for one run."""

    labels: Labels
    metric: str  # its name. The values may have several columns, under other names
    code_sha256: str
    provenance: Mapping[str, Any]
    weights: Mapping[int, str]  # for each epoch of `values`, the hash of the checkpoint
    values: History

    @property
    def key(self) -> str:
        return self.labels.run_id + documents.name_key(self.metric)

    @property
    def columns(self) -> list[str]:
        return list(self.values.further_names)

    def of_run(self, run: Document) -> Self:
        """Only the values that were measured on checkpoints which this run has."""
        has = {int(epoch): entry["sha256"] for epoch, entry in run["checkpoints"].items()}
        weights = {epoch: digest for epoch, digest in self.weights.items() if has.get(epoch) == digest}
        values = self.values.rows(np.isin(self.values.epochs, list(weights)))
        return replace(self, weights=weights, values=values)

    def updated(self, later: Self) -> Self:
        """The values of both. At an epoch that both have, they are the later one's."""
        earlier = self.values.rows(~np.isin(self.values.epochs, later.values.epochs))
        return replace(later, weights={**self.weights, **later.weights}, values=earlier.updated(later.values))


def read(session: Session, run_ids: Sequence[str] | None = None) -> list[Measure]:
    """The measures of these runs, or all."""
    table = session.measures
    rows = list(range(len(table.keys)))
    if rows and run_ids is not None:
        rows = np.flatnonzero(np.isin(table.keys.astype("S16"), np.array(run_ids, "S16"))).tolist()
    stored = table.documents(rows)
    return [
        Measure(
            documents.labels_of(document),
            document["metric"],
            document["code_sha256"],
            document["provenance"],
            {int(epoch): digest for epoch, digest in document["weights"].items()},
            values,
        )
        for document, values in zip(stored, table.histories(rows, stored), strict=True)
    ]


def put(session: Session, measure: Measure) -> None:
    values = documents.plain_history(measure.values)
    document = {
        **measure.labels._asdict(),
        "metric": measure.metric,
        "code_sha256": measure.code_sha256,
        "provenance": dict(measure.provenance),
        "weights": {str(epoch): measure.weights[epoch] for epoch in sorted(measure.weights)},
        **documents.history_fields(values),
    }
    session.put(session.measures, measure.key, document, values, session.pool.read)


def add(session: Session, measure: Measure) -> None:
    """Store further values of a run's metric."""
    for stored in read(session, [measure.labels.run_id]):
        if stored.metric == measure.metric:
            if stored.code_sha256 != measure.code_sha256:
                raise StoreError(f"Another program has measured {measure.metric} with other code meanwhile.")
            measure = stored.updated(measure)
    put(session, measure)


def forget(session: Session, metric: str) -> None:
    """Remove a metric's values from every run."""
    suffix = documents.name_key(metric)
    for key in map(bytes.decode, session.measures.keys.tolist()):
        if key.endswith(suffix):
            session.remove(session.measures, key)


def with_measures(session: Session, run_ids: Sequence[str], histories: Sequence[History]) -> list[History]:
    """These runs' histories, with what was measured afterwards. A value that a run recorded itself wins."""
    by_run = defaultdict(list)
    for measure in read(session, run_ids):
        by_run[measure.labels.run_id].append(measure)
    joined = []
    for run_id, history in zip(run_ids, histories, strict=True):
        if run_id in by_run:
            _, run = session.run(run_id)
            for measure in by_run[run_id]:
                shown = measure.of_run(run)
                if shown.weights:
                    history = shown.values.updated(history)
        joined.append(history)
    return joined


def manifest(session: Session, run: Document) -> dict[str, Document]:
    """What a run's manifest says of each metric that was measured on it."""
    entries = {}
    for measure in read(session, [documents.labels_of(run).run_id]):
        shown = measure.of_run(run)
        if shown.weights:
            entries[measure.metric] = {
                "variables": measure.columns,
                "epochs": sorted(shown.weights),
                "values_sha256": documents.history_fields(shown.values)["history_sha256"],
                "code_sha256": measure.code_sha256,
                **measure.provenance,
            }
    return entries


def merge(ours: Session, theirs: Session, keep: str | None) -> None:
    """Add their measures, once the runs are merged. A name stands for one piece of code in a store."""
    incoming = read(theirs)
    here = {measure.key: measure for measure in read(ours)} if incoming else {}
    our_code = {measure.metric: measure.code_sha256 for measure in here.values()}
    disputed = {
        new.metric for new in incoming if our_code.get(new.metric, new.code_sha256) != new.code_sha256
    }
    if disputed and keep is None:
        raise StoreError(
            f"{ours.path} (ours) and {theirs.path} (theirs) have measured {min(disputed)} with different "
            "code. Nothing was merged. Choose: --keep ours or --keep theirs."
        )
    for metric in disputed if keep == "theirs" else ():
        forget(ours, metric)
    for new in incoming:
        run = ours.runs.get(new.labels.run_id)
        if run is None or (new.metric in disputed and keep == "ours"):
            continue
        new = new.of_run(run)
        stored = None if new.metric in disputed else here.get(new.key)
        if stored:
            new = stored.updated(new).updated(stored.of_run(run))
        if new.weights:
            put(ours, new)
