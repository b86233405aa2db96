"""Runs as TensorBoard's event files, written once or kept current.

A run has one file, which is only added to, since a TensorBoard that is running reads on from where it was.
"""

import hashlib
import io
import json
import re
import sys
from collections import defaultdict
from collections.abc import Iterator, Mapping
from pathlib import Path
from time import sleep, time
from typing import Any

import numpy as np

from grokstore.errors import GrokstoreError, StoreError
from grokstore.exchange.event_files import EventFile, Hparams, Purge, tensorboard_module
from grokstore.exchange.exporting.selected import SelectedRun, read_selected
from grokstore.exchange.precision import in_float32
from grokstore.files import replacing
from grokstore.runs import History
from grokstore.store.in_flight import trained_so_far
from grokstore.study import Labels
from grokstore.text import counted, first_line, printable

POLL_SECONDS = 3.0
_LONGEST_NAME = 100  # bytes of a folder's name


def export_tensorboard(store: Path, selection: Mapping[str, Any], folder: Path, *, follow: bool) -> None:
    """Write the selected runs as event files. With `follow`, keep them current until Ctrl-C."""
    mirror = Mirror(store, selection, folder)
    if not follow:
        mirror.update()
        print(f"Wrote {counted(len(mirror.runs), 'run')} to {str(folder)!r}.", file=sys.stderr)
        return
    print(f"Keeping {str(folder)!r} current. Ctrl-C ends this.", file=sys.stderr)
    said = ""
    try:
        while True:
            try:
                mirror.update()
                news = f"{counted(len(mirror.runs), 'run')} so far."
            except StoreError as error:  # no run is selected yet, or a writer holds the store for long
                news = f"Waiting: {first_line(error)}"
            if news != said:
                print(printable(news), file=sys.stderr)
                said = news
            sleep(POLL_SECONDS)
    except KeyboardInterrupt:
        return


class Mirror:
    """A folder that shows a selection of a store."""

    def __init__(self, store: Path, selection: Mapping[str, Any], folder: Path) -> None:
        tensorboard_module("compat.proto.event_pb2")  # so that its absence is reported before any work
        self._store = store
        self._selection = selection
        self._folder = folder
        self._version: tuple[int, ...] = ()  # of the store, when it was last read
        self._files: dict[Labels, _RunFile] = {}
        self.runs: list[SelectedRun] = []

    def update(self) -> None:
        status = self._store.stat()
        if (version := (status.st_ino, status.st_mtime_ns, status.st_size)) != self._version:
            self.runs = read_selected(self._store, self._selection, self.runs)
            self._version = version
        in_training = trained_so_far(self._store)
        for run in self.runs:
            labels = run.labels
            if labels not in self._files:
                self._files[labels] = _RunFile(self._folder, labels)
            try:
                self._files[labels].show(run.continued(in_training.get(labels)))
            except OSError as error:
                raise GrokstoreError(f"Cannot write to {self._folder}: {error.strerror}.") from error


def _folder_name(label: str) -> str:
    """A label as a name that no other label has, and that stays inside its folder on any system."""
    name = re.sub(r"[^\w,=+.-]|^\.|\.$", lambda match: "%" + match[0].encode().hex("%").upper(), label)
    if len(name.encode()) <= _LONGEST_NAME:
        return name
    start = name.encode()[: _LONGEST_NAME - 20].decode(errors="ignore")
    return f"{start}~{hashlib.sha256(label.encode()).hexdigest()[:12]}"


def _hparams(run: SelectedRun) -> dict[str, Any]:
    """The labels and settings, as the numbers, text and bools that TensorBoard takes."""
    hparams: dict[str, Any] = {}
    for name, value in {**run.settings, **run.labels._asdict()}.items():
        if isinstance(value, list | tuple | dict):
            hparams[name] = json.dumps(value)
        elif value is not None:
            hparams[name] = float(value) if type(value) is int else value
    return hparams


