"""`grokstore report figures` and `grokstore report html`."""

from pathlib import Path
from typing import Annotated

import typer

from grokstore.cli.options import Groups, StoreOption, StudyOption
from grokstore.cli.reading import store_to_report


def figures(
    out: Annotated[Path, typer.Option("--out", metavar="DIR", help="The folder to write.")] = Path("figures"),
    group: Groups = None,
    store: StoreOption = None,
    study: StudyOption = None,
) -> None:
    """Draw the paper's figures, and each group's curves and spectra, as PNG and PDF."""
    from grokstore.report.figures._files import write_figures

    write_figures(store_to_report(store), out, study, group or (), named=store)


def html(
    out: Annotated[
        Path, typer.Option("--out", metavar="PATH", help="The page, or a folder for report.html.")
    ] = Path("report.html"),
    store: StoreOption = None,
    study: StudyOption = None,
) -> None:
    """Write the tables, the comparison with the paper and the figures as one self-contained page."""
    from grokstore.report.page import write_html

    print(write_html(store_to_report(store), out, study))
