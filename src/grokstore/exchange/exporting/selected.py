"""The runs of a selection with their histories, read in one pass over a store."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

from grokstore.runs import History
from grokstore.store.cube import fourier
from grokstore.store.measures import with_measures
from grokstore.store.schema.documents import labels_of, origin_of
from grokstore.store.schema.record_table import Document
from grokstore.store.schema.session import reading
from grokstore.store.schema.settings import described, params_of
from grokstore.store.selection import by_settings, select
from grokstore.study import Labels, Status


@dataclass(frozen=True, eq=False)
class SelectedRun:
    document: Document
    recorded: History  # by the run itself
    measured: History  # with the metrics that were measured afterwards

    @property
    def labels(self) -> Labels:
        return labels_of(self.document)

    @property
    def settings(self) -> dict[str, Any]:
        """Its settings, or the params that its user gave."""
        return _settings(self.document)

    @cached_property
    def history(self) -> History:
        """Its metrics, under the names that the cube gives them."""
        if fourier.in_natural_order(self.settings, origin_of(self.document)):
            return self.measured
        return fourier.named_by_order(self.measured)

    def continued(self, in_training: History | None) -> "SelectedRun":
        """With the evaluations that the trainer has made since the run was last stored."""
        if in_training is None or self.document["status"] != Status.UNFINISHED:
            return self
        epochs = in_training.epochs
        is_new = (epochs > self.recorded.last_epoch) & (epochs <= self.document["protocol"]["horizon"])
        return replace(self, measured=self.measured.updated(in_training.rows(is_new)))


def _settings(document: Document) -> dict[str, Any]:
    return described(document["settings"], params_of(document))


def read_selected(
    path: Path, selection: Mapping[str, Any], known: Iterable[SelectedRun] = ()
) -> list[SelectedRun]:
    """The runs with these labels and settings, in order. A `known` one that has not changed is given back."""
    labels = {name: values for name, values in selection.items() if name in Labels._fields}
    where = {name: values for name, values in selection.items() if name not in Labels._fields}
    by_labels = {run.labels: run for run in known}
    with reading(path) as session:
        stored = session.runs.documents()
        rows = by_settings(select(stored, labels), list(map(_settings, stored)), where)
        earlier = {row: by_labels.get(labels_of(stored[row])) for row in rows}
        unchanged = {row: run for row, run in earlier.items() if run and run.document == stored[row]}
        changed = [row for row in rows if row not in unchanged]
        recorded = dict(
            zip(changed, session.runs.histories(changed, [stored[row] for row in changed]), strict=True)
        )
        recorded |= {row: run.recorded for row, run in unchanged.items()}
        measured = with_measures(session, list(map(session.runs.key, rows)), [recorded[row] for row in rows])
    runs = []
    for row, history in zip(rows, measured, strict=True):
        is_known = row in unchanged and history is unchanged[row].measured
        runs.append(unchanged[row] if is_known else SelectedRun(stored[row], recorded[row], history))
    return runs
