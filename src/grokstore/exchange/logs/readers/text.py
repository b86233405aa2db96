"""Logs as text: which of the three layouts a file has, and where its header is."""

import csv
import io
from typing import NamedTuple

from grokstore.exchange.logs.numbers import number
from grokstore.exchange.logs.readers.delimited import read_delimited
from grokstore.exchange.logs.readers.printed import has_pair, read_printed
from grokstore.exchange.logs.readers.transposed import is_step_header, turned
from grokstore.exchange.logs.sheet import BARE_VALUES, ReadingFlags, Sheet

_TITLE_LINES = 100  # how far down the header may stand
_DELIMITERS = ",\t;|"


class _HeaderLine(NamedTuple):
    known: int  # how many of its cells name a known column
    width: int
    position: int
    delimiter: str


def read_text(text: str, reading: ReadingFlags) -> list[Sheet]:
    lines = io.StringIO(text, newline=None).readlines()
    content = [line for line in lines if line.strip() and not line.startswith("#")]
    if reading.header:
        delimiter = next((mark for mark in "\t;|," if content and mark in content[0]), " ")
        return [read_delimited(lines, 0, delimiter, reading.header)]
    if content and all(map(_is_one_number, content)):
        return [Sheet.of_lists({BARE_VALUES: [line.strip() for line in content]})]
    header = _likeliest_header(lines, _DELIMITERS, reading)
    if header.known < 2:
        if sheets := _transposed(lines, reading) or read_printed(lines, reading):
            return sheets
        if (spaced := _likeliest_header(lines, " ", reading)).known >= 2:
            header = spaced
    return [read_delimited(lines, header.position, header.delimiter)]


def _is_one_number(line: str) -> bool:
    is_value = number(line, ".") is not None
    return is_value and "," not in line and len(line.split()) == 1


def _cells(line: str, delimiter: str) -> list[str]:
    try:
        return [cell.strip() for cell in next(csv.reader([line], delimiter=delimiter, skipinitialspace=True))]
    except csv.Error:
        return []


def _likeliest_header(lines: list[str], delimiters: str, reading: ReadingFlags) -> _HeaderLine:
    """The first line that names two known columns; failing that, the one that names most."""
    best = _HeaderLine(known=-1, width=-1, position=0, delimiter=",")
    for position, line in enumerate(lines[:_TITLE_LINES]):
        for delimiter in delimiters:
            if delimiter == " " and has_pair(line):
                continue
            cells = _cells(line, delimiter)
            known = sum(reading.knows(cell) for cell in cells if not cell.endswith((":", "=")))
            if (known, len(cells)) > (best.known, best.width):
                best = _HeaderLine(known, len(cells), position, delimiter)
        if best.known >= 2:
            break
    return best


def _transposed(lines: list[str], reading: ReadingFlags) -> list[Sheet]:
    """The runs of a table whose header holds the steps, or nothing if it is another kind."""
    for delimiter in _DELIMITERS:
        widest_above = 0  # a title is narrower than the header, and a header is as wide as a row
        for position, line in enumerate(lines[:_TITLE_LINES]):
            cells = _cells(line, delimiter)
            width = len(list(filter(None, cells)))
            if width > widest_above + 1 and is_step_header(cells, reading):
                return turned(read_delimited(lines, position, delimiter), reading)
            widest_above = max(width, widest_above)
    return []
