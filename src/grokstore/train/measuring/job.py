"""Which checkpoints a metric still has to be measured on, and storing its values as they come."""

import math
import time
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, cast

from grokstore.errors import GrokstoreError
from grokstore.runs import History, Origin, Run
from grokstore.store import measures
from grokstore.store.measures import Measure
from grokstore.store.schema.session import reading
from grokstore.store.store import Store
from grokstore.store.stored_arrays import StoredCheckpoints
from grokstore.text import counted, listing, printable
from grokstore.train.measuring.checkpoints import Measurer
from grokstore.train.measuring.metric import MetricFunction, Values
from grokstore.train.measuring.progress import progress

COMMIT_SECONDS = 10.0


@dataclass(frozen=True, repr=False)
class Measured:
    """What `measure` did. Printing it says so in words."""

    variables: tuple[str, ...]
    """The metric's names in the cube."""
    checkpoints: int
    """How many were measured by this call."""
    already: int
    """How many had been measured before."""
    left_out: dict[str, str]
    """Why each selected run that has no values was left out, by `run_id`."""

    def __repr__(self) -> str:
        before = f", and {self.already:,} had been before" if self.already else ""
        lines = [
            f"Measured {counted(self.checkpoints, 'checkpoint')}{before}.",
            f"The cube has {listing(self.variables)}.",
            *_reasons(self.left_out),
        ]
        return "\n".join(map(printable, lines))


@dataclass
class Measuring:
    """One call of `measure`."""

    store: Store
    metric: MetricFunction
    measurer: Measurer
    provenance: dict[str, Any]
    forget: bool  # the metric's stored values, with the first commit of new ones
    unsaved: list[Measure] = field(default_factory=list)

    def __post_init__(self) -> None:
        with reading(self.store.path) as session:
            stored = measures.read(session)
        own = [found for found in stored if found.metric == self.metric.name]
        self._earlier = {} if self.forget else {found.labels: found for found in own}
        self._variables = {name for found in self._earlier.values() for name in found.columns}
        others = [found for found in stored if found.metric != self.metric.name]
        self._taken = {name: found.metric for found in others for name in found.columns}

    def run(self, run_ids: Sequence[str], quiet: bool) -> Measured:
        left_out = {}
        due: list[tuple[Run, int]] = []
        already = 0
        for run in self._runs(run_ids):
            if reason := self._reason_to_leave_out(run):
                left_out[run.labels.run_id] = reason
                continue
            epochs = [epoch for epoch in run.checkpoints if not self._is_measured(run, epoch)]
            due += [(run, epoch) for epoch in epochs]
            already += len(run.checkpoints) - len(epochs)
        if not due and not already:
            raise GrokstoreError(" ".join(["There is no checkpoint to measure.", *_reasons(left_out)]))
        self._require_unchanged()
        self._measure(due, quiet)
        return Measured(tuple(sorted(self._variables)), len(due), already, left_out)

    def _runs(self, run_ids: Sequence[str]) -> list[Run]:
        with reading(self.store.path):
            return [self.store.records.get_run(run_id) for run_id in run_ids]

    def _reason_to_leave_out(self, run: Run) -> str | None:
        if self.metric.name in run.protocol.get("metrics", ()):
            return "that recorded this metric in training"
        if not run.checkpoints:
            return "without stored weights, such as imported ones or those of a slim store"
        if self.metric.needs_model and run.origin != Origin.TRAINED:
            return "that grokstore did not train, for which the metric must be a function of `weights`"
        return None

    def _is_measured(self, run: Run, epoch: int) -> bool:
        earlier = self._earlier.get(run.labels)
        return earlier is not None and earlier.weights.get(epoch) == _weights_hash(run, epoch)

    def _require_unchanged(self) -> None:
        """Compare the code's hash and, since that misses arrays and other modules, one stored value."""
        changed = any(found.code_sha256 != self.metric.code_sha256 for found in self._earlier.values())
        if changed or not self._repeats_a_stored_value():
            raise GrokstoreError(
                f"The store has {self.metric.name} from other code, or the metric no longer gives the same "
                "values. Measure it under another name, or pass --replace (replace=True) to forget the old."
            )

    def _repeats_a_stored_value(self) -> bool:
        records = self.store.records
        for run in map(records.get_run, records.index(labels.run_id for labels in self._earlier)):
            epochs = [epoch for epoch in run.checkpoints if self._is_measured(run, epoch)]
            if epochs and not self._reason_to_leave_out(run) and self.measurer.can_load(run):
                stored = self._earlier[run.labels].values
                row = stored.epochs.searchsorted(epochs[-1])
                now = self.measurer(run, epochs[-1])
                names = {*now, *stored.further_names}
                return all(_close(now.get(name, math.nan), stored[name][row]) for name in names)
        return True

    def _measure(self, due: Sequence[tuple[Run, int]], quiet: bool) -> None:
        committed_at = time.monotonic()
        try:
            with progress(self.metric.name, len(due), quiet) as advance:
                for run, epoch in due:
                    self._keep(run, epoch, self.measurer(run, epoch))
                    if time.monotonic() - committed_at >= COMMIT_SECONDS:
                        self._commit()
                        committed_at = time.monotonic()
                    advance(run.labels)
        finally:
            self._commit()

    def _keep(self, run: Run, epoch: int, values: Values) -> None:
        for name in values:
            if name in run.history.names or name in self._taken:
                owner = f"The metric {self._taken[name]}" if name in self._taken else run.labels
                raise GrokstoreError(f"{owner} already has {name!r}. Give this value another name.")
        self._variables.update(values)
        weights = {epoch: _weights_hash(run, epoch)}
        history = History.of({epoch: values})
        new = Measure(
            run.labels, self.metric.name, self.metric.code_sha256, self.provenance, weights, history
        )
        if self.unsaved and self.unsaved[-1].labels == run.labels:
            self.unsaved[-1] = self.unsaved[-1].updated(new)
        else:
            self.unsaved.append(new)

    def _commit(self) -> None:
        if not self.unsaved:
            return
        with self.store.records.writing() as session:
            if self.forget:
                measures.forget(session, self.metric.name)
            for new in self.unsaved:
                measures.add(session, new)
        self.forget = False
        self.unsaved = []


def _close(now: float, stored: float) -> bool:
    """Whether two values agree, but for the rounding of another machine."""
    return math.isclose(now, stored, rel_tol=1e-3, abs_tol=1e-9) or (math.isnan(now) and math.isnan(stored))


def _weights_hash(run: Run, epoch: int) -> str:
    return cast(StoredCheckpoints, run.checkpoints).hashes[epoch]


def _reasons(left_out: dict[str, str]) -> list[str]:
    counts = Counter(left_out.values())
    return [f"Left out {counted(count, 'run')} {reason}." for reason, count in counts.items()]
