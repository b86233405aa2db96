"""The one shape that every format is read into, and what the user has said about reading it."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Literal

from grokstore.errors import GrokstoreError
from grokstore.exchange.logs import names
from grokstore.text import listing

Scale = Literal["fraction", "percent"]
Column = dict[int, Any]
"""Cells by row: text, or a value from a typed format. Empty cells are left out."""
Values = Mapping[int, float]
"""A column's numbers, by row."""

BARE_VALUES = "Value"
"""What a column is called if only its file's name can say which metric it is."""


class LogError(GrokstoreError):
    """A log cannot be imported as it is."""


class ShapeError(LogError):
    """A log is laid out in a way that the importer does not recognise."""


class NotALog(ShapeError):
    """A file has no curve of a metric. In a folder, it is passed over."""


@dataclass(frozen=True)
class ReadingFlags:
    """The flags that settle how a log is read."""

    named: Mapping[str, str] = field(default_factory=dict)  # a column for each role; "" leaves the role out
    scale: Scale | None = None
    header: Sequence[str] = ()
    every: int | None = None
    resumed: bool = False
    unsorted: bool = False
    allow_sample: bool = False
    skip_damaged: bool = False

    def role(self, name: object) -> str | None:
        """The role of a column of this name: "step", "run", a metric, or None."""
        key = names.key(name)
        for role, column in self.named.items():
            if column and names.key(column) == key:
                return role
        return names.ROLES.get(key)

    def knows(self, name: object) -> bool:
        """Whether a name marks a log's column."""
        return self.role(name) is not None

    def leaves_out(self, name: object) -> bool:
        """Whether the user has asked that a column of this name is not read."""
        key = names.key(name)
        unwanted = [role for role, column in self.named.items() if not column]
        is_named = key in map(names.key, filter(None, self.named.values()))
        return not is_named and any(key in names.USUAL.get(role, [names.key(role)]) for role in unwanted)

    def is_metric(self, name: object) -> bool:
        """Whether a name is that of a standard metric, or of one that the user has named."""
        return self.role(name) not in (None, "step", "run")


@dataclass(frozen=True)
class Sheet:
    """A long table of (row, name, cell), grouped by name. A row is a line or an entry of the file."""

    columns: dict[str, Column]
    unit: str = "line"  # what a message calls a row
    run: str = ""  # its name, where the file has several
    point: bool = True  # the format itself suggests a decimal point
    records: bool = False  # the first and last rows need not be evaluations
    resumes: bool = False  # the format itself says that a later value replaces an earlier one
    chart: bool = False  # it is the export of a Weights & Biases chart
    lengths: Mapping[str, int] = field(default_factory=dict)  # where each column is a list of its own
    facts: Mapping[str, Any] = field(default_factory=dict)  # what tells this run from the file's others
    params: Mapping[str, Any] = field(default_factory=dict)  # the settings that the log declares
    summary: Mapping[str, Any] = field(default_factory=dict)  # results that are no point of a curve
    ended_at: int = 0  # the step at which the log says that training ended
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

    def rows(self) -> list[int]:
        """The rows that have a cell, in the file's order."""
        return sorted(set().union(*self.columns.values()))

    def only(self, rows: Sequence[int], **changes: Any) -> "Sheet":
        columns = {
            name: {row: cells[row] for row in rows if row in cells} for name, cells in self.columns.items()
        }
        return replace(self, columns=columns, **changes)

    def without(self, unwanted: Iterable[str]) -> "Sheet":
        unwanted = set(unwanted)
        return replace(self, columns={name: c for name, c in self.columns.items() if name not in unwanted})

    def renamed(self, new_names: Mapping[str, str]) -> "Sheet":
        columns = {new_names.get(name, name): cells for name, cells in self.columns.items()}
        lengths = {new_names.get(name, name): length for name, length in self.lengths.items()}
        return replace(self, columns=columns, lengths=lengths)

    def noting(self, note: str) -> "Sheet":
        return replace(self, notes=[*self.notes, note])

    def keyed(self, keys: Iterable[str]) -> list[str]:
        """The columns that go by one of these keys, and have a value."""
        keys = set(keys)
        return [name for name, cells in self.columns.items() if cells and names.key(name) in keys]

    def place(self, row: int, name: str) -> str:
        """Where a cell is, for a message."""
        return f"{self.unit} {row}, column {shown(name)}"


def shown(cell: Any) -> str:
    """A cell or a name, short and with no control characters, for a message."""
    text = repr(cell)
    return text if len(text) <= 60 else text[:57] + "..."


def all_shown(cells: Iterable[Any]) -> str:
    return listing(map(shown, cells), most=30)
