"""What a report is about: a store's runs, the groups that plan them, and what counts as a crossing."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

import grokstore
from grokstore.errors import GrokstoreError
from grokstore.report.crossing import DEFAULT_VARIABLE, Crossing, Direction, is_accuracy, is_loss
from grokstore.report.render.document import Table
from grokstore.store.repository import RunInfo
from grokstore.store.schema.settings import described
from grokstore.store.store import Store
from grokstore.study import Config, Group, Labels, Protocol, known_groups
from grokstore.study.where import Where, matches, matching
from grokstore.text import unknown

SHIPPED = "the results shipped with grokstore"


class Results:
    """The runs of a store that `where` and `partitions` select, by group.

    `threshold`, `variable` and `direction` replace each group's own definition of a crossing.
    """

    def __init__(
        self,
        store: Store,
        study: Path | str | None = None,
        *,
        where: Where | None = None,
        partitions: Sequence[int] = (),
        threshold: float | None = None,
        variable: str | None = None,
        direction: Direction = None,
    ) -> None:
        _check_crossing(threshold, variable, direction)
        self.store = store
        self.where = where or {}
        self.partitions = partitions
        self._threshold = threshold
        self._variable = variable
        self._direction = direction

        runs = list(store.records.index().values())
        if self.where:
            positions = matching([run.described for run in runs], self.where, "stored run")
            runs = [runs[position] for position in positions]
        if partitions:
            labels = [run.labels._asdict() for run in runs]
            runs = [runs[position] for position in matching(labels, {"partition": partitions}, "stored run")]
        stored = defaultdict(list)
        for run in runs:
            stored[run.labels.group].append(run)
        self.stored: dict[str, list[RunInfo]] = dict(stored)

        known = known_groups(store.records.groups(), None if study is None else Path(study))
        narrowed = (_narrowed(group, self.where, partitions) for group in known.values())
        self.planned: dict[str, Group] = {
            group.name: group for group in narrowed if group.configs and group.partitions
        }
        self.groups = [*self.planned, *sorted(self.stored.keys() - self.planned.keys())]
        if variable is not None and runs:
            self._check_measured(variable)

    def _check_measured(self, variable: str) -> None:
        metrics = metric_names(self.store.cube(group=list(self.stored)))
        if variable not in metrics:
            raise GrokstoreError(unknown("variable", variable, metrics))

    @property
    def started(self) -> list[str]:
        """The groups that have runs."""
        return [group for group in self.groups if group in self.stored]

    @property
    def customised(self) -> bool:
        """Whether the report is of part of each group, or of another crossing than the groups' own."""
        overrides = (self._threshold, self._variable, self._direction)
        return bool(self.where or self.partitions) or any(override is not None for override in overrides)

    def check_groups(self, names: Sequence[str]) -> list[str]:
        """These groups, each once. One that is neither planned nor stored is refused."""
        for name in names:
            if name not in self.groups:
                raise GrokstoreError(unknown("group", name, self.groups))
        return list(dict.fromkeys(names))

    def crossing(self, group: str) -> Crossing:
        """What counts as a crossing in this group."""
        variable = self._variable or DEFAULT_VARIABLE
        threshold = self._threshold
        if threshold is None:
            threshold = self._own_threshold(group) if variable == DEFAULT_VARIABLE else Protocol.threshold
        return Crossing(threshold=threshold, variable=variable, direction=self._direction)

    def _own_threshold(self, group: str) -> float:
        """That of its study, which may have changed since its runs were stored, or else that of the runs."""
        if group in self.planned:
            return self.planned[group].protocol.threshold
        return float(self.stored[group][0].protocol.get("threshold", Protocol.threshold))

    def cube(self, runs: Sequence[RunInfo], embeddings: bool = False) -> xr.Dataset:
        """A cube in which these runs alone are present."""
        labels = {dim: [getattr(run.labels, dim) for run in runs] for dim in Labels._fields}
        selection: dict[str, Any] = {dim: set(values) for dim, values in labels.items()}
        cube = self.store.cube(**selection, embeddings=embeddings)
        present = np.zeros([cube.sizes[dim] for dim in labels], bool)
        places = [cube.indexes[dim].get_indexer(pd.Index(values)) for dim, values in labels.items()]
        present[tuple(places)] = True
        return cube.assign(present=(Labels._fields, present))

    @property
    def shipped(self) -> bool:
        folder = Path(grokstore.__file__).parent / "data"
        return self.store.path.resolve().is_relative_to(folder.resolve())

    @property
    def source(self) -> str:
        """Whose runs these are, without any path."""
        return SHIPPED if self.shipped else self.store.path.name

    @property
    def credit(self) -> str:
        """The sentence that keeps the shipped results from passing for the user's own, or ""."""
        return f"From {SHIPPED}." if self.shipped else ""

    def signed(self, table: Table) -> Table:
        """The table, saying whose runs it shows."""
        return replace(table, source=self.source, credit=self.credit)


def metric_names(cube: xr.Dataset) -> list[str]:
    """The metrics of a store's cube, without the variables that say when they were measured."""
    along_epoch = (str(name) for name, array in cube.data_vars.items() if "epoch" in array.dims)
    return [name for name in along_epoch if not name.startswith("previous_epoch")]


def _check_crossing(threshold: float | None, variable: str | None, direction: Direction) -> None:
    accuracy = is_accuracy(variable or DEFAULT_VARIABLE)
    if variable and not (accuracy or is_loss(variable) or direction):
        raise GrokstoreError(
            f"Say which way {variable} crosses, with --direction above or below, and --threshold."
        )
    if threshold is None:
        if not accuracy:
            raise GrokstoreError(f"--variable {variable} needs --threshold: the level that a run must pass.")
    elif not np.isfinite(threshold):
        raise GrokstoreError(f"--threshold must be a finite number, not {threshold}.")
    elif accuracy and not 0 <= threshold < 1:
        raise GrokstoreError(
            f"An accuracy is a fraction, so --threshold must be at least 0 and below 1, not {threshold:g}. "
            "For 90%, give 0.9."
        )


def settings_of(config: Config) -> dict[str, Any]:
    """A planned config's settings and params, as a stored run's are described."""
    return described(config.model_dump(mode="json"), {})


def _narrowed(group: Group, where: Where, partitions: Sequence[int]) -> Group:
    """The group with only the selected configs and partitions, which may be none."""
    if where:
        kept = {
            label: config for label, config in group.configs.items() if matches(settings_of(config), where)
        }
        group = group.model_copy(update={"configs": kept})
    if partitions:
        group = group.model_copy(update={"partitions": tuple(p for p in group.partitions if p in partitions)})
    return group
