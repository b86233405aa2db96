"""What the benchmark found, as JSON or as tables."""

from collections.abc import Iterable

from pydantic import BaseModel, computed_field
from rich import box
from rich.console import Console
from rich.table import Column, Table

from grokstore.train.display import duration


class Check(BaseModel):
    config: str
    depth: int
    claim: str
    passed: bool


class Speed(BaseModel):
    """Milliseconds of one core or card for an epoch. Ours include evaluations, and plain PyTorch's do not."""

    config: str
    depth: int
    engine: str
    route: str
    plain_ms: float
    alone_ms: float
    together_ms: float  # with all the jobs at once

    @computed_field  # type: ignore[prop-decorator]
    @property
    def speed_up(self) -> float:
        """In runs per hour on one core or card."""
        return self.plain_ms / self.together_ms


class GroupTime(BaseModel):
    group: str
    runs: int
    likely_seconds: float  # if runs cross when the paper's did
    most_seconds: float  # if none stops early


class Results(BaseModel):
    hardware: str
    torch: str
    processors: int
    jobs: int
    checks: list[Check]
    speeds: list[Speed]
    groups: list[GroupTime]

    def show(self) -> None:
        console = Console(markup=False, highlight=False, emoji=False)
        console.print(f"{self.processors} × {self.hardware}, PyTorch {self.torch}\n", soft_wrap=True)
        for check in self.checks:
            verdict = "ok    " if check.passed else "FAILED"
            console.print(f"{verdict} {check.config}, depth {check.depth}: {check.claim}", soft_wrap=True)
        console.print("\nMilliseconds of one core or card for an epoch")
        speeds = [
            [s.config, s.engine + ("+graph" if s.route == "graph" else ""), str(s.depth)]
            + [f"{ms:,.{3 if ms < 10 else 1}f}" for ms in (s.plain_ms, s.alone_ms, s.together_ms)]
            + [f"{s.speed_up:.1f}×"]
            for s in self.speeds
        ]
        numbers = ["Depth", "Plain", "Alone", f"{self.jobs} at once", "Speed-up"]
        console.print(_table(["Config", "Engine"], numbers, speeds))
        console.print("\nThe time that each group would take")
        times = [
            [g.group, str(g.runs), duration(g.likely_seconds), duration(g.most_seconds)] for g in self.groups
        ]
        console.print(_table(["Group"], ["Runs", "Crossing as in the paper", "If none stops early"], times))


def _table(labels: list[str], numbers: list[str], rows: Iterable[list[str]]) -> Table:
    columns = [*map(Column, labels), *(Column(name, justify="right") for name in numbers)]
    table = Table(*columns, box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True)
    for row in rows:
        table.add_row(*row)
    return table
