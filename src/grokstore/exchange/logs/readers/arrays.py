"""Logs as NumPy's .npy and .npz files. An array is read only if its header shows that it is needed."""

import io
import math
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from typing import IO, NamedTuple

import numpy as np
from numpy.lib import format as npy

from grokstore.exchange.logs import names
from grokstore.exchange.logs.numbers import array_cells, typed
from grokstore.exchange.logs.readers.limits import Budget
from grokstore.exchange.logs.sheet import (
    BARE_VALUES,
    LogError,
    NotALog,
    ReadingFlags,
    Sheet,
    all_shown,
    shown,
)


class _ArrayHeader(NamedTuple):
    shape: tuple[int, ...]
    dtype: np.dtype[np.generic]

    @classmethod
    def read(cls, file: IO[bytes]) -> "_ArrayHeader":
        first_version = npy.read_magic(file) == (1, 0)
        read = npy.read_array_header_1_0 if first_version else npy.read_array_header_2_0
        shape, _, dtype = read(file)
        return cls(shape, dtype)

    def spend(self, name: str, budget: Budget) -> None:
        cells = math.prod(max(1, size) for size in self.shape)  # an empty row is a cell too
        budget.spend(name, cells, cells * self.dtype.itemsize)


@contextmanager
def _plain_arrays() -> Iterator[None]:
    try:
        yield
    except (ValueError, EOFError, NotImplementedError, zipfile.BadZipFile, zlib.error) as error:
        raise LogError(f"it does not hold plain NumPy arrays, and nothing is unpickled ({error})") from None


@_plain_arrays()
def read_npy(data: bytes, reading: ReadingFlags) -> Sheet:
    """One metric, or a table whose columns the user has named."""
    header = _ArrayHeader.read(io.BytesIO(data))
    width = math.prod(header.shape[1:])
    if not header.shape or (width != 1 and not reading.header):
        return Sheet({}, notes=[f"left out an array of shape {header.shape}, which is no curve"])
    if reading.header and width != len(reading.header):
        raise LogError(f"it has {width} columns, and --columns has {len(reading.header)}")
    header.spend(BARE_VALUES, Budget(len(data)))
    table = np.load(io.BytesIO(data), allow_pickle=False).reshape(header.shape[0], width)
    return Sheet.of_lists(dict(zip(reading.header or [BARE_VALUES], map(array_cells, table.T), strict=True)))


@_plain_arrays()
def read_npz(data: bytes, reading: ReadingFlags) -> Sheet:
    """An array for each column. Weights, and other arrays that are larger than the curves, stay packed."""
    archive = zipfile.ZipFile(io.BytesIO(data))
    members = {name.removesuffix(".npy"): name for name in archive.namelist() if name.endswith(".npy")}
    headers = {name: _ArrayHeader.read(archive.open(member)) for name, member in members.items()}
    wanted = [name for name, header in headers.items() if header.shape and not reading.leaves_out(name)]
    curve_shapes = {headers[name].shape for name in wanted if reading.knows(name)}
    if not curve_shapes and not any(map(names.is_accuracy, wanted)):
        raise NotALog(f"no array is named as a step or a metric is. The arrays are {all_shown(headers)}")
    longest = max((shape[-1] for shape in curve_shapes), default=0)

    def may_be_a_curve(name: str) -> bool:
        shape, dtype = headers[name]
        is_a_list = len(shape) == 1 and (shape[0] <= longest + 1 or names.is_accuracy(name))
        return (shape in curve_shapes or is_a_list) and not dtype.hasobject

    curves = [name for name in wanted if reading.knows(name) or may_be_a_curve(name)]
    labels = [name for name, header in headers.items() if names.key(name) in names.LABEL_COLUMNS]
    labels = [name for name in labels if not headers[name].shape]
    budget = Budget(len(data))
    for name in [*curves, *labels]:
        if 0 in headers[name].shape[1:]:
            raise LogError(f"array {shown(name)} has the shape {headers[name].shape}, and so no values")
        headers[name].spend(name, budget)
    arrays = {name: npy.read_array(archive.open(members[name])) for name in [*curves, *labels]}
    sheet = Sheet.of_lists(
        {name: array_cells(arrays[name]) for name in curves},
        facts={name: typed(arrays[name].item()) for name in labels},
    )
    if left_out := [name for name in wanted if name not in curves]:
        return sheet.noting(f"left out, as no curve: {all_shown(left_out)}")
    return sheet
