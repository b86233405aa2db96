"""A stored run's settings, params and protocol, and how two of them differ.

Each `_difference` names what differs, as ours against theirs, or gives "".
"""

import json
import math
from collections.abc import Mapping
from typing import Any

from grokstore.store.schema.checkpoints import token_table
from grokstore.store.schema.record_table import Document
from grokstore.study import Config, Protocol
from grokstore.study.cell import LATER_KEYS
from grokstore.study.config import DERIVED_KEYS
from grokstore.study.differences import differences
from grokstore.study.params import with_params_spread
from grokstore.study.unused_settings import without_unused

DEFAULT_SETTINGS = Config().model_dump(mode="json")


def described(settings: Mapping[str, Any], params: Mapping[str, Any]) -> dict[str, Any]:
    """All that is known of a run's config. A run trained before a setting existed had its default.

    A setting that the run does not use, such as the `operation` of a data set, is None.
    """
    if not settings:
        return dict(params)
    spread = with_params_spread(without_unused({**DEFAULT_SETTINGS, **settings}))
    if spread["parent"] is not None:  # as text, so that a table can be sorted, grouped and exported by it
        spread["parent"] = json.dumps(spread["parent"], sort_keys=True, separators=(",", ":"))
    return {key: value for key, value in spread.items() if key not in DERIVED_KEYS}


def params_of(run: Document) -> dict[str, Any]:
    """A run's params, with the `modulus` that was given to a logged checkpoint."""
    params = dict(run.get("params", {}))
    entries = () if run["settings"] else run["checkpoints"].values()
    entry = next((entry for entry in entries if entry["tokens_shape"]), None)
    if entry is not None:
        rows = token_table(entry).symbols
        # Format 2 has no such key, but shows a modulus by the rows that it leaves out.
        if "modulus" in entry or rows < entry["tokens_shape"][0]:
            params.setdefault("modulus", rows)
    return params


def settings_difference(ours: Mapping[str, Any], theirs: Mapping[str, Any]) -> str:
    """How two runs' settings differ, or "". Empty settings are unknown, and conflict with nothing."""
    if not ours or not theirs:
        return ""
    return _named({**DEFAULT_SETTINGS, **ours}, {**DEFAULT_SETTINGS, **theirs})


def config_difference(ours: Document, theirs: Document) -> str:
    """How two records of a config label differ in their params or their settings, or ""."""
    if ours.get("params") and theirs.get("params") and (named := _named(ours["params"], theirs["params"])):
        return named
    return settings_difference(ours.get("settings", {}), theirs.get("settings", {}))


def protocol_difference(ours: Mapping[str, Any], theirs: Mapping[str, Any]) -> str:
    """How two protocols differ, or "". A longer horizon, with any later checkpoints, is no difference."""
    return _named(up_to(ours, theirs["horizon"]), up_to(theirs, ours["horizon"]))


def refines(new: Mapping[str, Any], old: Mapping[str, Any]) -> bool:
    """Whether the new protocol differs from the old, and only by recording more."""
    return bool(protocol_difference(new, old)) and not protocol_difference(unrefined(new, old), old)


def unrefined(new: Mapping[str, Any], old: Mapping[str, Any]) -> dict[str, Any]:
    """The new protocol, with the old one's value wherever it only records more than that."""
    now = Protocol.of(new)
    before = Protocol.of(up_to(old, now.horizon))
    records_more = {
        "eval_every": now.eval_every < before.eval_every,
        "eval_first": now.eval_first and not before.eval_first,
        "evals_per_decade": now.evals_per_decade > before.evals_per_decade,
        "metrics": set(now.metrics) >= set(before.metrics),
        "checkpoints": set(now.checkpoints) >= set(before.checkpoints),
        "early_stop": (now.stop_accuracy or math.inf) > (before.stop_accuracy or math.inf),
    }
    old = {**LATER_KEYS, **old}
    return {**new, **{name: old[name] for name, more in records_more.items() if more}}


def up_to(protocol: Mapping[str, Any], horizon: int) -> dict[str, Any]:
    """The part of a protocol that a run with this horizon has already followed."""
    checkpoints = [epoch for epoch in protocol.get("checkpoints", ()) if epoch <= horizon]
    return {
        **LATER_KEYS,
        **protocol,
        "horizon": min(protocol["horizon"], horizon),
        "checkpoints": checkpoints,
    }


def _named(ours: Mapping[str, Any], theirs: Mapping[str, Any]) -> str:
    return ", ".join(map(str, differences(ours, theirs)))
