"""The JSON documents that describe runs and traces, and the manifest made from them."""

import json
import math
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from grokstore.errors import StoreError
from grokstore.runs import METRICS, Arrays, History, Origin, Run, Trace, metric_names
from grokstore.store.schema.hashes import arrays_hash, history_hash
from grokstore.store.schema.record_table import Document
from grokstore.study import Config, Labels, Status
from grokstore.study.cell import LATER_KEYS, canonical_hash
from grokstore.study.config import DERIVED_KEYS
from grokstore.study.token_table import TOKENS, TokenTable

KEPT = ("nothing", "tokens", "all")  # how much of a checkpoint the store has, from least to most
MAX_LABEL = 1_000
_UNSTARTED = history_hash(History.unstarted())
DEFAULT_SETTINGS = Config().model_dump(mode="json")


def checked_labels(labels: Labels) -> Labels:
    """The labels as plain str and int, so that equal labels give one run_id."""
    for name, text in zip(Labels._fields[:2], labels[:2], strict=True):
        if not isinstance(text, str) or not text.strip() or len(text) > MAX_LABEL:
            raise StoreError(f"{name} must be a name of 1 to {MAX_LABEL:,} characters, not {text!r:.80}.")
        if any(character == "\0" or "\ud800" <= character <= "\udfff" for character in text):
            raise StoreError(f"{name} {text!r} holds a NUL or a byte that is not text. Choose another name.")
    for name, number in zip(Labels._fields[2:], labels[2:], strict=True):
        least = 1 if name == "depth" else -(2**63)
        whole = isinstance(number, int | np.integer) and not isinstance(number, bool)
        if not whole or not least <= int(number) < 2**63:
            kind = "a positive" if name == "depth" else "a 64-bit"
            raise StoreError(f"{name} must be {kind} integer, not {number!r}.")
    return Labels(str(labels.group), str(labels.config), *map(int, labels[2:]))


def plain_history(history: History) -> History:
    """The history as it is stored and hashed: int64 and float64, with one kind of NaN."""
    epochs, values = np.asarray(history.epochs, "<i8"), np.asarray(history.values, "<f8")
    names = metric_names(history.names)
    if values.shape != (len(epochs), len(names)) or (np.diff(epochs) <= 0).any():
        raise StoreError(f"A history needs increasing epochs and {len(names)} metrics at each.")
    return History(epochs, np.where(np.isnan(values), np.nan, values), names)


def checkpoint_entry(arrays: Arrays, table: TokenTable | None) -> Document:
    """A checkpoint's hashes, and the place of its token table unless that is the transformer's."""
    entry: Document = {
        "sha256": arrays_hash(arrays),
        "tokens_sha256": None,
        "tokens_shape": None,
        "kept": "all",
    }
    if table is not None:
        matrix = arrays[table.name]
        entry["tokens_sha256"] = arrays_hash({table.name: matrix})
        entry["tokens_shape"] = list((matrix.T if table.in_columns else matrix).shape)
        if table != token_table(entry):
            entry["tokens_at"] = list(table) if table.in_columns else [table.name, table.symbols]
    return entry


def token_table(entry: Document) -> TokenTable:
    """Where a checkpoint has its token table. By default that is all rows of `token.weight` but "="."""
    return TokenTable(*entry.get("tokens_at") or (TOKENS, entry["tokens_shape"][0] - 1))


def _history_fields(history: History) -> Document:
    named = list(history.names[len(METRICS) :])
    return {"history_sha256": history_hash(history)} | ({"metrics": named} if named else {})


def run_document(run: Run, history: History, checkpoints: Mapping[str, Document]) -> Document:
    if not len(history.epochs):
        raise StoreError(f"{run.labels} has no evaluation to store.")
    last = [value if math.isfinite(value) else None for value in history.values[-1].tolist()]
    document = _as_json(
        {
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
            **({"params": dict(run.params)} if run.params else {}),
            **({} if run.seconds is None else {"seconds": run.seconds}),
            **({} if run.diverged_at is None else {"diverged_at": run.diverged_at}),
        }
    )
    return {**document, **part_hashes(document), **_history_fields(history)}


