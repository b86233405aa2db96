"""Our values of the ranges and counts in which the paper's text sums up several rows."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace

from grokstore.paper.compare.finding import (
    SHARE,
    Finding,
)
from grokstore.paper.compare.outcomes import accuracy_sample, find_ratio
from grokstore.paper.compare.published import Published, lookup
from grokstore.paper.compare.significance import mean_p
from grokstore.paper.quantities import PaperQuantities, Sample
from grokstore.paper.tables.factorial import CONTRASTS
from grokstore.report.render import notation
from grokstore.report.rows.summary import Row, RowSummary
from grokstore.study import paper

FAST = 5_000  # epochs


def _range(
    number: Published,
    outcomes: Sequence[RowSummary],
    measure: str,
    values: Sequence[float],
    write: Callable[[float], str],
    whole: bool,
) -> Finding:
    whole = whole and not any(map(math.isnan, values))
    theirs = f"{write(number.lo)} to {write(number.hi)}"
    finding = Finding(number, outcomes, measure, theirs, notation.UNKNOWN, Sample(), whole)
    if not whole:
        return finding
    lo = min(values)
    hi = max(values)
    return replace(finding, ours=f"{write(lo)} to {write(hi)}", ends=(lo, hi))


def find_epoch_range(results: PaperQuantities, number: Published) -> Finding:
    scales = number.row.group == "logit-scale"
    labels = [f"scale-{scale}" for scale in (1, 2, 5, 10)] if scales else [f"random-{i}" for i in range(5)]
    outcomes = [results.outcome(number.row._replace(config=label)) for label in labels]
    means = [outcome["conditional_mean"] for outcome in outcomes]
    whole = all(outcome.decided for outcome in outcomes)
    finding = _range(number, outcomes, "epoch", means, notation.number, whole)
    parts = [lookup(outcome.row, "conditional_epoch") for outcome in outcomes]
    return replace(finding, parts=parts, label="scale-1 to 10" if scales else "random-0 to 4")


def find_ratio_range(results: PaperQuantities, number: Published) -> Finding:
    ratios = [find_ratio(results, lookup(Row("factorial", rest), "conditional_ratio")) for rest in CONTRASTS]
    outcomes = [outcome for ratio in ratios for outcome in ratio.outcomes]
    values = [ratio.sample.mean for ratio in ratios]
    finding = _range(number, outcomes, "ratio", values, notation.number, all(ratio.whole for ratio in ratios))
    return replace(finding, parts=[ratio.published for ratio in ratios])


def find_soft_range(results: PaperQuantities, number: Published) -> Finding:
    """Both ends are tested, with our SD for the paper's, and the smaller p-value is doubled."""
    outcomes = [results.outcome(Row("soft", label)) for label in paper().groups["soft"].configs]
    samples = sorted(
        (accuracy_sample(outcome, "best") for outcome in outcomes), key=lambda sample: sample.mean
    )
    means = [sample.mean for sample in samples]
    whole = all(outcome.finished for outcome in outcomes)
    finding = replace(
        _range(number, outcomes, "best acc.", means, notation.percent, whole), label="all penalties"
    )
    if not finding.whole:
        return finding
    ends = (samples[0], number.lo), (samples[-1], number.hi)
    return replace(
        finding, p=min(1, 2 * min(mean_p(ours, Sample(ours.count, end), SHARE) for ours, end in ends))
    )


def find_fast_cells(results: PaperQuantities, number: Published) -> Finding:
    """Compare how many of the factorial's cells have a conditional epoch under `FAST`.

    The finding's parts are the cells that are fast only for us or only in the paper. Without any, it agrees.
    """
    outcomes = [results.outcome(Row("factorial", label)) for label in paper().groups["factorial"].configs]
    whole = all(outcome.decided for outcome in outcomes)
    means = [lookup(outcome.row, "conditional_epoch") for outcome in outcomes]
    ours = [mean for outcome, mean in zip(outcomes, means, strict=True) if outcome["conditional_mean"] < FAST]
    parts = [mean for mean in means if (mean in ours) != (mean.value < FAST)]
    text = f"{len(ours)}/{len(outcomes)}" if whole else notation.UNKNOWN
    sample = Sample(len(outcomes), len(ours)) if whole else Sample()
    theirs = f"{number.value:.0f}/{number.n:.0f}"
    label = f"cells under {notation.horizon(FAST)}"
    finding = Finding(number, outcomes, "count", theirs, text, sample, whole, label=label)
    if whole and parts:
        return replace(finding, parts=parts)
    return replace(finding, p=1.0 if whole else math.nan)
