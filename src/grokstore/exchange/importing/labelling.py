"""The config, the params and the other labels that a log's path and contents state."""

import json
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from grokstore.exchange.importing.finding import SourceLogs
from grokstore.exchange.importing.path_names import SEED, NameFromPath, PathParts, path_names, without_seed
from grokstore.exchange.logs import Log, LogError, ReadingFlags, names
from grokstore.exchange.logs.numbers import typed
from grokstore.exchange.logs.sheet import all_shown
from grokstore.runs import METRICS
from grokstore.store.names import CUBE_NAMES

NAMELESS = "run"
"""The config of logs whose paths and contents give them no name."""


class Stated(NamedTuple):
    """A seed, partition or depth, and where it comes from."""

    value: int
    origin: str


@dataclass
class Candidate:
    """A run on its way into a store."""

    log: Log
    file_name: str  # for its manifest
    config: str = ""
    is_nameless: bool = False
    params: dict[str, Any] = field(default_factory=dict)
    labels: dict[str, Stated] = field(default_factory=dict)
    seed_text: str = ""  # the name that states its seed, if a name does
    doubt: str = ""  # why its seed is not known
    notes: list[str] = field(default_factory=list)


def label(found: Sequence[SourceLogs], config: str | None, reading: ReadingFlags) -> list[Candidate]:
    """Give each run the labels that its path and contents state. `config` is the user's, for all runs."""
    candidates = []
    paths = path_names([PathParts.of_source(read.source) for read in found])
    for read, path in zip(found, paths, strict=True):
        candidates += _of_one_source(read, path, config, reading)
    _doubt_dashes(candidates)
    _add_declared_params(candidates, into_label=config is None and "config" not in found[0].fields)
    return candidates


def _of_one_source(
    read: SourceLogs, path: NameFromPath, config: str | None, reading: ReadingFlags
) -> list[Candidate]:
    stated = [_run_names(log, reading) for log in read.logs]
    paths = sorted({name for run in stated for name in run if names.is_path(name)})
    shortened = dict(zip(paths, path_names([PathParts.of_text(text) for text in paths]), strict=True))
    base = read.fields.get("config") or config
    candidates = []
    for log, texts in zip(read.logs, stated, strict=True):
        run_names = [shortened.get(text) or NameFromPath(without_seed(text), (text,)) for text in texts]
        run_name = "/".join(name.name for name in run_names if name.name)
        candidate = Candidate(log, read.source.stem if log.path.is_dir() else log.path.name)
        seed_parts = [part for name in [path, *run_names] for part in name.seed_parts]
        _find_labels(candidate, seed_parts, read.fields)
        candidate.params = {
            name: typed(value)
            for name, value in read.fields.items()
            if name not in ("config", "seed", "partition", "depth")
        }
        several = len(read.logs) > 1
        settings = _settings(log.facts) if several else {}
        if base is None:
            candidate.params |= settings
            candidate.config = _spelled(run_name, candidate.params) or path.name or NAMELESS
            candidate.is_nameless = not (run_name or candidate.params or path.name)
            if any(name.is_ambiguous for name in run_names):
                raise LogError(
                    f"{log.path} names its runs by paths that end alike, and folders do not become labels. "
                    "Pass --config NAME if they are seeds of one config, or give the runs names."
                )
            if path.is_ambiguous and not (run_name or candidate.params):
                raise LogError(
                    f"{log.path} has the name of a log in another folder, and folders above the one named do "
                    "not become labels. Pass --config NAME if they are seeds of one config. Otherwise name "
                    "the folder that holds them all, or say which part is the config with --pattern."
                )
        else:
            candidate.config = _spelled(base, candidate.params)
            if several and (in_file := _spelled(run_name, settings)):
                candidate.notes.append(f"it is {in_file} in the file, and counts as a seed")
        candidates.append(candidate)
    if base is None:
        _require_told_apart(candidates, reading)
    return candidates


def _run_names(log: Log, reading: ReadingFlags) -> list[str]:
    """What a file calls the run, by a key or in a column."""
    cells = [
        str(value)
        for name, value in log.facts.items()
        if (names.key(name) in names.RUN_COLUMNS and type(value) is not bool)
        or (reading.role(name) == "run" and names.is_path(value))
    ]
    return [name for name in [log.run, *cells] if name and not names.is_host(name)]


def _settings(facts: Mapping[str, Any]) -> dict[str, Any]:
    """The settings among the values that a log states once: no label, run name, path or host."""
    return {
        _param_name(name): value
        for name, value in facts.items()
        if not _label_in(name, value)
        and names.key(name) not in names.RUN_COLUMNS
        and not names.is_private(name, value)
    }


