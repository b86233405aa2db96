"""`grokstore report` and `grokstore status`. Each joins a user's own report to the paper's."""

import shlex
import sys
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from grokstore.cli.options import (
    DEFAULT_STORE,
    Groups,
    Partitions,
    StoreOption,
    StudyOption,
    Where,
    conditions,
)
from grokstore.cli.report_store import Example, store_to_report
from grokstore.errors import GrokstoreError

if TYPE_CHECKING:
    import xarray as xr

    from grokstore.paper.quantities import PaperQuantities
    from grokstore.report.render.document import Table
    from grokstore.store.store import Store

app = typer.Typer(no_args_is_help=True, help="Tables, figures and the comparison with the paper.")

NO_PAPER_RUNS = "This store has no run of the paper's groups. `grokstore train --group depth` starts one."


class Form(StrEnum):
    TERMINAL = "terminal"
    MARKDOWN = "markdown"
    CSV = "csv"
    LATEX = "latex"


class Way(StrEnum):
    ABOVE = "above"
    BELOW = "below"


ExampleOption = Annotated[
    Example | None,
    typer.Option("--example", help="Read results shipped with grokstore, in place of a store."),
]
Threshold = Annotated[
    float | None,
    typer.Option(
        "--threshold", metavar="X", help="The level that counts as crossing (default: the group's)."
    ),
]
Variable = Annotated[
    str | None,
    typer.Option("--variable", metavar="NAME", help="The metric that crosses (default: test_acc)."),
]
DirectionOption = Annotated[
    Way | None, typer.Option("--direction", help="Which way it crosses (default: below for a loss).")
]
Baseline = Annotated[
    str | None,
    typer.Option("--baseline", metavar="LABEL", help="Compare each row with this config, or NAME=VALUE."),
]
Force = Annotated[bool, typer.Option("--force", help="Replace even files that are not grokstore's reports.")]


def _read(
    store: "Store",
    study: Path | None,
    where: list[str] | None,
    threshold: float | None = None,
    variable: str | None = None,
    direction: Way | None = None,
    partitions: list[int] | None = None,
) -> "PaperQuantities":
    """The selected runs, with what the paper makes of them."""
    from grokstore.paper.quantities import PaperQuantities
    from grokstore.report.results import Results

    return PaperQuantities(
        Results(
            store,
            study,
            where=conditions(where),
            partitions=partitions or (),
            threshold=threshold,
            variable=variable,
            direction=None if direction is None else direction.value,
        )
    )


def _remind(built: "list[Table]", store: Path | None, study: Path | None) -> None:
    """Say which options to add to the commands under the tables, which hold no path of this machine."""
    from grokstore.report.render.document import ShellCommand

    options = [] if store in (None, DEFAULT_STORE) else ["--store", str(store)]
    options += [] if study is None else ["--study", str(study)]
    if options and any(isinstance(note, ShellCommand) for table in built for note in table.notes):
        print(f"To fill these tables, add {shlex.join(options)} to their commands.", file=sys.stderr)


def _progress(store: "Store", run_id: str) -> "xr.Dataset":
    """A run's progress measures. They need its model, which `report` may not import."""
    from grokstore.train import progress_measures

    return progress_measures(store, run_id)


def choose_tables(
    paper: "PaperQuantities", names: list[str] | None = None, baseline: str | None = None
) -> "list[Table]":
    """The named tables. By default, the paper's and then the summary of each of the user's groups."""
    from grokstore.paper.tables import NOT_RUN, TABLES, builders
    from grokstore.report.tables import TableCatalogue

    results = paper.source
    available = TableCatalogue(results, builders(paper), baseline)
    if names:
        return available.named(names)
    if baseline is not None:
        return available.summaries(available.having(baseline, results.started))
    if results.customised:
        return available.summaries(results.started)
    own = available.summaries(paper.own_groups())
    return [*own, results.signed(NOT_RUN)] if paper.absent else [*available.named(TABLES), *own]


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
    baseline: Baseline = None,
    threshold: Threshold = None,
    variable: Variable = None,
    direction: DirectionOption = None,
    partition: Partitions = None,
    store: StoreOption = None,
    example: ExampleOption = None,
    study: StudyOption = None,
    where: Where = None,
    force: Force = False,
) -> None:
    """Print a summary of each group of your own, and the paper's tables from your runs."""
    from grokstore.report.table_files import write_tables

    paper = _read(store_to_report(store, example), study, where, threshold, variable, direction, partition)
    built = choose_tables(paper, table, baseline)
    write_tables(built, form.value, out, force)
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
    example: ExampleOption = None,
    force: Force = False,
) -> None:
    """Set your numbers beside the published ones, with a verdict on each."""
    from grokstore.paper.compare.tables import compare_tables
    from grokstore.report.results import Results
    from grokstore.report.table_files import write_together

    # The demo's store has none of the paper's runs, so it cannot be the one that is meant.
    results = Results(store_to_report(store, example, never=["demo.h5"]))
    write_together(compare_tables(results), None if form is None else form.value, out, "compare", force)


