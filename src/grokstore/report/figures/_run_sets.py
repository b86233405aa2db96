"""A cube, split into the sets of runs that a figure draws as one curve, row or column."""

import re
import warnings
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal, TypedDict

import numpy as np
import pandas as pd
import xarray as xr
from numpy.typing import NDArray

from grokstore import stats
from grokstore.report.figures._colours import config_colours
from grokstore.study import Labels, Status
from grokstore.text import counted

Floats = NDArray[np.float64]
Places = Mapping[Hashable, NDArray[np.intp]]
"""The position of each of some runs along each dimension."""

UNREACHABLE = 1e300  # a threshold for runs that have no test accuracy, and so no crossing to mark
APART = ("group", "config", "depth")
MAIN_CONFIGS = ("baseline", "sphere-fourier")


class Options(TypedDict, total=False):
    planned: int | None
    colours: Mapping[str, str] | None
    threshold: float
    variable: str
    direction: Literal["above", "below"] | None


class Crossing(TypedDict):
    """What counts as a crossing, as keywords for `stats`."""

    threshold: float
    variable: str
    direction: Literal["above", "below"] | None


class NothingToDraw(ValueError):
    """The cube has no run with what this figure shows."""


def _gather(array: xr.DataArray, places: Places, count: int) -> NDArray[Any]:
    """The array as (run, its other dimensions). A lazy array is read only at these runs."""
    points = {dim: xr.Variable("_run", at) for dim, at in places.items() if dim in array.dims}
    if not points:
        return np.broadcast_to(array.values, (count, *array.shape))
    return array.variable.isel(points).compute().transpose("_run", ...).values


@dataclass(frozen=True, eq=False)
class RunSet:
    """The runs of one config at one depth in one group."""

    group: str
    config: str
    depth: int
    cube: xr.Dataset  # these runs alone
    places: Places
    runs: pd.DataFrame  # a row for each: its labels, time, event, unfinished, diverged, best_so_far
    planned: int
    colour: str
    crossing: Crossing
    name_depth: bool  # which goes without saying when every run has one layer

    def __len__(self) -> int:
        return len(self.runs)

    @property
    def settings(self) -> dict[str, Any]:
        """Its config's settings and params."""
        scalars = {str(name): coord.item() for name, coord in self.cube.coords.items() if not coord.ndim}
        return {
            name: value
            for name, value in scalars.items()
            if name not in (*Labels._fields, "epoch", "checkpoint")
        }

    def rows(self, array: xr.DataArray) -> NDArray[Any]:
        return _gather(array, self.places, len(self))

    def histories(self, variable: str) -> list[Floats]:
        """For each run, the evaluations that measured the variable, as (evaluation, (epoch, value))."""
        if variable not in self.cube:
            return [np.empty((0, 2))] * len(self)
        epochs, values = self.cube["epoch"].values.ravel(), self.rows(self.cube[variable])
        return [np.column_stack([epochs, run])[~np.isnan(run)] for run in values.reshape(len(self), -1)]

    @cached_property
    def summary(self) -> dict[Hashable, Any]:
        with warnings.catch_warnings():  # figures read `independent`, and draw no interval without it
            warnings.filterwarnings("ignore", "this reduction", stats.StatsWarning)
            summary = stats.summary(self.cube, **self.crossing, interval="bounded")
        return {name: array.item() for name, array in summary.data_vars.items()}


def crossed(runs: pd.DataFrame) -> str:
    return f"{runs['event'].sum():.0f}/{len(runs)}"


def shortfall(runs: pd.DataFrame, planned: int) -> str:
    """What keeps these runs from being a whole set, as "7 of 10 runs, 2 unfinished"; "" if nothing does."""
    parts = [f"{len(runs):,} of {planned:,} runs"] if len(runs) < planned else []
    parts += [f"{runs[state].sum():,} {state}" for state in ("unfinished", "diverged") if runs[state].any()]
    return ", ".join(parts)


def layers(depth: int) -> str:
    return counted(depth, "layer")


