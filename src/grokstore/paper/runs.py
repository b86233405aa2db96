"""Which of a store's runs are the paper's cells, and what `stats` says of them."""

from collections.abc import Mapping, Sequence
from functools import cache, cached_property
from typing import Any

import xarray as xr

from grokstore.report.crossing import Crossing
from grokstore.report.results import Results
from grokstore.report.rows.runs import by_row, other_settings, summaries
from grokstore.report.rows.summary import Row, RowSummary, from_elsewhere
from grokstore.store.repository import RunInfo
from grokstore.study import Group, Labels, Protocol, Status, paper

HORIZON = Protocol.horizon
CROSSING = Crossing(threshold=0.95, variable="test_acc", direction=None)
MAIN = ("baseline", "sphere-fourier")


@cache
def _evaluations(every: int, first: bool, checkpoints: tuple[int, ...]) -> list[int]:
    epochs = Protocol(HORIZON, every, first, checkpoints=checkpoints).evaluations()
    return [epoch for epoch in epochs if epoch <= HORIZON]


def _other_protocol(run: RunInfo, protocol: Protocol) -> str:
    """How a run's protocol differs from the paper's, or "".

    Another horizon is no difference: such a run is a part of the paper's, or goes on from it.
    """
    if from_elsewhere(run):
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
    """A store's runs of the paper's cells. Whatever is asked of them ends at epoch 50,000."""

    def __init__(self, source: Results) -> None:
        self.source = source
        self.departures: dict[Labels, str] = {}
        """The runs that only share a group's name with the paper, and how each differs."""
        self._cells = []
        for name, group in paper().groups.items():
            for run in source.stored.get(name, []):
                if reason := _departure(run, group):
                    self.departures[run.labels] = reason
                else:
                    self._cells.append(run)
        self._rows = by_row(self._cells)
        self._cubes: dict[str, xr.Dataset] = {}

    @property
    def absent(self) -> bool:
        """Whether the store has runs, and none in the paper's groups. Reports then leave the paper out."""
        return bool(self.source.stored) and self.source.stored.keys().isdisjoint(paper().groups)

    def own_groups(self) -> list[str]:
        """The user's groups, and those of the paper's names that hold or plan something else."""
        departed = {labels.group for labels in self.departures}
        return [
            name
            for name in self.source.groups
            if name not in paper().groups or name in departed or self.redefined(name)
        ]

    def shown_groups(self) -> list[str]:
        """The groups that a report covers by default."""
        return self.own_groups() if self.absent else self.source.groups

    def parts(self) -> dict[str, list[str]]:
        """Those groups, split into the paper's and the others, whose runs are not totalled together."""
        shown = self.shown_groups()
        return {
            "paper": [name for name in shown if name in paper().groups],
            "other groups": [name for name in shown if name not in paper().groups],
        }

    def cube_of(self, runs: Sequence[RunInfo], embeddings: bool = False) -> xr.Dataset:
        """A cube of these runs. Without `embeddings` it omits the settings, which are slow to carry."""
        cube = self.source.cube(runs, embeddings)
        return cube if embeddings else cube.reset_coords(drop=True)

    @cached_property
    def _cube(self) -> xr.Dataset:
        return self.cube_of(self._cells)

    @cached_property
    def _summaries(self) -> Mapping[Row, Mapping[str, Any]]:
        return summaries(self._cube, HORIZON, CROSSING)

    def runs(self, row: Row) -> Sequence[RunInfo]:
        return self._rows.get(row, ())

    def outcome(self, row: Row) -> RowSummary:
        group = paper().groups[row.group]
        runs = self.runs(row)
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
        return name in paper().groups and self.source.planned.get(name) != paper().groups[name]
