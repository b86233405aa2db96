"""The user's data sets, from a file or a function.

A config knows such a data set by the hash and the shape of its content, which the reader of a study file
writes into it. It never holds a path, so a store names no file.
"""

import hashlib
import os
import socket
import threading
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from grokstore.errors import GrokstoreError, StudyError
from grokstore.study import own_code
from grokstore.study.config import Config
from grokstore.study.data_files import layout, read_arrays, refuse_too_large
from grokstore.study.keys import checked
from grokstore.study.setting_types import is_own
from grokstore.study.tasks import MAX_EXAMPLES, Shape, Task

MAX_CLASSES = 65_536
CACHED_TASKS = 2  # a run and its branch may differ in their data

_loading = threading.Lock()
_cache: dict[str, Task] = {}  # by content hash, the most recently used last


class DataReader:
    """Reads the data sets that one study file names, each file once."""

    def __init__(self, folder: Path) -> None:
        self.files: dict[str, str] = {}  # the path of each file, by the hash of its content
        self._folder = folder
        self._identities: dict[Path, dict[str, Any]] = {}

    def identified(self, config: Config, where: str) -> Config:
        """The config with the hash and shape of its data set, and without a path. `where` names it."""
        if config.parent is not None:
            config = config.model_copy(update={"parent": self.identified(config.parent, where)})
        if not config.has_own_data:
            return config
        try:
            identity = self._identity(config)
        except GrokstoreError as error:
            raise StudyError(f"{where}: dataset {config.dataset!r}: {error}") from None
        return checked(Config, config.model_dump() | identity, where)

    def _identity(self, config: Config) -> dict[str, Any]:
        if is_own(config.dataset):
            own_code.adopt(own_code.find_sources([config.dataset], str(self._folder)))
            task = _from_function(config)
            return {"data_sha256": content_hash(task), "data_shape": task.shape}
        path = self._folder / os.path.expanduser(config.dataset)  # noqa: PTH111 (Path's raises on "~name")
        if path not in self._identities:
            task = task_of(read_arrays(path))
            digest = content_hash(task)
            self.files[digest] = str(path)
            name = f"data-{digest[:12]}"
            self._identities[path] = {"dataset": name, "data_sha256": digest, "data_shape": task.shape}
        return self._identities[path]


def load(config: Config) -> Task:
    """A config's data set, after a check that its content is the one that the config names."""
    with _loading:
        task = _cache.pop(config.data_sha256, None) or _load_checked(config)
        _cache[config.data_sha256] = task
        if len(_cache) > CACHED_TASKS:
            del _cache[next(iter(_cache))]
        return task


def _load_checked(config: Config) -> Task:
    if is_own(config.dataset):
        task = _from_function(config)
        problem = (
            f"{config.dataset} gave other data than when the study file was read. It must give the same "
            "arrays at every call, so seed any random numbers that it draws."
        )
    else:
        path = own_code.data_file(config.data_sha256)
        try:
            task = task_of(read_arrays(Path(path)))
        except StudyError as error:
            raise GrokstoreError(f"the data set {path}, on {socket.gethostname()}: {error}.") from None
        problem = f"the data set {path} on {socket.gethostname()} is not the one that this command read."
    if content_hash(task) != config.data_sha256:
        raise GrokstoreError(problem)
    return task


def _from_function(config: Config) -> Task:
    with own_code.reporting_errors(config.dataset):
        given = own_code.resolve(config.dataset)(config)
        if not isinstance(given, Mapping):
            raise StudyError(
                f'it must return a dict such as {{"x": x, "y": y}}, not a {type(given).__name__}'
            )
        arrays = {name: np.asarray(given[key]) for name, key in layout(map(str, given)).items()}
    return task_of(arrays)


def content_hash(task: Task) -> str:
    """The SHA-256 of a task's examples, whatever file or function they came from."""
    digest = hashlib.sha256(f"{task.inputs.dtype} {task.inputs.shape} {task.shape.held_out}".encode())
    for array in (task.inputs, task.targets):
        digest.update(np.ascontiguousarray(array, array.dtype.newbyteorder("<")).data)
    return digest.hexdigest()


