"""`grokstore status`."""

from typing import Annotated

import typer

from grokstore.cli.options import StoreOption, StudyOption
from grokstore.cli.reading import store_to_report


def status(
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON in place of a table.")] = False,
    store: StoreOption = None,
    study: StudyOption = None,
) -> None:
    """Show how many runs of each group are done."""
    from grokstore.report.status import print_status

    print_status(store_to_report(store), study, as_json)
