"""A finished table, in no particular format."""

import hashlib
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

Record = Mapping[str, str | int | float | bool | None]
"""Plain values under stable column names. None and NaN are unknown."""


class ShellCommand(str):
    """A note that is a shell command, which a format may set as code."""

    __slots__ = ()


@dataclass(frozen=True)
class Table:
    """All of its text is plain, and may hold users' labels: each format escapes it.

    A table without rows takes one line, made of its title and notes. A value may end in a remark or an
    interval, as in "7/7 (7 of 10 runs)" and "700 [400, 1,000]".
    """

    name: str  # what --table takes
    title: str
    header: Sequence[str]
    rows: Sequence[Sequence[str]]
    notes: Sequence[str] = ()
    labels: int = 1  # the leading columns that name a row; the others hold values
    spans: Sequence[str] = ()  # starts of headers that neighbouring columns share, and may show once
    records: Sequence[Record] = ()  # the same results as numbers, for CSV
    caption: str = ""  # what it shows, for a paper. By default the title
    defines: bool = False  # whether the caption is needed to read it, so that every format shows it
    source: str = ""  # whose runs it shows, for CSV
    credit: str = ""  # a sentence on that, where the reader must be told
    styles: Mapping[str, str] = field(default_factory=dict)  # the CSS class of values that stand out
    rival: bool = False  # whether another table's name differs from this one's only in case

    @property
    def identifier(self) -> str:
        """The name as it is safe in a file name, a LaTeX label or an HTML anchor. No two tables share it."""
        safe = re.sub(r"[^A-Za-z0-9_-]+", "_", self.name)[:60]
        if safe == self.name and not self.rival:
            return safe
        return f"{safe}-{hashlib.sha256(self.name.encode()).hexdigest()[:8]}"

    @property
    def footnotes(self) -> list[str]:
        """For a format without captions: the credit, any caption that is needed, and the notes."""
        return [*filter(None, [self.credit, self.caption if self.defines else ""]), *self.notes]


class Span(NamedTuple):
    """A heading above neighbouring columns."""

    text: str
    first: int
    last: int


def split_remark(cell: str) -> tuple[str, str]:
    """A cell's value, and its remark or interval with the brackets, or ""."""
    value, *remark = re.split(r" (?=[(\[])", cell, maxsplit=1)
    return value, "".join(remark)


def column_spans(table: Table) -> tuple[list[str], list[Span]]:
    """The headers without what neighbours share, and each shared part."""
    header = list(table.header)
    spans = []
    for text in table.spans:
        columns = [column for column, name in enumerate(table.header) if name.startswith(f"{text} ")]
        spans.append(Span(text, columns[0], columns[-1]))
        for column in columns:
            rest = header[column].removeprefix(f"{text} ")
            header[column] = rest[0].upper() + rest[1:]
    return header, spans
