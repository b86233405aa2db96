"""The runs of one row of a table, and their summary in words and numbers."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from grokstore.report.crossing import is_accuracy
from grokstore.report.render import notation
from grokstore.report.render.document import Record
from grokstore.runs import Origin
from grokstore.stats._pooled import DEPENDENT
from grokstore.store.repository import RunInfo

_COUNTS = ("undecided", "unfinished", "diverged")
_ESTIMATES = (
    *("horizon", "crossings", "median", "median_lo", "median_hi", "median_min", "median_max"),
    *(
        "time_min",
        "time_max",
        "conditional_mean",
        "conditional_sd",
        "rmst",
        "rmst_se",
        "rmst_min",
        "rmst_max",
    ),
    *("best_mean", "best_sd", "final_mean", "final_sd"),
)


class Row(NamedTuple):
    """The runs that a table reduces over seeds and partitions."""

    group: str
    config: str
    depth: int = 1


def from_elsewhere(run: RunInfo) -> bool:
    """Whether a run came from a log or from someone's own loop, so that only its labels say what it is."""
    return run.origin != Origin.TRAINED or "eval_every" not in run.protocol


def for_a_table(note: str) -> str:
    """A note of `stats` without its advice on dependent runs, which is for Python. A table gives its own."""
    return note.replace(DEPENDENT, "").replace("; ; ", "; ").strip("; ")


@dataclass(frozen=True)
class RowSummary:
    """Indexing gives a number of `stats.summary`. Without runs, a count is 0 and an estimate NaN."""

    row: Row
    planned: int
    runs: Sequence[RunInfo]
    summary: Mapping[str, Any]  # empty if no run measured the metric

    def __getitem__(self, name: str) -> float:
        return float(self.summary.get(name, 0 if name in _COUNTS else math.nan))

    @property
    def imported(self) -> int:
        return sum(map(from_elsewhere, self.runs)) - self.logged

    @property
    def logged(self) -> int:
        return sum(run.origin == Origin.LOGGED for run in self.runs)

    @property
    def note(self) -> str:
        """Why some of its numbers are unknown, or ""."""
        if self.runs and not self.summary:
            return "no run measured the metric"
        return for_a_table(self.summary.get("note", ""))

    @property
    def decided(self) -> bool:
        """Whether further training would leave the crossings as they are."""
        return len(self.runs) == self.planned and bool(self.summary) and not self["undecided"]

    @property
    def finished(self) -> bool:
        return self.decided and not self["unfinished"]

    def unfinished(self) -> list[RunInfo]:
        if not self["unfinished"]:
            return []
        return [run for run in self.runs if not run.reached(self["horizon"])]

    def crossings(self, origins: bool = True) -> str:
        """As in "7/7 (7 of 10 runs)". `origins` adds how many were imported or logged."""
        if not self.runs:
            return notation.NOT_RUN
        if not self.summary:
            return notation.UNKNOWN
        counts = {
            "unfinished": self["unfinished"],
            "undecided": self["undecided"] if self["undecided"] > self["unfinished"] else 0,
            "diverged": self["diverged"],
            "imported": self.imported if origins else 0,
            "logged": self.logged if origins else 0,
        }
        remarks = [f"{count:,.0f} {name}" for name, count in counts.items() if count]
        count = f"{self['crossings_min']:.0f}/{self['runs']:.0f}"
        if math.isnan(self["crossings"]):
            count = f"at least {count}"
        return notation.remarked(count, notation.share(self["runs"], self.planned), *remarks)

    def _epoch(self, epoch: float) -> str:
        beyond = epoch == self["horizon"] == self["median_min"]
        return notation.horizon(epoch) if beyond else notation.number(epoch)

    def median(self) -> str:
        """With its interval or, where the runs are too few for one or not independent, with their range."""
        if not self.summary:
            return ""
        value = notation.number(self["median"])
        if math.isnan(self["median"]):
            value = notation.between(self["median_min"], self["median_max"], self._epoch)
        if not self["crossings_min"] or self["runs"] == 1:
            return value
        if self["median_lo"] > 0 or self["median_hi"] < math.inf:
            return f"{value} {notation.interval(self['median_lo'], self['median_hi'])}"
        latest = notation.number(self["time_max"])
        return notation.remarked(value, f"range {notation.number(self['time_min'])} to {latest}")

    def conditional(self) -> str:
        if not self.summary:
            return ""
        if not math.isnan(self["conditional_mean"]):
            return notation.spread(self["conditional_mean"], self["conditional_sd"])
        if self["crossings_min"]:
            return notation.estimate(math.nan, self["conditional_mean_min"], self["conditional_mean_max"])
        if self["undecided"]:
            return "none yet"
        return "diverged" if self["diverged"] == self["runs"] else f">{notation.horizon(self['horizon'])}"

    def rmst(self, interval: bool = False) -> str:
        if not self.summary:
            return ""
        text = notation.estimate(self["rmst"], self["rmst_min"], self["rmst_max"])
        if interval and not math.isnan(self["rmst"]) and not math.isnan(self["rmst_lo"]):
            return f"{text} {notation.interval(self['rmst_lo'], self['rmst_hi'])}"
        return text

    def best(self, variable: str = "test_acc") -> str:
        write = notation.percent if is_accuracy(variable) else notation.measure
        return write(self["best_mean"], self["best_sd"]) if self.summary else ""

    def final(self) -> str:
        return notation.percent(self["final_mean"], self["final_sd"]) if self.summary else ""

    def identity(self) -> Record:
        """What every CSV row starts with."""
        return {
            **self.row._asdict(),
            "planned": self.planned,
            "runs": len(self.runs),
            **{name: self[name] for name in _COUNTS},
            "imported": self.imported,
            "logged": self.logged,
        }

    def record(self) -> Record:
        return {
            **self.identity(),
            **{name: self[name] for name in _ESTIMATES},
            "horizon_inferred": self.summary.get("horizon_inferred"),
            "independent": self.summary.get("independent"),
            "rmst_bounded_lo": self["rmst_lo"],
            "rmst_bounded_hi": self["rmst_hi"],
            "rmst_note": self.summary.get("rmst_note"),
            "note": self.note,
        }
