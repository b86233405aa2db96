"""The commands that look after a store: verify, merge, drop, attempts and restore."""

import sys
from collections import Counter
from collections.abc import Mapping
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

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

    console = Console(stderr=True)
    tenths = {0}  # those that have been reported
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
        runs = {part.run_id for part in damage if part.run_id}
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
    harmless_edit: Annotated[
        bool, typer.Option("--harmless-edit", help="The stores' versions of your own code compute the same.")
    ] = False,
    store: StoreOption = None,
) -> None:
    """Add the runs of other stores, keeping the longer of two copies that agree. Safe to repeat."""
    from grokstore.store.overview import unstored

    sources = [grokstore.open(other) for other in others]  # first, so that a wrong name creates nothing
    target = grokstore.open(store or DEFAULT_STORE, "a")
    merged = target.merge(*sources, keep=keep.value if keep else None, harmless_edit=harmless_edit)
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
    attempts: Annotated[
        bool, typer.Option("--attempts", help="The selected runs' abandoned attempts, and not the runs.")
    ] = False,
    attempt: Annotated[
        list[str] | None, typer.Option(metavar="ATTEMPT_ID", help="This abandoned attempt. May repeat.")
    ] = None,
    yes: Annotated[bool, typer.Option("--yes", "-y", help="Do not ask.")] = False,
    store: StoreOption = None,
) -> None:
    """Remove runs or abandoned attempts from the store, and give their space back. Asks first."""
    given = {"group": group, "config": config, "seed": seed, "partition": partition, "depth": depth}
    given |= {"run_id": run, "attempt_id": attempt}
    selection = {name: values for name, values in given.items() if values}
    if damaged == bool(selection or attempts):
        raise GrokstoreError(
            "Say what to drop: either --damaged, or any of --group, --config, --seed, --partition, --depth, "
            "--run, --attempts and --attempt."
        )
    opened = grokstore.open(store or DEFAULT_STORE)
    kind = "attempt" if attempts or attempt else "run"
    ids = None
    if damaged:
        if not (damage := _check(opened)):
            _say(f"{opened.path} has no damage, so nothing was dropped.")
            return
        _say(*damage, notice=True)
        count = len({part.run_id for part in damage if part.run_id})
    else:
        ids = _list_selected(opened, kind, selection)  # by id, so that nothing goes that arrives while we ask
        count = len(ids)
    if not yes:
        _confirm(f"Drop {counted(count, kind)} for good?")
    before = opened.path.stat().st_size
    target = grokstore.open(opened.path, "a")
    dropped = target.drop(attempt_id=ids) if kind == "attempt" else target.drop(run_id=ids, damaged=damaged)
    after = opened.path.stat().st_size
    _say(
        f"Dropped {counted(len(dropped), kind)}. "
        f"{opened.path} went from {before / 1e6:,.1f} to {after / 1e6:,.1f} MB."
    )
    if left := int(target.attempts().run_id.isin(dropped).sum()):
        _say(
            f"Kept their {counted(left, 'abandoned attempt')}. The same command with --attempts drops those."
        )


def _list_selected(store: "Store", kind: str, selection: Mapping[str, Any]) -> list[str]:
    """Say how many runs or attempts of each config are selected, and give their ids."""
    from grokstore.store.selection import select

    records: list[Any]
    if kind == "attempt":
        records = [dict(row) for _, row in store.attempts().iterrows()]
    else:
        records = [{**info.labels._asdict(), "run_id": key} for key, info in store.records.index().items()]
    chosen = [records[row] for row in select(records, selection, kind)]
    for (group, config), number in Counter((record["group"], record["config"]) for record in chosen).items():
        _say(f"  {group}/{config}: {counted(number, kind)}", notice=True)
    return [record[f"{kind}_id"] for record in chosen]


def attempts(
    group: Groups = None,
    config: Configs = None,
    seed: Seeds = None,
    partition: Partitions = None,
    depth: Depths = None,
    store: StoreOption = None,
) -> None:
    """List abandoned attempts: what runs were before they were restarted."""
    from grokstore.study import Labels

    opened = grokstore.open(store or DEFAULT_STORE)
    found = opened.attempts(group=group, config=config, seed=seed, partition=partition, depth=depth)
    for attempt in found.to_dict("records"):
        labels = Labels(*(attempt[name] for name in Labels._fields))
        _say(
            f"{attempt['attempt_id']}  {labels}: {attempt['status']} at epoch {attempt['last_epoch']:,}, "
            f"{counted(len(attempt['checkpoints']), 'checkpoint')}, "
            f"abandoned {attempt['abandoned']:%Y-%m-%d %H:%M} UTC"
        )
    hint = " `grokstore restore ID` brings one back, and `grokstore drop --attempt ID` removes it."
    _say(f"{counted(len(found), 'abandoned attempt')}.{hint if len(found) else ''}", notice=True)


def restore(
    attempt: Annotated[str, typer.Argument(metavar="ATTEMPT_ID", help="As `grokstore attempts` lists it.")],
    store: StoreOption = None,
) -> None:
    """Make an abandoned attempt the run again. The present run is kept as an attempt."""
    path = grokstore.open(store or DEFAULT_STORE).path  # first, so that a wrong name creates nothing
    opened = grokstore.open(path, "a")
    (run,) = opened.records.index([opened.restore(attempt)]).values()
    _say(f"Restored {run.labels}: {run.status} at epoch {run.last_epoch:,}.")


def _confirm(question: str) -> None:
    try:
        typer.confirm(question, abort=True, err=True)
    except typer.Abort:
        if not sys.stdin.isatty():
            _say("", notice=True)  # no answer was echoed, so the prompt's line is still open
        raise GrokstoreError("Nothing was dropped. Answer y, or pass --yes, to go ahead.") from None
