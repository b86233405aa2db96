"""Logs as Parquet. A column is read only once the file's footer has shown what it unpacks to."""

import io
from collections import defaultdict
from typing import Any

from grokstore.exchange.extras import library
from grokstore.exchange.logs import names
from grokstore.exchange.logs.readers.limits import Budget
from grokstore.exchange.logs.sheet import LogError, ReadingFlags, Sheet, all_shown, shown

_LONGEST_NAME = 1_000  # of a run, split or metric in a cell
_NEEDED_TEXT = frozenset(
    [*names.LABEL_COLUMNS, *names.RUN_COLUMNS, *names.SPLIT_COLUMNS, *names.METRIC_COLUMNS, "value"]
)


def read_parquet(data: bytes, reading: ReadingFlags) -> Sheet:
    arrow = library("pyarrow", "parquet")
    try:
        return _read(data, reading, arrow)
    except (arrow.ArrowException, OSError, OverflowError, ValueError) as error:
        raise LogError(f"it cannot be read as Parquet ({error})") from None


def _read(data: bytes, reading: ReadingFlags, arrow: Any) -> Sheet:
    parquet = library("pyarrow.parquet", "parquet")
    footer = parquet.read_metadata(io.BytesIO(data))
    fields = [field for field in footer.schema.to_arrow_schema() if not reading.leaves_out(field.name)]
    columns = {field.name for field in fields}
    chunks = _chunks(footer, columns)
    needed = {name for name in columns if reading.knows(name) or names.key(name) in _NEEDED_TEXT}
    cells_in = {name: max(footer.num_rows, sum(part.num_values for part in chunks[name])) for name in columns}
    curve_sizes = {footer.num_rows, *(cells_in[name] for name in needed)}

    budget = Budget(len(data))
    readable = []
    for field in fields:
        own = chunks[field.name]
        is_side_array = cells_in[field.name] not in curve_sizes
        if _has_known_size(field.type, own, arrow) and not is_side_array:
            budget.spend(
                field.name, cells_in[field.name], sum(chunk.total_uncompressed_size for chunk in own)
            )
            readable.append(field.name)
        elif field.name in needed:
            raise LogError(f"column {shown(field.name)} is stored in a way that hides its size. Save it anew")

    # Read as a dictionary, a text that repeats is unpacked once.
    repeated = [name for name in readable if any(map(_is_text_with_a_dictionary, chunks[name]))]
    table = parquet.ParquetFile(io.BytesIO(data), read_dictionary=repeated).read(readable)
    lists = {}
    for name, column in zip(table.column_names, table.columns, strict=True):
        cells, longest = _cells(column, arrow)
        if longest <= _LONGEST_NAME:
            lists[name] = cells
        elif reading.knows(name):  # its cells may be whole curves
            size = sum(len(cell) for cell in cells if cell)
            budget.spend(name, size // 2, size)
            lists[name] = cells
        elif name in needed:
            raise LogError(f"column {shown(name)} holds text of over {_LONGEST_NAME:,} characters")
    sheet = Sheet.of_lists(lists)
    if left_out := [field.name for field in fields if field.name not in lists]:
        return sheet.noting(f"left out, as neither numbers nor short text: {all_shown(left_out)}")
    return sheet


def _is_text_with_a_dictionary(chunk: Any) -> bool:
    return chunk.physical_type == "BYTE_ARRAY" and bool(chunk.has_dictionary_page)


def _chunks(footer: Any, fields: set[str]) -> dict[str, list[Any]]:
    """What the footer says of each field's parts."""
    chunks = defaultdict(list)
    for group in map(footer.row_group, range(footer.num_row_groups)):
        for chunk in map(group.column, range(group.num_columns)):
            path = chunk.path_in_schema
            chunks[path if path in fields else path.rsplit(".", 2)[0]].append(chunk)  # NAME.list.element
    return chunks


def _has_known_size(kind: Any, chunks: list[Any], arrow: Any) -> bool:
    """Whether a column is numbers, lists of numbers, or text that is no longer than the footer says."""
    types = arrow.types
    if types.is_list(kind) or types.is_large_list(kind) or types.is_fixed_size_list(kind):
        return bool(chunks) and bool(types.is_primitive(kind.value_type))
    if types.is_dictionary(kind):
        kind = kind.value_type
    if types.is_string(kind) or types.is_large_string(kind) or types.is_string_view(kind):
        return not any("DELTA_BYTE_ARRAY" in chunk.encodings for chunk in chunks)
    return bool(types.is_primitive(kind) or types.is_decimal(kind))


def _cells(column: Any, arrow: Any) -> tuple[list[Any], int]:
    """A column's cells, and the length of its longest text."""
    cells: list[Any] = []
    longest = 0
    for chunk in column.chunks:
        is_dictionary = arrow.types.is_dictionary(chunk.type)
        values = chunk.dictionary if is_dictionary else chunk
        if values.type == arrow.float32():  # widened bit by bit, 0.99 would be above 0.99
            values = values.cast(arrow.string()).cast(arrow.float64())
        distinct = values.to_pylist()
        longest = max([longest, *(len(value) for value in distinct if isinstance(value, str))])
        if is_dictionary:
            cells += [None if index is None else distinct[index] for index in chunk.indices.to_pylist()]
        else:
            cells += distinct
    return cells, longest
