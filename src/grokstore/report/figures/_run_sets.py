"""A cube, split into the sets of runs that a figure draws as one curve, row or column."""

from collections.abc import Collection, Hashable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, TypedDict

import numpy as np
import pandas as pd
import xarray as xr
from numpy.typing import NDArray

from grokstore import stats
from grokstore.report import design
from grokstore.report.crossing import DEFAULT_VARIABLE, Crossing, Direction
from grokstore.report.design import CONFIG, DEPTH, Point
from grokstore.report.figures._colours import config_colours
from grokstore.report.figures._labels import plain
from grokstore.sparse.cells import Cells
from grokstore.study import Labels
from grokstore.text import counted, listing

Floats = NDArray[np.float64]

UNREACHABLE = 1e300  # a threshold for runs that have no test accuracy, and so no crossing to mark
APART = ("group", "config", "depth")
LEADING_CONFIGS = ("baseline", "sphere-fourier")


class FigureOptions(TypedDict, total=False):
    planned: int | None
    colours: Mapping[str, str] | None
    threshold: float | None
    variable: str
    direction: Direction


class NothingToDraw(ValueError):
    """The cube has no run with what this figure shows."""


@dataclass(frozen=True, eq=False)
class Whole:
    """The cube that some sets were split from. Its statistics are computed once for them all."""

    cube: xr.Dataset
    crossing: Crossing

    @cached_property
    def summary(self) -> dict[Hashable, xr.Variable]:
        summary = stats.summary(self.cube, **self.crossing)
        return {name: array.variable for name, array in summary.data_vars.items()}


@dataclass(frozen=True, eq=False)
class RunSet:
    """The runs of one config at one depth in one group."""

    group: str
    config: str
    point: Point
    name: str  # for a legend: what tells it from the cube's other sets, ready to draw
    whole: Whole
    cells: Cells  # where its runs are in the whole cube
    runs: pd.DataFrame  # a row for each: its labels, time, event, late, unfinished, diverged, best_so_far
    planned: int
    colour: str

    def __len__(self) -> int:
        return len(self.runs)

    @property
    def depth(self) -> int:
        return self.point.depth

    @property
    def is_arm(self) -> bool:
        """Whether its config is a branch. A logged run may have a param of any one of these names."""
        return all(self.value(name) is not None for name in ("parent", "branch_epoch", "branch_optimizer"))

    @property
    def crossing(self) -> Crossing:
        return self.whole.crossing

    @property
    def epochs(self) -> NDArray[Any]:
        return self.whole.cube["epoch"].values.ravel()

    @cached_property
    def cube(self) -> xr.Dataset:
        """These runs alone."""
        return self.whole.cube.isel({dim: at[0] for dim, at in self.cells.index.items() if dim in APART})

    @cached_property
    def summary(self) -> dict[Hashable, Any]:
        """Its row of `stats.summary`."""
        return {
            name: variable.values.item(*(self.cells.index[dim][0] for dim in variable.dims))
            for name, variable in self.whole.summary.items()
        }

    def rows(self, array: xr.DataArray) -> NDArray[Any]:
        """An array over the whole cube, at these runs."""
        return self.cells.gather(array)

    def histories(self, variable: str) -> list[Floats]:
        """For each run, the evaluations that measured the variable, as (evaluation, (epoch, value))."""
        if variable not in self.whole.cube:
            return [np.empty((0, 2))] * len(self)
        values = self.rows(self.whole.cube[variable]).reshape(len(self), -1)
        return [np.column_stack([self.epochs, run])[~np.isnan(run)] for run in values]

    def value(self, axis: str) -> Any:
        return self.point.value(axis)


def crossed(runs: pd.DataFrame) -> str:
    return f"{runs['event'].sum():.0f}/{len(runs)}"


def shortfall(runs: pd.DataFrame, planned: int) -> str:
    """What keeps these runs from being a whole set, as "7 of 10 runs, 2 unfinished"; "" if nothing does."""
    parts = [f"{len(runs):,} of {planned:,} runs"] if len(runs) < planned else []
    parts += [f"{runs[state].sum():,} {state}" for state in ("unfinished", "diverged") if runs[state].any()]
    if runs["late"].any():
        parts.append(f"{runs['late'].sum():,} without a time")
    return ", ".join(parts)


def layers(depth: int) -> str:
    return counted(depth, "layer")


def config_order(label: str) -> tuple[object, ...]:
    return label not in LEADING_CONFIGS, design.natural_order(label)


def name_along(point: Point, axes: Sequence[str]) -> str:
    """A line for each axis on which the point has a value, ready to draw."""
    lines = []
    for axis in sorted(axes, key=lambda axis: axis != CONFIG):
        value = point.value(axis)
        if axis == CONFIG:
            lines.append(plain(value))
        elif axis == DEPTH:
            lines.append(layers(value))
        elif value is not None:
            lines.append(plain(f"{axis} = {design.spelled(value)}"))
    return "\n".join(filter(None, lines))


def _names(labels: Sequence[str], points: Sequence[Point]) -> list[str]:
    """A name for each set: its label or, in a sweep, only what varies. Depth is added unless all are 1."""
    swept = design.varying(points, design.labelled_settings(points))
    axes = [*design.varying(points, [CONFIG]), *swept]
    deep = any(point.depth != 1 for point in points)
    names = []
    for label, point in zip(labels, points, strict=True):
        name = (name_along(point, axes) if swept else "") or plain(label)
        names.append(f"{name}, {layers(point.depth)}" if deep else name)
    return names


