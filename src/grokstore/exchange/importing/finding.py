"""Read the logs under some paths."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from grokstore.exchange.importing.path_names import compile_pattern
from grokstore.exchange.importing.sources import LogFiles, find_sources
from grokstore.exchange.logs import Log, LogError, NotALog, ReadingFlags, ShapeError, read_logs

RECIPE = """\
A log of any other shape can be added from Python:
    import grokstore, pandas as pd
    log = pd.read_csv("my-log.csv")  # reshape it to a row for each evaluation of one run
    log = log.rename(columns={"my_step": "epoch", "my_accuracy": "test_acc"})[["epoch", "test_acc"]]
    store = grokstore.open("runs.h5", "a")
    store.add_history(log, group="mine", config="adamw", seed=0, partition=42, depth=1)"""


class SourceLogs(NamedTuple):
    """The runs of one source, and what `--pattern` found in its path."""

    source: LogFiles
    logs: list[Log]
    fields: dict[str, str]


def read_all(
    paths: Sequence[Path], reading: ReadingFlags, pattern: str | None
) -> tuple[list[SourceLogs], list[str]]:
    """The runs, and a line for each file of a folder that is passed over."""
    expression = compile_pattern(pattern or "*")
    sources, skipped = find_sources(paths)
    found = []
    for source in sources:
        matches = (expression.search(path.as_posix()) for path in [source.path, *source.files])
        match = next(filter(None, matches), None)
        if match is None:
            if source.is_named:
                raise LogError(f"{source.path} does not match --pattern {pattern}.")
            continue
        try:
            found.append(SourceLogs(source, read_logs(source.path, reading, source.files), match.groupdict()))
        except ShapeError as error:
            if source.is_named or not isinstance(error, NotALog):
                raise ShapeError(f"{error}\n{RECIPE}") from None
            skipped.append(f"Skipped {error}")
    if not found:
        wanted = f"matches --pattern {pattern}" if pattern else "was found"
        lines = [f"No log {wanted} in {', '.join(map(str, paths))}.", *skipped[:10]]
        raise LogError("\n".join([*lines, RECIPE] if skipped else lines))
    _require_no_log_beside_events([read.source.path for read in found])
    return found, skipped


def _require_no_log_beside_events(paths: Sequence[Path]) -> None:
    folders = {path for path in paths if path.is_dir()}
    for path in paths:
        if path.parent in folders and path not in folders:
            raise LogError(
                f"{path} lies beside TensorBoard's files, and may be the same run. "
                "Name the one or the other, or choose with --pattern."
            )
