"""Whether two copies of a run agree, and the one copy that then stands for both."""

from dataclasses import dataclass

import numpy as np

from grokstore.runs import History, Origin
from grokstore.store.schema.documents import KEPT, origin_of, protocol_difference
from grokstore.store.schema.record_table import Document
from grokstore.study import Status


@dataclass(frozen=True, eq=False)
class Copy:
    document: Document
    history: History

    @property
    def trained(self) -> bool:
        return origin_of(self.document) == Origin.TRAINED

    @property
    def reach(self) -> tuple[int, int]:
        """Of two copies that agree, the one with the greater reach has everything that the other has."""
        return int(self.history.epochs[_evaluations(self.history) - 1]), self.history.last_epoch

    @property
    def end(self) -> str:
        return f"{self.document['status']} at epoch {self.history.last_epoch:,}"


def conflict(ours: Copy, theirs: Copy) -> str:
    """Why neither copy is a prefix of the other, as ours against theirs; or ""."""
    for one, other in ((ours, theirs), (theirs, ours)):
        ahead = other.history.last_epoch - one.history.last_epoch
        # Of a run from elsewhere, divergence is only how its history ends so far.
        diverged = one.trained and one.document["status"] == Status.DIVERGED
        if diverged and ahead >= 0 and one.end != other.end:
            return f"{ours.end} against {theirs.end}"
        if one.trained and not other.trained and ahead > 0:
            return "one was trained by grokstore, and a history from elsewhere cannot continue it"
        if (lost := set(one.history.names) - set(other.history.names)) and other is _ranked(ours, theirs)[0]:
            return f"the copy that would be kept lacks {min(lost)}"
    if ours.trained and theirs.trained:
        problem = _trained_difference(ours, theirs)
    else:
        problem = prefix_difference(ours.history, theirs.history)
    return problem or _weights_difference(ours, theirs)


def combined(ours: Copy, theirs: Copy) -> Copy:
    """Of two copies without a conflict, the further along, with the most that either has of its weights."""
    best, other = _ranked(ours, theirs)
    checkpoints = {
        epoch: _most_kept(entry, other.document["checkpoints"].get(epoch, entry))
        for epoch, entry in best.document["checkpoints"].items()
    }
    return Copy({**best.document, "checkpoints": checkpoints}, best.history)


def prefix_difference(ours: History, theirs: History) -> str:
    """The first evaluation in which two histories differ, or "" if one is exactly a prefix of the other."""
    if ours.names != theirs.names:  # what only one of them has is no disagreement
        both = set(ours.names) & set(theirs.names)
        ours, theirs = (_measured(each.having(both)) for each in (ours, theirs))
    shared = min(_evaluations(ours), _evaluations(theirs))
    a, b = ours.values[:shared], theirs.values[:shared]
    moved = ours.epochs[:shared] != theirs.epochs[:shared]
    changed = (a != b) & ~(np.isnan(a) & np.isnan(b))
    if shared:  # the shorter one's last row may be half logged
        ours_is_shorter = (len(ours.epochs), ours.value_count) < (len(theirs.epochs), theirs.value_count)
        changed[-1] &= ~np.isnan((a if ours_is_shorter else b)[-1])
    differs = moved | changed.any(axis=1)
    if not differs.any():
        return ""
    row = int(differs.argmax())
    if moved[row]:
        return f"the epoch of evaluation {row + 1} ({ours.epochs[row]} against {theirs.epochs[row]})"
    column = int(changed[row].argmax())
    return f"{ours.names[column]} at epoch {ours.epochs[row]} ({a[row, column]} against {b[row, column]})"


def _measured(history: History) -> History:
    return history.rows(np.flatnonzero(~np.isnan(history.values).all(axis=1)))


def _evaluations(history: History) -> int:
    """A last row without values only marks where a run ended."""
    return len(history.epochs) - int(np.isnan(history.values[-1:]).all(axis=1).sum())


def _trained_difference(ours: Copy, theirs: Copy) -> str:
    """The end of the shorter copy may be an evaluation, or hold a metric, that the longer passed by."""
    if differs := protocol_difference(ours.document["protocol"], theirs.document["protocol"]):
        return differs
    epoch = ours.history.first_difference(theirs.history)
    if epoch is None:
        return ""
    names = ours.history.names
    a, b = (
        copy.history.having(names).values[copy.history.epochs.searchsorted(epoch)] for copy in (ours, theirs)
    )
    column = int(((a != b) & ~np.isnan(a) & ~np.isnan(b)).argmax())
    return f"{names[column]} at epoch {epoch} ({a[column]} against {b[column]})"


def _weights_difference(ours: Copy, theirs: Copy) -> str:
    """Where the histories agree, other hashes matter only if full weights would be lost over them."""
    _, other = _ranked(ours, theirs)
    for epoch in _disputed(ours, theirs):
        if other.document["checkpoints"][epoch]["kept"] == "all":
            a, b = (copy.document["checkpoints"][epoch]["sha256"] for copy in (ours, theirs))
            return f"weights at epoch {epoch} (SHA-256 {a[:12]} against {b[:12]})"
    return ""


def _disputed(ours: Copy, theirs: Copy) -> list[str]:
    """The checkpoints that both copies list, under different hashes."""
    a, b = ours.document["checkpoints"], theirs.document["checkpoints"]
    return [
        epoch for epoch in sorted(a.keys() & b.keys(), key=int) if a[epoch]["sha256"] != b[epoch]["sha256"]
    ]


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
