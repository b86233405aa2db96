"""Logs as text: delimited tables, and printed lines of name=value."""

import csv
import io
import re
from collections.abc import Iterator, Sequence
from itertools import islice

from grokstore.exchange.logs import names
from grokstore.exchange.logs.sheet import LogError, Reading, Sheet, shown

_TITLE_LINES = 100  # how far down the header may stand
# A value keeps any "/100" or unit, so that 45/50 or 10k is refused and not read as 45 or 10.
_VALUE = r"(?:tensor\()?([-+]?(?:\d[\d.,]*\d|\.?\d+)(?:e[-+]?\d+)?(?:%|/\d[\d,]*|[a-z]+)?|-?nan\b|-?inf\b)"
_SIDE = "|".join(sorted(names.SPLITS))
_NAME = rf"((?:(?:{_SIDE}) )?[a-z_][\w/.@-]{{0,99}})['\"]? *[=:] *"
_SPACED = rf"(step|epoch|iter|iteration|(?:{_SIDE})[ _](?:loss|acc|accuracy)) +\[? *"
_PAIR = re.compile(rf"(?<![\w/.])(?:{_SPACED}|{_NAME}){_VALUE}", re.IGNORECASE)
_SIDE_WORD = re.compile(rf"(?<![\w/.-])({_SIDE})(?![\w/.-])", re.IGNORECASE)
_DEVICE = re.compile(r"cuda:\d+")


def read_text(text: str, reading: Reading) -> Sheet:
    lines = io.StringIO(text, newline=None).readlines()
    if reading.header:
        sample = next((line for line in lines if line.strip() and not line.startswith("#")), "")
        return _delimited(lines, 0, next((mark for mark in "\t;|," if mark in sample), " "), reading.header)
    hits, first, delimiter = _header(lines, ",\t;|", reading)
    if hits < 2 and (printed := _printed(lines, reading)):
        return printed
    if hits < 2 and (spaced := _header(lines, " ", reading))[0] >= 2:
        _, first, delimiter = spaced
    return _delimited(lines, first, delimiter)


def _header(lines: list[str], delimiters: str, reading: Reading) -> tuple[int, int, str]:
    """The first line that names two known columns, and its delimiter; failing that, the likeliest."""
    best = (-1, -1), 0, ","
    for number, line in enumerate(lines[:_TITLE_LINES]):
        for delimiter in delimiters:
            cells = line.split(delimiter)
            hits = sum(reading.knows(cell) for cell in cells if not cell.rstrip().endswith((":", "=")))
            if (score := (hits, len(cells))) > best[0] and not (delimiter == " " and _PAIR.search(line)):
                best = score, number, delimiter
        if best[0][0] >= 2:
            break
    return best[0][0], *best[1:]


def _delimited(lines: list[str], first: int, delimiter: str, given: Sequence[str] = ()) -> Sheet:
    def source() -> Iterator[str]:
        for i, line in enumerate(islice(lines, first, None)):
            yield "\n" if (i or given) and line.startswith("# ") else line.removeprefix("# ")

    reader = csv.reader(source(), delimiter=delimiter, skipinitialspace=True)
    rows, end = [], first
    try:
        header = list(given) or [cell.strip() for cell in next(reader)]
        end = first + reader.line_num
        distinct = [name + " " * header[:i].count(name) for i, name in enumerate(header)]
        for raw in reader:
            line, end = end + 1, first + reader.line_num
            row = [cell.strip() for cell in raw]
            if any(row[len(header) :]):
                where = "--columns" if given else f"the header on line {first + 1}"
                raise LogError(
                    f"line {line} has {len(row)} fields, but {where} has {len(header)}. "
                    f"Quote any field that holds {delimiter!r}"
                )
            if end == len(lines) and (end > line and raw[-1].endswith("\n")):
                raise LogError(f"line {line} opens a quotation that never closes")
            if end == len(lines) and 1 < len(row) < len(header) and not lines[-1].endswith("\n"):
                raise LogError(f"line {line} is cut short, as if it was still being written. Remove it")
            if row != header and sorted(row) == sorted(header):
                raise LogError(f"line {line} is the header in another order. Give each part a file")
            if any(row) and row != header:  # a resumed run may write its header again
                rows.append((line, dict(zip(distinct, row, strict=False))))
    except csv.Error as error:
        raise LogError(f"line {end + 1} cannot be read as CSV: {error}") from None
    return Sheet.of([(0, dict.fromkeys(distinct)), *rows], point=delimiter in ", ")


def _pairs(line: str) -> list[tuple[str, str]]:
    """A line's names and values. A bare "acc" or "loss" is of the set that the line has named before it.

    For a loss that must be a heading, as in "[val] loss=1": after "val acc: 0.9" it may be the training loss.
    """
    pairs, side, heading, end = [], "", "", 0
    for match in _PAIR.finditer(line := _DEVICE.sub("", line)):
        name, before = match[1] or match[2], _SIDE_WORD.findall(line[end : match.start()])
        if own := _SIDE_WORD.match(name):
            side, heading = own[1], ""
        elif before:
            side = heading = before[-1]
        key, end = names.key(name), match.end()
        of = side if key in names.BARE_ACCURACY else heading if key in names.BARE_LOSS else ""
        pairs.append((f"{of} {name}".strip(), match[3]))
    return pairs


def _printed(lines: list[str], reading: Reading) -> Sheet | None:
    """Only a line with a known metric is an evaluation. It may take its step from a heading above."""
    rows, heading, under_it, found = [], dict[str, str](), set[str](), False
    for number, line in enumerate(lines, 1):
        pairs = _pairs(line)
        steps = {n: v.partition("/")[0] for n, v in pairs if names.key(n) in names.USUAL["step"]}
        if any(reading.knows(name) and name not in steps for name, _ in pairs):
            if twice := [name for name, value in pairs if dict(pairs)[name] != value]:
                raise LogError(f"line {number} has two values of {shown(twice[0])}. Give each its own name")
            if steps or under_it & dict(pairs).keys():
                heading = {}
            rows.append((number, dict(pairs) | (steps or heading)))
            found, under_it = True, under_it | dict(pairs).keys()
        elif seeds := {name: value for name, value in pairs if names.key(name) in names.LABEL_COLUMNS}:
            rows.append((number, seeds))
        if steps:
            heading, under_it = steps if len(steps) == len(pairs) else {}, set()
    return Sheet.of(rows, records=True) if found else None
