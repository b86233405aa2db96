"""Logs as TensorBoard's event files."""

import struct
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from grokstore.exchange.extras import library
from grokstore.exchange.logs import names
from grokstore.exchange.logs.numbers import array_cells
from grokstore.exchange.logs.readers import limits
from grokstore.exchange.logs.sheet import LogError, Reading, Sheet, all_shown

_HEADER = struct.Struct("<QI")  # a record's length, and the checksum of that
_FOOTER = struct.Struct("<I")  # the checksum of its data
_HPARAMS = "_hparams_/session_start_info"
_DEEPEST_CURVE = 4  # folders between a run and one of its curves


def is_events(path: Path) -> bool:
    return "tfevents" in path.name


def _tensorboard(module: str) -> Any:
    return library(f"tensorboard.{module}", "tensorboard")


class _Scalar(NamedTuple):
    tag: str
    step: int
    value: float


class _Purge(NamedTuple):
    """A writer's `purge_step`: what was logged from this step on is void."""

    step: int


class _Hparams(NamedTuple):
    values: dict[str, Any]


class _EventFile:
    """The entries of one file. TensorBoard's own loader takes a damaged record for the file's end."""

    def __init__(self, data: bytes, *, skip_damaged: bool) -> None:
        self._data = data
        self._skip_damaged = skip_damaged
        self._checksum = _tensorboard("compat.tensorflow_stub.pywrap_tensorflow").masked_crc32c
        self._last_step = 0
        self.notes: list[str] = []

    def entries(self) -> Iterator[_Scalar | _Purge | _Hparams]:
        parse = _tensorboard("compat.proto.event_pb2").Event.FromString
        to_array = _tensorboard("util.tensor_util").make_ndarray
        for record in self._records():
            event = parse(record)
            self._last_step = event.step
            if event.HasField("session_log") and event.session_log.status == event.session_log.START:
                yield _Purge(event.step)
            for value in event.summary.value:
                if value.tag == _HPARAMS:
                    yield _Hparams(_hparams(value.metadata.plugin_data.content))
                elif value.HasField("simple_value"):
                    array = np.array([value.simple_value], np.float32)
                    yield _Scalar(value.tag, event.step, array_cells(array)[0])
                elif value.HasField("tensor") and _is_scalar(value):
                    array = to_array(value.tensor)
                    if array.dtype.kind in "fiu":
                        yield _Scalar(value.tag, event.step, array_cells(array.ravel())[0])

    def _records(self) -> Iterator[bytes]:
        data = self._data
        at = 0
        while at < len(data):
            length = self._length(at)
            start = at + _HEADER.size
            end = start + (length or 0)
            if start > len(data) or (length is not None and end + _FOOTER.size > len(data)):
                self.notes.append("an event file ends in half a record, as when its writer is still running")
                return
            if length is not None and _FOOTER.unpack_from(data, end)[0] == self._checksum(data[start:end]):
                yield data[start:end]
                at = end + _FOOTER.size
                continue
            damage = f"the record at byte {at:,} of an event file, after step {self._last_step:,}, is damaged"
            if not self._skip_damaged:
                raise LogError(f"{damage}. Copy the file again, or pass --skip-damaged to read all the rest")
            self.notes.append(f"{damage}, and is skipped")
            at = self._next_record(at + 1)

    def _length(self, at: int) -> int | None:
        """The length of the record that starts here, or None if no sound header does."""
        if at + _HEADER.size > len(self._data):
            return None
        length, checksum = _HEADER.unpack_from(self._data, at)
        sound = 0 < length < 2**32 and checksum == self._checksum(self._data[at : at + 8])
        return int(length) if sound else None

    def _next_record(self, start: int) -> int:
        end = len(self._data)
        return next((at for at in range(start, end) if self._length(at) is not None), end)


def _is_scalar(value: Any) -> bool:
    has_one_value = all(dimension.size == 1 for dimension in value.tensor.tensor_shape.dim)
    return has_one_value and value.metadata.plugin_data.plugin_name in ("", "scalars")


def _hparams(content: bytes) -> dict[str, Any]:
    data = _tensorboard("plugins.hparams.plugin_data_pb2").HParamsPluginData.FromString(content)
    values = data.session_start_info.hparams
    kinds = {name: values[name].WhichOneof("kind") for name in sorted(values)}
    plain = ("number_value", "string_value", "bool_value")
    return {name: getattr(values[name], kind) for name, kind in kinds.items() if kind in plain}