@app.command()
def figures(
    out: Annotated[Path, typer.Option("--out", metavar="DIR", help="The folder to write.")] = Path("figures"),
    group: Groups = None,
    only: Annotated[
        list[str] | None,
        typer.Option("--only", metavar="NAME", help="Such as learning-curves, or a file's name. May repeat."),
    ] = None,
    everything: Annotated[bool, typer.Option("--all", help="Every figure, in place of an overview.")] = False,
    width: Annotated[
        float, typer.Option("--width", metavar="INCHES", help="From 2.5 to 20. A column is about 3.25.")
    ] = 7.0,
    threshold: Threshold = None,
    variable: Variable = None,
    direction: DirectionOption = None,
    partition: Partitions = None,
    store: StoreOption = None,
    example: ExampleOption = None,
    study: StudyOption = None,
    where: Where = None,
    force: Force = False,
) -> None:
    """Draw each group's crossings, curves, sweeps and spectra, and the paper's figures, as PNG and PDF."""
    from grokstore.paper.figures import colours, plots
    from grokstore.report.figure_catalogue import Catalogue
    from grokstore.report.figure_files import check_width, write_figures

    check_width(width)
    paper = _read(store_to_report(store, example), study, where, threshold, variable, direction, partition)
    groups = paper.source.check_groups(group) if group else paper.shown_groups()
    if paper.absent and not group:
        print(NO_PAPER_RUNS, file=sys.stderr)
    catalogue = Catalogue(paper.source, _progress, colours())
    choice = catalogue.choose(groups, list(plots(catalogue, groups)), only or (), everything)
    write_figures(catalogue, choice, out, width=width, force=force, study=study, store=store)


@app.command()
def html(
    out: Annotated[
        Path, typer.Option("--out", metavar="PATH", help="The page, or a folder for report.html.")
    ] = Path("report.html"),
    baseline: Baseline = None,
    threshold: Threshold = None,
    variable: Variable = None,
    direction: DirectionOption = None,
    partition: Partitions = None,
    store: StoreOption = None,
    example: ExampleOption = None,
    study: StudyOption = None,
    where: Where = None,
    force: Force = False,
) -> None:
    """Write what was run, its summary, comparisons and figures as one self-contained page."""
    from grokstore.paper import page as paper_page
    from grokstore.paper.figures import colours
    from grokstore.report import outputs, page
    from grokstore.report.figure_catalogue import Catalogue

    path = outputs.file_or_folder(out, "report.html", page.SUFFIXES)
    outputs.require_replaceable(path, force)
    paper = _read(store_to_report(store, example), study, where, threshold, variable, direction, partition)
    results = paper.source
    catalogue = Catalogue(results, _progress, colours())
    groups = results.started if results.customised else paper.own_groups()
    sections = page.sections(catalogue, groups, baseline)
    if not (paper.absent or results.customised):
        sections += paper_page.sections(catalogue, paper)
    outputs.write(path, page.page(results, paper.parts(), sections), force)
    print(path)


def status(
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON in place of a table.")] = False,
    watch: Annotated[
        bool, typer.Option("--watch", help="Follow the runs in flight, trained or logged, until Ctrl-C.")
    ] = False,
    store: StoreOption = None,
    example: ExampleOption = None,
    study: StudyOption = None,
    where: Where = None,
) -> None:
    """Show how many runs of each group are done."""
    if watch:
        from grokstore.report import watch as watching

        if example or where:
            raise GrokstoreError("--watch shows every run in flight, so it takes no --example or --where.")
        watching.watch((store or DEFAULT_STORE).expanduser(), as_json=as_json)
        return
    from grokstore.report.status import print_json, print_table, warn_of_conflicts
    from grokstore.store.overview import unstored

    paper = _read(store_to_report(store, example), study, where)
    results = paper.source
    warn_of_conflicts(results)
    if as_json:
        print_json(results, paper.parts())
    else:
        print_table(results, paper.parts())
        if paper.absent:
            print(NO_PAPER_RUNS)
    if notice := unstored(results.store.path):
        print(notice, file=sys.stderr)
