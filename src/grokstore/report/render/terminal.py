"""A table as plain text for a terminal of a given width. A number is never broken or cut."""

import re
import shlex
import textwrap
from collections.abc import Iterator, Sequence
from itertools import pairwise, zip_longest

from rich.cells import cell_len, chop_cells

from grokstore.report.render.document import Command, Table, column_spans, split_remark
from grokstore.text import printable

GAP = 2
LONGEST_OPTION = 34
NARROWEST_LABEL = 10

Rows = Sequence[Sequence[str]]


def _wrap(text: str, width: int, indent: str = "") -> list[str]:
    return textwrap.wrap(text, width, subsequent_indent=indent, break_on_hyphens=False) or [""]


def _wrap_label(text: str, width: int) -> list[str]:
    if cell_len(text) <= width:
        return [text]
    lines = [""]
    for word in re.split(
        r"(?<= )(?! )|(?<=,)(?=[A-Za-z])", text
    ):  # a sweep's label has no spaces, but may break at a comma
        for piece in chop_cells(word.rstrip(), width - 1):
            if lines[-1].strip() and cell_len(lines[-1] + piece) > width:
                lines.append(" ")
            lines[-1] += piece
        lines[-1] += " " * word.endswith(" ")
    return [line.rstrip() for line in lines]


def _longest(rows: Rows) -> list[int]:
    return [max(map(cell_len, column)) for column in zip(*rows, strict=True)]


def _widths(header: Sequence[str], values: Rows, remarks: Rows, labels: int, room: int) -> list[int]:
    """Headers wrap if the table is too wide, and then its widest labels. Spare room goes to remarks first."""
    widths = _longest([header, *values])
    if sum(widths) > room:
        words = [max(name.replace("-", "- ").split(), key=len) for name in header]
        widths = _longest([words, *values])
    if sum(widths) > room:
        widest = max(range(labels), key=widths.__getitem__)
        widths[widest] = max(widths[widest] + room - sum(widths), min(widths[widest], NARROWEST_LABEL))
    for needed, column in sorted({(len(text), i) for row in remarks for i, text in enumerate(row)}):
        if 0 < needed - widths[column] <= room - sum(widths):
            widths[column] = needed
    for column, name in enumerate(header):
        while sum(widths) < room and len(textwrap.wrap(name, widths[column])) > 2:
            widths[column] += 1
    return widths


def _line(cells: Sequence[str], widths: Sequence[int], labels: int) -> str:
    aligned = []
    for column, (cell, width) in enumerate(zip(cells, widths, strict=True)):
        padding = " " * (width - cell_len(cell))
        aligned.append(cell + padding if column < labels else padding + cell)
    return (" " * GAP).join(aligned).rstrip()


def _beneath(remarks: Sequence[str], starts: Sequence[int], width: int) -> list[str]:
    """Set each remark beneath its value. A long one runs on under the columns to its right."""
    lines: list[str] = []
    for remark, (left, following) in zip(remarks, pairwise(starts), strict=True):
        if remark:
            start = max(0, min(max(left, following - GAP - len(remark)), width - len(remark)))
            free = next((i for i, line in enumerate(lines) if len(line) < start), len(lines))
            lines += [""] * (free == len(lines))
            lines[free] = lines[free].ljust(start) + remark
    return lines


def _beside(rows: Rows, remarks: Rows) -> list[list[str]]:
    """Each remark after its value, padded so that the values still line up."""
    widths = [width + bool(width) for width in _longest(remarks)]
    return [
        [value + f" {remark}".ljust(width)[:width] for value, remark, width in zip(*row, widths, strict=True)]
        for row in zip(rows, remarks, strict=True)
    ]


def _grid(table: Table, width: int) -> Iterator[str]:
    (header, spans), labels = column_spans(table), table.labels
    split = [
        [(printable(cell), "") if i < labels else split_remark(cell) for i, cell in enumerate(row)]
        for row in table.rows
    ]
    values, remarks = ([[cell[part] for cell in row] for row in split] for part in (0, 1))
    room, none = width - GAP * (len(header) - 1), [""] * len(header)
    inline = _beside([header, *values], [none, *remarks])
    if sum(widths := _longest(inline)) <= room:
        heads, values, remarks = [[name] for name in inline[0]], inline[1:], [none] * len(values)
    else:
        widths = _widths(header, values, remarks, labels, room)
        heads = [textwrap.wrap(name, each) for name, each in zip(header, widths, strict=True)]
    starts = [sum(widths[:i]) + GAP * i for i in range(len(widths) + 1)]
    rule, line = "-" * (starts[-1] - GAP), ""
    for span, first, last in spans:
        line = line.ljust(starts[first]) + f" {span} ".center(starts[last + 1] - starts[first] - GAP, ".")
    yield from filter(None, [rule, line])
    for level in range(-max(map(len, heads)), 0):
        yield _line([head[level] if -level <= len(head) else "" for head in heads], widths, labels)
    yield rule
    for row, its_remarks in zip(values, remarks, strict=True):
        names = [_wrap_label(cell, each) for cell, each in zip(row[:labels], widths, strict=False)]
        first_line, *more = zip_longest(*names, *([cell] for cell in row[labels:]), fillvalue="")
        yield _line(first_line, widths, labels)
        yield from (_line(cells, widths, labels) for cells in more)
        yield from _beneath(its_remarks, starts, width)
    yield rule


def _command(command: str, width: int) -> list[str]:
    """Break a command before an option, so that it can still be pasted."""
    lines = [" "]
    for word in map(shlex.quote, shlex.split(command)):
        if word.startswith("--") and len(lines[-1]) > width - LONGEST_OPTION:
            lines[-1:] = [lines[-1] + " \\", "   "]
        lines[-1] += f" {word}"
    return lines


def terminal(table: Table, width: int = 80) -> str:
    title = printable(table.title)
    if not table.rows and len(line := " ".join([f"{title}:", *map(printable, table.notes)])) <= width:
        return line
    lines = [*_wrap(title, width), *(_grid(table, width) if table.rows else ())]
    for note in table.notes:
        text = printable(note)
        if isinstance(note, Command):
            lines += [f"  {text}"] if len(text) + 2 <= width else _command(text, width)
        else:
            lines += _wrap(text, width, "  ")
    return "\n".join(lines)
