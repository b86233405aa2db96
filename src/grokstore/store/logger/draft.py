"""A logged run in memory: the end of its history, and the hashes of all that came before."""

import math
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, Self

import numpy as np

from grokstore.runs import Arrays, History, LossEnd, Origin, divergence, is_main_loss
from grokstore.store.add_history import outside_run, outside_trajectory_id
from grokstore.store.schema import blocks, documents
from grokstore.store.schema.hashes import arrays_hash
from grokstore.store.schema.record_table import Document
from grokstore.study import Labels, Status

Row = dict[str, float]
Read = Callable[[str], Arrays]
"""Gives the stored arrays that have this hash."""


class Replaced(NamedTuple):
    """A value that gave way to a later one of the same metric at the same epoch."""

    epoch: int
    metric: str
    value: float


def read_replaced(arrays: Arrays) -> list[Replaced]:
    columns = arrays["epochs"].tolist(), blocks.array_text(arrays["names"]), arrays["values"].tolist()
    return list(map(Replaced, *columns))


@dataclass(frozen=True, eq=False)
class Draft:
    """What the next commit will store. Its size does not follow the run's length."""

    labels: Labels
    horizon: int | None
    params: Mapping[str, Any]
    status: Status = Status.UNFINISHED
    blocks: tuple[str, ...] = ()
    rest: History = field(default_factory=lambda: History.of({}))  # the rows after the last block
    checkpoints: Mapping[str, Document] = field(default_factory=dict)
    replaced: tuple[str, ...] = ()  # the hashes of lists of `Replaced`
    losses: Mapping[str, LossEnd] = field(default_factory=dict)
    logged_until: int = 0  # the last epoch of a `log`, which a checkpoint may lie beyond
    restarts: tuple[list[int], ...] = ()  # each from one epoch to another
    unsaved: Mapping[str, Arrays] = field(default_factory=dict)  # what the store may lack, by hash

    @classmethod
    def of(cls, stored: Document, rest: History) -> Self:
        """A stored run, from its document and the rows that follow its blocks."""
        logged_until: int = stored["logged_until" if "logged_until" in stored else "last_epoch"]
        draft = cls(
            documents.labels_of(stored),
            None if stored["horizon_inferred"] else stored["protocol"]["horizon"],
            stored.get("params", {}),
            Status(stored["status"]),
            blocks=tuple(stored.get("blocks", ())),
            checkpoints=stored["checkpoints"],
            replaced=tuple(stored.get("replaced", ())),
            losses={name: LossEnd(*end) for name, end in stored.get("losses", {}).items()},
            logged_until=logged_until,
            restarts=tuple(stored["provenance"]["restarts"]),
        )
        return draft if documents.is_unstarted(stored) else draft._with_rest(rest)

    @property
    def is_empty(self) -> bool:
        return not len(self.rest.epochs)

    @property
    def last_epoch(self) -> int:
        return self.rest.last_epoch

    @property
    def last_row(self) -> Row:
        """The values that were measured at the last epoch."""
        values = [] if self.is_empty else self.rest.values[-1].tolist()
        return {name: v for name, v in zip(self.rest.names, values, strict=False) if not math.isnan(v)}

    @property
    def diverged_at(self) -> int | None:
        """The epoch at which the run has diverged, if it ends here."""
        return divergence(self.losses.values(), self.logged_until)

    def with_rows(self, calls: Iterable[tuple[int, Row]]) -> Self:
        """With the values of these calls, whose epochs do not go back."""
        rows = {} if self.is_empty else {self.last_epoch: self.last_row}
        replaced = []
        for epoch, values in calls:
            row = rows.setdefault(epoch, {})
            for name in row.keys() & values.keys():
                if row[name] != values[name] and not math.isnan(row[name]):
                    replaced.append(Replaced(epoch, name, row[name]))
            row.update(values)
        added = History.of(rows)
        losses = dict(self.losses)
        for name in filter(is_main_loss, added.names):
            for epoch, row in rows.items():
                if name in row:
                    losses[name] = losses.get(name, LossEnd()).after(epoch, row[name])
        rest = self.rest.rows(slice(-1)).updated(added)
        draft = replace(self, losses=losses, logged_until=rest.last_epoch)
        return draft._with_rest(rest)._with_replaced(sorted(replaced, key=_place))

    def with_checkpoint(self, epoch: int, entry: Document, weights: Arrays, measures: Row) -> Self:
        """With these weights and what was measured on them, which do not show that training went on."""
        draft = self.with_rows([(epoch, measures)])
        return replace(
            draft,
            logged_until=self.logged_until,
            checkpoints={**draft.checkpoints, str(epoch): entry},
            unsaved={**draft.unsaved, entry["sha256"]: weights},
        )

    def replaces_weights(self, stored: Document) -> bool:
        """Whether the stored run has other weights at the epoch of one of these checkpoints."""
        return any(
            self.checkpoints.get(epoch, entry)["sha256"] != entry["sha256"]
            for epoch, entry in stored["checkpoints"].items()
        )

    def before(self, epoch: int, read_stored: Read) -> Self:
        """Without all that was logged at this epoch or later."""

        def read(digest: str) -> Arrays:
            return self.unsaved.get(digest) or read_stored(digest)

        kept_blocks = list(self.blocks)
        rest = self.rest.rows(self.rest.epochs < epoch)
        while kept_blocks and not len(rest.epochs):
            block = blocks.unpacked(read(kept_blocks.pop())).having(rest.names)
            rest = block.rows(block.epochs < epoch)
        if not kept_blocks:
            rest = rest.having(name for name in rest.names if not np.isnan(rest[name]).all())

        kept_lists = list(self.replaced)
        last_list: list[Replaced] = []
        while kept_lists and not last_list:
            last_list = [value for value in read_replaced(read(kept_lists.pop())) if value.epoch < epoch]

        logged_until = min(self.logged_until, rest.last_epoch)
        return replace(
            self,
            blocks=tuple(kept_blocks),
            rest=rest,
            checkpoints={at: entry for at, entry in self.checkpoints.items() if int(at) < epoch},
            replaced=tuple(kept_lists),
            losses={name: _loss_until(end, logged_until, epoch) for name, end in self.losses.items()},
            logged_until=logged_until,
        )._with_replaced(last_list)

    def record(self) -> tuple[Document, History]:
        """The run's document, and the rows that go into its table."""
        rest = History.unstarted() if self.is_empty else self.rest
        provenance = {"origin": Origin.LOGGED, "restarts": self.restarts}
        diverged_at = self.diverged_at if self.status == Status.DIVERGED else None
        run = outside_run(
            self.labels, rest, self.horizon, self.status, self.params, provenance, diverged_at=diverged_at
        )
        document = documents.run_document(run, run.history, self.checkpoints)
        if self.blocks:
            digest = blocks.whole_hash(self.blocks, run.history)
            document["blocks"] = list(self.blocks)
            document["history_sha256"] = digest
            document["trajectory_id"] = outside_trajectory_id(digest, self.labels)
        if self.replaced:
            document["replaced"] = list(self.replaced)
        if self.losses:
            document["losses"] = {name: list(end) for name, end in self.losses.items()}
            if self.logged_until != self.last_epoch:
                document["logged_until"] = self.logged_until
        return document, run.history

    def _with_rest(self, rest: History) -> Self:
        """With these rows after the blocks. Those that fill further blocks are set aside as such."""
        full, rest = blocks.split(documents.plain_history(rest))
        new = {arrays_hash(block): block for block in full}
        return replace(self, blocks=(*self.blocks, *new), rest=rest, unsaved={**self.unsaved, **new})

    def _with_replaced(self, values: list[Replaced]) -> Self:
        if not values:
            return self
        arrays: Arrays = {
            "epochs": np.array([value.epoch for value in values], np.int64),
            "names": blocks.text_array([value.metric for value in values]),
            "values": np.array([value.value for value in values], np.float64),
        }
        digest = arrays_hash(arrays)
        return replace(self, replaced=(*self.replaced, digest), unsaved={**self.unsaved, digest: arrays})


def _place(value: Replaced) -> tuple[int, str]:
    return value.epoch, value.metric


def _loss_until(end: LossEnd, last_epoch: int, cut: int) -> LossEnd:
    """How a loss ends once all from the epoch `cut` on is gone, and the run ends at `last_epoch`."""
    if end.last < cut:
        return end
    still_broken = end.broken_from is not None and end.broken_from < cut
    return LossEnd(last_epoch, end.interval, end.broken_from if still_broken else None)
