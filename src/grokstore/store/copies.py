"""Whether two copies of a run agree, and the one copy that then stands for both."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from grokstore.runs import History, Origin
from grokstore.store.schema.checkpoints import KEPT
from grokstore.store.schema.documents import origin_of
from grokstore.store.schema.record_table import Document
from grokstore.store.schema.settings import protocol_difference, refines
from grokstore.study import Status


@dataclass(frozen=True, eq=False)
class Copy:
    """A run as one store has it."""

    document: Document
    history: History

    @property
    def trained(self) -> bool:
        return origin_of(self.document) == Origin.TRAINED

    @property
    def reach(self) -> tuple[int, int]:
        """The epoch of the last evaluation, and the epoch at which the run ends.

        Of two copies that agree, the one with the greater reach has everything that the other has.
        """
        return int(self.history.epochs[_evaluations(self.history) - 1]), self.history.last_epoch

    @cached_property
    def weights(self) -> dict[str, str]:
        """The hash of each checkpoint, by its epoch."""
        return {epoch: entry["sha256"] for epoch, entry in self.document["checkpoints"].items()}

    def refines(self, other: "Copy") -> bool:
        """Whether both were trained, and this one under a protocol that only records more."""
        both_trained = self.trained and other.trained
        return both_trained and refines(self.document["protocol"], other.document["protocol"])

    @property
    def end(self) -> str:
        return f"{self.document['status']} at epoch {self.history.last_epoch:,}"


def conflict(ours: Copy, theirs: Copy) -> str:
    """Why neither copy is a prefix of the other, as ours against theirs; or ""."""
    for trained, other in ((ours, theirs), (theirs, ours)):
        if not trained.trained:
            continue  # of a run from elsewhere, divergence is only how its history ends so far
        ahead = other.history.last_epoch - trained.history.last_epoch
        if trained.document["status"] == Status.DIVERGED and ahead >= 0 and trained.end != other.end:
            return f"{ours.end} against {theirs.end}"
        if not other.trained and ahead > 0:
            return "one was trained by grokstore, and a history from elsewhere cannot continue it"
    kept, dropped = _ranked(ours, theirs)
    if lost := set(dropped.history.names) - set(kept.history.names):
        return f"the copy that would be kept lacks {min(lost)}"
    if ours.trained and theirs.trained:
        problem = _trained_difference(ours, theirs)
    else:
        problem = prefix_difference(ours.history, theirs.history)
    return problem or _weights_difference(ours, theirs)


def combined(ours: Copy, theirs: Copy) -> Copy:
    """Of two copies without a conflict, the further along, with the most that either has of its weights."""
    return with_weights_of(*_ranked(ours, theirs))


def with_weights_of(best: Copy, other: Copy) -> Copy:
    """The first copy, with whatever the other holds of its checkpoints."""
    checkpoints = {
        epoch: _most_kept(entry, other.document["checkpoints"].get(epoch, entry))
        for epoch, entry in best.document["checkpoints"].items()
    }
    return Copy({**best.document, "checkpoints": checkpoints}, best.history)


def prefix_difference(ours: History, theirs: History) -> str:
    """The first evaluation in which two histories differ, or "" if one is exactly a prefix of the other."""
    if ours.names != theirs.names:  # what only one of them has is no disagreement
        both = set(ours.names) & set(theirs.names)
        ours = _measured(ours.having(both))
        theirs = _measured(theirs.having(both))
    shared = min(_evaluations(ours), _evaluations(theirs))
    moved = ours.epochs[:shared] != theirs.epochs[:shared]
    our_values = ours.values[:shared]
    their_values = theirs.values[:shared]
    changed = (our_values != their_values) & ~(np.isnan(our_values) & np.isnan(their_values))
    if shared:  # the shorter one's last row may be half logged
        shorter = min(ours, theirs, key=lambda history: (len(history.epochs), history.value_count))
        changed[-1] &= ~np.isnan(shorter.values[shared - 1])
    differs = moved | changed.any(axis=1)
    if not differs.any():
        return ""
    row = int(differs.argmax())
    if moved[row]:
        return f"the epoch of evaluation {row + 1} ({ours.epochs[row]} against {theirs.epochs[row]})"
    column = int(changed[row].argmax())
    values = f"{our_values[row, column]} against {their_values[row, column]}"
    return f"{ours.names[column]} at epoch {ours.epochs[row]} ({values})"


def _measured(history: History) -> History:
    return history.rows(np.flatnonzero(~np.isnan(history.values).all(axis=1)))


def _evaluations(history: History) -> int:
    """The number of evaluations. A last row without values only marks where a run ended."""
    return len(history.epochs) - int(np.isnan(history.values[-1:]).all(axis=1).sum())


def _trained_difference(ours: Copy, theirs: Copy) -> str:
    """How two trained copies differ in their protocol, or in a value that both measured; or "".

    The end of the shorter copy may be an evaluation, or hold a metric, that the longer passed by.
    """
    if differs := protocol_difference(ours.document["protocol"], theirs.document["protocol"]):
        kept, dropped = _ranked(ours, theirs)
        under_way = dropped.refines(kept) and dropped.document["status"] == Status.UNFINISHED
        if not (kept.refines(dropped) or under_way):
            return differs
    epoch = ours.history.first_difference(theirs.history)
    if epoch is None:
        return ""
    names = ours.history.names
    our_row = ours.history.values[ours.history.epochs.searchsorted(epoch)]
    their_row = theirs.history.having(names).values[theirs.history.epochs.searchsorted(epoch)]
    column = int(((our_row != their_row) & ~np.isnan(our_row) & ~np.isnan(their_row)).argmax())
    return f"{names[column]} at epoch {epoch} ({our_row[column]} against {their_row[column]})"


def _weights_difference(ours: Copy, theirs: Copy) -> str:
    """The first checkpoint at which keeping one copy would lose the other's different weights, or "".

    Where the histories agree, other hashes matter only if full weights would be lost over them.
    """
    _, dropped = _ranked(ours, theirs)
    for epoch in _disputed(ours, theirs):
        if dropped.document["checkpoints"][epoch]["kept"] == "all":
            hashes = f"{ours.weights[epoch]:.12} against {theirs.weights[epoch]:.12}"
            return f"weights at epoch {epoch} (SHA-256 {hashes})"
    return ""


def _disputed(ours: Copy, theirs: Copy) -> list[str]:
    """The checkpoints that both copies list, under different hashes."""
    shared = sorted(ours.weights.keys() & theirs.weights.keys(), key=int)
    return [epoch for epoch in shared if ours.weights[epoch] != theirs.weights[epoch]]


def _ranked(ours: Copy, theirs: Copy) -> tuple[Copy, Copy]:
    """The copy to keep, and the other. Ours wins a tie."""
    disputed = _disputed(ours, theirs)

    def rank(copy: Copy) -> tuple[int, ...]:
        run = copy.document
        # A trained run may diverge after passing, unevaluated, the horizon of a shorter copy.
        reach = (copy.history.last_epoch,) if ours.trained and theirs.trained else copy.reach
        return (
            *reach,
            copy.trained,
            copy.refines(theirs if copy is ours else ours),
            len(copy.history.names),
            0 if copy.trained else copy.history.value_count,
            len(run["checkpoints"]),
            sum(KEPT.index(run["checkpoints"][epoch]["kept"]) for epoch in disputed),
            not run["horizon_inferred"],
            run["protocol"]["horizon"],
            run["status"] in (Status.STOPPED, Status.DIVERGED),
            run["status"] == Status.COMPLETE,
            bool(run["settings"]),
        )

    return (theirs, ours) if rank(theirs) > rank(ours) else (ours, theirs)


def _most_kept(entry: Document, other: Document) -> Document:
    """A checkpoint, with whatever the other copy holds under the same hash."""
    same_table = entry["tokens_sha256"] == other["tokens_sha256"]
    usable = entry["sha256"] == other["sha256"] or (same_table and other["kept"] == "tokens")
    return {**entry, "kept": max(entry["kept"], other["kept"], key=KEPT.index)} if usable else entry
