"""Logs as CSV, and as other tables with a delimiter."""

import csv
from collections.abc import Iterator, Sequence
from itertools import islice

from grokstore.exchange.logs.sheet import LogError, Sheet


def read_delimited(lines: list[str], first: int, delimiter: str, given: Sequence[str] = ()) -> Sheet:
    """The table whose header is the line at position `first`, or is `given`."""

    def without_comments() -> Iterator[str]:
        for i, line in enumerate(islice(lines, first, None)):
            is_header = i == 0 and not given  # which NumPy writes as a comment
            yield "\n" if line.startswith("# ") and not is_header else line.removeprefix("# ")

    reader = csv.reader(without_comments(), delimiter=delimiter, skipinitialspace=True)
    rows = []
    end = first  # the last line that was read
    try:
        header = list(given) or [cell.strip() for cell in next(reader)]
        end = first + reader.line_num
        columns = _made_distinct(header)
        for raw in reader:
            line = end + 1
            end = first + reader.line_num
            row = [cell.strip() for cell in raw]
            if any(row[len(header) :]):
                where = "--columns" if given else f"the header on line {first + 1}"
                raise LogError(
                    f"line {line} has {len(row)} fields, but {where} has {len(header)}. "
                    f"Quote any field that holds {delimiter!r}"
                )
            if end == len(lines) and end > line and raw[-1].endswith("\n"):
                raise LogError(f"line {line} opens a quotation that never closes")
            if end == len(lines) and 1 < len(row) < len(header) and not lines[-1].endswith("\n"):
                raise LogError(f"line {line} is cut short, as if it was still being written. Remove it")
            if row != header and sorted(row) == sorted(header):
                raise LogError(f"line {line} is the header in another order. Give each part a file")
            if any(row) and row != header:  # a resumed run may write its header again
                rows.append((line, dict(zip(columns, row, strict=False))))
    except csv.Error as error:
        raise LogError(f"line {end + 1} cannot be read as CSV: {error}") from None
    return Sheet.of([(0, dict.fromkeys(columns)), *rows], point=delimiter in ", ")


def _made_distinct(header: Sequence[str]) -> list[str]:
    """A name that repeats gets a space more each time."""
    columns: dict[str, None] = {}
    for name in header:
        while name in columns:
            name += " "
        columns[name] = None
    return list(columns)
