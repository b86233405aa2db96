"""A config label has one set of settings throughout a store, and a group's runs have one protocol."""

import json
from collections import defaultdict
from collections.abc import Iterable, Mapping
from typing import Any

from grokstore.errors import StoreError
from grokstore.runs import Origin
from grokstore.store.repository import RunInfo
from grokstore.store.schema.documents import DEFAULT_SETTINGS, up_to
from grokstore.study import Cell


def refuse_conflicts(cells: Iterable[Cell], index: Mapping[str, RunInfo], *, shorter: bool = False) -> None:
    """Raise if a cell's labels mean something else among the stored runs, or among the cells themselves.

    A cell may have a longer horizon than the stored runs of its group and, if `shorter`, a shorter one.
    """
    index = {run_id: run for run_id, run in index.items() if run.origin == Origin.TRAINED}
    settings = {run.labels.config: run.settings for run in index.values()}
    protocols = {run.labels.group: run.protocol for run in index.values()}
    groups: dict[str, list[Cell]] = defaultdict(list)
    for cell in cells:
        groups[cell.labels.group].append(cell)
    for group, members in groups.items():
        for label, config in {cell.labels.config: cell.config for cell in members}.items():
            asked = config.model_dump(mode="json")
            _refuse(f"config {label!r}", {**DEFAULT_SETTINGS, **settings.setdefault(label, asked)}, asked)
        asked = members[0].protocol.settings()
        own = [run.protocol for cell in members if (run := index.get(cell.labels.run_id))]
        for stored in [*own, protocols[group]] if group in protocols else []:
            followed = up_to(stored, asked["horizon"]) if shorter else up_to(stored, stored["horizon"])
            _refuse(f"group {group!r}", followed, up_to(asked, stored["horizon"]))


def _refuse(subject: str, stored: Mapping[str, Any], asked: Mapping[str, Any]) -> None:
    differences = [
        f"{key} is {json.dumps(stored[key])} there and {json.dumps(value)} here"
        for key, value in asked.items()
        if stored.get(key, value) != value
    ]
    if differences:
        raise StoreError(
            f"the store has {subject} with other settings: {'; '.join(differences)}. "
            "Use a new label or another store, or remove the old runs with `grokstore drop`."
        )
