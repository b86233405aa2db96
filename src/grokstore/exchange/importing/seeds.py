"""Each run's five labels: what the user gave, else what its log states, else a default or a free seed."""

from collections import defaultdict
from collections.abc import Sequence
from itertools import chain, count

from grokstore.exchange.importing.labelling import NAMELESS, Candidate, Stated
from grokstore.exchange.importing.stored_group import StoredGroup, file_hash
from grokstore.exchange.logs import Log, LogError
from grokstore.exchange.precision import in_float32
from grokstore.runs import Run
from grokstore.store.copies import prefix_difference
from grokstore.store.names import checked_labels
from grokstore.study import Labels
from grokstore.text import counted, unknown


def assign_labels(
    candidates: Sequence[Candidate],
    group: StoredGroup,
    seeds: Sequence[int],
    partition: int | None,
    depth: int | None,
) -> list[tuple[Labels, str]]:
    """Each run's labels, and where its seed comes from."""
    places = [_place(candidate, group, partition, depth) for candidate in candidates]
    chosen = _given_seeds(seeds, len(candidates)) if seeds else _found_seeds(candidates, places, group)
    labels = [checked_labels(place._replace(seed=s.value)) for place, s in zip(places, chosen, strict=True)]
    _require_distinct(candidates, labels)
    _require_a_name(candidates, labels, group)
    return [(own, seed.origin) for own, seed in zip(labels, chosen, strict=True)]


def _place(candidate: Candidate, group: StoredGroup, partition: int | None, depth: int | None) -> Labels:
    """A run's labels, but for its seed."""
    planned = group.planned
    if planned and candidate.config not in planned.configs:
        problem = unknown("config", candidate.config, planned.configs)
        raise LogError(f"In group {group.name!r}, {problem}; or name a new group.")
    usual = {"partition": 42, "depth": 1}
    if planned:
        usual = {"partition": planned.partitions[0], "depth": planned.depths[0]}
    usual |= {name: stated.value for name, stated in candidate.labels.items()}
    if partition is None:
        partition = usual["partition"]
    if depth is None:
        depth = usual["depth"]
    return Labels(group.name, candidate.config, 0, partition, depth)


def _given_seeds(seeds: Sequence[int], runs: int) -> list[Stated]:
    if len(seeds) == runs:
        return [Stated(seed, "from --seed") for seed in seeds]
    if len(seeds) == 1:
        return [Stated(seeds[0] + i, "counted up from --seed") for i in range(runs)]
    raise LogError(
        f"There are {len(seeds)} seeds for {counted(runs, 'run')}. Give one for each, in their order."
    )


def _found_seeds(
    candidates: Sequence[Candidate], places: Sequence[Labels], group: StoredGroup
) -> list[Stated]:
    """The seed that a log states; else that of its earlier import, which may be shorter; else a free one."""
    taken: dict[Labels, set[int]] = defaultdict(set)
    for candidate, place in zip(candidates, places, strict=True):
        if candidate.doubt:
            raise LogError(
                f"{candidate.log.path}: {candidate.doubt}. Give --seed, or say which with --pattern."
            )
        if "seed" in candidate.labels:
            taken[place].add(candidate.labels["seed"].value)
    unclaimed: dict[Labels, list[Run]] = defaultdict(list)
    for labels in group.runs:
        place = labels._replace(seed=0)
        if labels.seed not in taken[place] and labels in group.imported:
            unclaimed[place].append(group.imported[labels])
        taken[place].add(labels.seed)

    def choose(log: Log, place: Labels) -> Stated:
        if (earlier := _earlier_import(log, unclaimed[place])) is not None:
            unclaimed[place].remove(earlier)
            return Stated(earlier.labels.seed, "as when it was last imported")
        planned = group.planned.seeds if group.planned else ()
        seed = next(seed for seed in chain(planned, count()) if seed not in taken[place])
        taken[place].add(seed)
        return Stated(seed, "not given: the first free one")

    return [
        candidate.labels.get("seed") or choose(candidate.log, place)
        for candidate, place in zip(candidates, places, strict=True)
    ]


def _earlier_import(log: Log, runs: Sequence[Run]) -> Run | None:
    """The run with the log's history so far, or else one that was read from the same bytes in another way."""
    history = in_float32(log.history)
    alike = (run for run in runs if not prefix_difference(in_float32(run.history), history))
    same_file = (run for run in runs if file_hash(run) == log.sha256)
    return next(chain(alike, same_file), None)


def _require_distinct(candidates: Sequence[Candidate], labels: Sequence[Labels]) -> None:
    first: dict[Labels, Candidate] = {}
    for candidate, own in zip(candidates, labels, strict=True):
        if first.setdefault(own, candidate) is not candidate:
            raise LogError(
                f"{first[own].log.path} and {candidate.log.path} would both be seed {own.seed} of "
                f"{own.config!r}. Give a --seed for each run, or tell their configs apart with --pattern or "
                "without --config."
            )


def _require_a_name(candidates: Sequence[Candidate], labels: Sequence[Labels], group: StoredGroup) -> None:
    """Refuse a log without a config name if the group has other such runs, which may be unrelated."""
    nameless = {
        own: candidate for own, candidate in zip(labels, candidates, strict=True) if candidate.is_nameless
    }
    stored = {own for own in group.runs if own.config == NAMELESS}
    if nameless and stored and stored.isdisjoint(nameless):
        raise LogError(
            f"Nothing names the config of {next(iter(nameless.values())).log.path}, and the group has such "
            f"runs already. Pass --config {NAMELESS} if it is another seed of theirs, or --config NAME."
        )