def config_order(label: str) -> tuple[object, ...]:
    """The main configs first, and then numbers by their value: scale-2 comes before scale-10."""
    parts = re.split(r"(\d+(?:\.\d+)?(?:e[-+]?\d+)?)", label)
    return label not in MAIN_CONFIGS, [float(part) if i % 2 else part for i, part in enumerate(parts)], label


def split(
    cube: xr.Dataset,
    *,
    planned: int | None = None,
    colours: Mapping[str, str] | None = None,
    threshold: float = 0.95,
    variable: str = "test_acc",
    direction: Literal["above", "below"] | None = None,
) -> list[RunSet]:
    """The cube's series, in order of group, depth and config."""
    rule = Crossing(threshold=float(threshold), variable=variable, direction=direction)
    crossing = stats.first_crossing(cube, **rule)
    if dropped := [label for label in Labels._fields if label not in cube.coords]:
        raise ValueError(f"the cube has lost its {dropped[0]} label; select from it without drop=True")
    seen = crossing["time"].notnull()
    found = np.argwhere(seen.values)
    if not len(found):
        raise NothingToDraw(f"the cube has no runs that measured {variable}")
    places = dict(zip(seen.dims, found.T, strict=True))
    accuracy = stats.accuracy(cube, variable, direction=direction)
    columns = {name: crossing[name] for name in (*Labels._fields, "time", "event")} | {
        "unfinished": accuracy["final"].isnull(),
        "diverged": (cube["status"] == Status.DIVERGED.value) & (cube["last_epoch"] <= cube["epoch"].max()),
        "best_so_far": accuracy["best_so_far"],
    }
    if "epoch" in columns["diverged"].dims:  # `where` can spread a flag along epoch
        columns["diverged"] = columns["diverged"].any("epoch")
    table = pd.DataFrame({name: _gather(array, places, len(found)) for name, array in columns.items()})

    groups = [group for _, group in table.groupby("group")]
    chosen = config_colours([sorted(set(group["config"]), key=config_order) for group in groups])
    chosen.update(colours or {})
    deep = bool((table["depth"] != 1).any())
    result = []
    for group in groups:
        expected = group["seed"].nunique() * group["partition"].nunique() if planned is None else planned
        for _, runs in group.groupby(["config", "depth"]):
            name, config, depth = (runs[label].iloc[0] for label in APART)
            own = cube.isel({dim: at[runs.index[0]] for dim, at in places.items() if dim in APART})
            within = {dim: at[runs.index] for dim, at in places.items() if dim not in APART}
            result.append(
                RunSet(name, config, int(depth), own, within, runs, expected, chosen[config], rule, deep)
            )
    return sorted(result, key=lambda series: (series.group, series.depth, config_order(series.config)))


def swept(series: Sequence[RunSet]) -> list[str]:
    """The settings in which these sets differ, if those alone tell them apart. `depth` comes last."""
    table = pd.DataFrame([each.settings | {"depth": each.depth} for each in series])
    varying = table.loc[:, table.nunique(dropna=False) > 1]
    usable = len(varying.columns) and not varying.duplicated().any() and not varying.isna().any(axis=None)
    return list(varying.columns) if usable else []


def is_grid(series: Sequence[RunSet]) -> bool:
    """Whether two settings are crossed, as opposed to changed one at a time."""
    sizes = [len({value_of(each, name) for each in series}) for name in swept(series)]
    return len(sizes) == 2 and len(series) >= sum(sizes)


def value_of(series: RunSet, setting: str) -> Any:
    return series.depth if setting == "depth" else series.settings[setting]


def spelled(value: Any) -> str:
    return f"{value:g}" if isinstance(value, float) else str(value)


def one_group(series: Sequence[RunSet], usual: str) -> list[RunSet]:
    """The series of the only group or, among several, of the one that the paper's figure shows."""
    groups = sorted({each.group for each in series})
    if len(groups) > 1 and usual not in groups:
        raise ValueError(
            f"this figure shows one group, and the cube has {', '.join(map(repr, groups))}; "
            "select one, as in store.cube(group=...)"
        )
    return [each for each in series if len(groups) == 1 or each.group == usual]
