"""Logs into a store: their labels, horizon and status, and an account of what was chosen."""

import os
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, replace
from itertools import chain, count
from pathlib import Path

import numpy as np

from grokstore.errors import StoreError
from grokstore.exchange.finding import Found, find
from grokstore.exchange.logs import Log, LogError, Reading, Scale
from grokstore.runs import History, Origin, Run
from grokstore.store.add_history import MAX_EPOCH, outside_run, to_store
from grokstore.store.copies import prefix_difference
from grokstore.store.names import checked_params
from grokstore.store.repository import RunInfo
from grokstore.store.schema.documents import checked_labels
from grokstore.store.store import Store
from grokstore.study import Group, Labels, Status, known_groups, paper
from grokstore.study.cell import EARLY_STOP_ACCURACY
from grokstore.text import counted, printable, unknown

PathName = str | os.PathLike[str]


@dataclass(frozen=True, repr=False)
class Imported:
    """One run of an import. Printing it shows how its log was read."""

    run_id: str
    changed: bool
    """False if the store already had all of it."""
    account: str

    def __repr__(self) -> str:
        return self.account


def import_logs(
    store: Store | PathName,
    paths: PathName | Iterable[PathName],
    *,
    group: str,
    config: str | None = None,
    seed: int | Sequence[int] = (),
    partition: int | None = None,
    depth: int | None = None,
    horizon: int | None = None,
    pattern: str | None = None,
    scale: Scale | None = None,
    column: Mapping[str, str] | None = None,
    columns: str | Sequence[str] = (),
    every: int | None = None,
    resumed: bool = False,
    study: PathName | None = None,
    dry_run: bool = False,
) -> list[Imported]:
    """Add the runs of some logs in one commit, as `grokstore import` does. If one is refused, none is added.

    Args:
        store: A store that is open for writing, or its path. It is created if it is absent.
        paths: Files or folders.
        group: A group of a study, or a name of your own.
        config: The label of all these runs. Without it, each run's name becomes its config.
        seed: One for each run, or one to count up from. The default is what the log states, or a free one.
        partition: The default is what the log states, the group's first, or 42.
        depth: The default is the group's first, or 1.
        horizon: The step that the runs were meant to reach.
        pattern: Takes labels and params from each path, as in "{config}/alpha_{alpha}_seed_{seed}.csv".
        scale: "fraction" or "percent", where the accuracies leave it open.
        column: The log's name for "step", "run" or a metric, as in {"test_acc": "score"}. "" leaves one out.
        columns: The header of a log that has none.
        every: The steps between evaluations, for a log without steps.
        resumed: Where steps repeat with other values, keep the later rows.
        study: A study file that defines the group.
        dry_run: Only say how each log would be read.

    Returns:
        An entry for each run, with its `run_id`, whether it `changed` the store, and an `account`.

    Examples:
        >>> np.savez("seed3.npz", step=[0, 100], val_acc=[0.01, 0.97])
        >>> _ = grokstore.import_logs("mine.h5", "seed3.npz", group="mine", config="adamw")
        >>> grokstore.open("mine.h5").runs().seed.tolist()
        [3]
    """
    for flag, value in (("horizon", horizon), ("every", every)):
        if value is not None and not (isinstance(value, int | np.integer) and 1 <= value <= MAX_EPOCH):
            raise LogError(f"--{flag} must be a whole number from 1 to {MAX_EPOCH:,}, not {value}.")
    if scale not in (None, "fraction", "percent"):
        raise LogError(f'scale may be "fraction" or "percent", not {scale!r}.')
    header = [
        name.strip() for name in (columns.split(",") if isinstance(columns, str) else columns) if columns
    ]
    files = [Path(each).expanduser() for each in ([paths] if isinstance(paths, str | os.PathLike) else paths)]
    found, skipped = find(files, Reading(column or {}, scale, header, every, resumed), config, pattern)
    _require_one_scale([each.log for each in found])

    path = store.path if isinstance(store, Store) else Path(store).expanduser()
    if isinstance(store, Store) and not dry_run:
        store.records.require_writable()
    old = Store(path) if path.exists() else None
    known = known_groups(old.records.groups() if old else {}, Path(study) if study else None).get(group)
    stored = [run for run in (old.records.index() if old else {}).values() if run.labels.group == group]
    places = [_place(each, group, partition, depth, known) for each in found]
    given = [seed] if isinstance(seed, int | np.integer) else list(seed)
    seeds = _given_seeds(given, found) if given else _found_seeds(found, places, known, old, stored)
    labels = [
        checked_labels(place._replace(seed=seed)) for place, (seed, _) in zip(places, seeds, strict=True)
    ]
    _require_distinct(found, labels)
    horizon, horizon_from = _horizon(horizon, known, stored)
    runs = [
        _run(*each, horizon, bool(known and known.protocol.early_stop))
        for each in zip(found, labels, strict=True)
    ]
    _add_notes(found, runs, known)

    target, results = old if dry_run else Store(path, "a"), []
    with target.transaction() if target and not dry_run else nullcontext():
        if target and not dry_run and known and study and known != paper().groups.get(group):
            target.records.put_groups({group: known.model_dump_json()})
        for each, run, (_, seed_from) in zip(found, runs, seeds, strict=True):
            try:
                new = to_store(target.records, run) if target else run
                if target and new and not dry_run:
                    target.records.put_run(new)
            except StoreError as error:
                raise LogError(f"{each.log.path}: {error} Nothing was imported.") from error
            verb = "already stored as" if not new else "would be imported as" if dry_run else "imported as"
            run = new or (target.records.get_run(run.labels.run_id) if target else run)
            results.append(
                Imported(run.labels.run_id, bool(new), _account(each, run, verb, seed_from, horizon_from))
            )
    if skipped:
        results[-1] = replace(results[-1], account="\n".join([results[-1].account, *map(printable, skipped)]))
    return results


