"""How far each group has got."""

import json
import sys
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from grokstore.errors import StoreError
from grokstore.report.results import Results
from grokstore.store.label_conflicts import refuse_conflicts
from grokstore.study import Status
from grokstore.text import printable

Counts = dict[str, int]
"""A group's runs, split into done, unfinished and missing, and how many of the done diverged."""
Parts = Mapping[str, Sequence[str]]
"""Sets of groups that are totalled apart, by name."""

_COLUMNS = ("runs", "done", "unfinished", "missing", "diverged")


def count_runs(results: Results, name: str) -> Counts:
    """How many of a group's runs are done, unfinished, diverged and missing.

    A run is unfinished again once its group asks for a later horizon, or to record more.
    """
    group = results.planned.get(name)
    runs = results.stored.get(name, [])
    done = [run.satisfies(group.protocol) if group else run.done(0) for run in runs]
    count = Counter(done=sum(done), unfinished=len(done) - sum(done))
    count["diverged"] = sum(run.status == Status.DIVERGED for run in runs)
    if group:
        count["missing"] = len({cell.labels for cell in group.cells()} - {run.labels for run in runs})
    count["runs"] = len(runs) + count["missing"]
    return {column: count[column] for column in _COLUMNS}


def total(counts: Iterable[Counts]) -> Counts:
    counts = list(counts)
    return {column: sum(count[column] for count in counts) for column in _COLUMNS}


def warn_of_conflicts(results: Results) -> None:
    """Say which groups are stored with other settings than their study now gives them."""
    for name, group in results.planned.items():
        index = {run.labels.run_id: run for run in results.stored.get(name, [])}
        stored = [cell for cell in group.cells() if cell.labels.run_id in index] if index else []
        try:
            refuse_conflicts(stored, index)
        except StoreError as error:
            print(printable(f"Group {name!r} is counted as it is stored, but {error}"), file=sys.stderr)


def print_json(results: Results, parts: Parts) -> None:
    groups = {name: count_runs(results, name) for name in results.groups}
    status = {
        "store": str(results.store.path),
        "groups": groups,
        "total": total(groups.values()),
        "subtotals": {part: total(groups[name] for name in names) for part, names in parts.items()},
    }
    print(json.dumps(status, indent=2))


def print_table(results: Results, parts: Parts) -> None:
    """Each part's groups, and beneath them its own total."""
    parts = {part: names for part, names in parts.items() if names}
    table = Table(box=box.SIMPLE, show_edge=False)
    table.add_column("Group", overflow="fold")
    for column in _COLUMNS:
        table.add_column(column.capitalize(), justify="right")
    for part, names in parts.items():
        counts = {name: count_runs(results, name) for name in names}
        for name, count in counts.items():
            table.add_row(Text(printable(name)), *_cells(count))
        label = f"Total, {part}" if len(parts) > 1 else "Total"
        table.add_row(label, *_cells(total(counts.values())), style="bold", end_section=True)
    Console().print(table)
    if results.credit:
        print(results.credit)


def _cells(count: Counts) -> list[str]:
    return [f"{number:,}" for number in count.values()]
