"""A verdict on each distinct published number, with the many comparisons allowed for."""

import math
from collections import defaultdict
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass
from enum import StrEnum

from grokstore.paper.compare.finding import Finding
from grokstore.paper.compare.ours import find
from grokstore.paper.compare.published import Published, published
from grokstore.paper.compare.significance import DOUBT, LEVEL
from grokstore.paper.quantities import PaperQuantities
from grokstore.report.rows.baseline import holm

ORDER = ("S11", "S3", "1", "2", "S7", "S8", "S6", "S5", "S4", "S2", "S9", "S10", "text")
"""A number that several tables print is listed under the first of them whose runs we have."""


class Verdict(StrEnum):
    AGREES = "agrees"
    DIFFERS = "differs"
    INCONCLUSIVE = "inconclusive"
    NOT_ENOUGH = "not enough runs"


@dataclass(frozen=True)
class Judged:
    finding: Finding
    printed_in: Sequence[str]
    adjusted_p: float
    verdict: Verdict


def _distinct(results: PaperQuantities) -> Iterator[tuple[Finding, list[str]]]:
    """One finding for each number, or one for each value if groups hold unlike copies of its runs."""
    printings: dict[Hashable, list[Published]] = defaultdict(list)
    for number in sorted(published(), key=lambda number: ORDER.index(number.table)):
        printings[number.key].append(number)
    for numbers in printings.values():
        tables = list(dict.fromkeys(number.table for number in numbers))
        findings = [find(results, number) for number in numbers]
        values: dict[str, Finding] = {}
        for finding in findings:
            if finding.whole or (finding.parts and all(outcome.decided for outcome in finding.outcomes)):
                values.setdefault(repr(finding.sample), finding)
        for finding in values.values() or [max(findings, key=lambda copy: (copy.sample.count, copy.runs))]:
            yield finding, tables


def _neither(finding: Finding) -> Verdict:
    """The verdict on a number that neither agrees nor differs: it depends on whether runs are missing."""
    all_in = all(outcome.decided if finding.parts else outcome.finished for outcome in finding.outcomes)
    return Verdict.INCONCLUSIVE if finding.whole or all_in else Verdict.NOT_ENOUGH


def _tested(finding: Finding, adjusted_p: float) -> Verdict:
    if adjusted_p < LEVEL:
        return Verdict.DIFFERS
    return Verdict.AGREES if finding.whole and finding.p >= DOUBT else _neither(finding)


def judge(results: PaperQuantities) -> tuple[list[Judged], int]:
    """The verdicts, and the number of tests behind them."""
    findings = list(_distinct(results))
    adjusted = holm({finding.test: finding.p for finding, _ in findings if not math.isnan(finding.p)})

    def verdict(finding: Finding) -> Verdict:
        if not finding.parts:
            return _tested(finding, adjusted.get(finding.test, math.nan))
        parts = {verdict(find(results, part)) for part in finding.parts}
        if Verdict.DIFFERS in parts and all(outcome.decided for outcome in finding.outcomes):
            return Verdict.DIFFERS
        return Verdict.AGREES if finding.whole and parts == {Verdict.AGREES} else _neither(finding)

    judged = [
        Judged(finding, tables, adjusted.get(finding.test, math.nan), verdict(finding))
        for finding, tables in findings
    ]
    return judged, len(adjusted)