def _run_table(cube: xr.Dataset, first: xr.Dataset, crossing: Crossing) -> tuple[pd.DataFrame, Cells]:
    """A row for each run that measured the crossing's metric, and where those runs are in the cube.

    A `late` run was past the threshold when it was first seen, and its time is the epoch of that.
    """
    variable = crossing["variable"]
    if dropped := [label for label in Labels._fields if label not in cube.coords]:
        raise ValueError(f"the cube has lost its {dropped[0]} label; select from it without drop=True")
    cells = Cells.where(first["event"].reset_coords(drop=True).notnull())
    if not len(cells):
        raise NothingToDraw(f"the cube has no runs that measured {variable}")
    accuracy = stats.accuracy(cube, variable, direction=crossing["direction"])
    diverged = cube["diverged_at"] <= cube["epoch"].max()
    if "epoch" in diverged.dims:  # `where` can spread a flag along epoch
        diverged = diverged.any("epoch")
    table = pd.DataFrame({name: cells.gather(first[name]) for name in (*Labels._fields, "time", "event")})
    table["late"] = cells.gather(first["state"]) == "late"
    table["time"] = np.where(table["late"], cells.gather(first["resolution"]), table["time"])
    table["unfinished"] = np.isnan(cells.gather(accuracy["final"]))
    table["diverged"] = cells.gather(diverged)
    table["best_so_far"] = cells.gather(accuracy["best_so_far"])
    return table, cells


def _first_crossing(
    cube: xr.Dataset, threshold: float | None, variable: str, direction: Direction
) -> tuple[xr.Dataset, Crossing]:
    """`stats.first_crossing`, and the one rule that it followed."""
    if variable not in cube and "present" in cube:
        raise NothingToDraw(f"the cube has no runs that measured {variable}")
    first = stats.first_crossing(cube, threshold, variable, direction=direction)
    used = first.attrs["threshold"]
    if isinstance(used, list):
        raise ValueError(f"a figure has one threshold, and these runs have {listing(used)}; pass threshold=")
    return first, Crossing(threshold=used, variable=variable, direction=direction)


def _settings(cube: xr.Dataset) -> list[dict[str, Any]]:
    """The known settings and params of each config, in the cube's order."""
    found: list[dict[str, Any]] = [{} for _ in range(cube.sizes.get(CONFIG, 1))]
    for name, coordinate in cube.coords.items():
        if name in (*Labels._fields, "epoch", "checkpoint") or coordinate.dims not in ((), (CONFIG,)):
            continue
        for settings, value in zip(
            found, np.broadcast_to(coordinate.values, len(found)).tolist(), strict=True
        ):
            if value != "" and not pd.isna(value):
                settings[str(name)] = value
    return found


def split(
    cube: xr.Dataset,
    *,
    planned: int | None = None,
    colours: Mapping[str, str] | None = None,
    threshold: float | None = None,
    variable: str = DEFAULT_VARIABLE,
    direction: Direction = None,
) -> list[RunSet]:
    """The cube's sets of runs, in order of group, depth and config."""
    first, crossing = _first_crossing(cube, threshold, variable, direction)
    whole = Whole(cube, crossing)
    table, cells = _run_table(cube, first, crossing)
    by_group = dict(list(table.groupby("group")))
    configs = [sorted(set(runs["config"]), key=config_order) for runs in by_group.values()]
    palette = config_colours(configs, colours)
    in_use = {group: runs["seed"].nunique() * runs["partition"].nunique() for group, runs in by_group.items()}

    positions: dict[Any, Any] = table.groupby(["group", "depth", "config"]).indices
    keys = sorted(positions, key=lambda key: (key[0], key[1], config_order(key[2])))
    settings = _settings(cube)
    along_config = cells.index.get(CONFIG, np.zeros(len(table), np.intp))
    points = [Point.of(key[2], int(key[1]), settings[along_config[positions[key][0]]]) for key in keys]
    names = _names([config for _, _, config in keys], points)
    series = []
    for key, point, name in zip(keys, points, names, strict=True):
        group, _, config = key
        rows = positions[key]
        own_cells = replace(cells, flat=cells.flat[rows])
        expected = in_use[group] if planned is None else planned
        series.append(
            RunSet(group, config, point, name, whole, own_cells, table.iloc[rows], expected, palette[config])
        )
    return series


def swept(series: Sequence[RunSet], wanted: Collection[str] = ()) -> list[str]:
    """The axes that tell these sets apart."""
    return design.sweep_axes([run_set.point for run_set in series], wanted)


def without_controls(series: Sequence[RunSet]) -> Sequence[RunSet]:
    """The sets that a sweep spans. A config without a parent has no place in one of `branch_epoch`."""
    arms = [run_set for run_set in series if run_set.is_arm]
    return arms if len({arm.value("branch_epoch") for arm in arms}) > 1 else series


def values_along(series: Sequence[RunSet], axis: str) -> list[Any]:
    """The distinct values on an axis, in order."""
    values = {run_set.value(axis) for run_set in series}
    return sorted(values, key=config_order) if all(isinstance(v, str) for v in values) else sorted(values)


def is_number(series: Sequence[RunSet], axis: str) -> bool:
    return type(series[0].value(axis)) in (int, float)


def is_grid(series: Sequence[RunSet]) -> bool:
    """Whether two axes are crossed, as opposed to changed one at a time."""
    sizes = [len(values_along(series, axis)) for axis in swept(series)]
    return len(sizes) == 2 and len(series) >= sum(sizes)


def one_group(series: Sequence[RunSet], usual: str) -> list[RunSet]:
    """The sets of the only group or, among several, of the one that this figure usually shows."""
    groups = sorted({run_set.group for run_set in series})
    if len(groups) > 1 and usual not in groups:
        raise ValueError(
            f"this figure shows one group, and the cube has {listing(map(repr, groups))}; "
            "select one, as in store.cube(group=...)"
        )
    return [run_set for run_set in series if len(groups) == 1 or run_set.group == usual]
