"""Doubts that only a comparison of several logs can raise."""

from collections.abc import Mapping, Sequence

from grokstore.exchange.importing.labelling import Candidate
from grokstore.exchange.importing.stored_group import StoredGroup, file_hash
from grokstore.exchange.logs import Log, LogError
from grokstore.store.schema.hashes import history_hash
from grokstore.study import Labels


def require_one_scale(logs: Sequence[Log]) -> None:
    """Refuse a log whose only accuracy reads as a fraction, if another log is in percent.

    At p near 100, chance is about 1 percent: a run that never learned can pass for one that grokked.
    """
    percent = next((log for log in logs if log.scales.get("test_acc") == "percent"), None)
    for log in logs:
        if percent and log.scales == {"test_acc": "fraction"}:
            raise LogError(
                f"{percent.path} is in percent, but no accuracy of a run in {log.path} exceeds 1. "
                "Pass --scale percent if both are, or import them separately."
            )


def check_copies(candidates: Mapping[Labels, Candidate], group: StoredGroup, *, allowed: bool) -> None:
    """Refuse a copy of another log, since it would count as a second run.

    Copies that are `allowed`, already stored or listed side by side in one file get a note instead.
    """
    stored = {history_hash(run.history): labels for labels, run in group.imported.items()}
    same_file = {file_hash(run): labels for labels, run in group.imported.items() if labels not in candidates}
    first: dict[str, Log] = {}
    for labels, candidate in candidates.items():
        log = candidate.log
        digest = history_hash(log.history)
        twin = first.setdefault(digest, log)
        if twin is not log:
            original = f"a run in {twin.path}"
        elif labels not in group.runs and (earlier := stored.get(digest) or same_file.get(log.sha256)):
            original = f"the stored run {earlier}"
        else:
            continue
        in_one_file = twin is not log and twin.path == log.path
        if not (allowed or in_one_file or labels in group.runs):
            raise LogError(
                f"{log.path} has exactly the values of {original}, and would count as a second run. "
                "Leave it out, or pass --allow-copies if they are two runs."
            )
        candidate.notes.append(f"it has exactly the values of {original}, and counts as a second run")
