"""Our value of each published number, and the test of one against the other."""

import math
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, replace

from grokstore.paper.compare.published import Published, lookup
from grokstore.paper.compare.significance import CROSSED, count_p, mean_p, ratio_p, restricted
from grokstore.paper.quantities import PaperQuantities, Sample, scalars
from grokstore.paper.runs import HORIZON, MAIN
from grokstore.paper.tables.factorial import CONTRASTS
from grokstore.paper.tables.geometry import GEOMETRY, Notation, tenths
from grokstore.report.render import notation
from grokstore.report.rows.summary import Row, RowSummary
from grokstore.study import Protocol, paper

EPOCHS = Protocol.eval_every / 2 + 0.5
"""The allowance on a mean of epochs: half a step of the grid, and the printed rounding."""
SHARE = 0.0005
FAST = 5_000


@dataclass(frozen=True)
class Finding:
    published: Published
    outcomes: Sequence[RowSummary]  # the rows that our value comes from
    measure: str
    theirs: str
    ours: str
    sample: Sample  # our value
    whole: bool  # no further training could change our value
    p: float = math.nan
    same_test_as: Published | None = None
    parts: Sequence[Published] = ()  # for a number that only restates others, which are tested
    label: str = ""  # by default the config's
    ends: tuple[float, float] = (math.nan, math.nan)  # of our range or interval

    @property
    def test(self) -> Hashable:
        """Findings that rest on the same numbers make one test."""
        return (self.same_test_as or self.published).key, self.p

    @property
    def runs(self) -> int:
        return sum(len(outcome.runs) for outcome in self.outcomes)


def _effect(number: Published) -> int:
    return CROSSED if len(paper().groups[number.row.group].partitions) > 1 else 1


def _theirs(number: Published) -> Sample:
    return Sample(int(number.n), number.value, number.sd)


def _crossed(outcome: RowSummary) -> Sample:
    if not outcome.runs:
        return Sample()
    return Sample(int(outcome["crossings"]), outcome["conditional_mean"], outcome["conditional_sd"])


def _pair(results: PaperQuantities, row: Row) -> list[RowSummary]:
    return [results.outcome(row._replace(config=config)) for config in MAIN]


def _count(
    number: Published, outcomes: Sequence[RowSummary], measure: str, yes: int, known: int, total: int
) -> Finding:
    """While runs are open, the p-value is the highest that they could still bring about."""
    theirs = int(number.value), int(number.n)
    possible = range(yes, yes + total - known + 1) if known else ()
    p = max((count_p(each, total, *theirs, _effect(number)) for each in possible), default=math.nan)
    ours = notation.remarked(f"{yes}/{known}", notation.share(known, total)) if known else notation.UNKNOWN
    sample = Sample(known, yes if known else math.nan)
    return Finding(number, outcomes, measure, "{}/{}".format(*theirs), ours, sample, 0 < known == total, p)


def _mean(
    number: Published,
    outcomes: Sequence[RowSummary],
    measure: str,
    ours: Sample,
    write: Notation,
    allowance: float,
    noun: str = "runs",
) -> Finding:
    """A mean over all the runs of a row."""
    whole = ours.count == number.n
    p = mean_p(ours, _theirs(number), allowance, _effect(number)) if whole else math.nan
    text = notation.remarked(write(ours.mean, ours.sd), notation.share(ours.count, number.n, noun))
    theirs = write(number.value, number.sd)
    return Finding(
        number, outcomes, measure, theirs, text if ours.count else notation.UNKNOWN, ours, whole, p
    )


def _crossings(results: PaperQuantities, number: Published) -> Finding:
    outcome = results.outcome(number.row)
    known = len(outcome.runs) - int(outcome["undecided"])
    finding = _count(number, [outcome], "crossings", _crossed(outcome).count, known, outcome.planned)
    return replace(finding, ours=outcome.crossings(), sample=Sample(len(outcome.runs), outcome["crossings"]))


