"""The runs in flight, as a table that keeps itself up to date."""

import json
import time
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import asdict
from pathlib import Path

from rich import box
from rich.console import Console, Group, RenderableType
from rich.live import Live
from rich.table import Table
from rich.text import Text

from grokstore.store.in_flight import Heartbeat, runs_in_flight
from grokstore.study import Labels
from grokstore.text import counted, duration, printable

REFRESH_SECONDS = 1.0
SILENT_SECONDS = 600.0  # a run that has not advanced for so long shows that, in place of its time left
CURVE_WIDTH = 12
NARROW = 80  # in fewer columns than these, each name has a line of its own
_BARS = "▁▂▃▄▅▆▇█"
_ASCII_BARS = "_.-=*#"


def watch(store: Path, *, as_json: bool = False) -> None:
    """Show the runs in flight until Ctrl-C. Outside a terminal, each change is printed after the last."""
    console = Console()
    with suppress(KeyboardInterrupt):
        if console.is_terminal and not as_json:
            with Live(console=console, auto_refresh=False) as live:
                for runs in _polled(store):
                    live.update(view(store, runs, console), refresh=True)
        else:
            shown = None
            for runs in _polled(store):
                if runs != shown and as_json:
                    records = [asdict(run) | {"labels": run.labels._asdict()} for run in runs]
                    print(json.dumps(records), flush=True)
                elif runs != shown:
                    console.print(view(store, runs, console))
                shown = runs


def _polled(store: Path) -> Iterator[list[Heartbeat]]:
    while True:
        yield runs_in_flight(store)
        time.sleep(REFRESH_SECONDS)


def view(store: Path, runs: Sequence[Heartbeat], console: Console) -> RenderableType:
    name = printable(str(store))
    if not runs:
        return Text(f"No run is training or logging into {name}. Ctrl-C ends the watch.")
    title = Text(f"{counted(len(runs), 'run')} in flight into {name}")
    bars = _BARS if console.encoding.startswith("utf") else _ASCII_BARS
    varied = [name for name in ("partition", "depth") if len({getattr(run.labels, name) for run in runs}) > 1]
    rows = [(_name(run.labels, varied), _cells(run, bars)) for run in runs]
    if console.width < NARROW:
        lines = [Text(f"{name}\n  {'  '.join(filter(None, cells))}") for name, cells in rows]
        return Group(title, *lines)
    table = Table(box=box.SIMPLE, show_edge=False, padding=(0, 1, 0, 0))
    table.add_column("Run", overflow="fold")
    for heading in ("Epoch", "Train", "Test", "Test so far", "Left"):
        table.add_column(heading, justify="right", no_wrap=True)
    for name, cells in rows:
        table.add_row(Text(name), *cells)
    return Group(title, table)


def _cells(run: Heartbeat, bars: str) -> list[str]:
    epoch = f"{run.epoch:,}/{run.horizon:,}" if run.horizon else f"{run.epoch:,}"
    accuracies = [_percent(run.train_acc), _percent(run.test_acc)]
    return [epoch, *accuracies, sparkline(run.curve, bars), _time_left(run)]


def sparkline(curve: Sequence[tuple[int, float]], bars: str = _BARS) -> str:
    """Accuracy from 0 to 1, over the epochs from 0 to the latest. A bar is the last value up to its end."""
    if not curve:
        return ""
    line = ""
    for position in range(1, CURVE_WIDTH + 1):
        seen = [value for epoch, value in curve if epoch * CURVE_WIDTH <= position * curve[-1][0]]
        line += bars[min(int(seen[-1] * len(bars)), len(bars) - 1)] if seen else " "
    return line


def _name(labels: Labels, varied: Sequence[str]) -> str:
    further = "".join(f" {label} {getattr(labels, label)}" for label in varied)
    return printable(f"{labels.group}/{labels.config} seed {labels.seed}{further}")


def _percent(accuracy: float | None) -> str:
    return "" if accuracy is None else f"{accuracy:.1%}"


def _time_left(run: Heartbeat) -> str:
    silent = time.time() - run.advanced_at
    if silent > SILENT_SECONDS:
        return f"silent {duration(silent)}"
    if run.seconds_left is None:
        return ""
    return f"{'max ' if run.may_stop_early else ''}{duration(run.seconds_left)}"
