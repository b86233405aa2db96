"""Tables and text as HTML."""

import html
from collections.abc import Iterable, Sequence

from grokstore.report.render.document import ShellCommand, Span, Table, column_spans, split_remark
from grokstore.text import printable


def text(plain: str) -> str:
    escaped = html.escape(printable(plain))
    return f"<code>{escaped}</code>" if isinstance(plain, ShellCommand) else escaped


def absent(title: str, notes: Iterable[str], anchor: str) -> str:
    """What stands in place of a table or figure that has no runs."""
    return f'<p class="absent" id="{anchor}"><b>{text(title)}:</b> {" ".join(map(text, notes))}</p>'


def _value(table: Table, cell: str) -> str:
    value, remark = split_remark(cell)
    shown = text(value)
    if value in table.styles:
        shown = f'<span class="{table.styles[value]}">{shown}</span>'
    if remark:
        shown += f" <small>{text(remark)}</small>"
    return f"<td>{shown}</td>"


def _span_row(spans: Sequence[Span], columns: int) -> str:
    cells = ""
    column = 0
    for span in spans:
        width = span.last - span.first + 1
        cells += "<td></td>" * (span.first - column)
        cells += f'<th class="span" scope="colgroup" colspan="{width}">{text(span.text)}</th>'
        column = span.last + 1
    return f"<tr>{cells}{'<td></td>' * (columns - column)}</tr>"


def _head(table: Table) -> str:
    header, spans = column_spans(table)
    names = "".join(
        f'<th scope="col" class="{"label" if column < table.labels else "value"}">{text(name)}</th>'
        for column, name in enumerate(header)
    )
    return f"<thead>{_span_row(spans, len(header)) if spans else ''}<tr>{names}</tr></thead>"


def _row(table: Table, row: Sequence[str]) -> str:
    labels = "".join(f'<th scope="row">{text(cell)}</th>' for cell in row[: table.labels])
    values = "".join(_value(table, cell) for cell in row[table.labels :])
    return f"<tr>{labels}{values}</tr>"


def one_table(table: Table, anchor: str) -> str:
    if not table.rows:
        return absent(table.title, table.notes, anchor)
    body = "\n".join(_row(table, row) for row in table.rows)
    notes = f'<p class="notes">{" ".join(map(text, table.footnotes))}</p>' if table.footnotes else ""
    return (
        f'<section id="{anchor}"><h3>{text(table.title)}</h3><div class="scroll" tabindex="0"><table>\n'
        f"{_head(table)}\n<tbody>\n{body}\n</tbody></table></div>{notes}</section>"
    )


def tables(shown: Sequence[Table], prefix: str) -> str:
    """Links to the tables if there are several, those with rows, and then a line for each of the others."""
    ordered = sorted(shown, key=lambda table: not table.rows)
    anchors = [f"{prefix}-{table.identifier}" for table in ordered]
    links = [
        f'<a href="#{anchor}" title="{text(table.title)}">{text(table.name.removeprefix(f"{prefix}-"))}</a>'
        for table, anchor in zip(ordered, anchors, strict=True)
        if table.rows
    ]
    index = [f'<p class="links">{" ".join(links)}</p>'] if len(links) > 1 else []
    return "\n".join([*index, *map(one_table, ordered, anchors)])
