"""`grokstore train`, as a Python call."""

import math
import os
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import grokstore
from grokstore.train.command import Command
from grokstore.train.execution.display import Display
from grokstore.train.execution.stopping import Stop
from grokstore.train.options import Options, parse_duration
from grokstore.train.outcome import Outcome
from grokstore.train.selection import Selection


def train(
    store: str | os.PathLike[str] = "runs.h5",
    *,
    group: str | Iterable[str] | None = None,
    all_groups: bool = False,
    study: str | os.PathLike[str] | None = None,
    config: str | Iterable[str] | None = None,
    seed: int | Iterable[int] | None = None,
    partition: int | Iterable[int] | None = None,
    depth: int | Iterable[int] | None = None,
    where: Mapping[str, Any] | None = None,
    max_epochs: int | None = None,
    time_limit: str | float | None = None,
    jobs: int | None = None,
    device: str = "cpu",
    engine: str = "auto",
    scheduler: str | None = None,
    shard: str | None = None,
    reuse_only: bool = False,
    harmless_edit: bool = False,
    dry_run: bool = False,
    quiet: bool = False,
) -> Outcome:
    """Train what a store lacks of some groups. The arguments are the flags of `grokstore train`.

    Ctrl-C and the time limit (seconds, or text such as "2h") store the runs in flight and return; the same
    call again continues them. Progress goes to standard error unless `quiet`.

    Args:
        store: The file to train into. It is created if it is absent.
        group: A group, or several.
        all_groups: Train every group, in place of `group`.
        study: A study file, whose groups are added to the paper's.
        config: A config label, or several.
        seed: A model seed, or several.
        partition: A partition seed, or several.
        depth: A number of layers, or several.
        where: Values of settings, as in {"weight_decay": [0.1, 1]}.
        max_epochs: Pause each run at this evaluation.
        time_limit: Stop after this long.
        jobs: The number of runs at once.
        device: "cpu", "mps", "cuda" or a list such as "cuda:0,cuda:1".
        engine: "auto", or an engine's name.
        scheduler: The address of a Dask scheduler.
        shard: "I/N", for one of N parts of like cost.
        reuse_only: Train nothing, and store as much of each run as stored trajectories have.
        harmless_edit: Vouch that your own code computes what it did when the stored runs were trained.
        dry_run: Give the counts and an estimate of the time, and write nothing.
        quiet: Show no progress.

    Returns:
        How many of the selected runs are done, and why training ended.

    Examples:
        >>> outcome = grokstore.train.train(group="transfer", config="add-59", seed=42, max_epochs=1)
        >>> outcome.runs, outcome.done
        (1, 0)
    """
    stop = Stop(math.inf if time_limit is None else parse_duration(time_limit))
    options = Options(max_epochs, jobs, device, engine, scheduler, reuse_only, harmless_edit)
    path = Path(os.path.expanduser(store))  # noqa: PTH111 (Path's raises on "~name")
    existing = grokstore.open(path) if path.exists() else None
    selection = Selection.of_groups(existing, study, group, all_groups)
    selection = selection.with_labels(config=config, seed=seed, partition=partition, depth=depth)
    if where:
        selection = selection.with_settings(where)
    if not reuse_only:
        selection.require_study_file()
    if shard is not None:
        selection = selection.shard(shard)
    command = Command(path, existing, selection, options)
    return command.dry_run() if dry_run else command.run(stop, Display(quiet))
