"""Recognise a Weights & Biases history that is only a sample of the rows that were logged."""

import numpy as np
from numpy.typing import NDArray

from grokstore.exchange.logs import names
from grokstore.exchange.logs.numbers import number
from grokstore.exchange.logs.sheet import LogError
from grokstore.exchange.logs.steps import Steps

_DEFAULT_SAMPLE = 500  # rows that `run.history()` returns
_LONGEST_PERIOD = 64
_FEW_CHANGES = 5  # a schedule of evaluations may get finer this often


def require_whole_history(steps: Steps) -> None:
    """Refuse a log that looks like a sample of its rows, since it may miss a crossing or a relapse."""
    sheet = steps.sheet
    if steps.reading.allow_sample or not (sheet.chart or names.LOG_CALLS in sheet.columns):
        return
    cells = sheet.columns.get(names.LOG_CALLS) or steps.of_row
    if sheet.chart:  # the x axis is shared with the chart's other runs
        own = set().union(*(column for name, column in sheet.columns.items() if name != steps.name))
        cells = {row: cell for row, cell in cells.items() if row in own}
    calls = np.unique([call for cell in cells.values() if (call := number(cell, ".")) is not None])
    gaps = np.diff(calls)
    if (len(calls) == _DEFAULT_SAMPLE and gaps.max() > 1) or _look_random(gaps):
        raise LogError(
            f"its {len(calls):,} rows look like a sample of a longer history, as Weights & Biases gives for "
            "`run.history()` and for charts, and a sample may miss a crossing. Save "
            "`pandas.DataFrame(run.scan_history())` instead, or pass --allow-sample to import these rows"
        )


def _look_random(gaps: NDArray[np.float64]) -> bool:
    """Whether gaps follow no schedule: they neither grow steadily nor repeat."""
    gaps = gaps[1:-1]  # the first and last evaluations are often off the grid
    if np.count_nonzero(np.diff(gaps) < 0) <= _FEW_CHANGES:
        return False
    periods = range(1, min(_LONGEST_PERIOD, len(gaps) // 2) + 1)
    return not any(np.array_equal(gaps[period:], gaps[:-period]) for period in periods)
