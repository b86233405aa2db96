"""A finished table, in no particular format."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

Record = Mapping[str, str | int | float | bool | None]
"""Plain values under stable column names. None and NaN are unknown."""


class Command(str):
    """A note that is a shell command, which a format may set as code."""

    __slots__ = ()


@dataclass(frozen=True)
class Table:
    """All of its text is plain, and may hold users' labels: each format escapes it.

    A table without rows takes one line, made of its title and notes. A value may end in a remark,
    as in "7/7 (7 of 10 runs)".
    """

    name: str  # what --table takes
    title: str
    header: Sequence[str]
    rows: Sequence[Sequence[str]]
    notes: Sequence[str] = ()
    labels: int = 1  # the leading columns that name a row; the others hold values
    spans: Sequence[str] = ()  # starts of headers that neighbouring columns share, and may show once
    records: Sequence[Record] = ()  # the same results as numbers, for CSV


def split_remark(value: str) -> tuple[str, str]:
    """A value, and its remark with the brackets or ""."""
    text, bracket, remark = value.partition(" (")
    return text, (bracket + remark).lstrip()


def column_spans(table: Table) -> tuple[list[str], list[tuple[str, int, int]]]:
    """The headers without what neighbours share, and each shared part with its first and last column."""
    header, spans = list(table.header), []
    for span in table.spans:
        columns = [i for i, name in enumerate(table.header) if name.startswith(f"{span} ")]
        spans.append((span, columns[0], columns[-1]))
        for i in columns:
            rest = header[i].removeprefix(f"{span} ")
            header[i] = rest[0].upper() + rest[1:]
    return header, spans
