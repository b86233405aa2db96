"""Figures as PNG and PDF files."""

import io
import shlex
import sys
from collections.abc import Sequence
from itertools import chain
from pathlib import Path

from matplotlib.figure import Figure

from grokstore.report.figure_catalogue import Catalogue, Skipped
from grokstore.report.figures._panels import style
from grokstore.report.group_figures import Progress
from grokstore.report.render.files import require_folder
from grokstore.report.status import FOLDED
from grokstore.store.store import Store
from grokstore.text import printable

DPI = 200


def render(figure: Figure, suffix: str, dpi: int = DPI) -> bytes:
    """The figure as a file's content, which is the same for the same runs."""
    buffer = io.BytesIO()
    figure.savefig(
        buffer, format=suffix, dpi=dpi, metadata={"CreationDate": None} if suffix == "pdf" else None
    )
    # The layout holds for the next format. With any engine, even "none", a save draws the figure twice.
    figure.set_layout_engine(None)
    return buffer.getvalue()


def _skip_line(item: Skipped, named: Path | None, study: Path | None) -> str:
    words = [*item.command, "--study", str(study)] if study else [*item.command]
    if named and "--store" not in item.command:
        words += ["--store", str(named)]
    fill = f" To fill it: {shlex.join(words)}" if item.command else ""
    return f"Skipped {item.entry.title}: {item.reason}.{fill}"


def write_figures(
    store: Store,
    out: Path,
    study: Path | None = None,
    groups: Sequence[str] = (),
    named: Path | None = None,
    progress: Progress | None = None,
) -> None:
    """Write the figures of these groups, or of all, into a folder. Prints each path, and each one skipped.

    `named` is the store as the user gave it, for the commands that fill a figure.
    """
    catalogue = Catalogue(store, study, progress)
    if catalogue.folded and not groups:
        print(FOLDED, file=sys.stderr)
    groups = catalogue.choose(groups)
    require_folder(out)
    with style():
        for item in chain(catalogue.paper_figures(groups), *map(catalogue.group_figures, groups)):
            if isinstance(item, Skipped):
                print(printable(_skip_line(item, named, study)), file=sys.stderr)
                continue
            out.mkdir(parents=True, exist_ok=True)
            for suffix in ("png", "pdf"):
                path = out / f"{item.entry.name}.{suffix}"
                path.write_bytes(render(item.figure, suffix))
                print(path, flush=True)
            for warning in item.warnings:
                print(printable(f"Warning for {item.entry.title}: {warning}."), file=sys.stderr)
