"""Logs into a store: their labels, horizon and status, and an account of what was chosen."""

import re
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import chain, count
from pathlib import Path

import pandas as pd

from grokstore.errors import StoreError
from grokstore.exchange.logs import Log, LogError, Scale, read_log
from grokstore.runs import METRICS, Run
from grokstore.store.add_history import MAX_EPOCH, add_run, run_from_frame
from grokstore.store.copies import prefix_difference
from grokstore.store.repository import RunInfo
from grokstore.store.schema.documents import checked_labels
from grokstore.store.store import Store
from grokstore.study import Group, Labels, Status, known_groups, paper
from grokstore.study.cell import EARLY_STOP_ACCURACY
from grokstore.text import counted, printable, unknown

_PARTITION, _DEPTH = 42, 1  # a study file's defaults
_SEED_IN_NAME = re.compile(r"(?<![a-z])seed[-_= ]?(\d{1,10})(?!\d)", re.IGNORECASE)


@dataclass(frozen=True)
class Imported:
    log: Log
    run: Run
    seed_from: str
    horizon_from: str
    notes: Sequence[str]
    changed: bool = False

    def __str__(self) -> str:
        log, run, epochs = self.log, self.run, self.run.history.epochs
        columns = (
            f"{role} = {name!r}" + (f" ({log.scales[role]})" if role in log.scales else "")
            for role, name in log.columns.items()
        )
        lines = [
            f"{log.path}: {'imported as' if self.changed else 'already stored as'} {run.labels}",
            f"  run_id   {run.labels.run_id} (seed {self.seed_from})",
            f"  columns  {', '.join(columns)}",
            f"  steps    {len(epochs):,}, from {epochs[0]:,} to {epochs[-1]:,}",
            f"  horizon  {run.protocol['horizon']:,} ({self.horizon_from}); the run is {run.status}",
            *(f"  note     {note}" for note in self.notes),
        ]
        return "\n".join(map(printable, lines))


def import_logs(
    store_path: Path,
    paths: Sequence[Path],
    *,
    group: str,
    config: str,
    seeds: Sequence[int] = (),
    partition: int | None = None,
    depth: int | None = None,
    horizon: int | None = None,
    scale: Scale | None = None,
    columns: Mapping[str, str] | None = None,
    study: Path | None = None,
) -> list[Imported]:
    """Add a run for each log, in one commit. If any log is refused, the store is not touched, or made."""
    if horizon is not None and not 1 <= horizon <= MAX_EPOCH:
        raise LogError(f"--horizon must be from 1 to {MAX_EPOCH:,}, not {horizon}.")
    logs = _read_all(paths, columns, scale)
    store = Store(store_path) if store_path.expanduser().exists() else None
    known = known_groups(store.records.groups() if store else {}, study).get(group)
    stored = [run for run in (store.records.index() if store else {}).values() if run.labels.group == group]
    if known and config not in known.configs:
        raise LogError(
            f"In group {group!r}, {unknown('config', config, known.configs)}; or name a new group."
        )
    place = checked_labels(
        Labels(
            group,
            config,
            0,
            (known.partitions[0] if known else _PARTITION) if partition is None else partition,
            (known.depths[0] if known else _DEPTH) if depth is None else depth,
        )
    )
    chosen = _given_seeds(seeds, logs) if seeds else _found_seeds(logs, place, known, store, stored)
    _require_distinct(logs, [seed for seed, _ in chosen])
    horizon, horizon_from = _horizon(horizon, known, stored)
    planned = []
    for log, (seed, seed_from) in zip(logs, chosen, strict=True):
        run = _run(log, place._replace(seed=seed), horizon, bool(known and known.protocol.early_stop))
        planned.append(Imported(log, run, seed_from, horizon_from, _notes(log, run, known, logs)))

    store = Store(store_path, "a")
    with store.transaction():
        if known and study and known != paper().groups.get(group):
            store.records.put_groups({group: known.model_dump_json()})
        return [_add(store, each) for each in planned]


def _add(store: Store, planned: Imported) -> Imported:
    try:
        changed = add_run(store.records, planned.run)
    except StoreError as error:
        raise LogError(f"{planned.log.path}: {error} Nothing was imported.") from error
    return replace(planned, run=store.records.get_run(planned.run.labels.run_id), changed=changed)


def _read_all(paths: Sequence[Path], columns: Mapping[str, str] | None, scale: Scale | None) -> list[Log]:
    logs = [read_log(path, columns, scale) for path in paths]
    for path, times in Counter(path.resolve() for path in paths).items():
        if times > 1:
            raise LogError(f"{path} is named {times} times. Each file is one run.")
    # At p near 100, chance is about 1 percent: a run that never learned can pass for one that grokked.
    percent = [log for log in logs if log.scales["test_acc"] == "percent"]
    for log in logs:
        if percent and log.scales == {"test_acc": "fraction"}:
            raise LogError(
                f"{percent[0].path} is in percent, but no accuracy in {log.path} exceeds 1. "
                "Pass --scale percent if both are, or import them separately."
            )
    return logs


