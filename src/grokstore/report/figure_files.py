"""Figures as PNG and PDF files."""

import io
import shlex
import sys
from collections.abc import Sequence
from pathlib import Path

from matplotlib.figure import Figure

from grokstore.errors import GrokstoreError
from grokstore.report import outputs
from grokstore.report.figure_catalogue import Catalogue, Choice
from grokstore.report.figures._panels import WIDTH, style
from grokstore.report.plots import Skipped
from grokstore.text import printable

DPI = 200
NARROWEST = 2.5
WIDEST = 20
SUFFIXES = ("png", "pdf")


def check_width(width: float) -> None:
    if not NARROWEST <= width <= WIDEST:
        raise GrokstoreError(
            f"--width is in inches, from {NARROWEST:g} to {WIDEST:g}, and cannot be {width:g}."
        )


def render(figure: Figure, suffix: str, dpi: int = DPI) -> bytes:
    """The figure as a file's content, which is the same for the same runs."""
    buffer = io.BytesIO()
    figure.savefig(buffer, format=suffix, dpi=dpi, metadata=outputs.FIGURE_METADATA[suffix])
    # The layout holds for the next format. With any engine, even "none", a save draws the figure twice.
    figure.set_layout_engine(None)
    return buffer.getvalue()


def _skip_line(skipped: Skipped, study: Path | None, store: Path | None) -> str:
    line = f"Skipped {skipped.plot.title}: {skipped.reason}."
    words = list(skipped.plot.remedy)
    if not words:
        return line
    if study:
        words += ["--study", str(study)]
    if store and "--store" not in words:
        words += ["--store", str(store)]
    return f"{line} To fill it: {shlex.join(words)}"


def _paths(out: Path, name: str) -> Sequence[Path]:
    return [out / f"{name}.{suffix}" for suffix in SUFFIXES]


def write_figures(
    catalogue: Catalogue,
    choice: Choice,
    out: Path,
    *,
    width: float = WIDTH,
    force: bool = False,
    study: Path | None = None,
    store: Path | None = None,
) -> None:
    """Write the figures into a folder. Prints each path, and each figure that is skipped.

    `study` and `store` are as the user gave them, for the commands that fill a figure.
    """
    outputs.require_folder(out)
    with style(width):
        for item in catalogue.draw(choice):
            if isinstance(item, Skipped):
                print(printable(_skip_line(item, study, store)), file=sys.stderr)
                continue
            paths = _paths(out, item.name)
            for path in paths:
                outputs.require_replaceable(path, force)
            for path, suffix in zip(paths, SUFFIXES, strict=True):
                outputs.write(path, render(item.figure, suffix), force)
                print(path, flush=True)
    if choice.rest:
        print(printable(choice.rest), file=sys.stderr)
