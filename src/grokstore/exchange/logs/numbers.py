"""Raw cells as numbers, with a decimal point or a decimal comma as the log's own cells show."""

import math
import re
from collections.abc import Mapping
from typing import Any

import pandas as pd

from grokstore.exchange.logs.parse import LogError, RawLog

_MISSING = frozenset(["", "nan", "-nan", "na", "n/a", "#n/a", "<na>", "null", "none", "-", "--", "–", "—"])
_SPACED = re.compile(r"[1-9]\d{0,2}([\s'’]\d{3})+([.,]\d+)?")
_GROUPED = {mark: re.compile(rf"[1-9]\d{{0,2}}(\{mark}\d{{3}})+([^\d{mark}]\d+)?") for mark in ".,"}
_OTHER = {".": ",", ",": "."}


def is_missing(cell: Any) -> bool:
    if isinstance(cell, str):
        return cell.strip().casefold() in _MISSING
    return cell is None or cell != cell


def shown(cell: Any) -> str:
    """A cell or a name, short and with no control characters, for a message."""
    text = repr(cell)
    return text if len(text) <= 60 else text[:57] + "..."


def numbers(table: RawLog, columns: Mapping[str, "pd.Series[Any]"]) -> dict[str, "pd.Series[float]"]:
    """Columns that have no missing cell, as floats. One that proves no decimal mark takes the others'."""
    evidence = {role: _marks(table, column) for role, column in columns.items()}
    proven = {mark for mark, _ in evidence.values() if mark}
    usual = min(proven) if len(proven) == 1 else "." if table.point and not proven else None
    result = {}
    for role, (mark, doubt) in evidence.items():
        if doubt and not (mark or usual):
            raise LogError(
                f"{doubt} may have a decimal mark or a thousands separator. Write it one clear way"
            )
        result[role] = _floats(table, columns[role], mark or usual or ".")
    return result


def _marks(table: RawLog, column: "pd.Series[Any]") -> tuple[str | None, str | None]:
    """The decimal mark that a column proves, as 0,5 does; and a cell that proves none, such as 1,000."""
    proof: dict[str, str] = {}
    doubt = None
    for row, cell in column.items():
        if not isinstance(cell, str) or (at := max(cell.rfind("."), cell.rfind(","))) < 0:
            continue
        mark, text = cell[at], cell.strip().removesuffix("%").strip()
        if mark in proof or _number(text, mark) is None:
            continue
        place = f"{table.unit} {row}, column {shown(column.name)}: {shown(cell)}"
        if _GROUPED[mark].fullmatch(text):
            doubt = doubt or place
        else:
            proof[mark] = place
    if len(proof) == 2:
        raise LogError(f"{proof['.']} has a decimal point, but {proof[',']} a comma. Use one of them")
    return next(iter(proof), None), doubt


def _number(cell: Any, mark: str) -> float | None:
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


def _floats(table: RawLog, column: "pd.Series[Any]", mark: str) -> "pd.Series[float]":
    values = []
    for row, cell in column.items():
        value = _number(cell, mark)
        if value is None or math.isnan(value):
            raise LogError(f"{table.unit} {row}, column {shown(column.name)}: {shown(cell)} is not a number")
        values.append(value)
    return pd.Series(values, index=column.index, name=column.name, dtype=float)
