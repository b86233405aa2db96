"""Which of a store's runs are the paper's cells, and what `stats` says of them."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from functools import cache, cached_property
from pathlib import Path
from typing import Any

import xarray as xr

from grokstore.report.rows.runs import by_row, cube_of, other_settings, summaries
from grokstore.report.rows.summary import Row, RowSummary, imported
from grokstore.store.repository import RunInfo
from grokstore.store.store import Store
from grokstore.study import Group, Labels, Protocol, Status, known_groups, paper

HORIZON = Protocol.horizon
MAIN = ("baseline", "sphere-fourier")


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
    same = not run.protocol.get("evals_per_decade") and _evaluations(*grid) == _evaluations(
        protocol.eval_every, protocol.eval_first, protocol.checkpoints
    )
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


class PaperRuns:
    """A store as the reports see it. Whatever is asked of it about the paper ends at epoch 50,000."""

    def __init__(self, store: Store, study: Path | str | None = None) -> None:
        self.store = store
        self.groups = known_groups(store.records.groups(), None if study is None else Path(study))
        self.planned = store.records.planned(None if study is None else Path(study))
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

    def outcome(self, row: Row) -> RowSummary:
        group, runs = paper().groups[row.group], self.runs(row)
        planned = len(group.seeds) * len(group.partitions)
        return RowSummary(row, planned, runs, self._summaries[row] if runs else {})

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
