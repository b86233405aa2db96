"""What a store shows of itself in IPython."""

import html
from collections.abc import Collection
from pathlib import Path
from typing import TYPE_CHECKING

from grokstore.store.disk.transaction import snapshots, work_folder
from grokstore.store.repository import RunInfo
from grokstore.study import Labels, Status
from grokstore.text import counted, printable

if TYPE_CHECKING:
    import pandas as pd

HINT = "Try .cube(group=...), .runs(), .manifest(run_id) or .checkpoint(run_id)."


def unstored(path: Path) -> str:
    """A notice of the progress that waits beside a store, or ""."""
    if not (count := len(snapshots(path))):
        return ""
    return printable(
        f"{work_folder(path)} has progress on {counted(count, 'run')} that its store lacks. "
        "If no training is running, the next `grokstore train` into that store adds it."
    )


def as_text(path: Path, runs: Collection[RunInfo]) -> str:
    title = f"<grokstore.Store {_title(path, runs)}>"
    if not runs:
        return f"{title}\nFill it with `grokstore train` or .add_history()."
    return "\n".join([title, _by_group(runs).to_string(index=False), HINT])


def as_html(path: Path, runs: Collection[RunInfo]) -> str:
    title = f"<p><b>grokstore.Store</b> {html.escape(_title(path, runs))}</p>"
    table = _by_group(runs).to_html(index=False, border=0)
    return f'<div class="tex2jax_ignore mathjax_ignore">{title}{table}<p>{HINT}</p></div>'


def _title(path: Path, runs: Collection[RunInfo]) -> str:
    return f"{printable(str(path))}: {counted(len(runs), 'run')}, {path.stat().st_size / 1e6:,.1f} MB"


def _by_group(runs: Collection[RunInfo]) -> "pd.DataFrame":
    import pandas as pd

    frame = pd.DataFrame([run.labels for run in runs], columns=list(Labels._fields))
    frame["group"] = frame["group"].map(printable)
    frame["unfinished"] = [run.status == Status.UNFINISHED for run in runs]
    return frame.groupby("group", as_index=False).agg(
        runs=("seed", "size"),
        unfinished=("unfinished", "sum"),
        configs=("config", "nunique"),
        seeds=("seed", "nunique"),
        partitions=("partition", "nunique"),
        depths=("depth", "nunique"),
    )