def _conditional(results: PaperQuantities, number: Published) -> Finding:
    outcome, theirs = results.outcome(number.row), _theirs(number)
    ours, text = _crossed(outcome), notation.spread(theirs.mean, theirs.sd) if theirs.count else ">50K"
    finding = Finding(number, [outcome], "epoch", text, outcome.conditional(), ours, outcome.decided)
    if not ours.count or not theirs.count:  # all that there is to compare is that nothing crossed
        whole = outcome.decided and ours.count == theirs.count
        return replace(finding, parts=[lookup(number.row, "crossings")], whole=whole)
    return replace(finding, p=mean_p(ours, theirs, EPOCHS, _effect(number))) if outcome.decided else finding


def _rmst(results: PaperQuantities, number: Published) -> Finding:
    outcome, conditional = results.outcome(number.row), lookup(number.row, "conditional_epoch")
    sample, runs = Sample(len(outcome.runs), outcome["rmst"]), outcome.planned
    finding = Finding(
        number, [outcome], "RMST", notation.number(number.value), outcome.rmst(), sample, outcome.decided
    )
    if not outcome.decided:
        return finding
    ours, theirs = _crossed(outcome), _theirs(conditional)
    if ours.count == theirs.count == runs:
        return replace(finding, p=_conditional(results, conditional).p, same_test_as=conditional)
    if ours.count == theirs.count == 0:
        return replace(finding, parts=[lookup(number.row, "crossings")])
    sides = restricted(ours, runs, outcome["rmst"], HORIZON), restricted(theirs, runs, number.value, HORIZON)
    return replace(finding, p=mean_p(*sides, EPOCHS, _effect(number)))


def _accuracy_sample(outcome: RowSummary, which: str) -> Sample:
    return Sample(
        len(outcome.runs) - int(outcome["unfinished"]), outcome[f"{which}_mean"], outcome[f"{which}_sd"]
    )


def _accuracy(results: PaperQuantities, number: Published) -> Finding:
    outcome, which = results.outcome(number.row), number.statistic.removesuffix("_test_acc")
    return _mean(
        number, [outcome], f"{which} acc.", _accuracy_sample(outcome, which), notation.percent, SHARE
    )


def _ratio(results: PaperQuantities, number: Published) -> Finding:
    rows = [Row("factorial", f"N{n}{number.row.config}") for n in (0, 1)]
    outcomes, value = [results.outcome(row) for row in rows], results.ratio(number.row.config)
    whole, p = all(outcome.decided for outcome in outcomes), math.nan
    if whole:
        theirs = [_theirs(lookup(row, "conditional_epoch")) for row in rows]
        p = ratio_p([_crossed(outcome) for outcome in outcomes], theirs, EPOCHS)
    ours, sample = notation.ratio(value), Sample(sum(len(outcome.runs) for outcome in outcomes), value)
    return Finding(number, outcomes, "ratio", notation.ratio(number.value), ours, sample, whole, p)


_QUESTIONS = {
    "persistent": ("persistent", "persistent"),
    "immediate_persistence": ("immediate", "immediate"),
    "ever_relapsed": ("relapsed", "relapsed"),
    "relapsed_with_train_drop": ("relapsed_with_train_drop", "train drop"),
    "relapsed_test_only": ("relapsed_test_only", "test only"),
    "not_persistent_with_final_train_acc_1": ("below_but_fits", "below, fits"),
}


def _question(results: PaperQuantities, number: Published) -> Finding:
    outcome, (name, measure) = results.outcome(number.row), _QUESTIONS[number.statistic]
    ours = results.sample(results.persistence, name, number.row)
    if not name.startswith("relapsed_"):
        return _count(number, [outcome], measure, ours.yes, ours.count, outcome.planned)
    relapsed = results.sample(results.persistence, "relapsed", number.row)
    finding = _count(number, [outcome], measure, ours.yes, ours.count, relapsed.yes)
    return finding if relapsed.count == outcome.planned else replace(finding, whole=False, p=math.nan)


_ENDPOINTS = {
    "persistent_both": ("both", "both"),
    "persistent_baseline_only": ("only_a", "base only"),
    "persistent_sphere_fourier_only": ("only_b", "sphere only"),
    "persistent_neither": ("neither", "neither"),
}


