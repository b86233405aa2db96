"""What a reader must know of the runs behind a table, and how to train those it lacks."""

import shlex
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence

from grokstore.report.render.document import ShellCommand
from grokstore.report.rows.summary import Row, RowSummary, from_elsewhere
from grokstore.study import Group
from grokstore.text import listing

Named = Mapping[str, RowSummary]
"""The outcomes behind a table, by what its notes call them."""

MAX_OPTIONS = 3
MOST_NAMED = 8  # rows in one note. The CSV has each row's own


def fill_command(group: Group, rows: Sequence[Row]) -> ShellCommand:
    """Train these rows. Training skips what is done, so a long list of them is left to the group."""
    words = ["grokstore", "train", "--group", group.name]
    for label, planned in (("config", group.configs), ("depth", group.depths)):
        wanted = dict.fromkeys(getattr(row, label) for row in rows)
        if len(wanted) < len(planned) and len(wanted) <= MAX_OPTIONS:
            words += [word for value in wanted for word in (f"--{label}", str(value))]
    return ShellCommand(shlex.join(words))


def lacking(outcome: RowSummary) -> bool:
    """Whether `grokstore train` would add to a row. It does not continue an imported run."""
    return len(outcome.runs) < outcome.planned or not all(map(from_elsewhere, outcome.unfinished()))


def _unfinished(outcome: RowSummary) -> str:
    """As in "seeds 42, 137 at epoch 1,200", or "" if every run has ended."""
    runs = outcome.unfinished()
    if not runs:
        return ""
    if len({run.labels.partition for run in outcome.runs}) > 1:
        which = "seed/partition " + listing(f"{run.labels.seed}/{run.labels.partition}" for run in runs)
    else:
        which = ("seeds " if len(runs) > 1 else "seed ") + listing(run.labels.seed for run in runs)
    reached = sorted(run.last_epoch for run in runs)
    return f"{which} at epoch {listing((f'{epoch:,}' for epoch in (reached[0], reached[-1])), ' to ')}"


def reasons(notes: Mapping[str, str], start: str = "") -> Iterator[str]:
    """A sentence for each distinct note of `stats`, with the rows that it is about."""
    rows = defaultdict(list)
    for name, note in notes.items():
        if note:
            rows[note].append(name)
    for note, names in rows.items():
        if len(names) == len(notes) > 1:
            subject = "every row" if start else "Every row"
        else:
            subject = listing(names, "; ", MOST_NAMED)
        yield f"{start}{subject}: {note}."


def run_notes(outcomes: Named, threshold: str = "95%") -> Iterator[str]:
    started = {name: outcome for name, outcome in outcomes.items() if outcome.runs}
    if any(len(outcome.runs) < outcome.planned for outcome in started.values()):
        yield "Fast runs finish first, so a partial row may look better than it is."
    places = [f"{name} ({where})" for name, outcome in started.items() if (where := _unfinished(outcome))]
    if places:
        yield f"Unfinished: {listing(places, '; ')}."
    yield from reasons({name: outcome.note for name, outcome in started.items()})
    if any(outcome["diverged"] for outcome in started.values()):
        yield f"A diverged run counts as short of {threshold} from then on, with a final accuracy of 0."
