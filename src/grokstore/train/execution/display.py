"""Progress on standard error: bars on a terminal, plain lines anywhere else."""

import math
import time
from dataclasses import dataclass
from types import TracebackType
from typing import Self

from rich import progress
from rich.console import Console
from rich.table import Column

from grokstore.runs import Run, Trace
from grokstore.study import Labels
from grokstore.text import duration

_LINE_SECONDS = 60


@dataclass
class _RunBar:
    task: progress.TaskID
    name: str
    line_at: float  # when its last plain line was printed


class Display:
    """One bar for each run in flight, and one for all the cells to be trained."""

    def __init__(self, quiet: bool, overall: bool = True) -> None:
        self._console = Console(stderr=True, quiet=quiet, markup=False, emoji=False, highlight=False)
        self._live = self._console.is_terminal or self._console.is_jupyter
        self._bars = progress.Progress(
            progress.TextColumn(
                "{task.description}", markup=False, table_column=Column(no_wrap=True, ratio=3)
            ),
            progress.TextColumn("{task.fields[numbers]}"),
            progress.BarColumn(bar_width=None, table_column=Column(ratio=1)),
            progress.TextColumn("{task.completed:,.0f}/{task.total:,.0f}", justify="right"),
            progress.TextColumn("{task.fields[note]}"),
            console=self._console,
            disable=not self._live,
            transient=True,
            expand=True,
            refresh_per_second=2,
        )
        self._overall = self._bars.add_task("All runs", total=0, visible=overall, numbers="", note="")
        self._runs: dict[str, _RunBar] = {}  # by a trace's copy
        self._finished = 0
        self._total = 0
        self._said: set[str] = set()
        self._forecast_at = -math.inf

    def __enter__(self) -> Self:
        if self._live:
            self._bars.start()
        return self

    def __exit__(self, kind: object, error: object, traceback: TracebackType | None) -> None:
        if self._live:
            self._bars.stop()

    def say(self, text: str) -> None:
        self._console.print(text, soft_wrap=True)

    def say_once(self, text: str) -> None:
        if text not in self._said:
            self._said.add(text)
            self.say(text)

    def expect(self, cells: int) -> None:
        self._total = cells
        self._bars.update(self._overall, total=cells)

    def count(self, cells: int) -> None:
        self._finished += cells
        self._bars.update(self._overall, completed=self._finished)

    def time_left(self, likely_seconds: float, most_seconds: float) -> None:
        """Show the likely time left, and beside it the longest: a run that never crosses takes far longer."""
        likely = duration(likely_seconds)
        most = duration(most_seconds)
        bound = "" if likely == most else f"max {most}"
        self._bars.update(self._overall, numbers=f"{likely} left", note=bound)
        if not self._live and time.monotonic() - self._forecast_at >= _LINE_SECONDS:
            self._forecast_at = time.monotonic()
            longest = "" if likely == most else f", or {most} if no run stops early"
            self.say(f"About {likely} left, at the speed so far{longest}.")

    def start(self, trace: Trace, labels: Labels, last_epoch: int) -> None:
        task = self._bars.add_task(
            f"{labels.group}/{labels.config}",
            total=last_epoch,
            completed=trace.epoch,
            numbers=f"seed {labels.seed} p{labels.partition} d{labels.depth}",  # never cut, unlike the names
            note="",
        )
        name = str(labels)
        self._runs[trace.copy] = _RunBar(task, name, time.monotonic())
        if not self._live:
            self.say(f"{name}: {f'resumed at epoch {trace.epoch:,}' if trace.epoch else 'started'}")

    def update(self, trace: Trace) -> None:
        bar = self._runs[trace.copy]
        note = f"test {trace.history['test_acc'][-1]:.1%}" if trace.history.last_epoch else ""
        self._bars.update(bar.task, completed=trace.epoch, note=note)
        if not self._live and time.monotonic() - bar.line_at >= _LINE_SECONDS:
            bar.line_at = time.monotonic()
            self.say(f"{bar.name}: epoch {trace.epoch:,} {note}")

    def end(self, trace: Trace) -> None:
        self._bars.remove_task(self._runs.pop(trace.copy).task)

    def stored(self, run: Run) -> None:
        self.count(1)
        last = run.history["test_acc"][-1]
        accuracy = "" if math.isnan(last) else f", test {last:.1%}"
        self.say(
            f"[{self._finished}/{self._total}] {run.labels}: "
            f"{run.status} at epoch {run.history.last_epoch:,}{accuracy}"
        )
