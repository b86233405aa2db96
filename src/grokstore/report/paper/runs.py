"""Which of a store's runs are the paper's cells, and what `stats` says of them."""

import warnings
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import cache, cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from threadpoolctl import threadpool_limits

from grokstore import stats
from grokstore.report.rows.summary import Outcome, Row, imported
from grokstore.store.repository import RunInfo
from grokstore.store.schema.documents import settings_difference
from grokstore.store.store import Store
from grokstore.study import Group, Labels, Protocol, Status, known_groups, paper

HORIZON = Protocol.horizon
MAIN = ("baseline", "sphere-fourier")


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


@cache
def _evaluations(every: int, first: bool, checkpoints: tuple[int, ...]) -> list[int]:
    epochs = Protocol(HORIZON, every, first, checkpoints=checkpoints).evaluations()
    return [epoch for epoch in epochs if epoch <= HORIZON]


def _other_protocol(run: RunInfo, protocol: Protocol) -> str:
    """Another horizon is no difference: such a run is a part of the paper's, or goes on from it."""
    if imported(run):
        return "stopped early" if run.status == Status.STOPPED and not protocol.early_stop else ""
    if run.protocol["early_stop"] != protocol.early_stop:
        return "no early stop" if protocol.early_stop else "an early stop"
    grid = run.protocol["eval_every"], run.protocol["eval_first"], tuple(run.protocol["checkpoints"])
    same = _evaluations(*grid) == _evaluations(protocol.eval_every, protocol.eval_first, protocol.checkpoints)
    return "" if same else "evaluations at other epochs"


def _departure(run: RunInfo, group: Group) -> str:
    """Why a run under the name of one of the paper's groups is not one of its cells, or ""."""
    _, config, seed, partition, depth = run.labels
    if config not in group.configs:
        return "another config"
    if differs := other_settings(run, group):
        return f"other settings: {differs}"
    if seed not in group.seeds or partition not in group.partitions or depth not in group.depths:
        return "another seed, partition or depth"
    return _other_protocol(run, group.protocol)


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


class Results:
    """A store as the reports see it. Whatever is asked of it about the paper ends at epoch 50,000."""

    def __init__(self, store: Store, study: Path | str | None = None) -> None:
        self.store = store
        self.groups = known_groups(store.records.groups(), None if study is None else Path(study))
        self.stored: dict[str, list[RunInfo]] = defaultdict(list)
        self.departures: dict[Labels, str] = {}
        """The runs that only share a group's name with the paper, and how each differs."""
        cells = []
        for run in store.records.index().values():
            self.stored[run.labels.group].append(run)
            if group := paper().groups.get(run.labels.group):
                if reason := _departure(run, group):
                    self.departures[run.labels] = reason
                else:
                    cells.append(run)
        self._cells, self._rows = cells, by_row(cells)
        self._cubes: dict[str, xr.Dataset] = {}

    @cached_property
    def _cube(self) -> xr.Dataset:
        return cube_of(self.store, self._cells)

    @cached_property
    def _summaries(self) -> Mapping[Row, Mapping[str, Any]]:
        return summaries(self._cube, HORIZON)

    def runs(self, row: Row) -> Sequence[RunInfo]:
        return self._rows.get(row, ())

    def outcome(self, row: Row) -> Outcome:
        group, runs = paper().groups[row.group], self.runs(row)
        planned = len(group.seeds) * len(group.partitions)
        return Outcome(row, planned, runs, self._summaries[row] if runs else {})

    def cube(self, group: str) -> xr.Dataset | None:
        """The paper's cells of a group, without that dimension. None if it has none."""
        runs = [run for run in self._cells if run.labels.group == group]
        if runs and group not in self._cubes:
            labels = {dim: sorted({getattr(run.labels, dim) for run in runs}) for dim in Labels._fields[1:]}
            self._cubes[group] = self._cube.sel({**labels, "group": group})
        return self._cubes.get(group)

    def pair(self, group: str, depth: int = 1) -> xr.Dataset | None:
        """The two main configs at one depth. None unless both have runs."""
        cube = self.cube(group)
        if cube is None or not all(self.runs(Row(group, config, depth)) for config in MAIN):
            return None
        return cube.sel(depth=depth)

    def redefined(self, name: str) -> bool:
        """Whether a study has given one of the paper's group names another meaning."""
        return name in paper().groups and self.groups[name] != paper().groups[name]
