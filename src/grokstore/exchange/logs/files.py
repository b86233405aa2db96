"""The files of one log as sheets, by the reader that suits them."""

import hashlib
import re
import unicodedata
from collections.abc import Callable, Sequence
from pathlib import Path

from grokstore.exchange.logs import names
from grokstore.exchange.logs.join import are_one_run, join, metric_columns, of_split
from grokstore.exchange.logs.numbers import unwrapped
from grokstore.exchange.logs.readers import limits
from grokstore.exchange.logs.readers.arrays import read_npy, read_npz
from grokstore.exchange.logs.readers.events import is_events, read_events
from grokstore.exchange.logs.readers.json_logs import read_json
from grokstore.exchange.logs.readers.parquet import read_parquet
from grokstore.exchange.logs.readers.text import read_text
from grokstore.exchange.logs.sheet import (
    BARE_VALUES,
    LogError,
    NotALog,
    ReadingFlags,
    ShapeError,
    Sheet,
    all_shown,
)

BINARY_READERS: dict[str, Callable[[bytes, ReadingFlags], Sheet]] = {
    ".npy": read_npy,
    ".npz": read_npz,
    ".parquet": read_parquet,
}
_COLOUR = re.compile(r"\x1b\[[\d;]*m")  # as a terminal shows it
_JSON = (".json", ".jsonl", ".ndjson")
SUFFIXES = frozenset({".csv", ".tsv", ".txt", ".log", ".out", *_JSON, *BINARY_READERS})
"""The kinds of file that a folder is searched for, beside TensorBoard's."""


def read_sheets(files: Sequence[Path], reading: ReadingFlags) -> tuple[list[Sheet], str]:
    """The sheets of one file, or of all the files of one run; and the files' SHA-256."""
    contents = {path: limits.read_bytes(path) for path in files}
    digest = hashlib.sha256(b"".join(contents.values())).hexdigest()
    if is_events(files[0]):
        return [read_events(contents, reading)], digest
    sheets = [
        _named_by_file(sheet, path, reading, alone=len(files) == 1)
        for path, data in contents.items()
        for sheet in _read(path, data, reading)
    ]
    if len(files) == 1:
        return sheets, digest
    if not are_one_run(sheets, reading):
        raise ShapeError(
            f"{all_shown(path.name for path in files)} are named as the metrics of one run, but a metric "
            "stands in several of them. Import them one at a time"
        )
    return [join(sheets, reading)], digest


def _named_by_file(sheet: Sheet, path: Path, reading: ReadingFlags, *, alone: bool) -> Sheet:
    """The sheet, with its vaguely named columns renamed after the file.

    In TensorBoard's downloads and in a bare array, only the file's name says what the values are.
    """
    name = names.in_file_name(path.stem)
    if not alone and name is None and (split := names.split_in_file_name(path.stem)):
        return of_split(sheet, split, reading)
    columns = metric_columns(sheet, reading)
    vague = [names.key(BARE_VALUES), *(() if alone else names.BARE_ACCURACY + names.BARE_LOSS)]
    if len(columns) != 1 or names.key(columns[0]) not in vague or (alone and reading.knows(BARE_VALUES)):
        return sheet
    if tag := path.stem.partition("-tag-")[2]:
        name = name if name and tag.endswith(name) and reading.is_metric(name) else tag
    elif alone and not reading.is_metric(name):
        return sheet
    return sheet.renamed({columns[0]: name or path.stem})


def _read(path: Path, data: bytes, reading: ReadingFlags) -> list[Sheet]:
    suffix = path.suffix.lower()
    if suffix in BINARY_READERS:
        return [BINARY_READERS[suffix](data, reading)]
    if suffix in (".pkl", ".pickle", ".pt", ".pth"):
        raise ShapeError("it is a pickle, which could run any code, so it is not opened")
    try:
        text = data.decode("utf-8-sig")
    except UnicodeDecodeError:
        raise LogError("it is not UTF-8 text. Save it as UTF-8 CSV, TSV or JSON") from None
    if not text.strip():
        raise NotALog("the file is empty")
    if "\0" in text:
        raise LogError("it has NUL bytes, so it is not UTF-8 text. Save it as UTF-8 CSV, TSV or JSON")
    text = unwrapped(_COLOUR.sub("", unicodedata.normalize("NFC", text)))
    if suffix in _JSON or re.match(r'\s*(\{\s*"|\[\s*\{)', text):
        return read_json(text, reading, one_document=suffix == ".json")
    return read_text(text, reading)
