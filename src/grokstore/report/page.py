"""A report as one page that needs no other file and runs no script."""

import base64
import io
import shlex
from collections.abc import Iterable, Iterator, Sequence
from importlib.resources import files
from itertools import groupby
from typing import NamedTuple

import numpy as np
from PIL import Image

import grokstore
from grokstore.report import outputs
from grokstore.report.figure_catalogue import Catalogue, Choice
from grokstore.report.figures._panels import style
from grokstore.report.plots import Drawn, Skipped
from grokstore.report.render import hypertext
from grokstore.report.render.document import ShellCommand
from grokstore.report.render.hypertext import text
from grokstore.report.results import Results
from grokstore.report.rows import setup
from grokstore.report.rows.group import GroupRows
from grokstore.report.rows.runs import reporting
from grokstore.report.status import Parts, count_runs, total
from grokstore.report.tables import MOST_COMPARED, TableCatalogue
from grokstore.text import listing

DPI = 150
FEW_GROUPS = 3  # up to which each is shown unfolded
SUFFIXES = (".html", ".htm")
_POLICY = "default-src 'none'; img-src data:; style-src 'unsafe-inline'"
_DEFAULTS = "At their defaults, in the trained runs that use them"
_DEFAULT_BASELINE = (
    f"A group of up to {MOST_COMPARED} rows is compared with its first config or value. "
    "<code>--baseline LABEL</code> chooses another."
)


class Section(NamedTuple):
    anchor: str
    link: str  # its name in the bar at the top
    title: str
    html: str


def _image(drawn: Drawn) -> str:
    """The figure in a palette of 256 colours, which takes a third of the space."""
    figure = drawn.figure
    figure.set_dpi(DPI)
    figure.canvas.draw()
    pixels = Image.fromarray(np.asarray(figure.canvas.buffer_rgba())).convert("RGB")  # type: ignore[attr-defined]
    content = io.BytesIO()
    pixels.quantize(method=Image.Quantize.MAXCOVERAGE, dither=Image.Dither.NONE).save(content, "png")
    source = f"data:image/png;base64,{base64.b64encode(content.getvalue()).decode()}"
    return f'<img width="{pixels.width}" height="{pixels.height}" alt="{text(drawn.title)}" src="{source}">'


def _figure(item: Drawn | Skipped) -> str:
    plot = item.plot
    if isinstance(item, Skipped):
        fill = ["To fill it:", ShellCommand(shlex.join(plot.remedy))] if plot.remedy else []
        return hypertext.absent(plot.title, [f"{item.reason.capitalize()}.", *fill], plot.name)
    return (
        f'<figure id="{item.name}"><div class="scroll" tabindex="0">{_image(item)}</div>\n'
        f"<figcaption><b>{text(item.title)}.</b> {text(plot.caption)}</figcaption></figure>"
    )


def figures(catalogue: Catalogue, choice: Choice) -> str:
    with style():
        return "\n".join(map(_figure, catalogue.draw(choice)))


def _folder(results: Results, group: str, content: str, unfolded: bool) -> str:
    count = count_runs(results, group)
    summary = f"{text(group)} <small>{count['done']:,} of {count['runs']:,} runs done</small>"
    return f"<details{' open' if unfolded else ''}><summary>{summary}</summary>\n{content}</details>"


def figures_by_group(catalogue: Catalogue, groups: Sequence[str]) -> str:
    """The figures of each group that has runs, and then a line for each of the others."""
    results = catalogue.results
    choice = catalogue.choose(sorted(groups, key=lambda group: group not in results.stored))
    unfolded = sum(group in results.stored for group in groups) <= FEW_GROUPS
    parts = []
    with style():
        for group, items in groupby(catalogue.draw(choice), lambda item: item.plot.group):
            content = "\n".join(map(_figure, items))
            parts.append(_folder(results, group, content, unfolded) if group in results.stored else content)
    if choice.rest:
        parts.append(f'<p class="notes">{text(choice.rest.replace("`", ""))}</p>')
    return "\n".join(parts)