class _RunFile:
    """One run's event file, and what it holds."""

    def __init__(self, folder: Path, labels: Labels) -> None:
        own = f"seed={labels.seed},partition={labels.partition},depth={labels.depth}"
        self._name = Path(_folder_name(labels.group), _folder_name(labels.config), own)
        self._path = folder / self._name / f"events.out.tfevents.grokstore.{labels.run_id}"
        self._shown: SelectedRun | None = None
        self._size = -1  # of the file, as this object left it

    def show(self, run: SelectedRun) -> None:
        is_as_left = self._path.exists() and self._path.stat().st_size == self._size
        if is_as_left and run is self._shown:
            return
        history = in_float32(run.history)
        hparams = _hparams(run)
        if is_as_left and self._shown:
            written = in_float32(self._shown.history)
            written_hparams = _hparams(self._shown)
        else:
            written, written_hparams = self._read()
        if hparams != written_hparams:
            self._path.parent.mkdir(parents=True, exist_ok=True)
            with replacing(self._path, durable=False) as file:
                file.write(_records(self._from_the_start(history, hparams, new_file=True)))
        else:
            later = _later_values(written, history)
            events = self._from_the_start(history, hparams) if later is None else _scalar_events(later)
            with self._path.open("ab") as file:
                file.write(_records(events))
        self._shown = run
        self._size = self._path.stat().st_size

    def _read(self) -> tuple[History, dict[str, Any]]:
        """What an earlier export wrote. A file that is absent or not whole has no hparams."""
        rows: dict[int, dict[str, float]] = defaultdict(dict)
        hparams = {}
        file = EventFile(self._path.read_bytes() if self._path.exists() else b"", skip_damaged=True)
        for entry in file.entries():
            if isinstance(entry, Hparams):
                hparams = entry.values
            elif isinstance(entry, Purge):
                rows.clear()
            else:
                rows[entry.step][entry.tag] = entry.value
        return in_float32(History.of(rows)), {} if file.notes else hparams

    def _from_the_start(
        self, history: History, hparams: dict[str, Any], new_file: bool = False
    ) -> Iterator[Any]:
        """Events that void all before them, and give the whole run."""
        protos = tensorboard_module("compat.proto.event_pb2")
        now = time()
        if new_file:
            yield protos.Event(wall_time=now, file_version="brain.Event:2")
        yield protos.Event(wall_time=now, session_log=protos.SessionLog(status=protos.SessionLog.START))
        summaries = tensorboard_module("plugins.hparams.summary_v2")
        yield protos.Event(wall_time=now, summary=summaries.hparams_pb(hparams, self._name.as_posix()))
        yield from _scalar_events(history)


def _later_values(written: History, history: History) -> History | None:
    """The values that come after each metric's written ones. None if those have changed."""
    later = history.values.copy()
    for name in written.names:
        was_measured = ~np.isnan(written[name])
        if not was_measured.any():
            continue
        so_far = ~np.isnan(history[name]) & (history.epochs <= written.epochs[was_measured][-1])
        same_epochs = np.array_equal(history.epochs[so_far], written.epochs[was_measured])
        if not (same_epochs and np.array_equal(history[name][so_far], written[name][was_measured])):
            return None
        later[so_far, history.names.index(name)] = np.nan
    return History(history.epochs, later, history.names)


def _scalar_events(history: History) -> Iterator[Any]:
    """An event for each evaluation. A store keeps no time of day, so each has that of the export."""
    protos = tensorboard_module("compat.proto.event_pb2")
    now = time()
    measured = ~np.isnan(history.values)
    for row in np.flatnonzero(measured.any(axis=1)):
        event = protos.Event(wall_time=now, step=int(history.epochs[row]))
        for column in np.flatnonzero(measured[row]):
            event.summary.value.add(tag=history.names[column], simple_value=history.values[row, column])
        yield event


def _records(events: Iterator[Any]) -> bytes:
    buffer = io.BytesIO()
    writer = tensorboard_module("summary.writer.record_writer").RecordWriter(buffer)
    for event in events:
        writer.write(event.SerializeToString())
    return buffer.getvalue()
