"""How far each group has got."""

import json
import sys
from collections import Counter
from collections.abc import Mapping
from pathlib import Path

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from grokstore.errors import StoreError
from grokstore.store.meanings import refuse_conflicts
from grokstore.store.overview import unstored
from grokstore.store.store import Store
from grokstore.study import Status, paper
from grokstore.text import printable

_COLUMNS = ("runs", "done", "unfinished", "missing", "diverged")
FOLDED = "This store has no run of the paper's groups. `grokstore train --group depth` starts one."


def folded(status: Mapping[str, Mapping[str, int]]) -> set[str]:
    """The paper's groups, if the store has runs and none of them is theirs. Reports then leave them out."""
    started = {name for name, count in status.items() if count["missing"] < count["runs"]}
    return set(paper().groups) if started and started.isdisjoint(paper().groups) else set()


def group_status(store: Store, study: Path | None = None) -> dict[str, dict[str, int]]:
    """For each group: its runs, split into done, unfinished and missing, and how many of the done diverged.

    A run that reached a horizon which its group has since raised is unfinished.
    """
    groups, index = (
        {n: g for n, g in store.records.planned(study).items() if g.configs},
        store.records.index(),
    )
    counts: dict[str, Counter[str]] = {name: Counter() for name in groups}
    for name, group in groups.items():
        cells = group.cells()
        stored = [cell for cell in cells if cell.labels.run_id in index]
        counts[name]["missing"] = len(cells) - len(stored)
        try:
            refuse_conflicts(stored, index)
        except StoreError as error:
            print(printable(f"Group {name!r} is counted as it is stored, but {error}"), file=sys.stderr)
    for run in index.values():
        name = run.labels.group
        count = counts.setdefault(name, Counter())
        count[
            "done" if run.done(groups[name].protocol.horizon if name in groups else 0) else "unfinished"
        ] += 1
        count["diverged"] += run.status == Status.DIVERGED
    for count in counts.values():
        count["runs"] = count["done"] + count["unfinished"] + count["missing"]
    return {name: {column: count[column] for column in _COLUMNS} for name, count in counts.items()}


def print_status(store: Store, study: Path | None, as_json: bool) -> None:
    groups = group_status(store, study)
    hidden = set() if as_json else folded(groups)
    groups = {name: count for name, count in groups.items() if name not in hidden}
    total = {column: sum(count[column] for count in groups.values()) for column in _COLUMNS}
    if as_json:
        print(json.dumps({"store": str(store.path), "groups": groups, "total": total}, indent=2))
    else:
        table = Table(box=box.SIMPLE, show_footer=True, show_edge=False)
        table.add_column("Group", "Total", overflow="fold")
        for column in _COLUMNS:
            table.add_column(column.capitalize(), f"{total[column]:,}", justify="right")
        for name, count in groups.items():
            table.add_row(Text(printable(name)), *(f"{number:,}" for number in count.values()))
        Console().print(table)
        if hidden:
            print(FOLDED)
    if notice := unstored(store.path):
        print(notice, file=sys.stderr)
