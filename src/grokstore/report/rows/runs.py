"""From stored runs to the rows of a table."""

from collections import defaultdict
from collections.abc import Sequence
from contextlib import AbstractContextManager
from typing import Any

import numpy as np
import xarray as xr
from threadpoolctl import threadpool_limits

from grokstore import stats
from grokstore.report.crossing import Crossing
from grokstore.report.rows.summary import Row
from grokstore.store.repository import RunInfo
from grokstore.store.schema.settings import settings_difference
from grokstore.study import Group


def reporting() -> AbstractContextManager[object]:
    """Limit BLAS to one thread: a report's matrices are so small that more would only slow it."""
    limits: AbstractContextManager[object] = threadpool_limits(1, "blas")
    return limits


def other_settings(run: RunInfo, group: Group) -> str:
    """How a run's settings differ from those that a group gives its config label, or ""."""
    config = group.configs.get(run.labels.config)
    return settings_difference(run.settings, config.model_dump(mode="json")) if config else ""


def by_row(runs: Sequence[RunInfo]) -> dict[Row, list[RunInfo]]:
    rows = defaultdict(list)
    for run in sorted(runs, key=lambda run: run.labels):
        rows[Row(run.labels.group, run.labels.config, run.labels.depth)].append(run)
    return dict(rows)


def summaries(cube: xr.Dataset, horizon: int | None, crossing: Crossing) -> dict[Row, dict[str, Any]]:
    """`stats.summary` over seeds and partitions, for each row that has runs."""
    summary = stats.summary(cube, horizon=horizon, **crossing).transpose(*Row._fields)
    columns = {str(name): array.values for name, array in summary.data_vars.items()}
    axes = [summary[dim].values.tolist() for dim in Row._fields]
    found = {}
    for place in zip(*np.nonzero(columns["runs"]), strict=True):
        row = Row(*(axis[position] for axis, position in zip(axes, place, strict=True)))
        found[row] = {name: values.item(place) for name, values in columns.items()}
    return found
