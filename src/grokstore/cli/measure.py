"""`grokstore measure`."""

import sys
from typing import Annotated

import typer

from grokstore.cli import options


def measure(
    metric: Annotated[
        list[str], typer.Option(metavar="NAME", help='A built-in metric, or "module:name". May repeat.')
    ],
    group: options.Groups = None,
    config: options.Configs = None,
    seed: options.Seeds = None,
    partition: options.Partitions = None,
    depth: options.Depths = None,
    where: options.Where = None,
    replace: Annotated[
        bool,
        typer.Option("--replace", help="Forget all that the store has of this metric, and measure afresh."),
    ] = False,
    harmless_edit: Annotated[
        bool, typer.Option("--harmless-edit", help="The runs' own code was edited, but computes the same.")
    ] = False,
    store: options.StoreOption = None,
    study: options.StudyOption = None,
) -> None:
    """Run a metric over the stored checkpoints, and add it to the cube. Safe to stop and repeat."""
    import grokstore.train

    for name in metric:
        try:
            measured = grokstore.train.measure(
                store or options.DEFAULT_STORE,
                name,
                group=group,
                config=config,
                seed=seed,
                partition=partition,
                depth=depth,
                where=options.conditions(where),
                study=study,
                replace=replace,
                harmless_edit=harmless_edit,
            )
        except KeyboardInterrupt:
            again = "the same command without --replace" if replace else "the same command"
            print(f"Stopped. The values so far are stored, and {again} continues.", file=sys.stderr)
            raise typer.Exit(130) from None
        print(measured)
