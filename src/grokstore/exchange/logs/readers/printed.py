"""Logs as printed lines of name=value."""

import re
from collections import defaultdict
from dataclasses import dataclass
from typing import Any

from grokstore.exchange.logs import names
from grokstore.exchange.logs.numbers import number as as_number
from grokstore.exchange.logs.numbers import typed
from grokstore.exchange.logs.sheet import LogError, ReadingFlags, Sheet, shown

# A value keeps any "/100" or unit, so that 45/50 or 10k is refused and not read as 45 or 10.
_VALUE = r"([-+]?(?:\d[\d.,]*\d|\.?\d+)(?:e[-+]?\d+)?(?:%|/\d[\d,]*|[a-z]+)?|-?nan\b|-?inf\b)"
_SIDE = "|".join(sorted(names.SPLITS))
_NAME = rf"((?:(?:{_SIDE}) )?[a-z_][\w/.@-]{{0,99}})['\"]? *[=:] *"
_SPACED = rf"(step|epoch|iter|iteration|(?:{_SIDE})[ _](?:loss|acc|accuracy)) +\[? *"
_PAIR = re.compile(rf"(?<![\w/.])(?:{_SPACED}|{_NAME}){_VALUE}", re.IGNORECASE)
_SIDE_WORD = re.compile(rf"(?<![\w/.-])({_SIDE})(?![\w/.-])", re.IGNORECASE)
_DEVICE = re.compile(r"cuda:\d+")
_SETTING = re.compile(
    r"""(?<![\w/.])([a-z_][\w.-]{0,99})['"]?(?: *= *|: +)['"]?([^\s,;|'"{}]+)""", re.IGNORECASE
)


def has_pair(line: str) -> bool:
    return _PAIR.search(line) is not None


@dataclass(frozen=True)
class _Line:
    """A line with a standard metric is an evaluation. Any other may state settings, or further metrics."""

    number: int
    cells: dict[str, str]  # its numbers, with its step
    step: str | None
    settings: dict[str, Any]
    is_evaluation: bool = False


def read_printed(lines: list[str], reading: ReadingFlags) -> list[Sheet]:
    """A sheet for each set of settings that the log announces; nothing if no line is an evaluation."""
    runs: dict[tuple[tuple[str, Any], ...], list[_Line]] = defaultdict(list)
    settings: dict[str, Any] = {}
    announced: dict[str, Any] = {}  # since the last evaluation
    first_step = None
    previous = None
    for line in _lines(lines, reading):
        announced |= line.settings
        if not line.is_evaluation:
            if previous is not None and _goes_on_from(previous, line, reading):
                runs[tuple(settings.items())].append(line)
            continue
        if previous is None:
            settings = announced
        elif line.step is None and previous.step is not None:
            if not line.cells.items() <= previous.cells.items():  # else it only repeats the evaluation
                runs[tuple(settings.items())].append(line)
            continue
        else:
            starts_again = line.step == first_step != previous.step and not reading.resumed
            settings = settings | {
                name: value
                for name, value in announced.items()
                if name in settings and (starts_again or _is_label(name))
            }
        first_step = first_step or line.step
        runs[tuple(settings.items())].append(line)
        late_labels = {name: value for name, value in announced.items() if name not in settings}
        announced = {name: value for name, value in late_labels.items() if _is_label(name)}
        previous = line
    return _sheets(runs, {name: value for name, value in announced.items() if _is_label(name)})


def _goes_on_from(evaluation: _Line, line: _Line, reading: ReadingFlags) -> bool:
    """Whether a line has further metrics of the same run: it counts steps alike, and has not gone back."""
    steps = [name for name in evaluation.cells if reading.role(name) == "step"]
    if not steps or not line.cells.keys() > set(steps):
        return False
    before = as_number(evaluation.cells[steps[0]], ".")
    now = as_number(line.cells[steps[0]], ".")
    return before is not None and now is not None and now >= before


def _is_label(name: str) -> bool:
    return names.key(name) in names.LABEL_COLUMNS


def _sheets(runs: dict[tuple[tuple[str, Any], ...], list[_Line]], late_labels: dict[str, Any]) -> list[Sheet]:
    """Each run's facts are its seed, and the settings in which the runs differ."""
    sheets = []
    for settings, lines in runs.items():
        facts = {
            name: value
            for name, value in settings
            if _is_label(name) or any((name, value) not in other for other in runs)
        }
        rows = [(line.number, line.cells) for line in lines]
        sheets.append(Sheet.of(rows, records=True, facts=late_labels | facts))
    return sheets


def _lines(lines: list[str], reading: ReadingFlags) -> list[_Line]:
    """Parse each printed line into its names and values.

    Only a line with a known metric is an evaluation. It may take its step from a heading above.
    """
    found = []
    heading: dict[str, str] = {}
    under_heading: set[str] = set()
    for number, text in enumerate(lines, 1):
        pairs = _pairs(text)
        cells = dict(pairs)
        steps = {name: value.partition("/")[0] for name, value in pairs if reading.role(name) == "step"}
        if any(map(reading.is_metric, cells)):
            if twice := [name for name, value in pairs if cells[name] != value]:
                raise LogError(f"line {number} has two values of {shown(twice[0])}. Give each its own name")
            if steps or under_heading & cells.keys():
                heading = {}
            own_steps = steps or heading
            found.append(
                _Line(number, cells | own_steps, " ".join(own_steps.values()) or None, {}, is_evaluation=True)
            )
            under_heading |= cells.keys()
        else:
            found.append(_Line(number, cells | steps, None, _settings(text, cells, reading)))
        if steps:
            heading = steps if len(steps) == len(pairs) else {}
            under_heading = set()
    return found


def _settings(text: str, numbers: dict[str, str], reading: ReadingFlags) -> dict[str, Any]:
    stated = dict(_SETTING.findall(text)) | {name: cell for name, cell in numbers.items() if _is_label(name)}
    return {
        name: typed(cell)
        for name, cell in stated.items()
        if names.is_setting(name) and reading.role(name) != "step" and not name.isupper()  # INFO: ...
    } | {name: typed(cell) for name, cell in numbers.items() if name.isupper() and names.is_setting(name)}


def _pairs(line: str) -> list[tuple[str, str]]:
    """A line's names and numbers. A bare "acc" or "loss" is of the set that the line has named before it.

    For a loss that must be a heading, as in "[val] loss=1": after "val acc: 0.9" it may be the training loss.
    """
    line = _DEVICE.sub("", line)
    pairs = []
    side = ""
    heading = ""
    end = 0
    for match in _PAIR.finditer(line):
        name = match[1] or match[2]
        if own := _SIDE_WORD.match(name):
            side = own[1]
            heading = ""
        elif before := _SIDE_WORD.findall(line[end : match.start()]):
            side = heading = before[-1]
        end = match.end()
        if names.key(name) in names.BARE_ACCURACY:
            name = f"{side} {name}"
        elif names.key(name) in names.BARE_LOSS:
            name = f"{heading} {name}"
        pairs.append((name.strip(), match[3]))
    return pairs
