"""A table as a LaTeX float, for pdfLaTeX and the package booktabs."""

import re
import textwrap
from collections.abc import Sequence
from dataclasses import replace

from grokstore.report.render.document import ShellCommand, Span, Table, column_spans, split_remark
from grokstore.text import printable

HEADER_WIDTH = 14  # characters in a line of a column's header
PAGE_LINES = 41  # of a table that fit the article class's page, beside its caption and header
NOTE_WIDTH = 100  # characters of the notes that take the room of one such line
WAITING_FLOATS = 16  # LaTeX stops with an error when a few dozen wait for a page
_FITTED = (  # the table in box 0, scaled down if it is too wide and the document has loaded graphicx
    r"\ifdim\wd0>\linewidth\ifdefined\resizebox\sbox0{\resizebox{\linewidth}{!}{\usebox0}}\fi\fi\usebox0"
)
_LATIN = frozenset(map(chr, range(0xC0, 0x100))) - set("ÐÞðþ")
_ESCAPES = {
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
    "∞": r"$\infty$",
    "–": r"\textendash{}",
    "λ": r"$\lambda$",
    "τ": r"$\tau$",
}


def _settable(character: str) -> str:
    """The character if pdfLaTeX can typeset it, and otherwise its Python escape."""
    if character in _ESCAPES or character.isascii() or character in _LATIN:
        return character
    return ascii(character)[1:-1]


def _text(text: str) -> str:
    spelled = "".join(map(_settable, printable(text)))
    escaped = "".join(_ESCAPES.get(character, character) for character in spelled)
    escaped = re.sub("-(?=-)", "-{}", escaped)  # two hyphens would become a dash
    return rf"\texttt{{{escaped}}}" if isinstance(text, ShellCommand) else escaped


def _stacked(lines: Sequence[str], anchor: str, align: str = "r") -> str:
    """Lines in one cell, closer together than the table's rows."""
    if len(lines) < 2:
        return "".join(lines)
    body = r"\\[-2pt]".join(lines)
    return rf"\begin{{tabular}}[{anchor}]{{@{{}}{align}@{{}}}}{body}\end{{tabular}}"


def _heading(name: str, align: str) -> str:
    lines = textwrap.wrap(name, HEADER_WIDTH, break_long_words=False)
    return _stacked([_text(line) for line in lines], "b", align)


def _value(cell: str) -> str:
    """A value, with its interval or each of its remarks in small type beneath it."""
    value, remark = split_remark(cell)
    parts = re.split("(?<=,) ", remark) if remark.startswith("(") else re.split(r" (?=\()", remark)
    lines = [_text(value), *(rf"\scriptsize {_text(part)}" for part in parts if part)]
    return _stacked([re.sub(r"-(?=\d)", "$-$", line) for line in lines], "t")


def _row(cells: Sequence[str]) -> str:
    return " & ".join(cells) + r" \\"


def _span_lines(spans: Sequence[Span]) -> list[str]:
    cells = [rf"\multicolumn{{{span.last - span.first + 1}}}{{c}}{{{_text(span.text)}}}" for span in spans]
    rules = [rf"\cmidrule(lr){{{span.first + 1}-{span.last + 1}}}" for span in spans]
    return [_row([""] * spans[0].first + cells), " ".join(rules)]


def _tabular(table: Table) -> list[str]:
    header, spans = column_spans(table)
    labels = table.labels
    aligns = "l" * labels + "r" * (len(header) - labels)
    return [
        rf"\begin{{tabular}}{{{aligns}}}",
        r"\toprule",
        *(_span_lines(spans) if spans else []),
        _row(list(map(_heading, header, aligns))),
        r"\midrule",
        *(_row([*map(_text, row[:labels]), *map(_value, row[labels:])]) for row in table.rows),
        r"\bottomrule",
        r"\end{tabular}%",
    ]


def _height(row: Sequence[str], labels: int) -> float:
    """In lines of the table, of which a remark beneath a value takes most of one."""
    return 1 + 0.85 * max((_value(cell).count(r"\scriptsize") for cell in row[labels:]), default=0)


def _pages(table: Table) -> list[Table]:
    """The table in parts that each fit a page, with the notes in the last. A float never breaks by itself."""
    pages: list[list[Sequence[str]]] = [[]]
    used = 0.0
    for row in table.rows:
        height = _height(row, table.labels)
        if used + height > PAGE_LINES:
            pages.append([])
            used = 0
        pages[-1].append(row)
        used += height
    notes_height = sum(map(len, table.notes)) / NOTE_WIDTH
    if used + notes_height > PAGE_LINES and len(pages[-1]) > 1:
        half = len(pages[-1]) // 2
        pages[-1:] = [pages[-1][:half], pages[-1][half:]]
    *earlier, last = pages
    return [*(replace(table, rows=rows, notes=()) for rows in earlier), replace(table, rows=last)]


def _float(table: Table, heading: Sequence[str]) -> str:
    lines = [
        r"\begin{table}[htbp]",
        r"\centering\small\setlength{\tabcolsep}{4pt}",
        *heading,
        r"\smallskip",
        r"\sbox0{%",
        *_tabular(table),
        "}%",
        _FITTED,
    ]
    if table.notes:
        notes = " ".join(map(_text, table.notes))
        lines.append(rf"\par\smallskip{{\footnotesize\raggedright {notes}\par}}")
    return "\n".join([*lines, r"\end{table}"])


def latex(table: Table) -> str:
    if not table.rows:
        return rf"\noindent {_text(table.title)}: {' '.join(map(_text, table.footnotes))}\par"
    caption = f"{table.caption or table.title + '.'} {table.credit}".rstrip()
    label = f"tab:{table.identifier}"
    first, *further = _pages(table)
    floats = [_float(first, [rf"\caption{{{_text(caption)}}}", rf"\label{{{label}}}"])]
    for number, page in enumerate(further, 1):
        if number % WAITING_FLOATS == 0:
            floats.append(r"\clearpage")
        floats.append(_float(page, [rf"\tablename~\ref{{{label}}}, continued.\par"]))
    return "\n".join(floats)
