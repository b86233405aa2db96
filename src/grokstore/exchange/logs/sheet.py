"""The one shape that every format is read into, and what the user has said about reading it."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Literal

from grokstore.errors import GrokstoreError
from grokstore.exchange.logs import names

Scale = Literal["fraction", "percent"]
Column = dict[int, Any]
"""Cells by row: text, or a value from a typed format. Empty cells are left out."""


class LogError(GrokstoreError):
    """A log cannot be imported as it is."""


class NotALog(LogError):
    """A file has nothing that looks like a metric. In a folder, it is passed over."""


@dataclass(frozen=True)
class Reading:
    """The flags that settle how a log is read."""

    named: Mapping[str, str] = field(default_factory=dict)  # a column for each role; "" leaves the role out
    scale: Scale | None = None
    header: Sequence[str] = ()
    every: int | None = None
    resumed: bool = False

    def knows(self, name: object) -> bool:
        """Whether a name marks a log's column."""
        key = names.key(name)
        return key in names.KNOWN or key in map(names.key, filter(None, self.named.values()))


@dataclass(frozen=True)
class Sheet:
    """A long table of (row, name, cell), grouped by name. A row is a line or an entry of the file."""

    columns: dict[str, Column]
    unit: str = "line"
    run: str = ""  # its name, where the file has several
    point: bool = True  # the format itself suggests a decimal point
    records: bool = False  # the first and last rows need not be evaluations
    resumes: bool = False  # the format itself says that a later value replaces an earlier one
    lengths: Mapping[str, int] = field(default_factory=dict)  # where each column is a list of its own
    facts: Mapping[str, Any] = field(default_factory=dict)  # what tells this run from the file's others
    notes: Sequence[str] = ()

    @classmethod
    def of(cls, rows: Iterable[tuple[int, Mapping[str, Any]]], **about: Any) -> "Sheet":
        columns: dict[str, Column] = {}
        for number, row in rows:
            for name, cell in row.items():
                column = columns.setdefault(name, {})
                if cell is not None and cell != "":
                    column[number] = cell
        return cls(columns, **about)

    @classmethod
    def of_lists(cls, lists: Mapping[str, Sequence[Any]], **about: Any) -> "Sheet":
        columns = {
            name: {row: cell for row, cell in enumerate(cells, 1) if cell is not None}
            for name, cells in lists.items()
        }
        return cls(columns, "entry", lengths={name: len(cells) for name, cells in lists.items()}, **about)

    def only(self, rows: Iterable[int], **changes: Any) -> "Sheet":
        rows = list(rows)
        columns = {name: {r: cells[r] for r in rows if r in cells} for name, cells in self.columns.items()}
        return replace(self, columns=columns, **changes)

    def keyed(self, keys: Iterable[str]) -> list[str]:
        """The columns that go by one of these keys, and have a value."""
        keys = set(keys)
        return [name for name, cells in self.columns.items() if cells and names.key(name) in keys]


def shown(cell: Any) -> str:
    """A cell or a name, short and with no control characters, for a message."""
    text = repr(cell)
    return text if len(text) <= 60 else text[:57] + "..."


def listed(cells: Iterable[Any]) -> str:
    texts = list(map(shown, cells))
    return ", ".join(texts[:30]) + (", ..." if len(texts) > 30 else "")
