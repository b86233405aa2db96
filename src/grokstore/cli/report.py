"""`grokstore report` and `grokstore status`."""

import shlex
import sys
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from grokstore.cli.options import DEFAULT_STORE, Groups, StoreOption, StudyOption, Where, store_to_report

if TYPE_CHECKING:
    import xarray as xr

    from grokstore.report.render.document import Table
    from grokstore.store.store import Store

app = typer.Typer(no_args_is_help=True, help="Tables, figures and the comparison with the paper.")


class Form(StrEnum):
    TERMINAL = "terminal"
    MARKDOWN = "markdown"
    CSV = "csv"
    LATEX = "latex"


def _skip_dask() -> None:
    """Save the half second in which xarray would import Dask, if installed, only to check arrays' types.

    A process that already has xarray is someone else's program, and is left alone.
    """
    if "xarray" not in sys.modules:
        sys.modules.setdefault("dask", None)  # type: ignore[arg-type]


def _remind(built: "list[Table]", store: Path | None, study: Path | None) -> None:
    """A table holds no path of this machine, so its commands lack these options."""
    from grokstore.report.render.document import Command

    options = [] if store in (None, DEFAULT_STORE) else ["--store", str(store)]
    options += [] if study is None else ["--study", str(study)]
    if options and any(isinstance(note, Command) for table in built for note in table.notes):
        print(f"To fill these tables, add {shlex.join(options)} to their commands.", file=sys.stderr)


def _progress(store: "Store", run_id: str) -> "xr.Dataset":
    """For the one figure that needs the model, which `report` may not import."""
    from grokstore.train import progress_measures

    return progress_measures(store, run_id)


@app.command()
def tables(
    table: Annotated[
        list[str] | None,
        typer.Option(
            "--table", metavar="NAME", help="Such as 1, S3, advantage, or a group's name. May repeat."
        ),
    ] = None,
    form: Annotated[
        Form, typer.Option("--format", case_sensitive=False, help="CSV has plain numbers.")
    ] = Form.TERMINAL,
    out: Annotated[
        Path | None, typer.Option("--out", metavar="DIR", help="Write a file for each table.")
    ] = None,
    store: StoreOption = None,
    study: StudyOption = None,
    where: Where = None,
) -> None:
    """Print the paper's tables from your runs, and a summary of each group of your own."""
    _skip_dask()
    from grokstore.report.render.files import write_tables
    from grokstore.report.tables import build_tables

    built = build_tables(store_to_report(store, where), study, table)
    write_tables(built, form.value, out)
    _remind(built, store, study)


@app.command()
def compare(
    form: Annotated[
        Form | None,
        typer.Option("--format", case_sensitive=False, help="By default, that of the suffix of --out."),
    ] = None,
    out: Annotated[
        Path | None, typer.Option("--out", metavar="PATH", help="The file, or a folder for it.")
    ] = None,
    store: StoreOption = None,
    study: Annotated[Path | None, typer.Option("--study", hidden=True)] = None,
) -> None:
    """Set your numbers beside the published ones, with a verdict on each."""
    from grokstore.report.paper.compare.tables import compare_tables
    from grokstore.report.render.files import write_comparison

    if study is not None:
        print("The comparison is of the paper's cells, so --study changes nothing.", file=sys.stderr)
    write_comparison(compare_tables(store_to_report(store)), None if form is None else form.value, out)


@app.command()
def figures(
    out: Annotated[Path, typer.Option("--out", metavar="DIR", help="The folder to write.")] = Path("figures"),
    group: Groups = None,
    store: StoreOption = None,
    study: StudyOption = None,
    where: Where = None,
) -> None:
    """Draw the paper's figures, and each group's curves, sweeps and spectra, as PNG and PDF."""
    from grokstore.report.figure_files import write_figures

    write_figures(store_to_report(store, where), out, study, group or (), named=store, progress=_progress)


@app.command()
def html(
    out: Annotated[
        Path, typer.Option("--out", metavar="PATH", help="The page, or a folder for report.html.")
    ] = Path("report.html"),
    store: StoreOption = None,
    study: StudyOption = None,
    where: Where = None,
) -> None:
    """Write the tables, the comparison with the paper and the figures as one self-contained page."""
    from grokstore.report.page import write_html

    print(write_html(store_to_report(store, where), out, study, _progress))


def status(
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON in place of a table.")] = False,
    store: StoreOption = None,
    study: StudyOption = None,
    where: Where = None,
) -> None:
    """Show how many runs of each group are done."""
    from grokstore.report.status import print_status

    print_status(store_to_report(store, where), study, as_json)
