"""Runs, outcomes and histories as CSV."""

import csv
import io
import json
from collections.abc import Iterable, Sequence
from typing import Any, BinaryIO

import pandas as pd
import xarray as xr

from grokstore import stats
from grokstore.exchange.exporting.selected import SelectedRun
from grokstore.runs import metric_names
from grokstore.study import Labels
from grokstore.text import text_cell

_ROWS_AT_ONCE = 10_000


def _as_text(cell: Any) -> Any:
    if isinstance(cell, tuple | dict):
        return json.dumps(cell)
    return text_cell(cell) if isinstance(cell, str) else cell


def write_runs(runs: pd.DataFrame, out: BinaryIO) -> None:
    cells = runs.map(_as_text).rename(columns=text_cell)
    cells = cells.convert_dtypes()  # so that a setting unknown for one run stays an integer
    out.write(cells.to_csv(index=False, lineterminator="\n").encode())


def write_outcomes(cube: xr.Dataset, out: BinaryIO) -> None:
    write_runs(stats.outcomes(cube), out)


def write_histories(runs: Sequence[SelectedRun], out: BinaryIO) -> None:
    """A row for each evaluation of each run."""
    names = metric_names(name for run in runs for name in run.history.names)
    _write_rows([[*Labels._fields, "run_id", "epoch", *map(text_cell, names)]], out)
    for run in runs:
        labels = [*map(_as_text, run.labels), run.labels.run_id]
        for start in range(0, len(run.history.epochs), _ROWS_AT_ONCE):
            part = run.history.rows(slice(start, start + _ROWS_AT_ONCE)).having(names)
            cells = part.values.astype(object)
            cells[pd.isna(part.values)] = None
            rows = zip(part.epochs.tolist(), cells.tolist(), strict=True)
            _write_rows(([*labels, epoch, *values] for epoch, values in rows), out)


def _write_rows(rows: Iterable[Sequence[Any]], out: BinaryIO) -> None:
    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerows(rows)
    out.write(text.getvalue().encode())
