"""Tables as text: for the terminal, Markdown, LaTeX and CSV. In each, a user's label stays text."""

import csv
import io
import math
import re
import shutil
from collections.abc import Iterable, Sequence
from itertools import pairwise
from typing import Literal

from grokstore.report.render.document import ShellCommand, Table
from grokstore.report.render.latex import latex
from grokstore.report.render.terminal import terminal
from grokstore.text import printable, text_cell

Format = Literal["terminal", "markdown", "csv", "latex"]

CSV_COLUMNS = ("table", "source")
"""The columns before and after those of the records."""
NARROWEST_TERMINAL = 40


def _markdown_text(text: str) -> str:
    if isinstance(text, ShellCommand):
        fence = "`" * (1 + max(map(len, re.findall("`+", text)), default=0))
        return f"{fence}{printable(text)}{fence}"
    # A bracket that opens an interval starts no link, and stays as it is.
    escaped = re.sub(r"[\\`*_|$~#&@]|\[(?![-\d,.∞ ]+\](?:$| ))", r"\\\g<0>", printable(text))
    return escaped.replace("<", "&lt;")


def markdown(table: Table) -> str:
    title = _markdown_text(table.title)
    notes = " ".join(map(_markdown_text, table.footnotes))
    # A note may start with a label, and the label like a list or a quotation.
    notes = re.sub(r"^(\d*)([-+=>]|(?<=\d)[.)])", r"\1\\\2", notes)
    if not table.rows:
        return f"**{title}:** {notes}"
    rule = [":--" if column < table.labels else "--:" for column in range(len(table.header))]
    header, *rows = ([_markdown_text(cell) for cell in row] for row in (table.header, *table.rows))
    lines = [f"| {' | '.join(row)} |" for row in (header, rule, *rows)]
    return "\n\n".join(filter(None, [f"### {title}", "\n".join(lines), notes]))


def _csv_value(value: str | float | None) -> str:
    if isinstance(value, str):
        return text_cell(value)
    if value is None or math.isnan(value):
        return ""
    return f"{float(value):z.15g}"


def as_csv(tables: Iterable[Table]) -> str:
    """One header for all the tables. A column that a table lacks is empty, as is an unknown value."""
    first, last = CSV_COLUMNS
    records = [(table, record) for table in tables for record in table.records]
    columns = dict.fromkeys(name for _, record in records for name in record)
    text = io.StringIO()
    writer = csv.writer(text, lineterminator="\n")
    writer.writerow([first, *map(text_cell, columns), last])
    for table, record in records:
        values = [table.name, *(record.get(name) for name in columns), table.source]
        writer.writerow(map(_csv_value, values))
    return text.getvalue()


def render(tables: Sequence[Table], form: Format = "terminal", width: int | None = None) -> str:
    """The tables as one text. `width` is the terminal's, and by default is measured."""
    if form == "csv":
        return as_csv(tables)
    if form != "terminal":
        return "\n\n".join(map(markdown if form == "markdown" else latex, tables)) + "\n"
    width = width or max(shutil.get_terminal_size().columns, NARROWEST_TERMINAL)
    gaps = ["\n\n" if above.rows or below.rows else "\n" for above, below in pairwise(tables)]
    return "".join(terminal(table, width) + gap for table, gap in zip(tables, [*gaps, "\n"], strict=False))
