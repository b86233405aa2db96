"""Logs as TensorBoard's event files."""

from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from grokstore.exchange.event_files import DamagedRecord, EventFile, Hparams, Purge, Scalar
from grokstore.exchange.logs import names
from grokstore.exchange.logs.readers import limits
from grokstore.exchange.logs.sheet import LogError, ReadingFlags, Sheet, all_shown

_DEEPEST_CURVE = 4  # folders between a run and one of its curves


def is_events(path: Path) -> bool:
    return "tfevents" in path.name


class _Part(NamedTuple):
    """What an event file is to its run."""

    run: Path  # the run's folder
    split: str = ""  # Keras writes a folder for each split
    curve: str = ""  # `add_scalars` writes a folder for each curve
    is_summary: bool = False  # `add_hparams` writes a folder with the settings and the last results

    def metric(self, tag: str) -> str:
        return self.curve or (f"{self.split}/{tag.removeprefix('epoch_')}" if self.split else tag)


def run_folder(path: Path) -> Path:
    """The folder of the run that an event file belongs to."""
    with suppress(OSError, LogError):  # which reading the run reports
        return _part(path, limits.read_bytes(path)).run
    return path.parent


def _part(path: Path, data: bytes) -> _Part:
    folder = path.parent
    tags: set[str] = set()
    steps: set[int] = set()
    has_hparams = False
    for entry in EventFile(data, skip_damaged=True).entries():
        has_hparams |= isinstance(entry, Hparams)
        if isinstance(entry, Scalar):
            tags.add(entry.tag)
            steps.add(entry.step)
            if len(steps) > 1 and (len(tags) > 1 or not _curve_of(folder, entry.tag)):
                break
    if has_hparams and len(steps) <= 1:
        inside_a_run = any(map(is_events, folder.parent.iterdir())) and folder.parent != folder
        alone = sum(map(is_events, folder.iterdir())) == 1
        return _Part(folder.parent if inside_a_run and alone else folder, is_summary=True)
    if len(tags) == 1 and (curve := _curve_of(folder, tags.pop())):
        return curve
    key = names.key(folder.name)
    if key in names.SPLITS:
        return _Part(folder.parent, split=folder.name)
    return _Part(folder.parent, curve=folder.name) if key in names.ROLES else _Part(folder)


def _curve_of(folder: Path, tag: str) -> _Part | None:
    """`add_scalars(TAG, {KEY: value})` logs TAG in the folder TAG_KEY, or in TAG/KEY with tensorboardX."""
    if names.ROLES.get(names.key(tag)) == "test_acc":  # its keys can only be runs
        return None
    for run in folder.parents[:_DEEPEST_CURVE]:
        below = folder.relative_to(run).as_posix()
        for prefix in (tag.replace("/", "_") + "_", tag + "/"):
            if below.startswith(prefix):
                key = below.removeprefix(prefix)
                spellings = [f"{tag}/{key}", f"{tag.rpartition('/')[2]}/{key}", key]
                known = [name for name in spellings if names.key(name) in names.ROLES]
                return _Part(run, curve=(known or spellings)[0])
    return None


def read_events(contents: Mapping[Path, bytes], reading: ReadingFlags) -> Sheet:
    """All the event files of one run."""
    rows: list[tuple[Path, Scalar]] = []
    stated: list[dict[str, Any]] = []
    summary = {}
    notes = []
    for path in sorted(contents, key=lambda path: path.name):  # which start with the time of their opening
        part = _part(path, contents[path])
        file = EventFile(contents[path], skip_damaged=reading.skip_damaged)
        try:
            entries = list(file.entries())
        except DamagedRecord as error:
            raise LogError(
                f"{error}. Copy the file again, or pass --skip-damaged to read all the rest"
            ) from None
        for entry in entries:
            if isinstance(entry, Hparams):
                stated.append(entry.values)
            elif isinstance(entry, Purge):  # each folder has a writer of its own
                rows = [(at, scalar) for at, scalar in rows if at != path.parent or scalar.step < entry.step]
            elif part.is_summary:
                summary[entry.tag] = entry.value
            elif part.split and entry.tag.endswith("_vs_iterations"):
                notes.append("left out Keras's copies of the validation curves against iterations")
            else:
                rows.append((path.parent, entry._replace(tag=part.metric(entry.tag))))
        notes += file.notes
    params = {name: value for values in stated for name, value in values.items()}
    if changed := [name for values in stated for name in values if values[name] != params[name]]:
        notes.append(f"left out the hparams that it states with several values: {all_shown(changed)}")
    return Sheet.of(
        enumerate(({scalar.tag: scalar.value, "step": scalar.step} for _, scalar in rows), 1),
        unit="event",
        params={name: value for name, value in params.items() if name not in changed},
        summary=summary,
        notes=notes,
    )
