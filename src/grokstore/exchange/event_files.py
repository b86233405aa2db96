"""The scalars and hparams in one of TensorBoard's event files."""

import struct
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from grokstore.errors import GrokstoreError
from grokstore.exchange.extras import library

_HEADER = struct.Struct("<QI")  # a record's length, and the checksum of that
_FOOTER = struct.Struct("<I")  # the checksum of its data
_HPARAMS = "_hparams_/session_start_info"


class DamagedRecord(GrokstoreError):
    """A record of an event file fails its checksum."""


def tensorboard_module(module: str) -> Any:
    return library(f"tensorboard.{module}", "tensorboard")


class Scalar(NamedTuple):
    tag: str
    step: int
    value: float


class Purge(NamedTuple):
    """A writer's `purge_step`: what was logged from this step on is void."""

    step: int


class Hparams(NamedTuple):
    values: dict[str, Any]


class EventFile:
    """The entries of one file. TensorBoard's own loader takes a damaged record for the file's end."""

    def __init__(self, data: bytes, *, skip_damaged: bool) -> None:
        self._data = data
        self._skip_damaged = skip_damaged
        self._checksum = tensorboard_module("compat.tensorflow_stub.pywrap_tensorflow").masked_crc32c
        self._last_step = 0
        self.notes: list[str] = []

    def entries(self) -> Iterator[Scalar | Purge | Hparams]:
        parse = tensorboard_module("compat.proto.event_pb2").Event.FromString
        to_array = tensorboard_module("util.tensor_util").make_ndarray
        for record in self._records():
            event = parse(record)
            self._last_step = event.step
            if event.HasField("session_log") and event.session_log.status == event.session_log.START:
                yield Purge(event.step)
            for value in event.summary.value:
                if value.tag == _HPARAMS:
                    yield Hparams(_hparams(value.metadata.plugin_data.content))
                elif value.HasField("simple_value"):
                    yield Scalar(value.tag, event.step, _as_logged(np.float32(value.simple_value)))
                elif value.HasField("tensor") and _is_scalar(value):
                    array = to_array(value.tensor)
                    if array.dtype.kind in "fiu":
                        yield Scalar(value.tag, event.step, _as_logged(array.flat[0]))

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
                raise DamagedRecord(damage)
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


def _as_logged(number: Any) -> float:
    """A NumPy number by its shortest decimal. Widened bit by bit, a float32 0.99 would be above 0.99."""
    return float(str(number))


def _is_scalar(value: Any) -> bool:
    has_one_value = all(dimension.size == 1 for dimension in value.tensor.tensor_shape.dim)
    return has_one_value and value.metadata.plugin_data.plugin_name in ("", "scalars")


def _hparams(content: bytes) -> dict[str, Any]:
    data = tensorboard_module("plugins.hparams.plugin_data_pb2").HParamsPluginData.FromString(content)
    values = data.session_start_info.hparams
    kinds = {name: values[name].WhichOneof("kind") for name in sorted(values)}
    plain = ("number_value", "string_value", "bool_value")
    return {name: getattr(values[name], kind) for name, kind in kinds.items() if kind in plain}
