"""What a store shows of itself in IPython."""

import html
from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path

from grokstore.store.disk.transaction import snapshots, work_folder
from grokstore.store.repository import RunInfo
from grokstore.study import Status
from grokstore.text import counted, printable

HEADER = ("group", "runs", "unfinished", "configs", "seeds", "partitions", "depths")
HINT = "Try .cube(group=...), .runs(), .manifest(run_id) or .checkpoint(run_id)."


def unstored(path: Path) -> str:
    """A notice of the progress that waits beside a store, or ""."""
    if not (count := len(snapshots(path))):
        return ""
    return printable(
        f"{work_folder(path)} has progress on {counted(count, 'run')} that its store lacks. "
        "If no training is running, the next `grokstore train` into that store adds it."
    )


def _describe(path: Path, runs: Iterable[RunInfo]) -> tuple[str, list[tuple[str, ...]]]:
    groups = defaultdict(list)
    for run in runs:
        groups[run.labels.group].append(run)
    rows = [
        (
            printable(name),
            f"{len(members):,}",
            f"{sum(run.status == Status.UNFINISHED for run in members):,}",
            *(f"{len({run.labels[axis] for run in members}):,}" for axis in range(1, 5)),
        )
        for name, members in sorted(groups.items())
    ]
    count = sum(map(len, groups.values()))
    title = f"{printable(str(path))}: {counted(count, 'run')}, {path.stat().st_size / 1e6:,.1f} MB"
    return title, rows


def as_text(path: Path, runs: Iterable[RunInfo]) -> str:
    title, rows = _describe(path, runs)
    if not rows:
        return f"<grokstore.Store {title}>\nFill it with `grokstore train` or .add_history()."
    widths = [max(map(len, column)) for column in zip(HEADER, *rows, strict=True)]
    lines = [
        "  ".join([name.ljust(widths[0]), *map(str.rjust, counts, widths[1:])])
        for name, *counts in (HEADER, *rows)
    ]
    return "\n".join([f"<grokstore.Store {title}>", *lines, HINT])


def as_html(path: Path, runs: Iterable[RunInfo]) -> str:
    title, rows = _describe(path, runs)
    head = "".join(f"<th>{name}</th>" for name in HEADER)
    body = "".join(
        "<tr>" + "".join(f"<td>{html.escape(cell)}</td>" for cell in row) + "</tr>" for row in rows
    )
    return (
        f'<div class="tex2jax_ignore mathjax_ignore"><p><b>grokstore.Store</b> {html.escape(title)}</p>'
        f"<table><thead><tr>{head}</tr></thead><tbody>{body}</tbody></table><p>{HINT}</p></div>"
    )
