"""How far a measurement has got, on standard error."""

import math
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from rich.console import Console
from rich.progress import MofNCompleteColumn, Progress

from grokstore.study import Labels
from grokstore.text import counted, printable

_LINE_SECONDS = 30.0


@contextmanager
def progress(name: str, total: int, quiet: bool) -> Iterator[Callable[[Labels], None]]:
    """A bar on a terminal or in a notebook, and elsewhere a line now and then."""
    console = Console(stderr=True, quiet=quiet, markup=False, highlight=False)
    live = not quiet and (console.is_terminal or console.is_jupyter)
    columns = (*Progress.get_default_columns(), MofNCompleteColumn())
    with Progress(*columns, console=console, transient=True, disable=not live) as bar:
        task = bar.add_task("Measuring", total=total)
        said_at = -math.inf

        def advance(labels: Labels) -> None:
            nonlocal said_at
            bar.advance(task)
            if not live and time.monotonic() - said_at >= _LINE_SECONDS:
                said_at = time.monotonic()
                done = f"{bar.tasks[0].completed:,.0f} of {counted(total, 'checkpoint')}"
                console.print(printable(f"{name}: {done}, at {labels}"), soft_wrap=True)

        yield advance
