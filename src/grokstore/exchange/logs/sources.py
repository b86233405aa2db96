"""A reader for each format. None of them unpickles anything."""

import hashlib
import importlib
import io
import re
import zipfile
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from grokstore.exchange.logs import names
from grokstore.exchange.logs.json_logs import read_json
from grokstore.exchange.logs.sheet import LogError, Reading, Sheet
from grokstore.exchange.logs.text import read_text

MAX_BYTES = 100_000_000


def is_events(path: Path) -> bool:
    return "tfevents" in path.name


def read_sheets(files: Sequence[Path], reading: Reading) -> tuple[list[Sheet], str]:
    """The sheets of one file, or of all the files of one TensorBoard run; and the files' SHA-256."""
    contents = []
    for path in files:
        with path.open("rb") as file:
            contents.append(_bounded(file.read(MAX_BYTES + 1)))
    digest = hashlib.sha256(b"".join(contents)).hexdigest()
    if is_events(files[0]):
        return [_events(files)], digest
    sheets = [
        _named_by_file(sheet, path, reading)
        for path, data in zip(files, contents, strict=True)
        for sheet in BINARY.get(path.suffix.lower(), _text)(path, data, reading)
    ]
    if len(files) == 1:
        return sheets, digest
    rows = [
        {n: c[r] for n, c in s.columns.items() if r in c} for s in sheets for r in s.columns.get("Step", ())
    ]
    return [Sheet.of(enumerate(rows, 1), unit="entry")], digest


def _bounded(data: bytes, size: int = 0) -> bytes:
    if max(len(data), size) > MAX_BYTES:
        raise LogError(f"a log may have at most {MAX_BYTES // 10**6} MB. Keep only its evaluations")
    return data


def _named_by_file(sheet: Sheet, path: Path, reading: Reading) -> Sheet:
    """In TensorBoard's downloads and in a bare array, only the file's name says what the values are."""
    bare = "Value" in sheet.columns and sheet.columns.keys() <= {"Wall time", "Step", "Value"}
    if not bare or reading.knows("Value"):
        return sheet
    name = names.in_file_name(path.stem) or path.stem.partition("-tag-")[2] or "Value"
    return replace(sheet, columns={name if n == "Value" else n: cells for n, cells in sheet.columns.items()})


def _text(path: Path, data: bytes, reading: Reading) -> list[Sheet]:
    if path.suffix.lower() in (".pkl", ".pickle", ".pt", ".pth"):
        raise LogError(
            "it is a pickle, which could run any code, so it is not opened. Save it as CSV or JSON"
        )
    try:
        text = data.decode("utf-8-sig")
    except UnicodeDecodeError:
        raise LogError("it is not UTF-8 text. Save it as UTF-8 CSV, TSV or JSON") from None
    if not text.strip():
        raise LogError("the file is empty")
    if "\0" in text:
        raise LogError("it has NUL bytes, so it is not UTF-8 text. Save it as UTF-8 CSV, TSV or JSON")
    if path.suffix.lower() in (".json", ".jsonl", ".ndjson") or re.match(r'\s*(\{\s*"|\[\s*\{)', text):
        return read_json(text, reading)
    return [read_text(text, reading)]


def _library(module: str, extra: str) -> Any:
    try:
        return importlib.import_module(module)
    except ImportError:
        raise LogError(f'reading it needs another package: pip install "grokstore[{extra}]"') from None


def _cells(array: Any) -> list[Any]:
    """Widened bit by bit, a float32 0.99 would be above 0.99, and count as a crossing."""
    return list((array.astype(str).astype(float) if array.dtype == np.float32 else array).tolist())


def _arrays(path: Path, data: bytes, reading: Reading) -> list[Sheet]:
    try:
        if path.suffix.lower() == ".npz":
            _bounded(data, sum(part.file_size for part in zipfile.ZipFile(io.BytesIO(data)).infolist()))
        loaded = np.load(io.BytesIO(data), allow_pickle=False)
        arrays = {"Value": loaded} if isinstance(loaded, np.ndarray) else dict(loaded)
    except (ValueError, EOFError, MemoryError, zipfile.BadZipFile) as error:
        raise LogError(f"it does not hold plain NumPy arrays, and nothing is unpickled ({error})") from None
    if reading.header and (table := arrays.get("Value")) is not None and table.size:
        if (table := table.reshape(len(table), -1)).shape[1] != len(reading.header):
            raise LogError(f"it has {table.shape[1]} columns, and --columns has {len(reading.header)}")
        arrays = dict(zip(reading.header, table.T, strict=True))
    facts = {name: array.item() for name, array in arrays.items() if not array.ndim and name == "seed"}
    return [Sheet.of_lists({name: _cells(a) for name, a in arrays.items() if a.ndim}, facts=facts)]


def _parquet(path: Path, data: bytes, reading: Reading) -> list[Sheet]:
    arrow, parquet = _library("pyarrow", "parquet"), _library("pyarrow.parquet", "parquet")
    try:
        file = parquet.ParquetFile(io.BytesIO(data))
        _bounded(data, 2 * file.metadata.num_rows * file.metadata.num_columns)
        table = file.read()
    except (arrow.ArrowException, OSError) as error:
        raise LogError(f"it cannot be read as Parquet ({error})") from None
    columns = (each.cast(arrow.string()) if each.type == arrow.float32() else each for each in table.columns)
    return [
        Sheet.of_lists(
            {name: each.to_pylist() for name, each in zip(table.column_names, columns, strict=True)}
        )
    ]


BINARY: dict[str, Callable[[Path, bytes, Reading], list[Sheet]]] = {
    ".npy": _arrays,
    ".npz": _arrays,
    ".parquet": _parquet,
}


def is_part_of_a_run(folder: Path) -> bool:
    """Keras writes a folder for each split, and `add_scalars` one for each curve."""
    return names.key(folder.name) in names.SPLITS | names.KNOWN


def _events(files: Sequence[Path]) -> Sheet:
    loading = _library("tensorboard.backend.event_processing.event_file_loader", "tensorboard")
    to_array = _library("tensorboard.util.tensor_util", "tensorboard").make_ndarray
    rows: list[dict[str, Any]] = []
    for path in sorted(files, key=lambda path: path.name):  # which start with the time of their opening
        folder = path.parent.name if is_part_of_a_run(path.parent) else ""
        for event in loading.EventFileLoader(str(path)).Load():
            if event.session_log.status == event.session_log.START and event.HasField("session_log"):
                rows = [row for row in rows if row["step"] < event.step]  # the writer's purge_step
            for value in event.summary.value:
                if (array := to_array(value.tensor)).size == 1 and array.dtype.kind in "fiu":
                    name = f"{folder}/{value.tag.removeprefix('epoch_')}" if folder else value.tag
                    name = folder if names.key(folder) in names.KNOWN else name
                    rows.append({name: _cells(array.ravel())[0], "step": event.step})
    return Sheet.of(enumerate(rows, 1), unit="event")
