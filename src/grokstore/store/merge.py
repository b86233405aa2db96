"""Merging stores. Of two copies of a run one is kept whole; they are never spliced."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from grokstore.errors import StoreError
from grokstore.store.copies import Copy, conflict
from grokstore.store.copies import prefix_difference as prefix_difference
from grokstore.store.documents import KEPT, labels_of, name_key, settings_difference, trace_key
from grokstore.store.session import Session, reading
from grokstore.store.table import Document
from grokstore.study import Status

Keep = Literal["ours", "theirs"]
SHOWN = 10  # the most conflicts that an error lists


@dataclass(frozen=True)
class Merged:
    """What became of the other stores' runs."""

    added: int = 0
    updated: int = 0  # made longer, or given weights that they lacked
    unchanged: int = 0
    kept_ours: int = 0  # conflicts
    took_theirs: int = 0


def merge(ours: Session, others: Sequence[Path], keep: Keep | None) -> Merged:
    if keep not in (None, "ours", "theirs"):
        raise StoreError(f'keep may be "ours" or "theirs", not {keep!r}.')
    counts: Counter[str] = Counter()
    with ours.changing():
        for path in others:
            with reading(path) as theirs:
                counts.update(_merge_runs(ours, theirs, keep))
                _merge_traces(ours, theirs)
                for group in theirs.groups.documents():
                    stored = ours.groups.get(name_key(group["group"]))
                    if stored is None or (stored["text"] != group["text"] and stored["time"] < group["time"]):
                        ours.groups.put(name_key(group["group"]), group)
    return Merged(**counts)


def _copies(session: Session) -> dict[str, Copy]:
    documents = session.runs.documents()
    histories = session.runs.histories(range(len(documents)), documents)
    return {
        session.runs.key(row): Copy(*copy) for row, copy in enumerate(zip(documents, histories, strict=True))
    }


def _merge_runs(ours: Session, theirs: Session, keep: Keep | None) -> list[str]:
    here, there = _copies(ours), _copies(theirs)
    configs = {}  # the labels that mean other settings there, with the difference
    for config in theirs.configs.documents():
        known = ours.configs.get(name_key(config["config"]))
        if known and (differs := settings_difference(known["settings"], config["settings"])):
            configs[config["config"]] = (config, differs)
    conflicts = {
        run_id: problem
        for run_id, copy in there.items()
        if run_id in here
        and copy.document["config"] not in configs
        and (problem := conflict(here[run_id], copy))
    }
    if keep is None and (configs or conflicts):
        lines = [f"config {label!r}: {differs}" for label, (_, differs) in configs.items()]
        lines += [f"{labels_of(there[i].document)} (run {i}): {problem}" for i, problem in conflicts.items()]
        if len(lines) > SHOWN:
            lines[SHOWN:] = [f"and {len(lines) - SHOWN:,} more"]
        raise StoreError(
            "\n  ".join([f"Conflict between {ours.path} (ours) and {theirs.path} (theirs):", *lines])
            + "\nValues are ours against theirs. Nothing was merged. Choose: --keep ours or --keep theirs."
        )
    if keep == "theirs":
        for label, (config, differs) in configs.items():
            if left := [i for i, copy in here.items() if copy.document["config"] == label and i not in there]:
                raise StoreError(
                    f"Config {label!r} differs between {ours.path} and {theirs.path}: {differs}. "
                    f"Taking theirs would leave {len(left):,} of our runs under the same label. "
                    "Nothing was merged. Drop that config's runs first, or use --keep ours."
                )
            ours.configs.put(name_key(label), config)

    outcomes = []
    for run_id, copy in there.items():
        if run_id in conflicts or copy.document["config"] in configs:
            outcome = "kept_ours" if keep == "ours" else "took_theirs" if run_id in here else "added"
        elif run_id in here:
            copy = _better(here[run_id], copy)
            outcome = "unchanged" if copy.document == here[run_id].document else "updated"
        else:
            outcome = "added"
        if outcome not in ("kept_ours", "unchanged"):
            ours.put_run(copy.document, copy.history, theirs.pool.read)
        outcomes.append(outcome)
    return outcomes


def _merge_traces(ours: Session, theirs: Session) -> None:
    def progress(trace: Document) -> tuple[int, bool, int]:
        return trace["epoch"], trace["state_sha256"] is not None, len(trace["checkpoints"])

    for row, document in enumerate(theirs.traces.documents()):
        key = trace_key(document)
        stored = ours.traces.get(key)
        if stored is None or progress(stored) < progress(document):
            (history,) = theirs.traces.histories([row], [document])
            ours.put(ours.traces, key, document, history, theirs.pool.read)


def _better(ours: Copy, theirs: Copy) -> Copy:
    """The copy that is further along, with the most that either store has of each of its checkpoints."""

    def rank(copy: Copy) -> tuple[int, ...]:
        run = copy.document
        return (
            *copy.reach,
            copy.trained,
            len(run["checkpoints"]),
            not run["horizon_inferred"],
            run["protocol"]["horizon"],
            run["status"] in (Status.STOPPED, Status.DIVERGED),
            bool(run["settings"]),
        )

    best, other = (theirs, ours) if rank(theirs) > rank(ours) else (ours, theirs)
    checkpoints = {
        epoch: max(
            entry, other.document["checkpoints"].get(epoch, entry), key=lambda e: KEPT.index(e["kept"])
        )
        for epoch, entry in best.document["checkpoints"].items()
    }
    return Copy({**best.document, "checkpoints": checkpoints}, best.history)