def _facts(heading: str, facts: setup.Facts, kind: str = "facts") -> str:
    if not facts:
        return ""
    items = "".join(
        f"<div><dt>{text(name)}</dt><dd>{text(value)}</dd></div>" for name, value in facts.items()
    )
    return f'<h3>{heading}</h3><dl class="{kind}">{items}</dl>'


def what_was_run(results: Results, groups: Sequence[GroupRows]) -> str:
    """The settings that all the groups share, and then what each of them varies."""
    between = setup.varied_settings(groups)
    parts = [
        _facts("Shared by all runs", setup.shared_settings(groups)),
        _facts(_DEFAULTS, setup.default_settings(groups), "facts minor"),
    ]
    if len(groups) > 1:
        parts.append(_facts("Varied among all runs", between, "facts long"))
    if not any(point.settings for group in groups for point in group.points.values()):
        parts.append('<p class="notes">These runs came without settings or params.</p>')
    for group in groups:
        varied, fixed = setup.group_settings(group, between)
        with reporting():
            protocol = setup.protocol(group)
        content = _facts("Varied", varied, "facts long") + _facts("Fixed", fixed) + _facts("Runs", protocol)
        parts.append(_folder(results, group.name, content, len(groups) <= FEW_GROUPS))
    return "\n".join(parts)


def sections(catalogue: Catalogue, groups: Sequence[str], baseline: str | None = None) -> list[Section]:
    """What was run in the whole store, and then the summary, comparisons and figures of these groups."""
    results = catalogue.results
    tables = TableCatalogue(results)
    started = [tables.rows(group) for group in results.started]
    compared = results.started if baseline else [group for group in groups if group in results.stored]
    comparisons = hypertext.tables(tables.comparisons(compared, baseline), "against")
    if baseline is None and any(len(tables.rows(group).rows) > 1 for group in compared):
        comparisons = f"<p>{_DEFAULT_BASELINE}</p>{comparisons}"
    return [
        Section("setup", "Setup", "What was run", what_was_run(results, started) if started else ""),
        Section("summary", "Summary", "Summary", hypertext.tables(tables.summaries(groups), "summary")),
        Section("comparisons", "Comparisons", "Comparisons", comparisons),
        Section("figures", "Figures", "Figures", figures_by_group(catalogue, groups)),
    ]


def _progress(results: Results, parts: Parts) -> Iterator[str]:
    """How many runs of each part are done."""
    parts = {part: groups for part, groups in parts.items() if groups}
    for part, groups in parts.items():
        count = total(count_runs(results, group) for group in groups)
        where = f" ({part})" if len(parts) > 1 else ""
        begun = f", and {count['unfinished']:,} more begun" if count["unfinished"] else ""
        yield f"{count['done']:,} of {count['runs']:,} runs are done{where}{begun}"


def page(results: Results, parts: Parts, sections: Iterable[Section]) -> bytes:
    """The page's content, without the sections that are empty. It names the store's file, and no path."""
    shown = [section for section in sections if section.html]
    source = text(results.source)
    conditions = {**results.where, "partition": results.partitions}
    selection = ", ".join(f"{name} = {listing(values)}" for name, values in conditions.items() if values)
    selected = f" with {text(selection)}" if selection else ""
    links = "".join(f'<a href="#{section.anchor}">{section.link}</a>' for section in shown)
    body = "\n".join(f'<h2 id="{section.anchor}">{section.title}</h2>\n{section.html}' for section in shown)
    document = f"""<!DOCTYPE html>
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
<p>From <b>{source}</b>{selected}: {"; ".join(_progress(results, parts))}.</p>
{body}
<footer>Made by grokstore {grokstore.__version__}.
To the commands on this page, add the <code>--store</code> and <code>--study</code> that you use.
<code>grokstore report figures</code> writes the figures as PDF.</footer>
</main>
</body>
</html>
"""
    return outputs.sealed(document, "<!-- {} -->")
