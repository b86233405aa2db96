"""Raw cells as numbers, with a decimal point or a decimal comma as the log's own cells show."""

import math
import re
from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from grokstore.exchange.logs.sheet import Column, LogError, Sheet, shown

_MISSING = frozenset(["", "nan", "-nan", "na", "n/a", "#n/a", "<na>", "null", "none", "-", "--", "–", "—"])
_SPACED = re.compile(r"[1-9]\d{0,2}([\s'’]\d{3})+([.,]\d+)?")
_GROUPED = {mark: re.compile(rf"[1-9]\d{{0,2}}(\{mark}\d{{3}})+([^\d{mark}]\d+)?") for mark in ".,"}
_OTHER = {".": ",", ",": "."}
_WRAPPED = re.compile(
    r"\b(?:tensor|tf\.Tensor|[aA]rray|np\.(?:float|int)\d+)\(\[?\s*"
    r"([-+]?(?:\d[\d.]{0,30}(?:e[-+]?\d+)?|nan|inf))\]?"
    r"(?:,\s*\w+=(?:[^(),\n]|\(\d?,?\)){1,60})*\)"
)


def unwrapped(text: str) -> str:
    """The text with each printed scalar, such as tensor(0.5, device='cuda:0'), replaced by its number."""
    return _WRAPPED.sub(r"\1", text) if "(" in text else text


def is_missing(cell: Any) -> bool:
    if isinstance(cell, str):
        return cell.strip().casefold() in _MISSING
    return cell is None or cell != cell


def is_nan(cell: Any) -> bool:
    """Whether a cell says NaN, as opposed to saying nothing."""
    if isinstance(cell, str):
        return cell.strip().casefold().lstrip("+-") == "nan"
    return isinstance(cell, float) and math.isnan(cell)


def filled(column: Column) -> Column:
    """The cells that hold a value."""
    return {row: cell for row, cell in column.items() if not is_missing(cell)}


def array_cells(array: NDArray[Any]) -> list[Any]:
    """An array's values. Widened bit by bit, a float32 0.99 would be above 0.99, and count as a crossing."""
    if array.dtype == np.float32:
        array = array.astype(str).astype(float)
    return list(array.tolist())


def decimal_marks(sheet: Sheet, columns: Mapping[str, Column]) -> dict[str, str]:
    """The decimal mark of each column. One that proves none takes the others'."""
    evidence = {name: _marks(sheet, name, column) for name, column in columns.items()}
    proven = {mark for mark, _ in evidence.values() if mark}
    usual = None
    if len(proven) == 1:
        (usual,) = proven
    elif sheet.point and not proven:
        usual = "."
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
        mark = cell[at]
        if mark in proof or number(cell, mark) is None:
            continue
        text = cell.strip().removesuffix("%").strip()
        place = f"{sheet.place(row, name)}: {shown(cell)}"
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
            raise LogError(f"{sheet.place(row, name)}: {shown(cell)} is not a number")
        values[row] = value
    return values


def typed(cell: Any) -> Any:
    """A label's or a param's value: a number if its text is one, and without the spaces around it."""
    if isinstance(cell, str):
        cell = cell.strip()
    if isinstance(cell, str) and re.fullmatch(r"-?\d{1,18}([.,]0+)?", cell):  # pandas writes 7.0 beside gaps
        return int(re.split("[.,]", cell)[0])
    value = number(cell, ".") if isinstance(cell, str) and "_" not in cell else cell
    if isinstance(value, float) and value.is_integer() and abs(value) < 1e15:
        return int(value)
    return value if isinstance(value, int | float) and math.isfinite(value) else str(cell)
