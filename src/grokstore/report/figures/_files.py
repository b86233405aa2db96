"""Figures as PNG and PDF files."""

import io
import sys
from collections.abc import Sequence
from itertools import chain
from pathlib import Path

from matplotlib.figure import Figure

from grokstore.errors import GrokstoreError
from grokstore.report.figures._catalogue import Catalogue, Skipped
from grokstore.report.figures._panels import style
from grokstore.store.store import Store
from grokstore.store.overview import printable

DPI = 200


def render(figure: Figure, suffix: str, dpi: int = DPI) -> bytes:
    """The figure as a file's content, which is the same for the same runs."""
    buffer = io.BytesIO()
    figure.savefig(buffer, format=suffix, dpi=dpi, metadata={"CreationDate": None} if suffix == "pdf" else None)
    figure.set_layout_engine("none")  # the layout is the slow part, and holds for the next format
    return buffer.getvalue()


def write_figures(store: Store, out: Path, study: Path | None = None, groups: Sequence[str] = ()) -> None:
    """Write the figures of these groups, or of all, into a folder. Prints each path, and each one skipped."""
    catalogue = Catalogue(store, study)
    groups = catalogue.choose(groups)
    if out.exists() and not out.is_dir():
        raise GrokstoreError(f"--out {out} is a file, and the figures need a folder. Name a folder.")
    with style():
        for item in chain(catalogue.paper_figures(groups), *map(catalogue.group_figures, groups)):
            if isinstance(item, Skipped):
                fill = f" To fill it: {item.command}" if item.command else ""
                print(printable(f"Skipped {item.entry.title}: {item.reason}.{fill}"), file=sys.stderr)
                continue
            out.mkdir(parents=True, exist_ok=True)
            for suffix in ("png", "pdf"):
                path = out / f"{item.entry.name}.{suffix}"
                path.write_bytes(render(item.figure, suffix))
                print(path, flush=True)
            for note in item.notes:
                if note.startswith("Note"):
                    print(printable(f"{item.entry.title}. {note}"), file=sys.stderr)