def part_hashes(document: Document) -> dict[str, str]:
    """The hashes of the parts of a run that lie in its document."""
    parts = {
        "config": (
            "settings",
            "protocol",
            "horizon_inferred",
            "seed",
            "partition",
            "depth",
            *({"params"} & document.keys()),
        ),
        "result": ("status", "last_epoch", "final", *({"diverged_at"} & document.keys())),
        "provenance": ("provenance",),
    }
    return {
        f"{part}_sha256": canonical_hash({field: document[field] for field in fields})
        for part, fields in parts.items()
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
            **_history_fields(history),
        }
    )


def name_key(name: str) -> str:
    return canonical_hash(name)[:16]


def trace_key(document: Document) -> str:
    return name_key(document["trajectory_id"]) + name_key(document["copy"])


def labels_of(document: Document) -> Labels:
    return Labels(*(document[name] for name in Labels._fields))


def described(settings: Mapping[str, Any], params: Mapping[str, Any]) -> dict[str, Any]:
    """All that is known of a run's config. A run trained before a setting existed had its default."""
    if not settings:
        return dict(params)
    return {key: value for key, value in {**DEFAULT_SETTINGS, **settings}.items() if key not in DERIVED_KEYS}


def params_of(run: Document) -> dict[str, Any]:
    """A run's params, with the `modulus` that was given to a logged checkpoint."""
    params = dict(run.get("params", {}))
    if not run["settings"]:
        for entry in run["checkpoints"].values():
            if entry["tokens_shape"]:
                rows = token_table(entry).symbols
                # Format 2 has no such key, but shows a modulus by the rows that it leaves out.
                if "modulus" in entry or rows < entry["tokens_shape"][0]:
                    params.setdefault("modulus", rows)
                break
    return params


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


def held_arrays(document: Document) -> dict[str, str]:
    """The hash of each set of arrays that a record keeps in the file, by the name of the part."""
    held = {
        f"checkpoint {epoch}": entry["sha256" if entry["kept"] == "all" else "tokens_sha256"]
        for epoch, entry in document.get("checkpoints", {}).items()
        if entry["kept"] != "nothing"
    }
    for key, part in (("blocks", "history block"), ("replaced", "replaced values")):
        held |= {f"{part} {number}": digest for number, digest in enumerate(document.get(key, ()), 1)}
    if document.get("state_sha256"):
        held["optimiser state"] = document["state_sha256"]
    return held


def settings_difference(ours: Mapping[str, Any], theirs: Mapping[str, Any]) -> str:
    """Name the settings that differ, or give "". Empty settings are unknown, and differ from none."""
    if not ours or not theirs:
        return ""
    return difference({**DEFAULT_SETTINGS, **ours}, {**DEFAULT_SETTINGS, **theirs})


def config_difference(ours: Document, theirs: Document) -> str:
    """The same for two records of a config label, which may have settings, params or both."""
    params = ours.get("params"), theirs.get("params")
    differs = difference(ours["params"], theirs["params"]) if all(params) else ""
    return differs or settings_difference(ours.get("settings", {}), theirs.get("settings", {}))


def protocol_difference(ours: Mapping[str, Any], theirs: Mapping[str, Any]) -> str:
    """Name what differs, or give "". A longer horizon may come with later checkpoints."""
    return difference(up_to(ours, theirs["horizon"]), up_to(theirs, ours["horizon"]))


def up_to(protocol: Mapping[str, Any], horizon: int) -> dict[str, Any]:
    """The part of a protocol that a run with this horizon has already followed."""
    checkpoints = [epoch for epoch in protocol.get("checkpoints", ()) if epoch <= horizon]
    return {
        **LATER_KEYS,
        **protocol,
        "horizon": min(protocol["horizon"], horizon),
        "checkpoints": checkpoints,
    }


def difference(ours: Mapping[str, Any], theirs: Mapping[str, Any]) -> str:
    return ", ".join(
        f"{key} ({json.dumps(ours.get(key))} against {json.dumps(theirs.get(key))})"
        for key in {**ours, **theirs}
        if ours.get(key) != theirs.get(key)
    )


def manifest(document: Document) -> Document:
    hidden = ("provenance", "checkpoints", "losses")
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
