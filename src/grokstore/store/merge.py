"""Merging stores. Of two copies of a run one is kept whole; they are never spliced."""

from collections import Counter, defaultdict
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from grokstore.errors import StoreError
from grokstore.store import attempts
from grokstore.store.copies import Copy, combined, conflict
from grokstore.store.schema.documents import (
    config_difference,
    held_arrays,
    labels_of,
    name_key,
    protocol_difference,
    trace_key,
)
from grokstore.store.schema.record_table import Document
from grokstore.store.schema.session import Session, reading
from grokstore.study import Group

Keep = Literal["ours", "theirs"]
Copies = Mapping[str, Copy]  # by run_id
Clashes = Mapping[
    tuple[str, str], str
]  # from ("config" or "group", its label) to how the stores differ on it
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
                here, there = _copies(ours), _copies(theirs)
                clashes = _clashes(ours, theirs, here, there)
                restarted = _settle_restarts(ours, theirs, here, there, clashes)
                counts.update(restarted.values())
                others_there = {run_id: copy for run_id, copy in there.items() if run_id not in restarted}
                counts.update(_merge_runs(ours, theirs, here, others_there, clashes, keep))
                _merge_attempts(ours, theirs)
                _merge_traces(ours, theirs)
                disputed = {copy.document["group"] for copy in there.values() if _under(copy, clashes)}
                _merge_groups(ours, theirs, disputed, keep)
    return Merged(**counts)


def _copies(session: Session) -> dict[str, Copy]:
    documents = session.runs.documents()
    histories = session.runs.histories(range(len(documents)), documents)
    return {
        session.runs.key(row): Copy(*copy) for row, copy in enumerate(zip(documents, histories, strict=True))
    }


def _clashes(ours: Session, theirs: Session, here: Copies, there: Copies) -> Clashes:
    found = {}
    for config in theirs.configs.documents():
        if known := ours.configs.get(name_key(config["config"])):
            found["config", config["config"]] = config_difference(known, config)
    our_protocols = _protocols(here)
    for group, protocol in _protocols(there).items():
        found["group", group] = protocol_difference(our_protocols.get(group, protocol), protocol)
    return {label: differs for label, differs in found.items() if differs}


def _protocols(copies: Copies) -> dict[str, Document]:
    """Each group's protocol, from the trained run with its longest horizon."""
    runs = [copy.document for copy in copies.values() if copy.trained]
    return {run["group"]: run["protocol"] for run in sorted(runs, key=lambda run: run["protocol"]["horizon"])}


def _under(copy: Copy, labels: Collection[tuple[str, str]]) -> bool:
    """Whether a run has one of these labels. A history from elsewhere follows no group's protocol."""
    run = copy.document
    return ("config", run["config"]) in labels or (copy.trained and ("group", run["group"]) in labels)


def _settle_restarts(
    ours: Session, theirs: Session, here: Copies, there: Copies, clashes: Clashes
) -> dict[str, str]:
    """Where one store has abandoned the other's copy of a run, keep the restart. Gives the outcomes."""
    our_attempts = _attempts_by_run(ours)
    their_attempts = _attempts_by_run(theirs)
    outcomes = {}
    for run_id in here.keys() & there.keys() & (our_attempts.keys() | their_attempts.keys()):
        our_run = here[run_id]
        their_run = there[run_id]
        ours_abandoned = _attempt_covering(our_run, their_attempts[run_id])
        theirs_abandoned = _attempt_covering(their_run, our_attempts[run_id])
        same = attempts.attempt_id(our_run.document) == attempts.attempt_id(their_run.document)
        if same or _under(their_run, clashes):
            continue
        if ours_abandoned and not theirs_abandoned:
            if _has_other_weights(our_run, ours_abandoned):
                attempts.abandon(ours, run_id)
            _put_with_our_weights(ours, theirs, their_run)
            outcomes[run_id] = "updated"
        elif theirs_abandoned and not ours_abandoned:
            if _has_other_weights(their_run, theirs_abandoned):
                attempts.add(ours, their_run.document, their_run.history, theirs.pool.read)
            outcomes[run_id] = "unchanged"
    return outcomes


def _attempts_by_run(session: Session) -> dict[str, list[Copy]]:
    documents = session.attempts.documents()
    histories = session.attempts.histories(range(len(documents)), documents)
    found = defaultdict(list)
    for document, history in zip(documents, histories, strict=True):
        found[labels_of(document).run_id].append(Copy(document, history))
    return found


def _attempt_covering(run: Copy, candidates: Sequence[Copy]) -> Copy | None:
    """An attempt that this copy of a run is, or is the start of."""
    covering = (
        attempt for attempt in candidates if attempt.reach >= run.reach and not conflict(attempt, run)
    )
    return next(covering, None)


