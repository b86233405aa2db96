"""The `grokstore` command. Each subcommand parses its arguments and calls one function."""

import io
import sys
from typing import Annotated

import typer

import grokstore
from grokstore.cli import exchange, measure, report, store, train
from grokstore.errors import GrokstoreError
from grokstore.text import printable

app = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False)
app.command()(train.demo)
app.command()(train.train)
app.command()(train.benchmark)
app.command()(measure.measure)
app.command()(report.status)
app.add_typer(report.app, name="report")
app.command()(store.verify)
app.command()(store.merge)
app.command()(store.drop)
app.command()(store.attempts)
app.command()(store.restore)
app.command("import")(exchange.import_logs)
app.command()(exchange.export)


def _print_version(asked: bool) -> None:
    if asked:
        print(f"grokstore {grokstore.__version__}")
        raise typer.Exit


@app.callback()
def _root(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, is_eager=True, help="Show the version.")
    ] = False,
) -> None:
    """Train small transformers on modular arithmetic, keep every run in one file, and analyse grokking.

    New here? Try `grokstore demo`, or `grokstore report tables` for the shipped results.
    """


def main() -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # for a label that the locale cannot spell
    try:
        app(prog_name="grokstore")
    except KeyboardInterrupt:  # while typer is still setting up
        sys.exit(130)
    except (GrokstoreError, OSError) as error:
        text = "\n".join(map(printable, str(error).split("\n")))
        sys.exit(f"Error: {text}")
