"""`grokstore train`, `grokstore demo` and `grokstore benchmark`."""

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
    Where,
    conditions,
)

if TYPE_CHECKING:
    from grokstore.train import Outcome

Jobs = Annotated[
    int | None,
    typer.Option(
        metavar="N",
        help="Runs at once (default: one for each core as memory allows, or up to 12 for each card).",
    ),
]
Device = Annotated[str, typer.Option(metavar="D", help="cpu, mps, cuda (every card), or cuda:0,cuda:1.")]


def train(
    group: Groups = None,
    all_groups: Annotated[bool, typer.Option("--all", help="Every group; with --study, the file's.")] = False,
    config: Configs = None,
    seed: Seeds = None,
    partition: Partitions = None,
    depth: Depths = None,
    where: Where = None,
    max_epochs: Annotated[
        int | None, typer.Option(metavar="N", help="Pause each run at this evaluation.")
    ] = None,
    time_limit: Annotated[
        str | None, typer.Option(metavar="TIME", help="Stop cleanly after 90s, 45m, 2h, 1h30m, ...")
    ] = None,
    jobs: Jobs = None,
    device: Device = "cpu",
    engine: Annotated[
        str,
        typer.Option(
            metavar="NAME", help="auto (the fastest), triton, fused, hybrid, tiled, lookup or plain."
        ),
    ] = "auto",
    scheduler: Annotated[
        str | None, typer.Option(metavar="ADDRESS", help="Train on the workers of this Dask scheduler.")
    ] = None,
    shard: Annotated[
        str | None, typer.Option(metavar="I/N", help="Only part I (1 to N) of N parts of like cost.")
    ] = None,
    reuse_only: Annotated[
        bool,
        typer.Option("--reuse-only", help="Train nothing; take what stored trajectories have of the runs."),
    ] = False,
    harmless_edit: Annotated[
        bool,
        typer.Option("--harmless-edit", help="Vouch that an edit to your own code changes no result."),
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
        where=conditions(where),
        max_epochs=max_epochs,
        time_limit=time_limit,
        jobs=jobs,
        device=device,
        engine=engine,
        scheduler=scheduler,
        shard=shard,
        reuse_only=reuse_only,
        harmless_edit=harmless_edit,
        dry_run=dry_run,
    )
    _finish(outcome)


def demo(
    store: Annotated[Path, typer.Option(metavar="FILE", help="The demo's own store.")] = Path("demo.h5"),
    jobs: Jobs = None,
) -> None:
    """Watch a small model memorise and then grok: four runs, a table and a figure, within a minute."""
    from grokstore.cli.demo import run_demo

    _finish(run_demo(store, jobs))


def benchmark(
    device: Device = "cpu",
    depth: Annotated[
        list[int] | None,
        typer.Option(metavar="N", min=1, max=16, help="Time this depth (default: 1, 2, 8, 16)."),
    ] = None,
    jobs: Jobs = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print the results as JSON.")] = False,
) -> None:
    """Check that training is right and repeatable on this machine, and time it beside plain PyTorch."""
    from grokstore.train.benchmark import run_benchmark

    results = run_benchmark(device, depth, jobs)
    if as_json:
        print(results.model_dump_json(indent=2))
    else:
        results.show()
    if not all(check.passed for check in results.checks):
        raise typer.Exit(1)


def _finish(outcome: "Outcome") -> None:
    print(outcome)
    if number := signal.Signals.__members__.get(outcome.stopped_by or ""):
        raise typer.Exit(128 + number)