def _has_other_weights(run: Copy, attempt: Copy) -> bool:
    def weights(copy: Copy) -> set[str]:
        return set(held_arrays({"checkpoints": copy.document["checkpoints"]}).values())

    return not weights(run) <= weights(attempt)


def _put_with_our_weights(ours: Session, theirs: Session, run: Copy) -> None:
    """Store their copy. Where it is slim, it gets the weights that we have under the same hash."""
    checkpoints = {
        epoch: {**entry, "kept": "all"} if entry["sha256"] in ours.pool else entry
        for epoch, entry in run.document["checkpoints"].items()
    }
    ours.put_run({**run.document, "checkpoints": checkpoints}, run.history, theirs.pool.read)


def _merge_attempts(ours: Session, theirs: Session) -> None:
    for row, attempt in enumerate(theirs.attempts.documents()):
        run = ours.runs.get(labels_of(attempt).run_id)
        if run is None or attempts.attempt_id(run) != theirs.attempts.key(row):
            (rest,) = theirs.attempts.rests([row], [attempt])
            attempts.add(ours, attempt, rest, theirs.pool.read)


def _conflict_line(ours: Copy, theirs: Copy, problem: str) -> str:
    """The conflict, and where each copy ends, so that nobody keeps the unfinished one unawares."""
    labels, ends = labels_of(ours.document), f"{ours.end} against {theirs.end}"
    if ours.end != theirs.end and problem != ends:
        problem += f"; {ends}"
    return f"{labels} (run {labels.run_id}): {problem}"


def _merge_runs(
    ours: Session, theirs: Session, here: Copies, there: Copies, clashes: Clashes, keep: Keep | None
) -> list[str]:
    conflicts = {
        run_id: problem
        for run_id, copy in there.items()
        if run_id in here and not _under(copy, clashes) and (problem := conflict(here[run_id], copy))
    }
    if keep is None and (clashes or conflicts):
        lines = [f"{kind} {label!r}: {differs}" for (kind, label), differs in clashes.items()]
        lines += [_conflict_line(here[i], there[i], problem) for i, problem in conflicts.items()]
        if len(lines) > SHOWN:
            lines[SHOWN:] = [f"and {len(lines) - SHOWN:,} more"]
        raise StoreError(
            "\n  ".join([f"Conflict between {ours.path} (ours) and {theirs.path} (theirs):", *lines])
            + "\nValues are ours against theirs. Nothing was merged. Choose: --keep ours or --keep theirs."
        )
    if keep == "theirs":
        for (kind, label), differs in clashes.items():
            if left := sum(_under(copy, [(kind, label)]) and i not in there for i, copy in here.items()):
                raise StoreError(
                    f"The {kind} {label!r} differs between {ours.path} and {theirs.path}: {differs}. "
                    f"Taking theirs would leave {left:,} of our runs under the same label. "
                    f"Nothing was merged. Drop that {kind}'s runs first, or use --keep ours."
                )
        for config in theirs.configs.documents():
            if ("config", config["config"]) in clashes:
                ours.configs.put(name_key(config["config"]), config)

    outcomes = []
    for run_id, copy in there.items():
        if run_id in conflicts or _under(copy, clashes):
            outcome = "kept_ours" if keep == "ours" else "took_theirs" if run_id in here else "added"
        elif run_id in here:
            copy = combined(here[run_id], copy)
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
        (history,) = theirs.traces.histories([row], [document])
        while (at := ours.traces.find(trace_key(document))) is not None:
            (stored,) = ours.traces.documents([at])
            if ours.traces.histories([at], [stored])[0].first_difference(history) is None:
                break
            # One copy was continued in both stores, with other rounding, and so has become two.
            document = {**document, "copy": document["copy"] + "+"}
        if at is None or progress(stored) < progress(document):
            ours.put(ours.traces, trace_key(document), document, history, theirs.pool.read)


def _merge_groups(ours: Session, theirs: Session, disputed: Collection[str], keep: Keep | None) -> None:
    """Remember the definition that fits the runs kept: the chosen side's, else the longest and latest."""

    def rank(group: Document) -> tuple[int, float]:
        with suppress(ValueError):
            return Group.model_validate_json(group["text"]).protocol.horizon, group["time"]
        return 0, group["time"]

    for group in theirs.groups.documents():
        stored = ours.groups.get(name_key(group["group"]))
        if group["group"] in disputed:
            take = keep == "theirs"
        else:
            take = stored is None or (stored["text"] != group["text"] and rank(stored) < rank(group))
        if take:
            ours.groups.put(name_key(group["group"]), group)
