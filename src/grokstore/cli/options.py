"""Options that several commands share."""

from pathlib import Path
from typing import Annotated, Any

import typer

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
