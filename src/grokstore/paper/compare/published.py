"""The numbers that the paper prints. Only the comparison reads them, so no table of ours can show one."""

import csv
import math
from collections.abc import Hashable
from dataclasses import dataclass
from functools import cache
from importlib.resources import files

from grokstore.report.rows.summary import Row
from grokstore.study import paper


@dataclass(frozen=True)
class Published:
    """A row of data/published.csv. What is not printed is NaN."""

    table: str
    row: Row  # its config may be a phrase, such as "matched pairs"
    statistic: str
    value: float
    sd: float
    n: float
    lo: float
    hi: float

    @property
    def key(self) -> Hashable:
        """Identifies a statistic of a set of trajectories, whichever table prints it."""
        group = paper().groups[self.row.group]
        return (
            group.configs.get(self.row.config, self.row.config),
            group.partitions,
            self.row.depth,
            self.statistic,
        )


@cache
def published() -> tuple[Published, ...]:
    """Every published result. Table S1 holds none: it counts the runs of the design."""
    text = (files("grokstore") / "data" / "published.csv").read_text(encoding="utf-8")
    return tuple(
        Published(
            line["table"],
            Row(line["group"], line["config"], int(line["depth"])),
            line["statistic"],
            *(float(line[name] or math.nan) for name in ("value", "sd", "n", "lo", "hi")),
        )
        for line in csv.DictReader(text.splitlines())
        if line["table"] != "S1"
    )


@cache
def lookup(row: Row, statistic: str) -> Published:
    return next(number for number in published() if (number.row, number.statistic) == (row, statistic))
