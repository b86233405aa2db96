"""The logs under some paths. A log is one file, or the several files of one run."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from grokstore.exchange.logs import LogError, names
from grokstore.exchange.logs.files import SUFFIXES
from grokstore.exchange.logs.readers.events import is_events, run_folder

_TRAINER_STATE = "trainer_state.json"


@dataclass
class LogFiles:
    """The files of one log."""

    path: Path  # its file, its first file, or the folder of a TensorBoard run
    stem: str  # its name, without a suffix, and without the metrics that its files are named after
    given: Path  # the path that the user named, and under which it was found
    files: list[Path] = field(default_factory=list)

    @property
    def is_named(self) -> bool:
        """Whether the user named its file, and not a folder."""
        return self.given in self.files


def find_sources(paths: Sequence[Path]) -> tuple[list[LogFiles], list[str]]:
    """The logs, and a line for each file or folder that is passed over."""
    skipped: list[str] = []
    given_for: dict[Path, Path] = {}
    seen = set()
    for given in paths:
        for file in _walk(given, skipped) if given.is_dir() else [given]:
            if (real := file.resolve()) in seen:
                raise LogError(f"{real} is named 2 times. Each file is read once.")
            seen.add(real)
            given_for[file] = given

    sources: dict[Path, LogFiles] = {}
    together = _files_for_each_metric([file for file in given_for if not is_events(file)])
    for file, given in given_for.items():
        if is_events(file):
            path = run_folder(file)
            stem = _without_host(path.name, file)
        else:
            path, stem = together.get(file) or (file, file.stem.partition("-tag-")[0])
        sources.setdefault(path, LogFiles(path, stem, given)).files.append(file)
    return list(sources.values()), skipped


def _walk(folder: Path, skipped: list[str]) -> Iterator[Path]:
    inside = sorted(path for path in folder.iterdir() if not path.name.startswith("."))
    saves = [path for path in inside if re.fullmatch(r"checkpoint-\d+", path.name)]
    saves.sort(key=lambda path: int(path.name.removeprefix("checkpoint-")))
    # Hugging Face repeats a run's history in each checkpoint and for TensorBoard. The fullest copy counts.
    states = [part / _TRAINER_STATE for part in [*saves, folder] if (part / _TRAINER_STATE).is_file()]
    if states:
        yield max(reversed(states), key=lambda state: state.stat().st_size)
        rest = [path for path in inside if path not in saves and path.name != _TRAINER_STATE]
        own = [path for path in rest if path.name == "runs" or path.suffix in (".json", ".txt")]
        skipped += [f"Skipped {path}: {_TRAINER_STATE} has the run of this folder." for path in own]
        inside = [path for path in rest if path not in own]
    for path in inside:
        if not path.is_dir():
            if is_events(path) or path.suffix.lower() in SUFFIXES:
                yield path
        elif not path.is_symlink() and path not in saves[:-1]:
            yield from _walk(path, skipped)


def _files_for_each_metric(files: Sequence[Path]) -> dict[Path, tuple[Path, str]]:
    """For files whose names differ only in a metric: the first of them, and what their names share."""
    runs: dict[tuple[Path, str], list[Path]] = defaultdict(list)
    other_arrays = []
    for file in files:
        if (shared := _without_metric(file)) is not None:
            runs[file.parent, shared].append(file)
        elif file.suffix == ".npy":
            other_arrays.append(file)
    folders_of_several = {folder for folder, shared in runs if shared}
    for file in other_arrays:
        if (file.parent, "") in runs and file.parent not in folders_of_several:
            runs[file.parent, ""].append(file)
    return {file: (own[0], shared) for (_, shared), own in runs.items() if len(own) > 1 for file in own}


def _without_metric(file: Path) -> str | None:
    """A file's name without the metric or split that it is named after, or None if it is named after none."""
    if "-tag-" in file.stem:  # TensorBoard's downloads
        return file.stem.partition("-tag-")[0]
    word = names.in_file_name(file.stem)
    if word and names.ROLES[names.key(word)] == "step" and file.suffix != ".npy":
        return None
    if word is None and file.suffix in (".csv", ".tsv", ".jsonl"):
        word = names.split_in_file_name(file.stem)
    if word is None:
        return None
    before, _, after = file.stem.partition(word)
    return "_".join(filter(None, [before.strip("-_ ."), after.strip("-_ .")]))


def _without_host(folder: str, events: Path) -> str:
    """A run folder's name without the name of the host.

    By default, PyTorch names a run's folder after the time and the host, which its files name too.
    """
    host = re.fullmatch(r"events\.out\.tfevents\.\d+\.(.+?)(\.\d+\.\d+.*)?", events.name)
    dated = re.match(r"[A-Z][a-z]{2}\d\d_\d\d-\d\d-\d\d_", folder)
    return folder.replace(f"_{host[1]}", "", 1) if host and dated else folder
