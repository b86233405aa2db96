"""The notes under a table of the paper: which runs are left out, and how to train the missing ones."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from statistics import mode

from grokstore.paper.runs import HORIZON, PaperRuns
from grokstore.report.render import notation
from grokstore.report.render.document import Table
from grokstore.report.rows.notes import Named, fill_command, lacking, run_notes
from grokstore.report.rows.summary import RowSummary
from grokstore.study import paper
from grokstore.text import counted, listing


def provenance_notes(results: PaperRuns, outcomes: Sequence[RowSummary]) -> Iterator[str]:
    """Where the runs under the paper's labels are not simply the paper's."""
    if any(outcome.imported or outcome.logged for outcome in outcomes):
        yield "Imported and logged runs are placed by their labels: their settings and grid are not checked."
    horizons = {
        run.protocol["horizon"] for outcome in outcomes for run in outcome.runs if not run.horizon_inferred
    }
    if others := sorted(horizons - {HORIZON}):
        listed = listing(map(notation.number, others), "; ")
        yield f"Some runs have another horizon ({listed}). This table is to the paper's {HORIZON:,}."
    if any(run.horizon_inferred for outcome in outcomes for run in outcome.runs):
        yield "Some horizons are inferred from a log's last step. Such a run is censored there."
    for name in dict.fromkeys(outcome.row.group for outcome in outcomes):
        if reasons := [reason for labels, reason in results.departures.items() if labels.group == name]:
            yield (
                f"Left out: {counted(len(reasons), 'run')} of {name}, not the paper's "
                f"({listing(reasons, '; ')}). See the table group-{name}."
            )


def fill_notes(results: PaperRuns, outcomes: Sequence[RowSummary]) -> Iterator[str]:
    rows = defaultdict(list)
    for outcome in filter(lacking, outcomes):
        rows[outcome.row.group].append(outcome.row)
    for name, wanted in rows.items():
        if results.redefined(name):
            yield f"A study redefines {name} here. Train the paper's into another store:"
        yield fill_command(paper().groups[name], wanted)


def paper_table(results: PaperRuns, table: Table, outcomes: Named) -> Table:
    """A table of the paper's cells with the notes on its runs, or its one line if it has none."""
    summaries = list(outcomes.values())
    provenance = list(provenance_notes(results, summaries))
    fill = list(fill_notes(results, summaries))
    if not any(outcome.runs for outcome in summaries):
        # One command keeps it to a line. The table names the others once it has rows.
        main = mode(outcome.row.group for outcome in summaries)
        start = fill_notes(results, [outcome for outcome in summaries if outcome.row.group == main])
        return replace(table, rows=(), notes=("Not run.", *provenance, *start))
    notes = [*table.notes, *run_notes(outcomes), *provenance, *(["To fill it:", *fill] if fill else [])]
    return replace(table, notes=notes)
