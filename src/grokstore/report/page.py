"""The whole report as one page that needs no other file and runs no script."""

import base64
import html
import shlex
import sys
from collections.abc import Iterable, Iterator, Sequence
from importlib.resources import files
from pathlib import Path

import grokstore
from grokstore.report.figure_catalogue import Catalogue, Drawn, Skipped
from grokstore.report.figure_files import render
from grokstore.report.figures._labels import file_stem
from grokstore.report.figures._panels import style
from grokstore.report.group_figures import Progress
from grokstore.report.paper.compare.tables import compare_tables
from grokstore.report.paper.compare.verdicts import Verdict
from grokstore.report.render.document import Command, Table, column_spans, split_remark
from grokstore.report.render.files import file_or_folder
from grokstore.report.status import group_status
from grokstore.report.tables import build_tables
from grokstore.store.store import Store
from grokstore.text import printable

DPI = 160
PAPER = (
    "Dissecting Geometric Constraints in Grokking: Interaction-Dependent Acceleration in Modular Arithmetic"
)
_POLICY = "default-src 'none'; img-src data:; style-src 'unsafe-inline'"
_VERDICTS = {verdict.value: verdict.name.lower() for verdict in Verdict}  # and their CSS classes


def _text(text: str) -> str:
    escaped = html.escape(printable(text))
    return f"<code>{escaped}</code>" if isinstance(text, Command) else escaped


def _line(title: str, notes: Iterable[str], anchor: str) -> str:
    """What stands in place of a table or figure that has no runs."""
    return f'<p class="absent" id="{anchor}"><b>{_text(title)}:</b> {" ".join(map(_text, notes))}</p>'


def _value(cell: str) -> str:
    value, remark = split_remark(cell)
    shown = f'<span class="{_VERDICTS[value]}">{value}</span>' if value in _VERDICTS else _text(value)
    return f"<td>{shown}{f' <small>{_text(remark)}</small>' if remark else ''}</td>"


def _table(table: Table, anchor: str) -> str:
    if not table.rows:
        return _line(table.title, table.notes, anchor)
    header, spans = column_spans(table)
    head, column = "", 0
    for span, first, last in spans:
        head += "<td></td>" * (first - column)
        head += f'<th class="span" scope="colgroup" colspan="{last - first + 1}">{_text(span)}</th>'
        column = last + 1
    head = f"<tr>{head}{'<td></td>' * (len(header) - column)}</tr>" if spans else ""
    names = (
        f'<th scope="col" class="{"label" if i < table.labels else "value"}">{_text(name)}</th>'
        for i, name in enumerate(header)
    )
    rows = (
        "".join(f'<th scope="row">{_text(cell)}</th>' for cell in row[: table.labels])
        + "".join(map(_value, row[table.labels :]))
        for row in table.rows
    )
    body = "\n".join(f"<tr>{row}</tr>" for row in rows)
    notes = f'<p class="notes">{" ".join(map(_text, table.notes))}</p>' if table.notes else ""
    return (
        f'<section id="{anchor}"><h3>{_text(table.title)}</h3><div class="scroll" tabindex="0"><table>\n'
        f"<thead>{head}<tr>{''.join(names)}</tr></thead>\n<tbody>\n{body}\n</tbody></table></div>{notes}</section>"
    )


def _tables(tables: Sequence[Table], prefix: str) -> str:
    """Links to the tables that have rows, those tables, and then a line for each of the others."""
    tables = sorted(tables, key=lambda table: not table.rows)
    anchors = [f"{prefix}-{file_stem(table.name)}" for table in tables]
    links = " ".join(
        f'<a href="#{anchor}" title="{_text(table.title)}">{_text(table.name.removeprefix("compare-"))}</a>'
        for table, anchor in zip(tables, anchors, strict=True)
        if table.rows
    )
    return "\n".join([f'<p class="links">{links}</p>', *map(_table, tables, anchors)])