def _account(found: Found, run: Run, verb: str, seed_from: str, horizon_from: str) -> str:
    log, epochs = found.log, run.history.epochs
    columns = (
        f"{role} = {name!r}" + (f" ({log.scales[role]})" if role in log.scales else "")
        for role, name in log.columns.items()
    )
    lines = [
        f"{log.path}: {verb} {run.labels}",
        f"  run_id   {run.labels.run_id} (seed {seed_from})",
        f"  columns  {', '.join(columns)}",
        f"  steps    {len(epochs):,}, from {epochs[0]:,} to {epochs[-1]:,}",
        f"  horizon  {run.protocol['horizon']:,} ({horizon_from}); the run is {run.status}",
        *(f"  note     {note}" for note in [*log.notes, *found.notes]),
    ]
    return "\n".join(map(printable, lines))


def _require_one_scale(logs: Sequence[Log]) -> None:
    """At p near 100, chance is about 1 percent: a run that never learned can pass for one that grokked."""
    percent = next((log for log in logs if log.scales.get("test_acc") == "percent"), None)
    for log in logs:
        if percent and log.scales == {"test_acc": "fraction"}:
            raise LogError(
                f"{percent.path} is in percent, but no accuracy of a run in {log.path} exceeds 1. "
                "Pass --scale percent if both are, or import them separately."
            )


def _place(found: Found, group: str, partition: int | None, depth: int | None, known: Group | None) -> Labels:
    """A run's labels, but for its seed."""
    if known and found.config not in known.configs:
        raise LogError(
            f"In group {group!r}, {unknown('config', found.config, known.configs)}; or name a new group."
        )
    usual = {"partition": known.partitions[0] if known else 42, "depth": known.depths[0] if known else 1}
    usual |= {label: value for label, (value, _) in found.labels.items()}
    partition, depth = (
        usual["partition"] if partition is None else partition,
        usual["depth"] if depth is None else depth,
    )
    return Labels(group, found.config, 0, partition, depth)


def _given_seeds(seeds: Sequence[int], found: Sequence[Found]) -> list[tuple[int, str]]:
    if len(seeds) == len(found):
        return [(seed, "from --seed") for seed in seeds]
    if len(seeds) == 1:
        return [(seeds[0] + i, "counted up from --seed") for i in range(len(found))]
    raise LogError(
        f"There are {len(seeds)} seeds for {counted(len(found), 'run')}. Give one for each, in their order."
    )


