"""Where each run in flight has got, in a small file beside its claim.

Whoever trains or logs a run rewrites that file every few seconds. Reading it needs no lock on the store.
"""

import json
import math
import time
from contextlib import suppress
from dataclasses import asdict, dataclass
from pathlib import Path

import numpy as np
from safetensors import SafetensorError, safe_open

from grokstore.files import replacing
from grokstore.runs import METRICS, History
from grokstore.store.disk.claims import HEARTBEAT_SUFFIX, is_claimed
from grokstore.store.disk.transaction import snapshots, work_files
from grokstore.study import Labels

INTERVAL = 2.0  # the least seconds between two heartbeats of a run
CURVE_POINTS = 64


@dataclass(frozen=True)
class Heartbeat:
    labels: Labels
    epoch: int
    horizon: int | None  # the epoch at which this job will end at the latest
    may_stop_early: bool
    train_acc: float | None  # the latest
    test_acc: float | None
    curve: list[tuple[int, float]]  # some of the test accuracies so far, with their epochs
    seconds_left: float | None  # to the horizon, at the job's speed so far
    advanced_at: float  # when the epoch last changed, in seconds since 1970


class Reporter:
    """Writes one run's heartbeats. A failure to write is passed over: it must not stop training."""

    def __init__(self, claim: Path, labels: Labels, horizon: int | None, *, may_stop_early: bool = False):
        self._path = claim.with_suffix(HEARTBEAT_SUFFIX)
        self._labels = labels
        self._horizon = horizon
        self._may_stop_early = may_stop_early
        self._written_at = -math.inf
        self._epoch: int | None = None
        self._advanced_at = time.time()
        self._timed_from: tuple[int, float] | None = None  # an epoch, and when it was reached
        self._curve: list[tuple[int, float]] = []
        self._train_acc: float | None = None

    def report(self, epoch: int, recent: History) -> None:
        """Write a heartbeat if one is due. `recent` is the run's history, or any last part of it."""
        if time.monotonic() - self._written_at < INTERVAL:
            return
        self._written_at = time.monotonic()
        self._note_epoch(epoch)
        self._note_accuracies(recent)
        heartbeat = Heartbeat(
            self._labels,
            epoch,
            self._horizon,
            self._may_stop_early,
            self._train_acc,
            self._curve[-1][1] if self._curve else None,
            self._curve,
            self._seconds_left(epoch),
            self._advanced_at,
        )
        with suppress(OSError), replacing(self._path, durable=False) as file:
            file.write(json.dumps(asdict(heartbeat)).encode())

    def _note_epoch(self, epoch: int) -> None:
        """Record the epoch. Speed is timed from its first change, to leave out loading and compiling."""
        if self._epoch is not None and epoch != self._epoch:
            self._advanced_at = time.time()
            if self._timed_from is None or epoch < self._epoch:
                self._timed_from = epoch, self._advanced_at
        self._epoch = epoch

    def _seconds_left(self, epoch: int) -> float | None:
        if self._horizon is None or self._timed_from is None or epoch <= self._timed_from[0]:
            return None
        first_epoch, started = self._timed_from
        return max(self._horizon - epoch, 0) * (self._advanced_at - started) / (epoch - first_epoch)

    def _note_accuracies(self, recent: History) -> None:
        train = recent["train_acc"][np.isfinite(recent["train_acc"])]
        if len(train):
            self._train_acc = float(train[-1])
        tested = recent.rows(np.isfinite(recent["test_acc"]))
        start = recent.epochs[0] if len(recent.epochs) else 0
        points = [point for point in self._curve if point[0] < start]
        points += zip(tested.epochs.tolist(), tested["test_acc"].tolist(), strict=True)
        stretch = recent.last_epoch // CURVE_POINTS + 1
        self._curve = list({point[0] // stretch: point for point in points}.values())  # the last of each


def trained_so_far(store: Path) -> dict[Labels, History]:
    """The standard metrics of the runs that the trainer has snapshots of. They may be ahead of the store."""
    found = {}
    for path in snapshots(store).values():
        with suppress(OSError, SafetensorError), safe_open(path, "numpy") as file:  # it has just been stored
            values = file.get_tensor("history/values")[:, : len(METRICS)]
            history = History(file.get_tensor("history/epochs"), values)
            for cell in json.loads(file.metadata()["header"])["cells"]:
                found[Labels(*cell["labels"])] = history
    return found


def runs_in_flight(store: Path) -> list[Heartbeat]:
    """The heartbeats of the runs in flight, by their labels. One that a killed job left is skipped."""
    found = []
    for path in work_files(store, HEARTBEAT_SUFFIX):
        with suppress(OSError, ValueError, TypeError, KeyError):  # the run has just ended, or the file is cut
            fields = json.loads(path.read_bytes())
            if is_claimed(path.parent, path.stem):
                found.append(Heartbeat(**fields | {"labels": Labels(*fields["labels"])}))
    return sorted(found, key=lambda heartbeat: heartbeat.labels)
