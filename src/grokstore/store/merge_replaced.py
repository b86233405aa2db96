"""Merging copies of a logged run, of which the later has logged over the earlier one's last values."""

from collections.abc import Mapping
from dataclasses import replace

from grokstore.store.copies import Copy, conflict, with_weights_of
from grokstore.store.logger.draft import read_replaced
from grokstore.store.schema.session import Load, Session


def settle_replaced_values(
    ours: Session, theirs: Session, here: Mapping[str, Copy], there: Mapping[str, Copy]
) -> dict[str, str]:
    """Keep the later copy, which still has those values as replaced ones. Gives the outcomes."""
    outcomes = {}
    for run_id in here.keys() & there.keys():
        our_run = here[run_id]
        their_run = there[run_id]
        if _logged_over(their_run, our_run, theirs.pool.read):
            kept = with_weights_of(their_run, our_run)
        elif _logged_over(our_run, their_run, ours.pool.read):
            kept = with_weights_of(our_run, their_run)
        else:
            continue
        if kept.document == our_run.document:
            outcomes[run_id] = "unchanged"
        else:
            ours.put_run(kept.document, kept.history, theirs.pool.read)
            outcomes[run_id] = "updated"
    return outcomes


def _logged_over(later: Copy, earlier: Copy, read_later: Load) -> bool:
    """Whether `later` has replaced values since it was `earlier`, and otherwise only gone on."""
    known = earlier.document.get("replaced", [])
    lists = later.document.get("replaced", [])
    epoch = earlier.history.last_epoch
    if len(lists) <= len(known) or lists[: len(known)] != known or epoch not in later.history.epochs:
        return False
    if not earlier.weights.items() <= later.weights.items():
        return False
    replaced = {value for digest in lists[len(known) :] for value in read_replaced(read_later(digest))}
    row = later.history.epochs.searchsorted(epoch)
    values = earlier.history.values.copy()
    for column, name in enumerate(earlier.history.names):
        if (epoch, name, values[-1, column]) in replaced:
            values[-1, column] = later.history[name][row]
    updated = Copy(earlier.document, replace(earlier.history, values=values))
    return later.history.contains(updated.history) and not conflict(later, updated)