def _found_seeds(
    found: Sequence[Found],
    places: Sequence[Labels],
    known: Group | None,
    store: Store | None,
    stored: Sequence[RunInfo],
) -> list[tuple[int, str]]:
    """The seed that a log states; else that of its earlier import, which may be shorter; else a free one."""
    taken: dict[Labels, set[int]] = defaultdict(set)
    for each, place in zip(found, places, strict=True):
        if each.doubt:
            raise LogError(f"{each.log.path}: {each.doubt}. Give --seed, or say which with --pattern.")
        taken[place].update(each.labels.get("seed", ())[:1])
    earlier: dict[Labels, dict[int, History]] = defaultdict(dict)
    unstated = {place for each, place in zip(found, places, strict=True) if "seed" not in each.labels}
    for run in stored:
        place, seed = run.labels._replace(seed=0), run.labels.seed
        if store and place in unstated and run.origin == Origin.IMPORTED and seed not in taken[place]:
            earlier[place][seed] = store.records.get_run(run.labels.run_id).history
        taken[place].add(seed)

    def choose(log: Log, place: Labels) -> tuple[int, str]:
        for seed, history in earlier[place].items():
            if not prefix_difference(history, log.history):
                del earlier[place][seed]
                return seed, "as when it was last imported"
        seed = next(seed for seed in chain(known.seeds if known else (), count()) if seed not in taken[place])
        taken[place].add(seed)
        return seed, "not given: the first free one"

    return [
        each.labels.get("seed") or choose(each.log, place) for each, place in zip(found, places, strict=True)
    ]


def _require_distinct(found: Sequence[Found], labels: Sequence[Labels]) -> None:
    first: dict[Labels, Found] = {}
    for each, own in zip(found, labels, strict=True):
        if first.setdefault(own, each) is not each:
            raise LogError(
                f"{first[own].log.path} and {each.log.path} would both be seed {own.seed} of {own.config!r}. "
                "Give a --seed for each run, or tell their configs apart with --pattern or without --config."
            )


def _horizon(asked: int | None, known: Group | None, stored: Sequence[RunInfo]) -> tuple[int | None, str]:
    if asked is not None:
        return int(asked), "from --horizon"
    if known:
        return known.protocol.horizon, "the group's"
    stated = {run.protocol["horizon"] for run in stored if not run.horizon_inferred}
    if len(stated) == 1:
        return stated.pop(), "that of the group's stored runs"
    return None, "inferred from the last step; --horizon sets it"


def _run(found: Found, labels: Labels, horizon: int | None, early_stop: bool) -> Run:
    log = found.log
    if horizon is None and log.history.last_epoch == 0:
        raise LogError(f"{log.path} has only step 0, which cannot be its horizon. Pass --horizon.")
    end = log.history.last_epoch if horizon is None else horizon
    history, diverged = (
        log.history.rows(log.history.epochs <= end),
        log.diverged and log.history.last_epoch <= end,
    )
    if not diverged and np.isnan(history["test_acc"] if "test_acc" in log.columns else history.values).all():
        raise LogError(f"{log.path} has no evaluation up to the horizon of {end:,}. Raise --horizon.")
    latest = [values[~np.isnan(values)][-1:].sum() for values in (history["train_acc"], history["test_acc"])]
    stopped = early_stop and history.last_epoch < end and min(latest) > EARLY_STOP_ACCURACY
    provenance = {
        "source": {"name": printable(log.path.name), "sha256": log.sha256},
        "read_as": {"columns": log.columns, "scales": log.scales},
    }
    status = Status.DIVERGED if diverged else Status.STOPPED if stopped else None
    run = outside_run(
        labels, history, horizon, status, checked_params(found.params, labels, horizon), provenance
    )
    return replace(run, protocol={"horizon": log.last_step}) if diverged and horizon is None else run


def _add_notes(found: Sequence[Found], runs: Sequence[Run], known: Group | None) -> None:
    planned = {cell.labels for cell in known.cells()} if known else None
    twins: dict[bytes, Log] = {}
    for each, run in zip(found, runs, strict=True):
        log = each.log
        if log.history.last_epoch > run.history.last_epoch:
            each.notes.append(
                f"left out the steps past the horizon; --horizon {log.history.last_epoch} keeps them"
            )
        if planned is not None and run.labels not in planned:
            each.notes.append("the group's study has no cell with this seed, partition and depth")
        if (twin := twins.setdefault(log.history.values.tobytes(), log)) is not log:
            each.notes.append(f"this is a copy of the run in {twin.path}, and counts as a second run")
