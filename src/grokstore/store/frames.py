"""What a store holds, as pandas frames."""

import math
from collections.abc import Mapping
from typing import Any

import pandas as pd

from grokstore.store.cube.build import PER_CELL, cell_values
from grokstore.store.logger.draft import Replaced, read_replaced
from grokstore.store.measures import with_measures
from grokstore.store.schema import documents
from grokstore.store.schema.session import Session
from grokstore.store.schema.settings import DEFAULT_SETTINGS, described, params_of
from grokstore.store.selection import by_settings, select
from grokstore.study import Labels
from grokstore.study.where import Where

_ATTEMPT_COLUMNS = (
    "attempt_id",
    *Labels._fields,
    "run_id",
    "status",
    "last_epoch",
    "checkpoints",
    "abandoned",
)


def runs(session: Session, selection: Mapping[str, Any], where: Where) -> pd.DataFrame:
    stored = session.runs.documents()
    horizons = documents.group_horizons(stored)
    known = [described(run["settings"], params_of(run)) for run in stored]
    rows = []
    for row in by_settings(select(stored, selection), known, where):
        run = stored[row]
        settings = {name: tuple(v) if isinstance(v, list) else v for name, v in known[row].items()}
        rows.append(
            {
                "seconds": run.get("seconds", math.nan),
                **settings,
                **documents.labels_of(run)._asdict(),
                **cell_values(session.runs.key(row), run, horizons),
            }
        )
    per_cell = [name for name in PER_CELL if name != "present"]
    columns = [*Labels._fields, *per_cell, *described(DEFAULT_SETTINGS, {})]
    columns += [name for row in rows for name in row]
    return pd.DataFrame(rows, columns=list(dict.fromkeys(columns)))


def attempts(session: Session, selection: Mapping[str, Any]) -> pd.DataFrame:
    """A row for each selected attempt. A label that neither a run nor an attempt has is an error."""
    stored = session.attempts.documents()
    candidates = [*stored, *session.runs.documents()]
    rows = [
        {
            **stored[row],
            "attempt_id": session.attempts.key(row),
            "run_id": documents.labels_of(stored[row]).run_id,
            "checkpoints": tuple(map(int, stored[row]["checkpoints"])),
            "abandoned": pd.Timestamp(stored[row]["abandoned"]),
        }
        for row in select(candidates, selection)
        if row < len(stored)
    ]
    frame = pd.DataFrame(rows, columns=list(_ATTEMPT_COLUMNS))
    return frame.sort_values([*Labels._fields, "abandoned"], ignore_index=True)


def history(session: Session, key: str) -> pd.DataFrame:
    table, row, document = session.run_or_attempt(key)
    (stored,) = table.histories([row], [document])
    if table is session.runs:
        (stored,) = with_measures(session, [table.key(row)], [stored])
    frame = pd.DataFrame(stored.values, pd.Index(stored.epochs, name="epoch"), list(stored.names))
    if documents.is_unstarted(document):
        frame = frame.iloc[:0]
    return frame.dropna(axis="columns", how="all")


def replaced_values(session: Session, key: str) -> pd.DataFrame:
    _, _, document = session.run_or_attempt(key)
    lists = map(session.pool.read, document.get("replaced", ()))
    values = [value for arrays in lists for value in read_replaced(arrays)]
    return pd.DataFrame(values, columns=list(Replaced._fields))