class _Part(NamedTuple):
    """What an event file is to its run."""

    run: Path  # the run's folder
    split: str = ""  # Keras writes a folder for each split
    curve: str = ""  # `add_scalars` writes a folder for each curve
    is_summary: bool = False  # `add_hparams` writes a folder with the settings and the last results

    def metric(self, tag: str) -> str:
        return self.curve or (f"{self.split}/{tag.removeprefix('epoch_')}" if self.split else tag)


def run_folder(path: Path) -> Path:
    """The folder of the run that an event file belongs to."""
    with suppress(OSError, LogError):  # which reading the run reports
        return _part(path, limits.read_bytes(path)).run
    return path.parent


def _part(path: Path, data: bytes) -> _Part:
    folder = path.parent
    tags: set[str] = set()
    steps: set[int] = set()
    has_hparams = False
    for entry in _EventFile(data, skip_damaged=True).entries():
        has_hparams |= isinstance(entry, _Hparams)
        if isinstance(entry, _Scalar):
            tags.add(entry.tag)
            steps.add(entry.step)
            if len(steps) > 1 and (len(tags) > 1 or not _curve_of(folder, entry.tag)):
                break
    if has_hparams and len(steps) <= 1:
        inside_a_run = any(map(is_events, folder.parent.iterdir())) and folder.parent != folder
        alone = sum(map(is_events, folder.iterdir())) == 1
        return _Part(folder.parent if inside_a_run and alone else folder, is_summary=True)
    if len(tags) == 1 and (curve := _curve_of(folder, tags.pop())):
        return curve
    key = names.key(folder.name)
    if key in names.SPLITS:
        return _Part(folder.parent, split=folder.name)
    return _Part(folder.parent, curve=folder.name) if key in names.ROLES else _Part(folder)


def _curve_of(folder: Path, tag: str) -> _Part | None:
    """`add_scalars(TAG, {KEY: value})` logs TAG in the folder TAG_KEY, or in TAG/KEY with tensorboardX."""
    if names.ROLES.get(names.key(tag)) == "test_acc":  # its keys can only be runs
        return None
    for run in folder.parents[:_DEEPEST_CURVE]:
        below = folder.relative_to(run).as_posix()
        for prefix in (tag.replace("/", "_") + "_", tag + "/"):
            if below.startswith(prefix):
                key = below.removeprefix(prefix)
                spellings = [f"{tag}/{key}", f"{tag.rpartition('/')[2]}/{key}", key]
                known = [name for name in spellings if names.key(name) in names.ROLES]
                return _Part(run, curve=(known or spellings)[0])
    return None


def read_events(contents: Mapping[Path, bytes], reading: Reading) -> Sheet:
    """All the event files of one run."""
    rows: list[tuple[Path, str, _Scalar]] = []
    stated: list[dict[str, Any]] = []
    summary = {}
    notes = []
    for path in sorted(contents, key=lambda path: path.name):  # which start with the time of their opening
        part = _part(path, contents[path])
        file = _EventFile(contents[path], skip_damaged=reading.skip_damaged)
        for entry in file.entries():
            if isinstance(entry, _Hparams):
                stated.append(entry.values)
            elif isinstance(entry, _Purge):  # each folder has a writer of its own
                rows = [row for row in rows if row[0] != path.parent or row[2].step < entry.step]
            elif part.is_summary:
                summary[entry.tag] = entry.value
            elif part.split and entry.tag.endswith("_vs_iterations"):
                notes.append("left out Keras's copies of the validation curves against iterations")
            else:
                rows.append((path.parent, part.metric(entry.tag), entry))
        notes += file.notes
    params = {name: value for values in stated for name, value in values.items()}
    if changed := [name for values in stated for name in values if values[name] != params[name]]:
        notes.append(f"left out the hparams that it states with several values: {all_shown(changed)}")
    return Sheet.of(
        enumerate(({metric: scalar.value, "step": scalar.step} for _, metric, scalar in rows), 1),
        unit="event",
        params={name: value for name, value in params.items() if name not in changed},
        summary=summary,
        notes=notes,
    )
