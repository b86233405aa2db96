"""What a reader must know of the runs behind a table, and how to train those it lacks."""

import shlex
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence

from grokstore.report.render.document import Command
from grokstore.report.rows.summary import Row, RowSummary, from_elsewhere
from grokstore.study import Group
from grokstore.text import listing

Named = Mapping[str, RowSummary]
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


def lacking(outcome: RowSummary) -> bool:
    """Whether `grokstore train` would add to a row. It does not continue an imported run."""
    return len(outcome.runs) < outcome.planned or not all(map(from_elsewhere, outcome.unfinished()))


def _unfinished(outcome: RowSummary) -> str:
    """seeds 42, 137 at epoch 1,200, or "" if every run has ended."""
    runs = outcome.unfinished()
    if not runs:
        return ""
    crossed = len({run.labels.partition for run in outcome.runs}) > 1
    seeds = (f"{run.labels.seed}/{run.labels.partition}" if crossed else str(run.labels.seed) for run in runs)
    reached = sorted(run.last_epoch for run in runs)
    epochs = " to ".join(f"{epoch:,}" for epoch in dict.fromkeys([reached[0], reached[-1]]))
    noun = "seed/partition" if crossed else "seeds" if len(runs) > 1 else "seed"
    return f"{noun} {listing(seeds)} at epoch {epochs}"


def run_notes(outcomes: Named, rmst: bool) -> Iterator[str]:
    started = {name: outcome for name, outcome in outcomes.items() if outcome.runs}
    if not all(outcome.decided for outcome in started.values()):
        yield "Fast runs finish first, so a partial row looks better than it is."
    places = [f"{name} ({where})" for name, outcome in started.items() if (where := _unfinished(outcome))]
    if places:
        yield f"Unfinished: {listing(places, '; ')}."
    reasons = defaultdict(list)
    for name, outcome in started.items():
        if rmst and outcome.summary["rmst_note"]:
            reasons[outcome.summary["rmst_note"]].append(name)
    for reason, names in reasons.items():
        yield f"RMST is unknown for {listing(names, '; ')}: {reason}."
    if rmst and any("extrapolated" in outcome.rmst() for outcome in started.values()):
        yield "An extrapolated RMST lets a few runs that went further stand in for the undecided ones."
    if any(outcome["diverged"] for outcome in started.values()):
        yield "A diverged run counts as below 95% from then on, with a final accuracy of 0."
