"""Refusing a merge after which a seed's arms would not share their beginning."""

from collections import defaultdict
from collections.abc import Iterable
from typing import NamedTuple

from grokstore.errors import StoreError
from grokstore.store.schema.documents import labels_of
from grokstore.store.schema.hashes import BRANCH_HASHES
from grokstore.store.schema.record_table import Document
from grokstore.study import Config, Labels, Trajectory


class Beginning(NamedTuple):
    """What the arms of a group that leave one parent at one epoch have in common."""

    group: str
    parent_id: str
    epoch: int


Beginnings = dict[Beginning, dict[str, Labels]]
"""For each beginning, the hashes of the weights that it ends in, with an arm that has each."""


def refuse_mixed_beginnings(ours: list[Document], theirs: list[Document], merged: list[Document]) -> None:
    """Raise if the merged runs have two versions of a beginning, and neither store had both."""
    sides = [_beginnings(ours), _beginnings(theirs)]
    for beginning, arms in _beginnings(merged).items():
        if not any(arms.keys() <= side[beginning].keys() for side in sides):
            one, other, *_ = arms.values()
            raise StoreError(
                f"{one} and {other} branch at epoch {beginning.epoch:,} from different weights, as when they "
                "are trained on different machines or engines. Nothing was merged. Drop this seed's arms "
                "from one store, and train them into the other."
            )


def _beginnings(runs: Iterable[Document]) -> Beginnings:
    found: Beginnings = defaultdict(dict)
    for run in runs:
        hashes = run["provenance"].get(BRANCH_HASHES) if run["settings"] else None
        if not hashes:
            continue
        labels = labels_of(run)
        trajectory = Trajectory(Config(**run["settings"]), labels.seed, labels.partition, labels.depth)
        for epoch, weights in hashes.items():
            parent = trajectory.at(int(epoch))
            found[Beginning(labels.group, parent.id, int(epoch))][weights] = labels
    return found