def task_of(arrays: Mapping[str, NDArray[Any]]) -> Task:
    """The task in the arrays of a data set, or a StudyError about the first thing wrong with them."""
    suffixes = [""] if "x" in arrays else ["_train", "_test"]
    for suffix in suffixes:
        _check_sizes(arrays, f"x{suffix}", f"y{suffix}")
    parts = [arrays[f"x{suffix}"] for suffix in suffixes]
    _check_alike(parts[0], parts[-1])
    dtype = _input_type(parts[0])
    refuse_too_large(sum(part.size for part in parts) * dtype.itemsize)

    inputs = np.concatenate([_inputs(arrays, f"x{suffix}", dtype) for suffix in suffixes])
    targets = np.concatenate([_classes(arrays, f"y{suffix}") for suffix in suffixes])
    if targets.min() == targets.max():
        raise StudyError(f"all its examples have the class {targets[0]}")
    are_tokens = inputs.ndim == 2 and dtype.kind in "iu" and inputs.min() >= 0
    shape = Shape(
        examples=len(parts[0]),
        held_out=len(inputs) - len(parts[0]),
        inputs=inputs.shape[1:],
        tokens=int(inputs.max()) + 1 if are_tokens else 0,
        classes=int(targets.max()) + 1,
    )
    return Task(inputs, targets, shape)


def _check_sizes(arrays: Mapping[str, NDArray[Any]], x: str, y: str) -> None:
    for name in (x, y):
        array = arrays[name]
        if array.dtype.kind not in "biuf":
            raise StudyError(f"{name} must hold numbers, not {array.dtype}")
        if not array.ndim or not array.size:
            raise StudyError(f"{name} has the shape {array.shape}, which holds no examples")
    examples = len(arrays[x])
    if examples != len(arrays[y]):
        raise StudyError(f"{x} has {examples:,} examples, but {y} has {len(arrays[y]):,}")
    if examples > MAX_EXAMPLES:
        raise StudyError(f"{x} has {examples:,} examples, and the limit is {MAX_EXAMPLES:,}")
    if arrays[y].size != examples:
        raise StudyError(
            f"{y} has the shape {arrays[y].shape}, but needs one class for each example. "
            f"If it is one-hot, save {y}.argmax(1)"
        )


def _check_alike(train: NDArray[Any], test: NDArray[Any]) -> None:
    if train.shape[1:] != test.shape[1:]:
        raise StudyError(
            f"an input has the shape {train.shape[1:]} in x_train, but {test.shape[1:]} in x_test"
        )
    if _input_type(train) != _input_type(test):  # of which only uint8 is divided by 255
        raise StudyError(
            f"x_train holds {train.dtype}, but x_test {test.dtype}. Give both one type and scale"
        )


def _input_type(inputs: NDArray[Any]) -> np.dtype[Any]:
    """What a model is given: pixels stay uint8, other whole numbers are int64, and the rest float32."""
    if inputs.dtype == np.uint8:
        return np.dtype(np.uint8)
    return np.dtype(np.float32 if inputs.dtype.kind == "f" else np.int64)


def _inputs(arrays: Mapping[str, NDArray[Any]], name: str, dtype: np.dtype[Any]) -> NDArray[Any]:
    given = arrays[name]
    with np.errstate(over="ignore"):
        inputs = given.astype(dtype, copy=False)
    finite = np.isfinite(inputs).reshape(len(inputs), -1).all(axis=1)
    if not finite.all():
        raise StudyError(f"{name}[{finite.argmin()}] has a value that is NaN, infinite or past float32")
    return inputs[:, None] if inputs.ndim == 1 else inputs


def _classes(arrays: Mapping[str, NDArray[Any]], name: str) -> NDArray[np.int64]:
    classes = arrays[name].reshape(-1).astype(np.float64)
    valid = (classes == np.floor(classes)) & (classes >= 0) & (classes < MAX_CLASSES)
    if not valid.all():
        row = valid.argmin()
        raise StudyError(
            f"{name}[{row}] is {classes[row]:g}, but classes are whole numbers from 0 to {MAX_CLASSES - 1:,}"
        )
    return classes.astype(np.int64)
