"""Tables as text: for the terminal, Markdown, LaTeX and CSV. In each, a user's label stays text."""

import csv
import io
import math
import re
import shutil
import textwrap
from collections.abc import Iterable, Sequence
from itertools import pairwise
from typing import Literal

from grokstore.report.render.document import Command, Table, column_spans, split_remark
from grokstore.report.render.terminal import terminal
from grokstore.text import printable, text_cell

Format = Literal["terminal", "markdown", "csv", "latex"]

_LATIN = frozenset(map(chr, range(0xC0, 0x100))) - set("ÐÞðþ")
_LATEX = {
    **{character: f"\\{character}" for character in "&%$#_{}"},
    **{character: f"{{{character}}}" for character in "[]*"},  # these would be arguments of a \\ before them
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "`": r"\textasciigrave{}",
    '"': r"\texttt{\char34}",
    "±": r"$\pm$",
    "×": r"$\times$",
    "λ": r"$\lambda$",
    "τ": r"$\tau$",
}


def _markdown_text(text: str) -> str:
    if isinstance(text, Command):
        fence = "`" * (1 + max(map(len, re.findall("`+", text)), default=0))
        return f"{fence}{printable(text)}{fence}"
    escaped = re.sub(r"[\\`*_|$~#&@]|\[(?![-\d,. ]+\](?:$| ))", r"\\\g<0>", printable(text))
    return escaped.replace("<", "&lt;")


def markdown(table: Table) -> str:
    title, notes = _markdown_text(table.title), " ".join(map(_markdown_text, table.notes))
    # A note may start with a label, and the label like a list or a quotation.
    notes = re.sub(r"^(\d*)([-+=>]|(?<=\d)[.)])", r"\1\\\2", notes)
    if not table.rows:
        return f"**{title}:** {notes}"
    rule = [":--" if i < table.labels else "--:" for i in range(len(table.header))]
    header, *rows = ([_markdown_text(cell) for cell in row] for row in (table.header, *table.rows))
    lines = [f"| {' | '.join(row)} |" for row in (header, rule, *rows)]
    return "\n\n".join(filter(None, [f"### {title}", "\n".join(lines), notes]))


def _latex_text(text: str) -> str:
    # pdfLaTeX stops at a character that it has no glyph for, so those past Latin-1's letters are spelled out.
    spelled = (c if c in _LATEX or c.isascii() or c in _LATIN else ascii(c)[1:-1] for c in printable(text))
    escaped = re.sub("-(?=-)", "-{}", "".join(_LATEX.get(c, c) for c in "".join(spelled)))
    return rf"\texttt{{{escaped}}}" if isinstance(text, Command) else escaped


def _latex_value(cell: str) -> str:
    value, remark = (re.sub(r"-(?=\d)", "$-$", _latex_text(part)) for part in split_remark(cell))
    return (
        _stacked([value, *(rf"\scriptsize {part}" for part in re.split("(?<=,) ", remark))], "t")
        if remark
        else value
    )


def _stacked(lines: Sequence[str], anchor: str) -> str:
    body = r"\\".join(lines)
    return rf"\begin{{tabular}}[{anchor}]{{@{{}}r@{{}}}}{body}\end{{tabular}}" if len(lines) > 1 else body


def latex(table: Table) -> str:
    """A float that needs the package booktabs."""
    notes = " ".join(map(_latex_text, table.notes))
    if not table.rows:
        return rf"\noindent {_latex_text(table.title)}: {notes}\par"
    header, spans = column_spans(table)
    lines = [r"\begin{table}[htbp]", r"\centering\small", rf"\caption{{{_latex_text(table.title)}}}"]
    lines += [rf"\begin{{tabular}}{{{'l' * table.labels}{'r' * (len(header) - table.labels)}}}", r"\toprule"]
    if spans:
        cells = [
            rf"\multicolumn{{{last - first + 1}}}{{c}}{{{_latex_text(span)}}}" for span, first, last in spans
        ]
        lines.append(" & ".join([*[""] * spans[0][1], *cells]) + r" \\")
        lines.append(" ".join(rf"\cmidrule(lr){{{first + 1}-{last + 1}}}" for _, first, last in spans))
    heads = [_stacked([*map(_latex_text, textwrap.wrap(name, 14))], "b") for name in header[table.labels :]]
    lines += [" & ".join([*map(_latex_text, header[: table.labels]), *heads]) + r" \\", r"\midrule"]
    for row in table.rows:
        cells = [*map(_latex_text, row[: table.labels]), *map(_latex_value, row[table.labels :])]
        lines.append(" & ".join(cells) + r" \\")
    lines += [r"\bottomrule", r"\end{tabular}"]
    if notes:
        lines.append(rf"\par\smallskip{{\footnotesize\raggedright {notes}\par}}")
    return "\n".join([*lines, r"\end{table}"])


def _csv_value(value: str | float | None) -> str:
    if isinstance(value, str):
        return text_cell(value)
    return "" if value is None or math.isnan(value) else f"{value + 0:.15g}"


def as_csv(tables: Iterable[Table]) -> str:
    """One header for all the tables. A column that a table lacks is empty, as is an unknown value."""
    records = [{"table": table.name, **record} for table in tables for record in table.records]
    columns = dict.fromkeys(["table", *(name for record in records for name in record)])
    text = io.StringIO()
    writer = csv.DictWriter(text, columns, lineterminator="\n")
    writer.writeheader()
    writer.writerows({name: _csv_value(value) for name, value in record.items()} for record in records)
    return text.getvalue()


def render(tables: Sequence[Table], form: Format = "terminal", width: int | None = None) -> str:
    """The tables as one text. `width` is the terminal's, and by default is measured."""
    if form == "csv":
        return as_csv(tables)
    if form != "terminal":
        return "\n\n".join(map(markdown if form == "markdown" else latex, tables)) + "\n"
    width = width or max(shutil.get_terminal_size().columns, 40)
    gaps = ["\n\n" if above.rows or below.rows else "\n" for above, below in pairwise(tables)]
    return "".join(terminal(table, width) + gap for table, gap in zip(tables, [*gaps, "\n"], strict=False))