def _given_seeds(seeds: Sequence[int], logs: Sequence[Log]) -> list[tuple[int, str]]:
    if len(seeds) == len(logs):
        return [(seed, "from --seed") for seed in seeds]
    if len(seeds) == 1:
        return [(seeds[0] + i, "counted up from --seed") for i in range(len(logs))]
    raise LogError(
        f"There are {len(seeds)} seeds for {counted(len(logs), 'file')}. "
        "Give --seed once for each file, in their order."
    )


def _stated_seed(log: Log) -> tuple[int, str] | None:
    if log.seed is not None:
        return log.seed, "from its seed column"
    for part in reversed(log.path.parts):
        if match := _SEED_IN_NAME.search(part):
            return int(match[1]), "from its name"
    return None


def _found_seeds(
    logs: Sequence[Log], place: Labels, known: Group | None, store: Store | None, stored: Sequence[RunInfo]
) -> list[tuple[int, str]]:
    """The seed that a log states; else that of its earlier import, which may be shorter; else a free one."""
    stated = [_stated_seed(log) for log in logs]
    beside = [run for run in stored if run.labels == place._replace(seed=run.labels.seed)]
    claimed = {seed for seed, _ in filter(None, stated)}
    earlier = {
        run.labels.seed: store.records.get_run(run.labels.run_id).history
        for run in beside
        if store and None in stated and not run.settings and run.labels.seed not in claimed
    }
    taken = claimed | {run.labels.seed for run in beside}
    free = chain(known.seeds if known else (), count())
    chosen = []
    for log, found in zip(logs, stated, strict=True):
        if found is None:
            same = [seed for seed, history in earlier.items() if not prefix_difference(history, log.history)]
            if same:
                del earlier[same[0]]
                found = same[0], "as when it was last imported"
            else:
                found = next(seed for seed in free if seed not in taken), "not given: the first free one"
                taken.add(found[0])
        chosen.append(found)
    return chosen


def _require_distinct(logs: Sequence[Log], seeds: Sequence[int]) -> None:
    first: dict[int, Log] = {}
    for log, seed in zip(logs, seeds, strict=True):
        if first.setdefault(seed, log) is not log:
            raise LogError(
                f"{first[seed].path} and {log.path} would both be seed {seed}. "
                "Give another --seed for each file, or import them under different configs."
            )


def _horizon(asked: int | None, known: Group | None, stored: Sequence[RunInfo]) -> tuple[int | None, str]:
    if asked is not None:
        return asked, "from --horizon"
    if known:
        return known.protocol.horizon, "the group's"
    stated = {run.protocol["horizon"] for run in stored if not run.horizon_inferred}
    if len(stated) == 1:
        return stated.pop(), "that of the group's stored runs"
    return None, "inferred from the last step; --horizon sets it"


def _run(log: Log, labels: Labels, horizon: int | None, early_stop: bool) -> Run:
    history = log.history
    if horizon is None and history.last_epoch == 0:
        raise LogError(f"{log.path} has only step 0, which cannot be its horizon. Pass --horizon.")
    end = history.last_epoch if horizon is None else horizon
    frame = pd.DataFrame(history.values, pd.Index(history.epochs, name="epoch"), METRICS).loc[:end]
    if frame["test_acc"].isna().all():
        raise LogError(f"{log.path} has no test accuracy up to the horizon of {end:,}. Raise --horizon.")
    latest = frame[["train_acc", "test_acc"]].ffill().iloc[-1]
    stopped = early_stop and history.last_epoch < end and bool((latest > EARLY_STOP_ACCURACY).all())
    provenance = {
        "source": {"name": printable(log.path.name), "sha256": log.sha256},
        "read_as": {"columns": log.columns, "scales": log.scales},
    }
    status = Status.STOPPED if stopped else None
    return run_from_frame(frame, labels, horizon=horizon, status=status, provenance=provenance)


def _notes(log: Log, run: Run, known: Group | None, logs: Sequence[Log]) -> list[str]:
    notes = list(log.notes)
    if log.history.last_epoch > run.history.last_epoch:
        notes.append(f"left out the steps past the horizon; --horizon {log.history.last_epoch} keeps them")
    if known and all(cell.labels != run.labels for cell in known.cells()):
        notes.append("the group's study has no cell with this seed, partition and depth")
    if (twin := next(other for other in logs if other.sha256 == log.sha256)) is not log:
        notes.append(f"this file is a copy of {twin.path}, and counts as a second run")
    return notes