def _figure(item: Drawn | Skipped) -> str:
    entry = item.entry
    if isinstance(item, Skipped):
        fill = ["To fill it:", Command(shlex.join(item.command))] if item.command else []
        return _line(entry.title, [f"{item.reason.capitalize()}.", *fill], entry.name)
    image = base64.b64encode(render(item.figure, "png", DPI)).decode()
    width, height = (int(inches * DPI) for inches in item.figure.get_size_inches())
    caption = " ".join([entry.caption, *(f"Warning: {warning}." for warning in item.warnings)])
    return (
        f'<figure id="{entry.name}"><img width="{width}" height="{height}" '
        f'alt="{_text(entry.title)}" src="data:image/png;base64,{image}">\n'
        f"<figcaption><b>{_text(entry.title)}.</b> {_text(caption)}</figcaption></figure>"
    )


def _groups(catalogue: Catalogue, status: dict[str, dict[str, int]]) -> Iterator[str]:
    """The groups that have runs, folded, and then a line for each of the others."""
    started = [group for group in catalogue.choose(()) if status[group]["missing"] < status[group]["runs"]]
    for number, group in enumerate(started, 1):
        print(printable(f"[{number}/{len(started)}] Drawing {group}"), file=sys.stderr)
        figures = "\n".join(map(_figure, catalogue.group_figures(group)))
        done = f"{status[group]['done']:,} of {status[group]['runs']:,} runs done"
        summary = f"<summary>{_text(group)} <small>{done}</small></summary>"
        yield f"<details{' open' if catalogue.folded else ''}>{summary}\n{figures}</details>"
    for group in catalogue.choose(()):
        if group not in started:
            yield from map(_figure, catalogue.group_figures(group))


def page(store: Store, study: Path | None = None, progress: Progress | None = None) -> str:
    """The report's HTML. It names the store's file, and holds no path."""
    status, catalogue = group_status(store, study), Catalogue(store, study, progress)
    status = {name: count for name, count in status.items() if name not in catalogue.folded}
    done, runs, unfinished = (sum(g[key] for g in status.values()) for key in ("done", "runs", "unfinished"))
    shipped = store.path.is_relative_to(Path(grokstore.__file__).parent.joinpath("data").resolve())
    source = "the results shipped with grokstore" if shipped else _text(store.path.name)
    begun = f", and {unfinished:,} more begun" if unfinished else ""
    with style():
        sections = {
            "figures": ("Figures", "\n".join(map(_figure, catalogue.paper_figures(catalogue.groups)))),
            "tables": ("Tables", _tables(build_tables(store, study), "table")),
            "comparison": ("Comparison", _tables(compare_tables(store), "comparison")),
            "groups": ("Figures by group", "\n".join(_groups(catalogue, status))),
        }
    about = (
        f"The numbered tables and figures follow <cite>{PAPER}</cite>. "
        "Published values appear only in the comparison, under “Paper”."
    )
    if catalogue.folded:
        sections, about = {name: sections[name] for name in ("tables", "groups")}, ""
    links = "".join(f'<a href="#{anchor}">{anchor.capitalize()}</a>' for anchor in sections)
    body = "\n".join(f'<h2 id="{anchor}">{title}</h2>\n{text}' for anchor, (title, text) in sections.items())
    return f"""<!DOCTYPE html>
<html lang="en">
<head>
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="{_POLICY}">
<title>Grokking report: {source}</title>
<link rel="icon" href="data:,">
<style>
{(files("grokstore.report") / "report.css").read_text("utf-8")}</style>
</head>
<body>
<nav>{links}</nav>
<main>
<h1>Grokking report</h1>
<p>From <b>{source}</b>: {done:,} of {runs:,} runs are done{begun}.
{about}</p>
{body}
<footer>Made by grokstore {grokstore.__version__}.
To the commands on this page, add the <code>--store</code> and <code>--study</code> that you use.
<code>grokstore report figures</code> writes the figures as PDF.</footer>
</main>
</body>
</html>
"""


def write_html(store: Store, out: Path, study: Path | None = None, progress: Progress | None = None) -> Path:
    """Write the page to a file, or as report.html in a folder, and give its path."""
    out = file_or_folder(out, "report.html", (".html", ".htm"))
    out.parent.mkdir(parents=True, exist_ok=True)
    out.write_text(page(store, study, progress), encoding="utf-8")
    return out
