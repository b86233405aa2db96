"""`grokstore verify`, `grokstore merge` and `grokstore drop`."""

import sys
from collections import Counter
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

import grokstore
from grokstore.cli.options import DEFAULT_STORE, Configs, Depths, Groups, Partitions, Seeds, StoreOption
from grokstore.errors import GrokstoreError
from grokstore.text import counted, printable

if TYPE_CHECKING:
    from grokstore.store.store import Store
    from grokstore.store.verify import Damage


class Side(StrEnum):
    OURS = "ours"
    THEIRS = "theirs"


def _say(*lines: object, notice: bool = False) -> None:
    for line in lines:
        print(printable(str(line)), file=sys.stderr if notice else sys.stdout)


def _check(store: "Store") -> list["Damage"]:
    """Verify with a bar on a terminal, and otherwise with a line for each tenth of a large store."""
    from rich.console import Console
    from rich.progress import MofNCompleteColumn, Progress

    console, tenths = Console(stderr=True), {0}
    columns = (*Progress.get_default_columns(), MofNCompleteColumn())
    with Progress(*columns, console=console, transient=True, disable=not console.is_terminal) as bar:
        task = bar.add_task("Verifying", total=None)

        def advance(done: int, total: int) -> None:
            bar.update(task, completed=done, total=total)
            tenth = 10 * done // total
            if not console.is_terminal and tenth not in tenths and (total > 200 or done == total):
                tenths.add(tenth)
                _say(f"Checked {done:,} of {counted(total, 'record')}", notice=True)

        return store.verify(advance)


def verify(
    replay: Annotated[
        str | None, typer.Option(metavar="RUN", help="Also retrain this run_id, and say whether it repeats.")
    ] = None,
    store: StoreOption = None,
    study: Annotated[
        Path | None, typer.Option(metavar="FILE", help="For --replay of a run with your own code.")
    ] = None,
) -> None:
    """Recompute every hash, and name each damaged run and part."""
    opened = grokstore.open(store or DEFAULT_STORE)
    if replay is not None:
        opened.manifest(replay)  # refuses a wrong id before the long work
    if damage := _check(opened):
        _say(*damage)
        runs = {each.run_id for each in damage if each.run_id}
        raise GrokstoreError(
            f"{opened.path} has {counted(len(damage), 'damaged part')}, in {counted(len(runs), 'run')}. "
            "Copy the file, remove the damage with `grokstore drop --damaged`, then merge a backup or train."
        )
    _say(f"{opened.path}: {counted(len(opened.records.index()), 'run')}; every hash holds.")
    if replay is not None:
        from grokstore.train.replay import replay as retrain

        result = retrain(opened, replay, study)
        _say(result.message)
        raise typer.Exit(0 if result.repeats else 1)


def merge(
    others: Annotated[list[Path], typer.Argument(metavar="OTHER.h5...", help="Stores to take runs from.")],
    keep: Annotated[
        Side | None,
        typer.Option(case_sensitive=False, help="In a conflict, keep this store's run or the other's."),
    ] = None,
    store: StoreOption = None,
) -> None:
    """Add the runs of other stores, keeping the longer of two copies that agree. Safe to repeat."""
    from grokstore.store.overview import unstored

    sources = [grokstore.open(other) for other in others]  # first, so that a wrong name creates nothing
    target = grokstore.open(store or DEFAULT_STORE, "a")
    merged = target.merge(*sources, keep=keep.value if keep else None)
    _say(
        f"{target.path}: {counted(merged.added, 'run')} added, {merged.updated:,} updated, "
        f"{merged.unchanged:,} already there."
    )
    if conflicts := merged.kept_ours + merged.took_theirs:
        _say(f"Kept {keep} for {counted(conflicts, 'run')} in conflict.")
    _say(*filter(None, (unstored(source.path) for source in sources)), notice=True)


def drop(
    group: Groups = None,
    config: Configs = None,
    seed: Seeds = None,
    partition: Partitions = None,
    depth: Depths = None,
    run: Annotated[list[str] | None, typer.Option(metavar="RUN_ID", help="This run. May repeat.")] = None,
    damaged: Annotated[bool, typer.Option("--damaged", help="Whatever `verify` finds damaged.")] = False,
    yes: Annotated[bool, typer.Option("--yes", "-y", help="Do not ask.")] = False,
    store: StoreOption = None,
) -> None:
    """Remove runs from the store, and give their space back. Asks first."""
    from grokstore.store.selection import select

    labels = {"group": group, "config": config, "seed": seed, "partition": partition, "depth": depth}
    selection = {name: values for name, values in {**labels, "run_id": run}.items() if values}
    if damaged == bool(selection):
        raise GrokstoreError(
            "Say what to drop: either --damaged, or any of --group, --config, --seed, --partition, --depth "
            "and --run."
        )
    opened, run_ids = grokstore.open(store or DEFAULT_STORE), None
    if damaged:
        if not (damage := _check(opened)):
            _say(f"{opened.path} has no damage, so nothing was dropped.")
            return
        _say(*damage, notice=True)
        count = len({each.run_id for each in damage if each.run_id})
    else:
        runs = [{**info.labels._asdict(), "run_id": key} for key, info in opened.records.index().items()]
        chosen = [runs[row] for row in select(runs, selection)]
        for (name, label), number in Counter((each["group"], each["config"]) for each in chosen).items():
            _say(f"  {name}/{label}: {counted(number, 'run')}", notice=True)
        run_ids = [each["run_id"] for each in chosen]  # not a run that arrives while we ask
        count = len(run_ids)
    if not yes:
        _confirm(f"Drop {counted(count, 'run')} for good?")
    before = opened.path.stat().st_size
    dropped = grokstore.open(opened.path, "a").drop(run_id=run_ids, damaged=damaged)
    after = opened.path.stat().st_size
    _say(
        f"Dropped {counted(len(dropped), 'run')}. "
        f"{opened.path} went from {before / 1e6:,.1f} to {after / 1e6:,.1f} MB."
    )


def _confirm(question: str) -> None:
    try:
        typer.confirm(question, abort=True, err=True)
    except typer.Abort:
        if not sys.stdin.isatty():
            _say("", notice=True)  # no answer was echoed, so the prompt's line is still open
        raise GrokstoreError("Nothing was dropped. Answer y, or pass --yes, to go ahead.") from None
