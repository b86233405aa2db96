"""What the benchmark found, as JSON or as tables."""

from collections.abc import Iterable

from pydantic import BaseModel, computed_field
from rich import box
from rich.console import Console
from rich.table import Column, Table

from grokstore.text import duration


class Check(BaseModel):
    """One claim about training on this machine, and whether it held."""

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
    product_share: float | None = None  # on a CPU: an update's FLOP/s over the fastest product's

    @computed_field  # type: ignore[prop-decorator]
    @property
    def speed_up(self) -> float:
        """In runs per hour on one core or card."""
        return self.plain_ms / self.together_ms


class GroupTime(BaseModel):
    """How long one of the built-in groups would take here."""

    group: str
    runs: int
    likely_seconds: float  # if runs cross when the paper's did
    most_seconds: float  # if none stops early


class Benchmark(BaseModel):
    """All that `grokstore benchmark` prints."""

    hardware: str
    torch: str
    processors: int
    jobs: int
    product_gflops: float | None = None  # of one core's fastest float32 product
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
        console.print(self._speed_table())
        if self.product_gflops:
            console.print(
                f"Share: of the core's fastest float32 product, {self.product_gflops:,.0f} GFLOP/s."
            )
        console.print("\nThe time that each group would take")
        times = [
            [group.group, str(group.runs), duration(group.likely_seconds), duration(group.most_seconds)]
            for group in self.groups
        ]
        console.print(_table(["Group"], ["Runs", "Crossing as in the paper", "If none stops early"], times))

    def _speed_table(self) -> Table:
        numbers = ["Depth", "Plain", "Alone", f"{self.jobs} at once", "Speed-up"]
        if self.product_gflops:
            numbers.append("Share")
        rows = []
        for speed in self.speeds:
            engine = f"{speed.engine}+graph" if speed.route == "graph" else speed.engine
            times = map(milliseconds, (speed.plain_ms, speed.alone_ms, speed.together_ms))
            share = [] if speed.product_share is None else [f"{speed.product_share:.0%}"]
            rows.append([speed.config, engine, str(speed.depth), *times, f"{speed.speed_up:.1f}×", *share])
        return _table(["Config", "Engine"], numbers, rows)


def milliseconds(value: float) -> str:
    return f"{value:,.3f}" if value < 10 else f"{value:,.1f}"


def _table(labels: list[str], numbers: list[str], rows: Iterable[list[str]]) -> Table:
    columns = [*map(Column, labels), *(Column(name, justify="right") for name in numbers)]
    table = Table(*columns, box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True)
    for row in rows:
        table.add_row(*row)
    return table
