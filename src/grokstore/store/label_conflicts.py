"""Refusing to train under labels that a store has with other settings or another protocol."""

import json
from collections import defaultdict
from collections.abc import Iterable, Mapping
from typing import Any

from grokstore.errors import StoreError
from grokstore.runs import Origin
from grokstore.store.repository import RunInfo
from grokstore.store.schema.settings import DEFAULT_SETTINGS, unrefined, up_to
from grokstore.study import Cell
from grokstore.study.differences import differences


def refuse_conflicts(cells: Iterable[Cell], index: Mapping[str, RunInfo], *, shorter: bool = False) -> None:
    """Raise unless each config label keeps one set of settings, and each group one protocol.

    A cell may record more than the stored runs of its group, which are then trained again. It may have a
    longer horizon and, if `shorter`, a shorter one.
    """
    cells = list(cells)
    trained = [run for run in index.values() if run.origin == Origin.TRAINED]
    _check_configs(cells, trained)
    _check_protocols(cells, trained, shorter=shorter)


def _check_configs(cells: list[Cell], trained: list[RunInfo]) -> None:
    """Refuse a config label that has other settings in the store, or in another of these cells."""
    known = {run.labels.config: run.settings for run in trained}
    configs = {(cell.labels.group, cell.labels.config): cell.config for cell in cells}
    for (_, label), config in configs.items():
        asked = config.model_dump(mode="json")
        stored = known.setdefault(label, asked)
        _require_equal(f"config {label!r}", _in_full(stored), _in_full(asked))


def _in_full(settings: Mapping[str, Any]) -> dict[str, Any]:
    """Every setting, and a parent's as "parent.NAME". A stored parent leaves out those at their defaults."""
    full = {**DEFAULT_SETTINGS, **settings}
    full["params"] = json.dumps(full["params"], sort_keys=True)
    if (parent := full.pop("parent")) is not None:
        full |= {f"parent.{name}": value for name, value in _in_full(parent).items()}
    return full


def _check_protocols(cells: list[Cell], trained: list[RunInfo], *, shorter: bool) -> None:
    followed: dict[str, list[Mapping[str, Any]]] = defaultdict(list)
    for run in trained:
        if run.protocol not in followed[run.labels.group]:
            followed[run.labels.group].append(run.protocol)
    for group, protocol in {cell.labels.group: cell.protocol for cell in cells}.items():
        asked = protocol.settings()
        for stored in followed[group]:
            horizon = min(stored["horizon"], asked["horizon"]) if shorter else stored["horizon"]
            _require_equal(
                f"group {group!r}", up_to(stored, horizon), up_to(unrefined(asked, stored), horizon)
            )


def _require_equal(subject: str, stored: Mapping[str, Any], asked: Mapping[str, Any]) -> None:
    found = differences(stored, asked, only_shared=True)
    if not found:
        return
    named = [
        f"{name} is {json.dumps(there)} there and {json.dumps(here)} here" for name, there, here in found
    ]
    advice = "Use a new label or another store, or remove the old runs with `grokstore drop`."
    if [difference.name for difference in found] == ["threshold"]:
        advice = (
            "The runs serve any threshold. Give the group a new name, which reuses them, or keep the old "
            "value and pass `--threshold` to `report`."
        )
    raise StoreError(f"the store has {subject} with other settings: {'; '.join(named)}. {advice}")
