"""A table as plain text for a terminal of a given width. A number is never broken or cut."""

import re
import shlex
import textwrap
from collections.abc import Iterator, Sequence
from itertools import zip_longest

from rich.cells import cell_len, chop_cells

from grokstore.report.render.document import ShellCommand, Span, Table, column_spans, split_remark
from grokstore.text import printable

GAP = 2
LONGEST_OPTION = 34
NARROWEST_LABEL = 12
_LABEL_BREAK = re.compile(r"(?<= )(?! )|(?<=,)(?=[A-Za-z])")  # after spaces, or at a comma of a sweep's label

Rows = Sequence[Sequence[str]]


def _wrap(text: str, width: int, indent: str = "") -> list[str]:
    return textwrap.wrap(text, width, subsequent_indent=indent, break_on_hyphens=False) or [""]


def _wrap_label(text: str, width: int) -> list[str]:
    if cell_len(text) <= width:
        return [text]
    lines = [""]
    for word in _LABEL_BREAK.split(text):
        for piece in chop_cells(word.rstrip(), width - 1):
            if lines[-1].strip() and cell_len(lines[-1] + piece) > width:
                lines.append(" ")
            lines[-1] += piece
        if word.endswith(" "):
            lines[-1] += " "
    return [line.rstrip() for line in lines]


def _longest(rows: Rows) -> list[int]:
    return [max(map(cell_len, column)) for column in zip(*rows, strict=True)]


def _widths(header: Sequence[str], values: Rows, remarks: Rows, labels: int, room: int) -> list[int]:
    """Headers wrap if the table and its remarks are too wide, and then its widest labels.

    Spare room goes to remarks first.
    """
    widths = _longest([header, *values])
    if sum(_longest([header, *values, *remarks])) > room:
        longest_words = [max(name.replace("-", "- ").split(), key=len) for name in header]
        widths = _longest([longest_words, *values])
    while sum(widths) > room and max(widths[:labels]) > NARROWEST_LABEL:
        widths[widths.index(max(widths[:labels]))] -= 1
    for needed, column in sorted({(len(text), column) for row in remarks for column, text in enumerate(row)}):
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
    """Set each remark beneath its value, ending where that does. One that would collide takes a new line."""
    lines: list[str] = []
    for remark, following in zip(remarks, starts[1:], strict=True):
        if not remark:
            continue
        start = max(0, min(following - GAP, width) - len(remark))
        free = next((number for number, line in enumerate(lines) if len(line) < start), len(lines))
        if free == len(lines):
            lines.append("")
        lines[free] = lines[free].ljust(start) + remark
    return lines


def _beside(rows: Rows, remarks: Rows) -> list[list[str]]:
    """Each remark after its value, padded so that the values still line up."""
    widths = _longest(remarks)
    return [
        [
            f"{value} {remark.ljust(width)}" if width else value
            for value, remark, width in zip(values, its_remarks, widths, strict=True)
        ]
        for values, its_remarks in zip(rows, remarks, strict=True)
    ]


def _split_cells(table: Table) -> tuple[Rows, Rows]:
    """The table's cells without their remarks, and the remarks."""
    values = []
    remarks = []
    for row in table.rows:
        parts = [split_remark(cell) for cell in row[table.labels :]]
        values.append([*map(printable, row[: table.labels]), *(value for value, _ in parts)])
        remarks.append([""] * table.labels + [remark for _, remark in parts])
    return values, remarks


def _span_line(spans: Sequence[Span], starts: Sequence[int]) -> str:
    line = ""
    for span in spans:
        width = starts[span.last + 1] - starts[span.first] - GAP
        line = line.ljust(starts[span.first]) + f" {span.text} ".center(width, ".")
    return line


def _grid(table: Table, width: int) -> Iterator[str]:
    header, spans = column_spans(table)
    header = list(map(printable, header))
    values, remarks = _split_cells(table)
    labels = table.labels
    room = width - GAP * (len(header) - 1)
    no_remarks = [""] * len(header)

    inline = _beside([header, *values], [no_remarks, *remarks])
    widths = _longest(inline)
    if sum(widths) <= room:
        heads = [[name] for name in inline[0]]
        values = inline[1:]
        remarks = [no_remarks] * len(values)
    else:
        widths = _widths(header, values, remarks, labels, room)
        heads = [textwrap.wrap(name, limit) for name, limit in zip(header, widths, strict=True)]
    starts = [sum(widths[:column]) + GAP * column for column in range(len(widths) + 1)]
    rule = "-" * (starts[-1] - GAP)

    yield rule
    if spans:
        yield _span_line(spans, starts)
    height = max(map(len, heads))
    for cells in zip(*([""] * (height - len(head)) + head for head in heads), strict=True):
        yield _line(cells, widths, labels)
    yield rule
    for row, its_remarks in zip(values, remarks, strict=True):
        names = [_wrap_label(cell, limit) for cell, limit in zip(row[:labels], widths, strict=False)]
        for cells in zip_longest(*names, *([cell] for cell in row[labels:]), fillvalue=""):
            yield _line(cells, widths, labels)
        yield from _beneath(its_remarks, starts, width)
    yield rule


def _command(command: str, width: int) -> list[str]:
    """Break a command before an option, so that it can still be pasted."""
    if len(command) + 2 <= width:
        return [f"  {command}"]
    lines = [" "]
    for word in map(shlex.quote, shlex.split(command)):
        if word.startswith("--") and len(lines[-1]) > width - LONGEST_OPTION:
            lines[-1] += " \\"
            lines.append("   ")
        lines[-1] += f" {word}"
    return lines


def terminal(table: Table, width: int = 80) -> str:
    title = printable(table.title)
    if not table.rows:
        line = " ".join([f"{title}:", *map(printable, table.footnotes)])
        if len(line) <= width:
            return line
    lines = _wrap(title, width)
    if table.rows:
        lines += _grid(table, width)
    for note in table.footnotes:
        text = printable(note)
        lines += _command(text, width) if isinstance(note, ShellCommand) else _wrap(text, width, "  ")
    return "\n".join(lines)
