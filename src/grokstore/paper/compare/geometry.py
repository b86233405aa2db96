"""Our values of the published geometry of the token table."""

from dataclasses import replace

from grokstore.paper.compare.finding import (
    SHARE,
    Finding,
    main_pair,
    mean_finding,
)
from grokstore.paper.compare.published import Published
from grokstore.paper.quantities import PaperQuantities
from grokstore.paper.runs import HORIZON
from grokstore.paper.tables.geometry import GEOMETRY, tenths

MEASURES = {
    "effective_dim": ("effective_dim", "eff. dim.", 0.05),
    "rank90": ("rank_90", "rank 90%", 0.05),
    "rank99": ("rank_99", "rank 99%", 0.05),
    "attention_entropy": ("attention_entropy", "entropy", SHARE),
    "fve_top5": ("fve_top5", "FVE top 5", SHARE),
    "fve_reference": ("fve_given", "FVE ref.", SHARE),
    "norm_cv": ("norm_cv", "norm CV", SHARE),
}


def find_geometry(results: PaperQuantities, number: Published) -> Finding:
    name, measure, allowance = MEASURES[number.statistic]
    ours = results.sample(results.representation, name, number.row)
    return mean_finding(number, [results.outcome(number.row)], measure, ours, GEOMETRY[name][1], allowance)


def find_initial_dimension(results: PaperQuantities, number: Published) -> Finding:
    """The paper says "near 72" of both configs, which we read as within 2."""
    ours = results.dimension(number.row, 1)
    finding = mean_finding(number, [results.outcome(number.row)], "first dim.", ours, tenths, 2)
    return replace(finding, theirs=f"near {number.value:.0f}")


def find_dimension_difference(results: PaperQuantities, number: Published) -> Finding:
    ours = results.dimension_difference(HORIZON)
    outcomes = main_pair(results, number.row)
    return replace(
        mean_finding(number, outcomes, "eff. dim.", ours, tenths, 0.05, "pairs"), label="difference"
    )
