"""`grokstore train` and `grokstore demo`."""

import signal
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from grokstore.cli.options import (
    DEFAULT_STORE,
    Configs,
    Depths,
    Groups,
    Partitions,
    Seeds,
    StoreOption,
    StudyOption,
)

if TYPE_CHECKING:
    from grokstore.train import Outcome

Jobs = Annotated[
    int | None, typer.Option(metavar="N", help="Runs at once (default: one for each usable core, or GPU).")
]


def train(
    group: Groups = None,
    all_groups: Annotated[bool, typer.Option("--all", help="Every group; with --study, the file's.")] = False,
    config: Configs = None,
    seed: Seeds = None,
    partition: Partitions = None,
    depth: Depths = None,
    max_epochs: Annotated[
        int | None, typer.Option(metavar="N", help="Pause each run at this evaluation.")
    ] = None,
    time_limit: Annotated[
        str | None, typer.Option(metavar="TIME", help="Stop cleanly after 90s, 45m, 2h, 1h30m, ...")
    ] = None,
    jobs: Jobs = None,
    device: Annotated[str, typer.Option(metavar="D", help="cpu, mps, cuda, or cuda:0,cuda:1.")] = "cpu",
    engine: Annotated[
        str, typer.Option(metavar="auto|plain", help="The fastest engine, or the plain module.")
    ] = "auto",
    scheduler: Annotated[
        str | None, typer.Option(metavar="ADDRESS", help="Train on the workers of this Dask scheduler.")
    ] = None,
    shard: Annotated[
        str | None, typer.Option(metavar="I/N", help="Only part I (1 to N) of N parts of like cost.")
    ] = None,
    reuse_only: Annotated[
        bool,
        typer.Option("--reuse-only", help="Train nothing; fill the runs that stored trajectories cover."),
    ] = False,
    dry_run: Annotated[
        bool, typer.Option("--dry-run", help="Say what is left and about how long it takes here.")
    ] = False,
    store: StoreOption = None,
    study: StudyOption = None,
) -> None:
    """Train the runs that the store lacks. Stop at any time: the same command continues."""
    from grokstore import train as training

    outcome = training.train(
        store or DEFAULT_STORE,
        group=group,
        all_groups=all_groups,
        study=study,
        config=config,
        seed=seed,
        partition=partition,
        depth=depth,
        max_epochs=max_epochs,
        time_limit=time_limit,
        jobs=jobs,
        device=device,
        engine=engine,
        scheduler=scheduler,
        shard=shard,
        reuse_only=reuse_only,
        dry_run=dry_run,
    )
    _finish(outcome)


def demo(
    store: Annotated[Path, typer.Option(metavar="FILE", help="The demo's own store.")] = Path("demo.h5"),
    jobs: Jobs = None,
) -> None:
    """Watch Sphere+Fourier grok while the baseline memorises: four paper-size runs, a table and a figure."""
    from grokstore.demo import run_demo

    _finish(run_demo(store, jobs))


def _finish(outcome: "Outcome") -> None:
    print(outcome)
    if number := signal.Signals.__members__.get(outcome.stopped_by or ""):
        raise typer.Exit(128 + number)
