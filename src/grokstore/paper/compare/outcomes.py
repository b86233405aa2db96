"""Our values of the published crossings, epochs, accuracies and ratios."""

import math
from dataclasses import replace

from grokstore.paper.compare.finding import (
    EPOCHS,
    SHARE,
    Finding,
    count_finding,
    design_effect,
    mean_finding,
    their_sample,
)
from grokstore.paper.compare.published import Published, lookup
from grokstore.paper.compare.significance import mean_p, ratio_p, restricted
from grokstore.paper.quantities import PaperQuantities, Sample
from grokstore.paper.runs import HORIZON
from grokstore.report.render import notation
from grokstore.report.rows.summary import Row, RowSummary


def crossing_times(outcome: RowSummary) -> Sample:
    """The times of the runs that crossed."""
    if not outcome.summary:
        return Sample()
    return Sample(int(outcome["crossings_min"]), outcome["conditional_mean"], outcome["conditional_sd"])


def find_crossings(results: PaperQuantities, number: Published) -> Finding:
    outcome = results.outcome(number.row)
    known = len(outcome.runs) - int(outcome["undecided"])
    finding = count_finding(
        number, [outcome], "crossings", crossing_times(outcome).count, known, outcome.planned
    )
    return replace(finding, ours=outcome.crossings(), sample=Sample(len(outcome.runs), outcome["crossings"]))


def find_conditional(results: PaperQuantities, number: Published) -> Finding:
    outcome = results.outcome(number.row)
    theirs = their_sample(number)
    ours = crossing_times(outcome)
    text = notation.spread(theirs.mean, theirs.sd) if theirs.count else ">50K"
    finding = Finding(number, [outcome], "epoch", text, outcome.conditional(), ours, outcome.decided)
    if not ours.count or not theirs.count:  # all that there is to compare is that nothing crossed
        whole = outcome.decided and ours.count == theirs.count
        return replace(finding, parts=[lookup(number.row, "crossings")], whole=whole)
    return (
        replace(finding, p=mean_p(ours, theirs, EPOCHS, design_effect(number)))
        if outcome.decided
        else finding
    )


def find_rmst(results: PaperQuantities, number: Published) -> Finding:
    outcome = results.outcome(number.row)
    conditional = lookup(number.row, "conditional_epoch")
    sample = Sample(len(outcome.runs), outcome["rmst"])
    runs = outcome.planned
    finding = Finding(
        number, [outcome], "RMST", notation.number(number.value), outcome.rmst(), sample, outcome.decided
    )
    if not outcome.decided:
        return finding
    ours = crossing_times(outcome)
    theirs = their_sample(conditional)
    if ours.count == theirs.count == runs:
        return replace(finding, p=find_conditional(results, conditional).p, same_test_as=conditional)
    if ours.count == theirs.count == 0:
        return replace(finding, parts=[lookup(number.row, "crossings")])
    sides = restricted(ours, runs, outcome["rmst"], HORIZON), restricted(theirs, runs, number.value, HORIZON)
    return replace(finding, p=mean_p(*sides, EPOCHS, design_effect(number)))


def accuracy_sample(outcome: RowSummary, which: str) -> Sample:
    return Sample(
        len(outcome.runs) - int(outcome["unfinished"]),
        outcome[f"{which}_mean"],
        outcome[f"{which}_sd"],
    )


def find_accuracy(results: PaperQuantities, number: Published) -> Finding:
    outcome = results.outcome(number.row)
    which = number.statistic.removesuffix("_test_acc")
    return mean_finding(
        number, [outcome], f"{which} acc.", accuracy_sample(outcome, which), notation.percent, SHARE
    )


def find_ratio(results: PaperQuantities, number: Published) -> Finding:
    rows = [Row("factorial", f"N{n}{number.row.config}") for n in (0, 1)]
    outcomes = [results.outcome(row) for row in rows]
    value = results.ratio(number.row.config)
    whole = all(outcome.decided for outcome in outcomes)
    p = math.nan
    if whole:
        theirs = [their_sample(lookup(row, "conditional_epoch")) for row in rows]
        p = ratio_p([crossing_times(outcome) for outcome in outcomes], theirs, EPOCHS)
    ours = notation.ratio(value)
    sample = Sample(sum(len(outcome.runs) for outcome in outcomes), value)
    return Finding(number, outcomes, "ratio", notation.ratio(number.value), ours, sample, whole, p)