def _endpoints(results: PaperQuantities, number: Published) -> Finding:
    name, measure = _ENDPOINTS[number.statistic]
    result = results.endpoints.get(number.row.depth)
    yes, known = (0, 0) if result is None else (int(result[name]), int(result["pairs"]))
    finding = _count(number, _pair(results, number.row), measure, yes, known, int(number.n))
    return replace(finding, label="endpoints", ours=finding.ours.replace("runs", "pairs"))


def _advantages(results: PaperQuantities, depth: int) -> Sample:
    if depth not in results.advantages:
        return Sample()
    result = scalars(results.advantages[depth])
    return Sample(int(result["pairs"]), result["estimate"], result["sd"])


def _advantage(results: PaperQuantities, number: Published) -> Finding:
    ours, outcomes = _advantages(results, number.row.depth), _pair(results, number.row)
    finding = _mean(number, outcomes, "advantage", ours, notation.spread, EPOCHS, "pairs")
    finding = replace(finding, label="all pairs")
    if not finding.whole:
        return finding
    lo, hi = (float(results.advantages[number.row.depth][end]) for end in ("lo", "hi"))
    ours_text = notation.remarked(finding.ours, f"{notation.number(lo)} to {notation.number(hi)}")
    theirs = notation.remarked(
        finding.theirs, f"{notation.number(number.lo)} to {notation.number(number.hi)}"
    )
    return replace(finding, ours=ours_text, theirs=theirs, ends=(lo, hi))


def _partition_advantage(results: PaperQuantities, number: Published) -> Finding:
    """The paper gives no SD within a partition, so each side takes that of all its pairs."""
    partition, depth = int(number.row.config.rpartition("=")[2]), number.row.depth
    ours, outcomes = results.within_partition(depth, partition), _pair(results, number.row)
    finding = _mean(number, outcomes, "advantage", ours, notation.spread, EPOCHS, "pairs")
    overall = lookup(number.row._replace(config=number.row.config.partition(";")[0]), "paired_advantage")
    sides = replace(ours, sd=_advantages(results, depth).sd), replace(_theirs(number), sd=overall.sd)
    return replace(
        finding, label=f"partition {partition}", p=mean_p(*sides, EPOCHS) if finding.whole else math.nan
    )


_GEOMETRY = {
    "effective_dim": ("effective_dim", "eff. dim.", 0.05),
    "rank90": ("rank_90", "rank 90%", 0.05),
    "rank99": ("rank_99", "rank 99%", 0.05),
    "attention_entropy": ("attention_entropy", "entropy", SHARE),
    "fve_top5": ("fve_top5", "FVE top 5", SHARE),
    "fve_reference": ("fve_given", "FVE ref.", SHARE),
    "norm_cv": ("norm_cv", "norm CV", SHARE),
}


def _geometry(results: PaperQuantities, number: Published) -> Finding:
    name, measure, allowance = _GEOMETRY[number.statistic]
    ours = results.sample(results.representation, name, number.row)
    return _mean(number, [results.outcome(number.row)], measure, ours, GEOMETRY[name][1], allowance)


def _initial_dimension(results: PaperQuantities, number: Published) -> Finding:
    """The paper says "near 72" of both configs, which we read as within 2."""
    ours = results.dimension(number.row, 1)
    finding = _mean(number, [results.outcome(number.row)], "first dim.", ours, tenths, 2)
    return replace(finding, theirs=f"near {number.value:.0f}")


def _dimension_difference(results: PaperQuantities, number: Published) -> Finding:
    ours, outcomes = results.dimension_difference(HORIZON), _pair(results, number.row)
    return replace(_mean(number, outcomes, "eff. dim.", ours, tenths, 0.05, "pairs"), label="difference")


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
    lo, hi = min(values), max(values)
    return replace(finding, ours=f"{write(lo)} to {write(hi)}", ends=(lo, hi))


