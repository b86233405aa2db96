"""A group as its reports see it: a row for each config and depth, stored or planned."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property
from itertools import compress, product
from typing import Any

import numpy as np
import xarray as xr
from numpy.typing import NDArray

from grokstore import stats
from grokstore.report import design
from grokstore.report.design import CONFIG, DEPTH, Point
from grokstore.report.results import Results, settings_of
from grokstore.report.rows.runs import by_row, summaries
from grokstore.report.rows.summary import Row, RowSummary, from_elsewhere
from grokstore.sparse.cells import Cells
from grokstore.store.repository import RunInfo

PAST_AT_ONCE = "were past the threshold at their first evaluation, so their times are only upper bounds"
BEFORE_BRANCH = "crossed before their branch, so those crossings are the parent's"


class GroupRows:
    """The rows of one group, in the study's order and then by label."""

    def __init__(self, results: Results, name: str) -> None:
        self._results = results
        self.name = name
        self.plan = results.planned.get(name)
        self.runs = results.stored.get(name, [])
        self.crossing = results.crossing(name)
        self._stored = by_row(self.runs)
        planned = product(self.plan.depths, self.plan.configs) if self.plan else ()
        self.planned = dict.fromkeys(Row(name, config, depth) for depth, config in planned)
        unplanned = sorted(self._stored, key=lambda row: (row.depth, design.natural_order(row.config)))
        self.rows = list(dict.fromkeys([*self.planned, *unplanned]))
        self.stored_rows = [row for row in self.rows if row in self._stored]

    @cached_property
    def bare_cube(self) -> xr.Dataset:
        """The group's cube without the settings along `config`, which every selection would copy."""
        return self._results.cube(self.runs).reset_coords(drop=True)

    @cached_property
    def horizon(self) -> int | None:
        """The study's horizon, or None if no run was trained under it and the runs' own is to be used."""
        if self.plan is None or all(map(from_elsewhere, self.runs)):
            return None
        return self.plan.protocol.horizon

    @cached_property
    def outcomes(self) -> list[RowSummary]:
        measured = bool(self.runs) and self.crossing["variable"] in self.bare_cube
        found = summaries(self.bare_cube, self.horizon, self.crossing) if measured else {}
        for row, count, remark in self._remarks() if measured else ():
            reason = f"{count} of {found[row]['runs']} runs {remark}"
            found[row]["note"] = "; ".join(filter(None, [found[row]["note"], reason]))
        repeats = set(product(self.plan.seeds, self.plan.partitions)) if self.plan else set()
        outcomes = []
        for row in self.rows:
            runs = self._stored.get(row, [])
            wanted = {(run.labels.seed, run.labels.partition) for run in runs}
            if row in self.planned:
                wanted |= repeats
            outcomes.append(RowSummary(row, len(wanted), runs, found.get(row, {})))
        return outcomes

    def _remarks(self) -> Iterator[tuple[Row, int, str]]:
        """The crossings that are not what they seem: a row, how many of its runs, and what is so of them."""
        first = stats.first_crossing(self.bare_cube, **self.crossing)
        cells = Cells.where(first["event"].reset_coords(drop=True) == 1)
        time = cells.gather(first["time"])
        labels = (cells.gather(first[dim]).tolist() for dim in Row._fields)
        rows = list(map(Row._make, zip(*labels, strict=True)))
        at_once = (time > 0) & self._first_seen_at(cells, time)
        before_branch = time <= np.array([self._branch_epoch(row) for row in rows])
        for remark, holds in ((PAST_AT_ONCE, at_once), (BEFORE_BRANCH, before_branch)):
            for row, count in Counter(compress(rows, holds)).items():
                yield row, count, remark

    def _branch_epoch(self, row: Row) -> float:
        """The last epoch that a stored row shares with its parent, or NaN if it is no branch."""
        return float(self._stored[row][0].settings.get("branch_epoch") or np.nan)

    def _first_seen_at(self, cells: Cells, time: NDArray[np.float64]) -> NDArray[np.bool_]:
        """Whether each of these runs has no value before its time."""
        points = cells.points(
            self.bare_cube[self.crossing["variable"]], self.bare_cube["epoch"].values.astype(float)
        )
        earlier = points.run[points.epoch < time[points.run]]
        return ~np.isin(np.arange(len(cells)), earlier)

    @cached_property
    def points(self) -> dict[Row, Point]:
        """Each row's place in the design. A stored config has the settings that its runs agree on."""
        configs = self.plan.configs if self.plan else {}
        points = {}
        for row in self.rows:
            runs = self._stored.get(row)
            settings = _agreed(runs) if runs else settings_of(configs[row.config])
            points[row] = Point.of(row.config, row.depth, settings)
        return points

    @cached_property
    def label_axes(self) -> list[str]:
        """What names a row in a table: its config's own name, each swept setting, and the depth."""
        points = list(self.points.values())
        swept = design.labelled_settings(points)
        deep = [DEPTH] if any(point.depth != 1 for point in points) else []
        axes = [CONFIG, *swept, *deep]
        if swept and not design.varying(points, [CONFIG]):
            axes.remove(CONFIG)
        return axes

    def label_header(self) -> list[str]:
        return [axis.capitalize() if axis in (CONFIG, DEPTH) else axis for axis in self.label_axes]

    def label_cells(self, row: Row) -> list[str]:
        return [design.spelled(self.points[row].value(axis)) for axis in self.label_axes]

    def row_name(self, row: Row) -> str:
        """What notes call a row."""
        return f"{row.config}, {row.depth}L" if DEPTH in self.label_axes else row.config


def _agreed(runs: Sequence[RunInfo]) -> Mapping[str, Any]:
    first, *others = (run.described for run in runs)
    return {name: value for name, value in first.items() if all(other.get(name) == value for other in others)}
