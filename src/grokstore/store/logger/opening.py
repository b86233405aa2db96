"""Opening a logged run: the claim on its labels, and its first record."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from grokstore.errors import StoreError
from grokstore.runs import Origin
from grokstore.store.disk.claims import Claim, is_claimed
from grokstore.store.disk.transaction import work_folder
from grokstore.store.logger.draft import Draft
from grokstore.store.schema import documents
from grokstore.store.schema.record_table import Document
from grokstore.store.schema.session import Session, writing
from grokstore.store.schema.settings import config_difference
from grokstore.study import Labels


def open_run(
    path: Path, labels: Labels, horizon: int | None, params: Mapping[str, Any]
) -> tuple[Draft, Document]:
    """The run as it is stored. A new one is stored now, so that it counts as unfinished from the start."""
    with writing(path) as session:
        _free_config_label(session, labels, params)
        session.require_meaning(labels.config, {"params": params})
        row = session.runs.find(labels.run_id)
        if row is not None:
            (stored,) = session.runs.documents([row])
            if (origin := documents.origin_of(stored)) != Origin.LOGGED:
                raise StoreError(f"The store has {labels} as a run that was {origin}. Use other labels.")
            (rest,) = session.runs.rests([row], [stored])
            draft = Draft.of(stored, rest)
            if not draft.is_empty:
                return draft, stored
            horizon = horizon or draft.horizon
            params = params or draft.params
        draft = Draft(labels, horizon, params)
        document, rest = draft.record()
        session.put_run(document, rest, draft.unsaved.__getitem__)
        return draft, document


def _free_config_label(session: Session, labels: Labels, params: Mapping[str, Any]) -> None:
    """Let a config label take new params if its runs all failed before they logged anything."""
    key = documents.name_key(labels.config)
    known = session.configs.get(key)
    if known is None or not config_difference(known, {"params": params}):
        return
    runs = [run for run in session.runs.documents() if run["config"] == labels.config]
    run_ids = [documents.labels_of(run).run_id for run in runs]
    folder = work_folder(session.path)
    if any(is_claimed(folder, run_id) for run_id in run_ids if run_id != labels.run_id):
        return
    if all(documents.is_unstarted(run) and not run["settings"] for run in runs):
        for run_id in run_ids:
            session.remove(session.runs, run_id)
        session.configs.put(key, {"config": labels.config, "settings": {}})


def claim_run(path: Path, labels: Labels) -> Claim:
    claim = Claim.take(work_folder(path), labels.run_id, patience=0.2)
    if claim is None:
        raise StoreError(
            f"Another job is logging {labels} right now. Give each job its own labels, such as its own "
            "seed, and in distributed training log from one rank only."
        )
    return claim
