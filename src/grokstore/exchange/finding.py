"""The logs under some paths, and what their paths and contents say of each run's labels."""

import json
import os
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from grokstore.exchange.logs import Log, LogError, NotALog, Reading, names, read_logs
from grokstore.exchange.logs.numbers import typed
from grokstore.exchange.logs.sources import BINARY, is_events, is_part_of_a_run

SUFFIXES = {".csv", ".tsv", ".txt", ".log", ".out", ".json", ".jsonl", ".ndjson", *BINARY}
_SEED = re.compile(r"(?<![a-z])(?:(data|split|model|init)[-_ ]?)?seed[-_= ]?(\d{1,10})(?!\d)", re.IGNORECASE)
_GENERIC = re.compile(r"metrics|history|logs?|results?|train(ing)?([-_]log)?|trainer_state|checkpoint-\d+|")


@dataclass
class Found:
    """A run, and the labels that it states."""

    log: Log
    config: str
    params: dict[str, Any]
    labels: dict[str, tuple[int, str]] = field(default_factory=dict)  # each with where it was stated
    doubt: str = ""  # why its seed is not known
    notes: list[str] = field(default_factory=list)


def find(
    paths: Sequence[Path], reading: Reading, config: str | None, pattern: str | None
) -> tuple[list[Found], list[str]]:
    """The runs, and a line for each file of a folder that is passed over."""
    matcher, found, skipped = _matcher(pattern or "*"), [], []
    sources = _sources(paths)
    root = Path(os.path.commonpath([path.resolve().parent for path in sources] or [Path()]))
    for path, (files, named) in sources.items():
        if not (match := matcher.search(Path(os.path.abspath(path)).as_posix())):  # noqa: PTH100 (keeps links)
            if named:
                raise LogError(f"{path} does not match --pattern {pattern}.")
            continue
        try:
            logs = read_logs(path, reading, files)
        except NotALog as error:
            if named:
                raise
            skipped.append(f"Skipped {error}")
            continue
        name = _name(path.resolve(), root)
        found += [_labelled(log, match.groupdict(), config, name, len(logs) > 1) for log in logs]
    if not found:
        what = f"matches --pattern {pattern}" if pattern else "was found"
        raise LogError("\n".join([f"No log {what} in {', '.join(map(str, paths))}.", *skipped[:10]]))
    for each in found:
        if any(other.log.path == each.log.path.parent for other in found if each.log.path.parent in sources):
            raise LogError(
                f"{each.log.path} lies beside TensorBoard's files, and may be the same run. "
                "Name the one or the other, or choose with --pattern."
            )
    return found, skipped


def _sources(paths: Sequence[Path]) -> dict[Path, tuple[list[Path], bool]]:
    """Each log's files, and whether the user named it. A TensorBoard run goes by its folder."""
    sources: dict[Path, list[Path]] = defaultdict(list)
    named, seen, downloads = set(), set(), dict[tuple[Path, str], Path]()
    for given in paths:
        for file in _walk(given) if given.is_dir() else [given]:
            if (real := file.resolve()) in seen:
                raise LogError(f"{real} is named 2 times. Each file is read once.")
            seen.add(real)
            source = file
            if is_events(file):
                source = file.parent.parent if is_part_of_a_run(file.parent) else file.parent
            elif "-tag-" in file.name:  # TensorBoard's downloads have one metric each
                source = downloads.setdefault((file.parent, file.name.partition("-tag-")[0]), file)
            sources[source].append(file)
            named |= {source} if file == given else set()
    return {source: (files, source in named) for source, files in sources.items()}


def _walk(folder: Path) -> Iterator[Path]:
    """Hugging Face repeats a run's history in each checkpoint, so only the fullest copy counts."""
    inside = sorted(path for path in folder.iterdir() if not path.name.startswith("."))
    saves = [path for path in inside if re.fullmatch(r"checkpoint-\d+", path.name)]
    latest = (
        None
        if (folder / "trainer_state.json").exists()
        else max(saves, key=lambda p: int(p.name[11:]), default=None)
    )
    for path in inside:
        if path.is_dir():
            if not path.is_symlink() and (path not in saves or path == latest):
                yield from _walk(path)
        elif is_events(path) or path.suffix.lower() in SUFFIXES:
            yield path


def _matcher(pattern: str) -> re.Pattern[str]:
    parts, seen = [], set()
    for i, part in enumerate(re.split(r"\{([^{}]*)\}", pattern.removeprefix("./"))):
        if not i % 2:
            parts.append(re.escape(re.sub(r"\*+", "*", part)).replace(r"\*", "[^/]*"))
        elif not part.isidentifier():
            raise LogError(f"In --pattern, {{{part}}} must be a name, such as {{seed}} or {{alpha}}.")
        else:
            value = r"-?\d{1,18}" if part in ("seed", "partition", "depth") else "[^/]+?"
            parts.append(f"(?P={part})" if part in seen else f"(?P<{part}>{value})")
            seen.add(part)
    return re.compile(f"(?:^|/){''.join(parts)}$")


def _without_seed(text: str) -> str:
    return re.sub(r"([-_ ,])[-_ ,]+", r"\1", _SEED.sub("", text)).strip("-_ ,")


def _name(path: Path, root: Path) -> str:
    """A log's path below the folder that all share, without its seed and any part that says nothing."""
    parts = (path if path.is_dir() else path.with_name(path.stem.partition("-tag-")[0])).parts
    cleaned = [text if not _GENERIC.fullmatch(text := _without_seed(part)) else "" for part in parts]
    own = "/".join(filter(None, cleaned[len(root.parts) :]))
    return own or next(filter(None, reversed(cleaned[1:])), "run")


def _labelled(log: Log, fields: dict[str, str], config: str | None, name: str, several: bool) -> Found:
    found = Found(log, "", {})
    for text in [*log.path.parts, log.run]:
        stated = defaultdict(set)
        for kind, digits in _SEED.findall(text):
            stated["partition" if kind.lower() in ("data", "split") else "seed"].add(int(digits))
        found.labels |= {label: (min(values), "from its name") for label, values in stated.items()}
        if "seed" in stated:
            found.doubt = f"{text!r} names several seeds" if len(stated["seed"]) > 1 else ""
    run, own = [_without_seed(log.run)], {}
    for fact, value in log.facts.items():
        if (label := names.LABEL_COLUMNS.get(names.key(fact))) and type(value) is int:
            found.labels[label], found.doubt = (value, f"from its {fact}"), ""
        elif names.key(fact) in names.RUN_COLUMNS:
            run.append(_without_seed(str(value)))
        elif several:
            own[fact] = value
    for label in ("seed", "partition", "depth"):
        if label in fields:
            found.labels[label], found.doubt = (int(fields.pop(label)), "from --pattern"), ""
    base = fields.pop("config", None) or config
    found.params = {key: typed(value) for key, value in fields.items()}
    if base is None:
        found.params |= own
        base = "/".join(filter(None, run)) or ("" if found.params else name)
    elif own or (several and any(run)):
        found.notes.append(
            f"it is {' '.join([*filter(None, run), *_spelled(own)])} in the file, and counts as a seed"
        )
    found.config = ",".join(filter(None, [base, *_spelled(found.params)]))
    return found


def _spelled(params: dict[str, Any]) -> list[str]:
    return [
        f"{key}={value if isinstance(value, str) else json.dumps(value)}" for key, value in params.items()
    ]
