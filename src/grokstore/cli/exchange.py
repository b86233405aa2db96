"""`grokstore import` and `grokstore export`."""

from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

import grokstore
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


class ScaleChoice(StrEnum):
    FRACTION = "fraction"
    PERCENT = "percent"


def _columns(pairs: list[str] | None, **flagged: str | None) -> dict[str, str]:
    columns = {role: name for role, name in flagged.items() if name is not None}
    for pair in pairs or []:
        role, equals, name = pair.partition("=")
        if not equals or role in columns:
            reason = f"{role!r} is named twice" if equals else f"{pair!r} is not METRIC=NAME"
            raise typer.BadParameter(reason, param_hint="--column")
        columns[role] = name
    return columns


def import_logs(
    logs: Annotated[
        list[Path],
        typer.Argument(
            metavar="LOG...", help="Files or folders: CSV, JSON, printed text, TensorBoard, Parquet, NumPy."
        ),
    ],
    group: Annotated[str, typer.Option(metavar="G", help="A group of the paper, or a name of your own.")],
    config: Annotated[
        str | None, typer.Option(metavar="C", help="The label of all these runs (default: each run's name).")
    ] = None,
    seed: Annotated[
        list[int] | None,
        typer.Option(
            metavar="N", help="Once for each run (default: from the log or its name, else a free one)."
        ),
    ] = None,
    partition: Annotated[
        int | None, typer.Option(metavar="N", help="Default: the group's first, or 42.")
    ] = None,
    depth: Annotated[int | None, typer.Option(metavar="N", help="Default: the group's first, or 1.")] = None,
    horizon: Annotated[
        int | None,
        typer.Option(
            metavar="N", help="The step the runs were meant to reach (default: the group's longest log)."
        ),
    ] = None,
    scale: Annotated[
        ScaleChoice | None,
        typer.Option(case_sensitive=False, help="Of the accuracies (default: recognised)."),
    ] = None,
    step_column: Annotated[str | None, typer.Option(metavar="NAME", help="The step's column.")] = None,
    test_column: Annotated[str | None, typer.Option(metavar="NAME", help="Test accuracy's column.")] = None,
    train_column: Annotated[str | None, typer.Option(metavar="NAME", help="Train accuracy's column.")] = None,
    column: Annotated[
        list[str] | None,
        typer.Option(
            metavar="METRIC=NAME", help="Another metric's column; no NAME leaves it out. May repeat."
        ),
    ] = None,
    columns: Annotated[str, typer.Option(metavar="A,B,...", help="The header of a log that has none.")] = "",
    every: Annotated[
        int | None, typer.Option(metavar="N", help="The steps between evaluations, if the log has none.")
    ] = None,
    resumed: Annotated[
        bool, typer.Option("--resumed", help="Where steps repeat, keep the later rows.")
    ] = False,
    unsorted: Annotated[bool, typer.Option("--unsorted", help="Sort the rows by their steps.")] = False,
    allow_copies: Annotated[
        bool, typer.Option("--allow-copies", help="Count logs with the same values as separate runs.")
    ] = False,
    allow_sample: Annotated[
        bool, typer.Option("--allow-sample", help="Import a W&B history that looks like a sample.")
    ] = False,
    skip_damaged: Annotated[
        bool, typer.Option("--skip-damaged", help="Pass over damaged records in TensorBoard's files.")
    ] = False,
    pattern: Annotated[
        str | None,
        typer.Option(metavar="P", help="Labels and params from paths: {config}/lr_{lr}_seed_{seed}.csv"),
    ] = None,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Show how each file would be read.")] = False,
    store: StoreOption = None,
    study: StudyOption = None,
) -> None:
    """Add the runs in training logs from elsewhere: all of them or none."""
    from grokstore.exchange.import_logs import import_logs

    imported = import_logs(
        store or DEFAULT_STORE,
        logs,
        group=group,
        config=config,
        seed=seed or (),
        partition=partition,
        depth=depth,
        horizon=horizon,
        scale=scale.value if scale else None,
        column=_columns(column, step=step_column, test_acc=test_column, train_acc=train_column),
        columns=columns,
        every=every,
        resumed=resumed,
        unsorted=unsorted,
        allow_copies=allow_copies,
        allow_sample=allow_sample,
        skip_damaged=skip_damaged,
        pattern=pattern,
        study=study,
        dry_run=dry_run,
    )
    print(*imported, sep="\n")


def export(
    netcdf: Annotated[Path | None, typer.Option(metavar="FILE", help="The cube, as netCDF.")] = None,
    runs: Annotated[Path | None, typer.Option(metavar="FILE", help="A row a run, as CSV; - prints.")] = None,
    histories: Annotated[
        Path | None, typer.Option(metavar="FILE", help="A row an evaluation, as CSV; - prints.")
    ] = None,
    outcomes: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="Each run's crossing, delay and phase, as CSV; - prints."),
    ] = None,
    checkpoint: Annotated[
        Path | None, typer.Option(metavar="FILE", help="One run's weights, as safetensors.")
    ] = None,
    slim: Annotated[Path | None, typer.Option(metavar="FILE", help="The store without full weights.")] = None,
    tensorboard: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Curves and settings, for TensorBoard.")
    ] = None,
    follow: Annotated[
        bool, typer.Option("--follow", help="Keep --tensorboard current, until Ctrl-C.")
    ] = False,
    group: Groups = None,
    config: Configs = None,
    seed: Seeds = None,
    partition: Partitions = None,
    depth: Depths = None,
    where: Where = None,
    run: Annotated[str | None, typer.Option(metavar="RUN_ID", help="This run, in place of labels.")] = None,
    epoch: Annotated[
        int | None, typer.Option(metavar="N", help="This checkpoint (default: the last).")
    ] = None,
    embeddings: Annotated[bool, typer.Option("--embeddings", help="Add token tables to netCDF.")] = False,
    force: Annotated[
        bool, typer.Option("--force", help="Replace files that exist, but never a store.")
    ] = False,
    store: StoreOption = None,
) -> None:
    """Write runs as netCDF, CSV, safetensors, a slim store or TensorBoard's files."""
    from grokstore.exchange.export import export

    targets = {
        "checkpoint": checkpoint,
        "netcdf": netcdf,
        "runs": runs,
        "histories": histories,
        "outcomes": outcomes,
        "slim": slim,
        "tensorboard": tensorboard,
    }
    export(
        grokstore.open(store or DEFAULT_STORE),
        {kind: path for kind, path in targets.items() if path is not None},
        {
            "group": group,
            "config": config,
            "seed": seed,
            "partition": partition,
            "depth": depth,
            **conditions(where),
        },
        run_id=run,
        epoch=epoch,
        embeddings=embeddings,
        follow=follow,
        force=force,
    )