def _epoch_range(results: PaperQuantities, number: Published) -> Finding:
    scales = number.row.group == "logit-scale"
    labels = [f"scale-{scale}" for scale in (1, 2, 5, 10)] if scales else [f"random-{i}" for i in range(5)]
    outcomes = [results.outcome(number.row._replace(config=label)) for label in labels]
    means, whole = [each["conditional_mean"] for each in outcomes], all(each.decided for each in outcomes)
    finding = _range(number, outcomes, "epoch", means, notation.number, whole)
    parts = [lookup(each.row, "conditional_epoch") for each in outcomes]
    return replace(finding, parts=parts, label="scale-1 to 10" if scales else "random-0 to 4")


def _ratio_range(results: PaperQuantities, number: Published) -> Finding:
    ratios = [_ratio(results, lookup(Row("factorial", rest), "conditional_ratio")) for rest in CONTRASTS]
    outcomes, values = (
        [each for ratio in ratios for each in ratio.outcomes],
        [each.sample.mean for each in ratios],
    )
    finding = _range(number, outcomes, "ratio", values, notation.number, all(each.whole for each in ratios))
    return replace(finding, parts=[each.published for each in ratios])


def _soft_range(results: PaperQuantities, number: Published) -> Finding:
    """Both ends are tested, with our SD for the paper's, and the smaller p-value is doubled."""
    outcomes = [results.outcome(Row("soft", label)) for label in paper().groups["soft"].configs]
    samples = sorted((_accuracy_sample(each, "best") for each in outcomes), key=lambda sample: sample.mean)
    means, whole = [sample.mean for sample in samples], all(each.finished for each in outcomes)
    finding = replace(
        _range(number, outcomes, "best acc.", means, notation.percent, whole), label="all penalties"
    )
    if not finding.whole:
        return finding
    ends = (samples[0], number.lo), (samples[-1], number.hi)
    return replace(
        finding, p=min(1, 2 * min(mean_p(ours, Sample(ours.count, end), SHARE) for ours, end in ends))
    )


def _fast_cells(results: PaperQuantities, number: Published) -> Finding:
    """Its parts are the cells that are fast on one side alone. Without any, nothing differs."""
    outcomes = [results.outcome(Row("factorial", label)) for label in paper().groups["factorial"].configs]
    whole, means = (
        all(each.decided for each in outcomes),
        [lookup(each.row, "conditional_epoch") for each in outcomes],
    )
    ours = [mean for each, mean in zip(outcomes, means, strict=True) if each["conditional_mean"] < FAST]
    parts = [mean for mean in means if (mean in ours) != (mean.value < FAST)]
    text = f"{len(ours)}/{len(outcomes)}" if whole else notation.UNKNOWN
    sample = Sample(len(outcomes), len(ours)) if whole else Sample()
    theirs = f"{number.value:.0f}/{number.n:.0f}"
    label = f"cells under {notation.horizon(FAST)}"
    finding = Finding(number, outcomes, "count", theirs, text, sample, whole, label=label)
    return (
        replace(finding, parts=parts) if whole and parts else replace(finding, p=1.0 if whole else math.nan)
    )


_FINDERS: dict[str, Callable[[PaperQuantities, Published], Finding]] = {
    "crossings": _crossings,
    "conditional_epoch": _conditional,
    "rmst": _rmst,
    "best_test_acc": _accuracy,
    "final_test_acc": _accuracy,
    "conditional_ratio": _ratio,
    **dict.fromkeys(_QUESTIONS, _question),
    **dict.fromkeys(_ENDPOINTS, _endpoints),
    **dict.fromkeys(_GEOMETRY, _geometry),
    "paired_advantage": _advantage,
    "partition_advantage": _partition_advantage,
    "effective_dim_initial": _initial_dimension,
    "effective_dim_difference": _dimension_difference,
    "conditional_epoch_mean_range": _epoch_range,
    "conditional_ratio_range": _ratio_range,
    "best_test_acc_mean_range": _soft_range,
    "cells_with_conditional_below_5000": _fast_cells,
}


def find(results: PaperQuantities, number: Published) -> Finding:
    return _FINDERS[number.statistic](results, number)
