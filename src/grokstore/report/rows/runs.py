"""From stored runs to the rows of a table."""

import warnings
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from threadpoolctl import threadpool_limits

from grokstore import stats
from grokstore.report.rows.summary import Row
from grokstore.store.repository import RunInfo
from grokstore.store.schema.documents import settings_difference
from grokstore.store.store import Store
from grokstore.study import Group, Labels


@contextmanager
def reporting() -> Iterator[None]:
    """Reports say in their notes what `stats` would warn of. Their matrices are too small for threads."""
    with warnings.catch_warnings(), threadpool_limits(1, "blas"):
        warnings.simplefilter("ignore", stats.StatsWarning)
        yield


def other_settings(run: RunInfo, group: Group) -> str:
    """How a run's settings differ from those that a group gives its config label, or ""."""
    config = group.configs.get(run.labels.config)
    return settings_difference(run.settings, config.model_dump(mode="json")) if config else ""


def by_row(runs: Sequence[RunInfo]) -> dict[Row, list[RunInfo]]:
    rows = defaultdict(list)
    for run in sorted(runs, key=lambda run: run.labels):
        rows[Row(run.labels.group, run.labels.config, run.labels.depth)].append(run)
    return dict(rows)


def cube_of(store: Store, runs: Sequence[RunInfo], embeddings: bool = False) -> xr.Dataset:
    """A cube in which these runs alone are present."""
    labels: dict[str, Any] = dict(
        zip(Labels._fields, zip(*(run.labels for run in runs), strict=True), strict=True)
    )
    cube = store.cube(**{dim: set(values) for dim, values in labels.items()}, embeddings=embeddings)
    present = np.zeros([cube.sizes[dim] for dim in labels], bool)
    present[tuple(cube.indexes[dim].get_indexer(pd.Index(values)) for dim, values in labels.items())] = True
    # Without the settings along `config`, which every later operation would align and copy.
    return cube.reset_coords(drop=True).assign(present=(Labels._fields, present))


def summaries(cube: xr.Dataset, horizon: int | None) -> dict[Row, dict[str, Any]]:
    """`stats.summary` over seeds and partitions, for each row that has runs."""
    summary = stats.summary(cube, horizon=horizon, interval="bounded").transpose(*Row._fields)
    columns = {str(name): array.values for name, array in summary.data_vars.items()}
    axes = [summary[dim].values.tolist() for dim in Row._fields]
    return {
        Row(*(axis[i] for axis, i in zip(axes, at, strict=True))): {
            name: values.item(at) for name, values in columns.items()
        }
        for at in zip(*np.nonzero(columns["runs"]), strict=True)
    }
