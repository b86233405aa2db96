"""The JSON documents that describe runs and traces, and the manifest made from them."""

import json
import math
from collections.abc import Iterable, Mapping

import numpy as np

from grokstore.errors import StoreError
from grokstore.runs import History, Origin, Run, Trace, metric_names
from grokstore.store.names import checked_labels
from grokstore.store.schema.hashes import history_hash
from grokstore.store.schema.record_table import Document
from grokstore.study import Labels, Status
from grokstore.study.cell import canonical_hash

_PARTS = {
    "config": ("settings", "protocol", "horizon_inferred", "seed", "partition", "depth", "params"),
    "result": ("status", "last_epoch", "final", "diverged_at"),
    "provenance": ("provenance",),
}
_UNSTARTED = history_hash(History.unstarted())


def plain_history(history: History) -> History:
    """The history as it is stored and hashed: int64 and float64, with one kind of NaN."""
    epochs = np.asarray(history.epochs, "<i8")
    values = np.asarray(history.values, "<f8")
    names = metric_names(history.names)
    if values.shape != (len(epochs), len(names)) or (np.diff(epochs) <= 0).any():
        raise StoreError(f"A history needs increasing epochs and {len(names)} metrics at each.")
    return History(epochs, np.where(np.isnan(values), np.nan, values), names)


def history_fields(history: History) -> Document:
    """What a record's document says of its history: the hash, and the names of any further metrics."""
    fields: Document = {"history_sha256": history_hash(history)}
    if history.further_names:
        fields["metrics"] = list(history.further_names)
    return fields


def run_document(run: Run, history: History, checkpoints: Mapping[str, Document]) -> Document:
    if not len(history.epochs):
        raise StoreError(f"{run.labels} has no evaluation to store.")
    last = [value if math.isfinite(value) else None for value in history.values[-1].tolist()]
    fields = {
        **checked_labels(run.labels)._asdict(),
        "trajectory_id": run.trajectory_id,
        "settings": dict(run.settings),
        "protocol": dict(run.protocol),
        "horizon_inferred": run.horizon_inferred,
        "status": run.status,
        "last_epoch": history.last_epoch,
        "final": dict(zip(history.names, last, strict=True)),
        "provenance": dict(run.provenance),
        "checkpoints": checkpoints,
    }
    # What format 1 lacked is left out where a run has none, so that its hashes stay the same.
    optional = {"params": dict(run.params) or None, "seconds": run.seconds, "diverged_at": run.diverged_at}
    fields |= {name: value for name, value in optional.items() if value is not None}
    document = _as_json(fields)
    return {**document, **part_hashes(document), **history_fields(history)}


def part_hashes(document: Document) -> dict[str, str]:
    """The hashes of the parts of a run that lie in its document."""
    return {
        f"{part}_sha256": canonical_hash({field: document[field] for field in fields if field in document})
        for part, fields in _PARTS.items()
    }


def trace_document(
    trace: Trace, history: History, checkpoints: Mapping[str, Document], state: str | None
) -> Document:
    return _as_json(
        {
            "trajectory_id": trace.trajectory_id,
            "copy": trace.copy,
            "epoch": int(trace.epoch),
            "diverged": bool(trace.diverged),
            "provenance": dict(trace.provenance),
            "checkpoints": checkpoints,
            "state_sha256": state,
            **history_fields(history),
        }
    )


def name_key(name: str) -> str:
    """The key of a record that is named by any text, such as a config's label."""
    return canonical_hash(name)[:16]


def trace_key(document: Document) -> str:
    return name_key(document["trajectory_id"]) + name_key(document["copy"])


def labels_of(document: Document) -> Labels:
    return Labels(*(document[name] for name in Labels._fields))


def origin_of(document: Document) -> Origin:
    return Origin.of(document["settings"], document["provenance"])


def is_unstarted(run: Document) -> bool:
    """Whether a run is stored only to show that it has begun."""
    return run["history_sha256"] == _UNSTARTED and not (run["checkpoints"] or run.get("losses"))


def diverged_at(document: Document) -> int | None:
    """The epoch at which a run diverged, or None. Any evaluations from there on do not count."""
    if document["status"] != Status.DIVERGED:
        return None
    return int(document["diverged_at" if "diverged_at" in document else "last_epoch"])


def group_horizons(runs: Iterable[Document]) -> dict[str, int]:
    """Each group's longest horizon, which stands for that of its runs that stated none."""
    longest: dict[str, int] = {}
    for run in runs:
        longest[run["group"]] = max(run["protocol"]["horizon"], longest.get(run["group"], 0))
    return longest


def manifest(document: Document) -> Document:
    hidden = ("provenance", "checkpoints", "losses", "logged_until")
    fields = {name: value for name, value in document.items() if name not in hidden}
    entries = document["checkpoints"]
    own = {
        "run_id": labels_of(document).run_id,
        **fields,
        "origin": origin_of(document).value,
        "checkpoint_sha256": {epoch: entry["sha256"] for epoch, entry in entries.items()},
        "checkpoint_kept": {epoch: entry["kept"] for epoch, entry in entries.items()},
    }
    return own | {name: value for name, value in document["provenance"].items() if name not in own}


def _as_json(value: Document) -> Document:
    """The value as it will read back, so that a hash made now holds later."""
    document: Document = json.loads(json.dumps(value))
    return document
