"""Our values of the numbers published for the five partitions: relapses, endpoints and advantages."""

import math
from dataclasses import replace

from grokstore.paper.compare.finding import (
    EPOCHS,
    Finding,
    count_finding,
    main_pair,
    mean_finding,
    their_sample,
)
from grokstore.paper.compare.published import Published, lookup
from grokstore.paper.compare.significance import mean_p
from grokstore.paper.quantities import PaperQuantities, Sample, scalars
from grokstore.report.render import notation

QUESTIONS = {
    "persistent": ("persistent", "persistent"),
    "immediate_persistence": ("immediate", "immediate"),
    "ever_relapsed": ("relapsed", "relapsed"),
    "relapsed_with_train_drop": ("relapsed_with_train_drop", "train drop"),
    "relapsed_test_only": ("relapsed_test_only", "test only"),
    "not_persistent_with_final_train_acc_1": ("below_but_fits", "below, fits"),
}


def find_question(results: PaperQuantities, number: Published) -> Finding:
    outcome = results.outcome(number.row)
    (name, measure) = QUESTIONS[number.statistic]
    ours = results.sample(results.persistence, name, number.row)
    if not name.startswith("relapsed_"):
        return count_finding(number, [outcome], measure, ours.yes, ours.count, outcome.planned)
    relapsed = results.sample(results.persistence, "relapsed", number.row)
    finding = count_finding(number, [outcome], measure, ours.yes, ours.count, relapsed.yes)
    return finding if relapsed.count == outcome.planned else replace(finding, whole=False, p=math.nan)


ENDPOINTS = {
    "persistent_both": ("both", "both"),
    "persistent_baseline_only": ("only_a", "base only"),
    "persistent_sphere_fourier_only": ("only_b", "sphere only"),
    "persistent_neither": ("neither", "neither"),
}


def find_endpoints(results: PaperQuantities, number: Published) -> Finding:
    name, measure = ENDPOINTS[number.statistic]
    result = results.endpoints.get(number.row.depth)
    yes, known = (0, 0) if result is None else (int(result[name]), int(result["pairs"]))
    finding = count_finding(number, main_pair(results, number.row), measure, yes, known, int(number.n))
    return replace(finding, label="endpoints", ours=finding.ours.replace("runs", "pairs"))


def _advantages(results: PaperQuantities, depth: int) -> Sample:
    if depth not in results.advantages:
        return Sample()
    result = scalars(results.advantages[depth])
    return Sample(int(result["pairs"]), result["estimate"], result["sd"])


def find_advantage(results: PaperQuantities, number: Published) -> Finding:
    ours = _advantages(results, number.row.depth)
    outcomes = main_pair(results, number.row)
    finding = mean_finding(number, outcomes, "advantage", ours, notation.spread, EPOCHS, "pairs")
    finding = replace(finding, label="all pairs")
    if not finding.whole:
        return finding
    lo, hi = (float(results.advantages[number.row.depth][end]) for end in ("bootstrap_lo", "bootstrap_hi"))
    ours_text = notation.remarked(finding.ours, f"{notation.number(lo)} to {notation.number(hi)}")
    theirs = notation.remarked(
        finding.theirs, f"{notation.number(number.lo)} to {notation.number(number.hi)}"
    )
    return replace(finding, ours=ours_text, theirs=theirs, ends=(lo, hi))


def find_partition_advantage(results: PaperQuantities, number: Published) -> Finding:
    """The paper gives no SD within a partition, so each side takes that of all its pairs."""
    partition = int(number.row.config.rpartition("=")[2])
    depth = number.row.depth
    ours = results.within_partition(depth, partition)
    outcomes = main_pair(results, number.row)
    finding = mean_finding(number, outcomes, "advantage", ours, notation.spread, EPOCHS, "pairs")
    overall = lookup(number.row._replace(config=number.row.config.partition(";")[0]), "paired_advantage")
    sides = replace(ours, sd=_advantages(results, depth).sd), replace(their_sample(number), sd=overall.sd)
    return replace(
        finding, label=f"partition {partition}", p=mean_p(*sides, EPOCHS) if finding.whole else math.nan
    )
