"""Choosing stored records by their labels and settings."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from grokstore.store.schema.record_table import Document
from grokstore.study import Labels
from grokstore.study.where import Where, matching

Names = str | Iterable[str] | None
Numbers = int | Iterable[int] | None


def select(documents: Sequence[Document], labels: Where, kind: str = "run") -> list[int]:
    """The rows that match, in order of their labels. A label that is None may have any value."""
    given = {name: value for name, value in labels.items() if value is not None}
    rows = matching(documents, given, f"stored {kind}")
    return sorted(rows, key=lambda row: [documents[row][name] for name in Labels._fields])


def by_settings(rows: list[int], described: Sequence[Mapping[str, Any]], where: Where) -> list[int]:
    """Those of the rows whose settings or params match."""
    positions = matching([described[row] for row in rows], where, "run in this selection")
    return [rows[position] for position in positions]
