"""Raw cells as numbers, with a decimal point or a decimal comma as the log's own cells show."""

import math
import re
from collections.abc import Mapping
from typing import Any

from grokstore.exchange.logs.sheet import Column, LogError, Sheet, shown

_MISSING = frozenset(["", "nan", "-nan", "na", "n/a", "#n/a", "<na>", "null", "none", "-", "--", "–", "—"])
_SPACED = re.compile(r"[1-9]\d{0,2}([\s'’]\d{3})+([.,]\d+)?")
_GROUPED = {mark: re.compile(rf"[1-9]\d{{0,2}}(\{mark}\d{{3}})+([^\d{mark}]\d+)?") for mark in ".,"}
_OTHER = {".": ",", ",": "."}


def is_missing(cell: Any) -> bool:
    if isinstance(cell, str):
        return cell.strip().casefold() in _MISSING
    return cell is None or cell != cell


def is_broken(cell: Any) -> bool:
    """Whether a cell says that a number was not finite, as opposed to saying nothing."""
    if isinstance(cell, str):
        return cell.strip().casefold().lstrip("+-") in ("nan", "inf", "infinity")
    return isinstance(cell, float) and not math.isfinite(cell)


def decimal_marks(sheet: Sheet, columns: Mapping[str, Column]) -> dict[str, str]:
    """The decimal mark of each column. One that proves none takes the others'."""
    evidence = {name: _marks(sheet, name, column) for name, column in columns.items()}
    proven = {mark for mark, _ in evidence.values() if mark}
    usual = min(proven) if len(proven) == 1 else "." if sheet.point and not proven else None
    for mark, doubt in evidence.values():
        if doubt and not (mark or usual):
            raise LogError(
                f"{doubt} may have a decimal mark or a thousands separator. Write it one clear way"
            )
    return {name: mark or usual or "." for name, (mark, _) in evidence.items()}


def _marks(sheet: Sheet, name: str, column: Column) -> tuple[str | None, str | None]:
    """The decimal mark that a column proves, as 0,5 does; and a cell that proves none, such as 1,000."""
    proof: dict[str, str] = {}
    doubt = None
    for row, cell in column.items():
        if not isinstance(cell, str) or (at := max(cell.rfind("."), cell.rfind(","))) < 0:
            continue
        mark, text = cell[at], cell.strip().removesuffix("%").strip()
        if mark in proof or number(text, mark) is None:
            continue
        place = f"{sheet.unit} {row}, column {shown(name)}: {shown(cell)}"
        if _GROUPED[mark].fullmatch(text):
            doubt = doubt or place
        else:
            proof[mark] = place
    if len(proof) == 2:
        raise LogError(f"{proof['.']} has a decimal point, but {proof[',']} a comma. Use one of them")
    return next(iter(proof), None), doubt


def number(cell: Any, mark: str) -> float | None:
    if isinstance(cell, str):
        cell = cell.strip().removesuffix("%").strip()
        if _GROUPED[_OTHER[mark]].fullmatch(cell):
            cell = cell.replace(_OTHER[mark], "")
        elif _SPACED.fullmatch(cell):
            cell = re.sub(r"[\s'’]", "", cell)
        if _OTHER[mark] in cell:
            return None
        cell = cell.replace(mark, ".").replace("−", "-")
    try:
        return None if isinstance(cell, bool) else float(cell)  # exact, which pandas.to_numeric is not
    except (TypeError, ValueError, OverflowError):
        return None


def floats(sheet: Sheet, name: str, column: Column, mark: str) -> dict[int, float]:
    values = {}
    for row, cell in column.items():
        if (value := number(cell, mark)) is None or math.isnan(value):
            raise LogError(f"{sheet.unit} {row}, column {shown(name)}: {shown(cell)} is not a number")
        values[row] = value
    return values


def typed(cell: Any) -> Any:
    """A label's or a param's value: a number if its text is one."""
    if isinstance(cell, str) and re.fullmatch(r"-?\d{1,18}([.,]0+)?", cell):  # pandas writes 7.0 beside gaps
        return int(re.split("[.,]", cell)[0])
    value = number(cell, ".") if isinstance(cell, str) and "_" not in cell else cell
    if isinstance(value, float) and value.is_integer() and abs(value) < 1e15:
        return int(value)
    return value if isinstance(value, int | float) and math.isfinite(value) else str(cell)
