"""Merging stores of which one has restarted a run."""

from collections import defaultdict
from collections.abc import Mapping, Sequence

from grokstore.store import attempts
from grokstore.store.copies import Copy, conflict
from grokstore.store.schema.checkpoints import held_arrays
from grokstore.store.schema.documents import labels_of
from grokstore.store.schema.session import Session


def settle_restarts(
    ours: Session, theirs: Session, here: Mapping[str, Copy], there: Mapping[str, Copy]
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
        if same:
            continue
        if ours_abandoned and not theirs_abandoned:
            if has_other_weights(our_run, ours_abandoned):
                attempts.abandon(ours, run_id)
            _put_with_our_weights(ours, theirs, their_run)
            outcomes[run_id] = "updated"
        elif theirs_abandoned and not ours_abandoned:
            if has_other_weights(their_run, theirs_abandoned):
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


def has_other_weights(run: Copy, other: Copy) -> bool:
    """Whether a copy holds weights that the other does not."""

    def weights(copy: Copy) -> set[str]:
        return set(held_arrays({"checkpoints": copy.document["checkpoints"]}).values())

    return not weights(run) <= weights(other)


def _put_with_our_weights(ours: Session, theirs: Session, run: Copy) -> None:
    """Store their copy. Where it is slim, it gets the weights that we have under the same hash."""
    checkpoints = {
        epoch: {**entry, "kept": "all"} if entry["sha256"] in ours.pool else entry
        for epoch, entry in run.document["checkpoints"].items()
    }
    ours.put_run({**run.document, "checkpoints": checkpoints}, run.history, theirs.pool.read)


def merge_attempts(ours: Session, theirs: Session) -> None:
    for row, attempt in enumerate(theirs.attempts.documents()):
        run = ours.runs.get(labels_of(attempt).run_id)
        if run is None or attempts.attempt_id(run) != theirs.attempts.key(row):
            (rest,) = theirs.attempts.rests([row], [attempt])
            attempts.add(ours, attempt, rest, theirs.pool.read)