def _param_name(name: str) -> str:
    return f"logged_{name}" if name in CUBE_NAMES or name in METRICS else name


def _label_in(name: str, value: Any) -> str | None:
    return names.LABEL_COLUMNS.get(names.key(name)) if type(value) is int else None


def _find_labels(candidate: Candidate, texts: Sequence[str], fields: Mapping[str, str]) -> None:
    """Take the seed, partition and depth from names, then the log, then `--pattern`. The last wins."""
    for text in texts:
        in_text = defaultdict(set)
        for match in SEED.finditer(text):
            is_partition = (match["kind"] or "").lower() in ("data", "split")
            in_text["partition" if is_partition else "seed"].add(int(match["value"]))
        candidate.labels |= {name: Stated(min(values), "from its name") for name, values in in_text.items()}
        if "seed" in in_text:
            candidate.seed_text = text
            candidate.doubt = f"{text!r} names several seeds" if len(in_text["seed"]) > 1 else ""
    stated = {}
    for name, cell in {**candidate.log.params, **candidate.log.facts}.items():
        if own_label := _label_in(name, typed(cell)):
            stated[own_label] = Stated(typed(cell), f"from its {name}")
    for name in fields.keys() & {"seed", "partition", "depth"}:
        stated[name] = Stated(int(fields[name]), "from --pattern")
    candidate.labels |= stated
    if "seed" in stated:
        candidate.seed_text = candidate.doubt = ""


def _doubt_dashes(candidates: Sequence[Candidate]) -> None:
    """Mark a seed as in doubt where its dash may be a minus sign, as in seed-1 beside seed42."""
    matches = [(candidate, match) for candidate in candidates for match in SEED.finditer(candidate.seed_text)]
    matches = [(candidate, match) for candidate, match in matches if not match["kind"]]
    joined = next((match[0] for _, match in matches if not match["joint"]), None)
    for candidate, match in matches if joined else ():
        if match["joint"] == "-" and (seed := int(match["value"])):
            candidate.doubt = f"beside {joined!r}, {match[0]!r} may be seed {seed} or seed {-seed}"


def _require_told_apart(candidates: Sequence[Candidate], reading: ReadingFlags) -> None:
    """Refuse runs that differ only in a path or a host: they may or may not be seeds of one config."""
    seen = set()
    for candidate in candidates:
        facts = candidate.log.facts
        private = [name for name, value in facts.items() if names.is_private(name, value)]
        if private and "seed" not in candidate.labels and candidate.config in seen:
            paths = [name for name in private if names.is_path(facts[name]) and reading.role(name) != "run"]
            by_path = f", or --column run={paths[0]} to name them after the paths' ends" if paths else ""
            raise LogError(
                f"{candidate.log.path}: its runs differ only in {all_shown(private)}, and paths and hosts do "
                f"not become labels. Pass --config NAME if they are seeds of one config{by_path}."
            )
        seen.add(candidate.config)


def _add_declared_params(candidates: Sequence[Candidate], *, into_label: bool) -> None:
    """Give each run the settings that its log declares. A config has one value of each."""
    by_config = defaultdict(list)
    for candidate in candidates:
        declared = _settings({name: typed(value) for name, value in candidate.log.params.items()})
        declared = {name: value for name, value in declared.items() if names.key(name) not in names.CLOCKS}
        by_config[candidate.config].append((candidate, declared))
    for runs in by_config.values():
        values = defaultdict(set)
        for _, declared in runs:
            for name, value in declared.items():
                values[name].add(value)
        shared = {name: next(iter(own)) for name, own in values.items() if len(own) == 1}
        for candidate, declared in runs:
            own = {name: value for name, value in declared.items() if name not in shared}
            settings = {name: value for name, value in own.items() if into_label and names.is_setting(name)}
            candidate.config = _spelled(candidate.config, settings)
            candidate.params = shared | settings | candidate.params
            if rest := _spelled("", {name: value for name, value in own.items() if name not in settings}):
                candidate.notes.append(f"it declares {rest}, unlike other runs of its config")


def _spelled(name: str, params: Mapping[str, Any]) -> str:
    """A label as in a sweep: mlp,alpha=0.5."""
    texts = [
        f"{key}={value if isinstance(value, str) else json.dumps(value)}" for key, value in params.items()
    ]
    return ",".join(filter(None, [name, *texts]))
