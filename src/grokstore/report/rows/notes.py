"""What a reader must know of the runs behind a table, and how to train those it lacks."""

import shlex
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from statistics import mode

from grokstore.report.paper.runs import HORIZON, Results
from grokstore.report.render import notation
from grokstore.report.render.document import Command, Table
from grokstore.report.rows.summary import Outcome, Row, imported
from grokstore.study import Group, paper

Named = Mapping[str, Outcome]
"""The outcomes behind a table, by what its notes call them."""

MAX_OPTIONS = 3


def fill_command(group: Group, rows: Sequence[Row]) -> Command:
    """Train these rows. Training skips what is done, so a long list of them is left to the group."""
    words = ["grokstore", "train", "--group", group.name]
    for label, planned in (("config", group.configs), ("depth", group.depths)):
        wanted = dict.fromkeys(getattr(row, label) for row in rows)
        if len(wanted) < len(planned) and len(wanted) <= MAX_OPTIONS:
            words += [word for value in wanted for word in (f"--{label}", str(value))]
    return Command(shlex.join(words))


def lacking(outcome: Outcome) -> bool:
    """Whether `grokstore train` would add to a row. It does not continue an imported run."""
    return len(outcome.runs) < outcome.planned or not all(map(imported, outcome.unfinished()))


def _unfinished(outcome: Outcome) -> str:
    """seeds 42, 137 at epoch 1,200, or "" if every run has ended."""
    runs = outcome.unfinished()
    if not runs:
        return ""
    crossed = len({run.labels.partition for run in outcome.runs}) > 1
    seeds = (f"{run.labels.seed}{f'/{run.labels.partition}' * crossed}" for run in runs)
    reached = sorted(run.last_epoch for run in runs)
    epochs = " to ".join(f"{epoch:,}" for epoch in dict.fromkeys([reached[0], reached[-1]]))
    noun = "seed/partition" if crossed else f"seed{'s' * (len(runs) > 1)}"
    return f"{noun} {notation.listing(seeds, ', ')} at epoch {epochs}"


def run_notes(outcomes: Named, rmst: bool) -> Iterator[str]:
    started = {name: outcome for name, outcome in outcomes.items() if outcome.runs}
    if not all(outcome.decided for outcome in started.values()):
        yield "Fast runs finish first, so a partial row looks better than it is."
    places = [f"{name} ({where})" for name, outcome in started.items() if (where := _unfinished(outcome))]
    if places:
        yield f"Unfinished: {notation.listing(places)}."
    reasons = defaultdict(list)
    for name, outcome in started.items():
        if rmst and outcome.summary["rmst_note"]:
            reasons[outcome.summary["rmst_note"]].append(name)
    for reason, names in reasons.items():
        yield f"RMST is unknown for {notation.listing(names)}: {reason}."
    if rmst and any("extrapolated" in outcome.rmst() for outcome in started.values()):
        yield "An extrapolated RMST lets a few runs that went further stand in for the undecided ones."
    if any(outcome["diverged"] for outcome in started.values()):
        yield "A diverged run counts as below 95% from then on, with a final accuracy of 0."


def provenance_notes(results: Results, outcomes: Sequence[Outcome]) -> Iterator[str]:
    """Where the runs under the paper's labels are not simply the paper's."""
    if any(outcome.imported for outcome in outcomes):
        yield "Imported runs are placed by their labels: their settings and evaluation grid are not checked."
    horizons = {run.protocol["horizon"] for each in outcomes for run in each.runs if not run.horizon_inferred}
    if others := sorted(horizons - {HORIZON}):
        listed = notation.listing(map(notation.number, others))
        yield f"Some runs have another horizon ({listed}). This table is to the paper's {HORIZON:,}."
    if any(run.horizon_inferred for outcome in outcomes for run in outcome.runs):
        yield "Some horizons are inferred from a log's last step. Such a run is censored there."
    for name in dict.fromkeys(outcome.row.group for outcome in outcomes):
        if reasons := [reason for labels, reason in results.departures.items() if labels.group == name]:
            yield (
                f"Left out: {notation.counted(len(reasons), 'run')} of {name}, not the paper's "
                f"({notation.listing(reasons)}). See the table group-{name}."
            )


def fill_notes(results: Results, outcomes: Sequence[Outcome]) -> Iterator[str]:
    rows = defaultdict(list)
    for outcome in filter(lacking, outcomes):
        rows[outcome.row.group].append(outcome.row)
    for name, wanted in rows.items():
        if results.redefined(name):
            yield f"A study redefines {name} here. Train the paper's into another store:"
        yield fill_command(paper().groups[name], wanted)


def paper_table(results: Results, table: Table, outcomes: Named, rmst: bool = False) -> Table:
    """A table of the paper's cells with the notes on its runs, or its one line if it has none."""
    each = list(outcomes.values())
    provenance, fill = list(provenance_notes(results, each)), list(fill_notes(results, each))
    if not any(outcome.runs for outcome in each):
        # One command keeps it to a line. The table names the others once it has rows.
        main = mode(outcome.row.group for outcome in each)
        start = fill_notes(results, [outcome for outcome in each if outcome.row.group == main])
        return replace(table, rows=(), notes=("Not run.", *provenance, *start))
    notes = [*table.notes, *run_notes(outcomes, rmst), *provenance, *(["To fill it:", *fill] if fill else [])]
    return replace(table, notes=notes)
