"""Merging stores. Of two copies of a run one is kept whole; they are never spliced."""

from collections import Counter, defaultdict
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import product
from pathlib import Path
from typing import Literal

from grokstore.errors import StoreError
from grokstore.store import attempts, measures
from grokstore.store.copies import Copy, combined, conflict
from grokstore.store.merge_attempts import has_other_weights, merge_attempts, settle_restarts
from grokstore.store.merge_branches import refuse_mixed_beginnings
from grokstore.store.merge_code import refuse_mixed_code
from grokstore.store.merge_replaced import settle_replaced_values
from grokstore.store.schema.documents import labels_of, name_key, trace_key
from grokstore.store.schema.record_table import Document
from grokstore.store.schema.session import Session, reading
from grokstore.store.schema.settings import config_difference, protocol_difference, refines
from grokstore.study import Group, Protocol
from grokstore.text import listing

Keep = Literal["ours", "theirs"]
Copies = Mapping[str, Copy]  # by run_id
Protocols = dict[Protocol, set[str]]  # with the run_ids that follow each
Clashes = Mapping[tuple[str, str], str]
"""From ("config" or "group", its label) to how the two stores differ on what that label stands for."""

SHOWN = 10  # the most conflicts that an error lists


@dataclass(frozen=True)
class Merged:
    """What became of the other stores' runs."""

    added: int = 0
    updated: int = 0  # made longer, or given weights that they lacked
    unchanged: int = 0
    kept_ours: int = 0  # conflicts
    took_theirs: int = 0


def merge(ours: Session, others: Sequence[Path], keep: Keep | None, harmless_edit: bool) -> Merged:
    if keep not in (None, "ours", "theirs"):
        raise StoreError(f'keep may be "ours" or "theirs", not {keep!r}.')
    counts: Counter[str] = Counter()
    with ours.changing():
        for path in others:
            with reading(path) as theirs:
                here = _copies(ours)
                there = _copies(theirs)
                clashes = _clashes(ours, theirs, here, there)
                undisputed = {run_id: copy for run_id, copy in there.items() if not _under(copy, clashes)}
                settled = settle_restarts(ours, theirs, here, undisputed)
                unsettled = {run_id: copy for run_id, copy in undisputed.items() if run_id not in settled}
                settled |= settle_replaced_values(ours, theirs, here, unsettled)
                counts.update(settled.values())
                others_there = {run_id: copy for run_id, copy in there.items() if run_id not in settled}
                counts.update(_merge_runs(ours, theirs, here, others_there, clashes, keep))
                merge_attempts(ours, theirs)
                merged = ours.runs.documents()
                refuse_mixed_beginnings(_documents(here), _documents(there), merged)
                if not harmless_edit:
                    refuse_mixed_code(_documents(here), _documents(there), merged)
                measures.merge(ours, theirs, keep)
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


def _documents(copies: Copies) -> list[Document]:
    return [copy.document for copy in copies.values()]


def _clashes(ours: Session, theirs: Session, here: Copies, there: Copies) -> Clashes:
    found = {}
    for config in theirs.configs.documents():
        if known := ours.configs.get(name_key(config["config"])):
            found["config", config["config"]] = config_difference(known, config)
    our_groups = _protocols(here)
    for group, protocols in _protocols(there).items():
        found["group", group] = _group_difference(our_groups.get(group, {}), protocols)
    return {label: differs for label, differs in found.items() if differs}


def _protocols(copies: Copies) -> dict[str, Protocols]:
    """For each group, the protocols of its trained runs."""
    groups: dict[str, Protocols] = defaultdict(lambda: defaultdict(set))
    for run_id, copy in copies.items():
        if copy.trained:
            groups[copy.document["group"]][Protocol.of(copy.document["protocol"])].add(run_id)
    return groups


def _group_difference(ours: Protocols, theirs: Protocols) -> str:
    """How a group's protocols differ, unless it is only that the group is being trained again."""
    for our_protocol, their_protocol in product(ours.keys() - theirs.keys(), theirs.keys() - ours.keys()):
        differs = protocol_difference(our_protocol.settings(), their_protocol.settings())
        ours_gives_way = _gives_way(our_protocol, ours[our_protocol], their_protocol, theirs)
        theirs_gives_way = _gives_way(their_protocol, theirs[their_protocol], our_protocol, ours)
        if differs and not (ours_gives_way or theirs_gives_way):
            return differs
    return ""


def _gives_way(old: Protocol, old_runs: set[str], new: Protocol, new_side: Protocols) -> bool:
    """Whether `new` only records more than `old`, in a store that has all the old runs' labels too."""
    return refines(new.settings(), old.settings()) and old_runs <= set().union(*new_side.values())


def _under(copy: Copy, labels: Collection[tuple[str, str]]) -> bool:
    """Whether a run has one of these labels. A history from elsewhere follows no group's protocol."""
    run = copy.document
    return ("config", run["config"]) in labels or (copy.trained and ("group", run["group"]) in labels)


def _conflict_line(ours: Copy, theirs: Copy, problem: str) -> str:
    """The conflict, and where each copy ends, so that nobody keeps the unfinished one unawares."""
    labels = labels_of(ours.document)
    ends = f"{ours.end} against {theirs.end}"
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
        lines += [_conflict_line(here[run_id], there[run_id], why) for run_id, why in conflicts.items()]
        listed = listing(lines, "\n  ", SHOWN)
        raise StoreError(
            f"Conflict between {ours.path} (ours) and {theirs.path} (theirs):\n  {listed}\n"
            "Values are ours against theirs. Nothing was merged. Choose: --keep ours or --keep theirs."
        )
    if keep == "theirs":
        _take_their_labels(ours, theirs, [here[run_id] for run_id in here.keys() - there.keys()], clashes)

    outcomes = []
    for run_id, copy in there.items():
        disputed = run_id in conflicts or _under(copy, clashes)
        if disputed and keep == "ours":
            outcome = "kept_ours"
        elif disputed and run_id in here:
            outcome = "took_theirs"
        elif run_id in here:
            copy = combined(here[run_id], copy)
            outcome = "unchanged" if copy.document == here[run_id].document else "updated"
            if not here[run_id].trained and has_other_weights(here[run_id], copy):
                attempts.abandon(ours, run_id)  # nothing could make those weights again
        else:
            outcome = "added"
        if outcome not in ("kept_ours", "unchanged"):
            ours.put_run(copy.document, copy.history, theirs.pool.read)
        outcomes.append(outcome)
    return outcomes


def _take_their_labels(ours: Session, theirs: Session, staying: Sequence[Copy], clashes: Clashes) -> None:
    """Give each disputed label the other store's meaning. Refused if a run of ours would stay under it."""
    for (kind, label), differs in clashes.items():
        if left := sum(_under(copy, [(kind, label)]) for copy in staying):
            raise StoreError(
                f"The {kind} {label!r} differs between {ours.path} and {theirs.path}: {differs}. "
                f"Taking theirs would leave {left:,} of our runs under the same label. "
                f"Nothing was merged. Drop that {kind}'s runs first, or use --keep ours."
            )
    for config in theirs.configs.documents():
        if ("config", config["config"]) in clashes:
            ours.configs.put(name_key(config["config"]), config)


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
