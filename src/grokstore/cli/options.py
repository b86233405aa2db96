"""Options that several commands share."""

import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

import grokstore

if TYPE_CHECKING:
    from grokstore.store.store import Store

DEFAULT_STORE = Path("runs.h5")

StoreOption = Annotated[
    Path | None,
    typer.Option("--store", envvar="GROKSTORE_STORE", metavar="FILE", help="The store (default: runs.h5)."),
]
StudyOption = Annotated[
    Path | None,
    typer.Option("--study", metavar="FILE", help="A study file, whose groups are added to the paper's."),
]
Groups = Annotated[list[str] | None, typer.Option("--group", metavar="G", help="This group. May repeat.")]
Configs = Annotated[list[str] | None, typer.Option("--config", metavar="C", help="This config. May repeat.")]
Seeds = Annotated[list[int] | None, typer.Option("--seed", metavar="N", help="This model seed. May repeat.")]
Partitions = Annotated[
    list[int] | None, typer.Option("--partition", metavar="N", help="This partition seed. May repeat.")
]
Where = Annotated[
    list[str] | None,
    typer.Option("--where", metavar="NAME=VALUE", help="Only runs with this setting. May repeat."),
]
Depths = Annotated[list[int] | None, typer.Option("--depth", metavar="N", help="This depth. May repeat.")]


def conditions(where: list[str] | None) -> dict[str, list[Any]]:
    from grokstore.study.where import parse

    return parse(where or ())


def store_to_report(named: Path | None, where: list[str] | None = None) -> "Store":
    """The named store, else runs.h5, else the shipped results."""
    if named is not None or DEFAULT_STORE.exists():
        store = grokstore.open(named or DEFAULT_STORE)
    else:
        print(
            f"There is no {DEFAULT_STORE} here, so these are the results shipped with grokstore.",
            file=sys.stderr,
        )
        store = grokstore.example()
    store.records.narrow(conditions(where))
    return store
