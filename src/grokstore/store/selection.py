"""Choosing stored runs by their labels and settings."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from grokstore.errors import SelectionError
from grokstore.store.schema.record_table import Document
from grokstore.study import Labels, where
from grokstore.text import suggestion

Names = str | Iterable[str] | None
Numbers = int | Iterable[int] | None
SHOWN = 60  # the most choices that an error lists


def select(documents: Sequence[Document], selection: Mapping[str, Any], kind: str = "run") -> list[int]:
    """The rows that match, in order of their labels. A label gives one value or several; None is any."""
    rows, chosen = list(range(len(documents))), list[str]()
    for name, value in selection.items():
        if value is None:
            continue
        wanted = _values(value)
        stored = {document[name] for document in documents}
        for each in wanted:
            if not isinstance(each, str | int | float) or each not in stored:
                raise SelectionError(_unknown(kind, name, each, sorted(stored)))
        accepted = set(wanted)
        matching = [row for row in rows if documents[row][name] in accepted]
        if wanted and rows and not matching:
            there = _listed(sorted({documents[row][name] for row in rows}))
            raise SelectionError(
                f"No stored {kind} with {' and '.join(chosen)} has {name} {_listed(wanted)}. "
                f"Those {kind}s have: {there}."
            )
        rows = matching
        chosen.append(f"{name} {_listed(wanted)}")
    return sorted(rows, key=lambda row: [documents[row][name] for name in Labels._fields])


def _values(value: Any) -> list[Any]:
    if hasattr(value, "__array__"):
        return list(np.asarray(value).ravel().tolist())
    values = value if isinstance(value, Iterable) and not isinstance(value, str) else [value]
    return [each.item() if isinstance(each, np.generic) else each for each in values]


def _listed(values: Sequence[Any]) -> str:
    more = f" and {len(values) - SHOWN:,} more" if len(values) > SHOWN else ""
    return ", ".join(map(repr, values[:SHOWN])) + more


def _unknown(kind: str, name: str, value: object, stored: list[Any]) -> str:
    missing = f"No stored {kind} has {name} {value!r}"
    if stored:
        return f"{missing}.{suggestion(value, stored)} The store has: {_listed(stored)}."
    if kind == "run":
        return f"{missing}: the store is empty. `grokstore train` fills it."
    return f"{missing}: the store has none."


def by_settings(rows: list[int], described: Sequence[Mapping[str, Any]], wanted: where.Where) -> list[int]:
    """Those of the rows whose settings or params match."""
    where.require(list({id(described[row]): described[row] for row in rows}.values()), wanted)
    return [row for row in rows if where.matches(described[row], wanted)] if wanted else rows
