"""The runs of one row of a table, and their summary in words and numbers."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from grokstore.report.render import notation
from grokstore.report.render.document import Record
from grokstore.runs import Origin
from grokstore.store.repository import RunInfo
from grokstore.text import counted

_COUNTS = ("undecided", "unfinished", "diverged")
_ESTIMATES = (
    *("horizon", "crossings", "conditional_mean", "conditional_sd", "rmst", "rmst_se"),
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


@dataclass(frozen=True)
class RowSummary:
    row: Row
    planned: int
    runs: Sequence[RunInfo]
    summary: Mapping[str, Any]  # from stats.summary; empty without runs

    def __getitem__(self, name: str) -> float:
        return float(self.summary.get(name, 0 if name in _COUNTS else math.nan))

    @property
    def imported(self) -> int:
        return sum(map(from_elsewhere, self.runs)) - self.logged

    @property
    def logged(self) -> int:
        return sum(run.origin == Origin.LOGGED for run in self.runs)

    @property
    def decided(self) -> bool:
        """Whether further training would leave the crossings as they are."""
        return len(self.runs) == self.planned and not self["undecided"]

    @property
    def finished(self) -> bool:
        return self.decided and not self["unfinished"]

    def unfinished(self) -> list[RunInfo]:
        return [run for run in self.runs if not run.reached(self["horizon"])]

    def remarks(self) -> list[str]:
        counts = {
            "unfinished": self["unfinished"],
            "undecided": self["undecided"] if self["undecided"] > self["unfinished"] else 0,
            "diverged": self["diverged"],
            "imported": self.imported,
            "logged": self.logged,
        }
        flags = [f"{count:,.0f} {name}" for name, count in counts.items() if count]
        return [notation.share(len(self.runs), self.planned), *flags]

    def crossings(self) -> str:
        if not self.runs:
            return notation.NOT_RUN
        return notation.remarked(f"{self['crossings']:.0f}/{len(self.runs)}", *self.remarks())

    def conditional(self) -> str:
        if not self.runs:
            return ""
        if self["crossings"]:
            return notation.spread(self["conditional_mean"], self["conditional_sd"])
        if self["undecided"]:
            return "none yet"
        return "diverged" if self["diverged"] == len(self.runs) else f">{notation.horizon(self['horizon'])}"

    def rmst(self) -> str:
        remark = "extrapolated" if self["extrapolated"] == 1 and not math.isnan(self["rmst"]) else ""
        return notation.remarked(notation.number(self["rmst"]), remark) if self.runs else ""

    @property
    def bounded(self) -> tuple[float, float]:
        """The ends of RMST's bounded interval, which needs independent runs."""
        return (self["rmst_lo"], self["rmst_hi"]) if self["independent"] == 1 else (math.nan, math.nan)

    def rmst_interval(self) -> str:
        return notation.interval(*self.bounded) if self.runs else ""

    def best(self) -> str:
        return self._accuracy("best")

    def final(self) -> str:
        return self._accuracy("final")

    def _accuracy(self, which: str) -> str:
        if not self.runs:
            return ""
        text, ended = (
            notation.percent(self[f"{which}_mean"], self[f"{which}_sd"]),
            len(self.runs) - self["unfinished"],
        )
        return notation.remarked(text, counted(ended, "run") if 0 < ended < len(self.runs) else "")

    def identity(self) -> Record:
        """What every CSV row starts with."""
        counts = {name: self[name] for name in _COUNTS}
        sizes = {"planned": self.planned, "runs": len(self.runs)}
        return {**self.row._asdict(), **sizes, **counts, "imported": self.imported, "logged": self.logged}

    def record(self) -> Record:
        estimates = {name: self[name] for name in _ESTIMATES}
        if not self["independent"]:
            estimates["rmst_se"] = math.nan
        return {
            **self.identity(),
            **estimates,
            "horizon_inferred": self.summary.get("horizon_inferred"),
            "rmst_note": self.summary.get("rmst_note"),
            "rmst_bounded_lo": self.bounded[0],
            "rmst_bounded_hi": self.bounded[1],
            "extrapolated": self.summary.get("extrapolated"),
        }
