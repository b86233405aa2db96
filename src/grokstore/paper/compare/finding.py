"""One published number beside our value of it, and the test of one against the other."""

import math
from collections.abc import Hashable, Sequence
from dataclasses import dataclass

from grokstore.paper.compare.published import Published
from grokstore.paper.compare.significance import CROSSED, count_p, mean_p
from grokstore.paper.quantities import PaperQuantities, Sample
from grokstore.paper.runs import MAIN
from grokstore.paper.tables.geometry import Notation
from grokstore.report.render import notation
from grokstore.report.rows.summary import Row, RowSummary
from grokstore.study import Protocol, paper

EPOCHS = Protocol.eval_every / 2 + 0.5
"""The allowance on a mean of epochs: half a step of the grid, and the printed rounding."""
SHARE = 0.0005
"""The allowance on a share or an accuracy: half the last printed digit."""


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
        """A key that is equal for findings that rest on the same numbers, which count as one test."""
        return (self.same_test_as or self.published).key, self.p

    @property
    def runs(self) -> int:
        return sum(len(outcome.runs) for outcome in self.outcomes)


def design_effect(number: Published) -> int:
    """How many of the number's runs are worth one independent run."""
    return CROSSED if len(paper().groups[number.row.group].partitions) > 1 else 1


def their_sample(number: Published) -> Sample:
    return Sample(int(number.n), number.value, number.sd)


def main_pair(results: PaperQuantities, row: Row) -> list[RowSummary]:
    return [results.outcome(row._replace(config=config)) for config in MAIN]


def count_finding(
    number: Published, outcomes: Sequence[RowSummary], measure: str, yes: int, known: int, total: int
) -> Finding:
    """Compare a published count of runs, such as 2/10 crossings, with ours.

    While runs are open, the p-value is the highest that they could still bring about.
    """
    theirs = int(number.value), int(number.n)
    possible = range(yes, yes + total - known + 1) if known else ()
    p = max((count_p(count, total, *theirs, design_effect(number)) for count in possible), default=math.nan)
    ours = notation.remarked(f"{yes}/{known}", notation.share(known, total)) if known else notation.UNKNOWN
    sample = Sample(known, yes if known else math.nan)
    return Finding(number, outcomes, measure, "{}/{}".format(*theirs), ours, sample, 0 < known == total, p)


def mean_finding(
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
    p = mean_p(ours, their_sample(number), allowance, design_effect(number)) if whole else math.nan
    text = notation.remarked(write(ours.mean, ours.sd), notation.share(ours.count, number.n, noun))
    theirs = write(number.value, number.sd)
    return Finding(
        number, outcomes, measure, theirs, text if ours.count else notation.UNKNOWN, ours, whole, p
    )
