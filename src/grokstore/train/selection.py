"""Which runs a command is about."""

import os
from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Any, Self

from grokstore.errors import GrokstoreError
from grokstore.store.schema.settings import described
from grokstore.store.store import Store
from grokstore.study import Cell, Group, Protocol, Study, known_groups, read_study, select
from grokstore.study.own_code import Sources
from grokstore.study.where import matching
from grokstore.train.options import parse_shard
from grokstore.train.planning import cost
from grokstore.train.planning.edits import sources_of


@dataclass(frozen=True)
class Selection:
    """The cells to train, and the groups that they were chosen from."""

    study: str | os.PathLike[str] | None
    data_files: Mapping[str, str]  # that the study names, by the hash of their content
    groups: Mapping[str, Group]  # all that are known: built in, remembered by the store, and of the study
    in_study: frozenset[str]
    asked: list[str]
    cells: list[Cell]

    @classmethod
    def of_groups(
        cls,
        store: Store | None,
        study: str | os.PathLike[str] | None,
        group: str | Iterable[str] | None,
        all_groups: bool,
    ) -> Self:
        """Every cell of the named groups. All groups are the study file's, if there is one."""
        file = Study({}, {}) if study is None else read_study(study)
        from_file = file.groups
        groups = {**known_groups(store.records.groups() if store else {}), **from_file}
        everything = list(from_file or groups)
        names = _listed(group)
        if all_groups == bool(names):
            raise GrokstoreError(f"give either --group or --all. The groups are: {', '.join(everything)}")
        names = names or everything
        return cls(study, file.data_files, groups, frozenset(from_file), names, select(groups, names))

    def with_labels(self, **labels: object) -> Self:
        """Only the cells with one of the given values of each label. None stands for any."""
        wanted = {label: _listed(values) for label, values in labels.items() if values is not None}
        for label, values in wanted.items():
            if not values:
                raise GrokstoreError(
                    f"{label} is empty, which selects nothing. Leave it out to train them all."
                )
        return replace(self, cells=select(self.groups, self.asked, **wanted)) if wanted else self

    def with_settings(self, where: Mapping[str, Any]) -> Self:
        configs = {cell.labels.config: cell.config for cell in self.cells}
        settings = [
            {**described(config.model_dump(), {}), "config": label} for label, config in configs.items()
        ]
        kept = {settings[position]["config"] for position in matching(settings, where, "selected config")}
        return replace(self, cells=[cell for cell in self.cells if cell.labels.config in kept])

    def shard(self, text: str) -> Self:
        return replace(self, cells=cost.shard(self.cells, *parse_shard(text)))

    def require_study_file(self) -> None:
        """Refuse to train a remembered group that needs the user's code or data."""
        for cell in self.cells:
            if cell.labels.group in self.in_study:
                continue
            if cell.own_code:
                raise GrokstoreError(
                    f"the group {cell.labels.group!r} runs the code {cell.own_code[0]}. A store alone is "
                    "not trusted to name code, so give its study file with --study."
                )
            if any(config.has_own_data for config in cell.config.ancestry):
                raise GrokstoreError(
                    f"the group {cell.labels.group!r} trains on a data file. A store does not name files, "
                    "so give its study file with --study."
                )

    def sources(self) -> Sources:
        """The code and the data of the selected cells, as far as the study file names them."""
        names = {name for cell in self.cells if cell.labels.group in self.in_study for name in cell.own_code}
        return sources_of(names, self.study, self.data_files)

    def known_cells(self) -> list[Cell]:
        """The cells that trajectories record for. A group's own metrics run only when it is asked for."""
        groups = [
            group for group in self.groups.values() if group.name in self.asked or not group.protocol.own_code
        ]
        return [cell for group in groups for cell in group.cells()]

    def protocols(self) -> dict[str, tuple[Protocol, ...]]:
        """What each trajectory records, by its id."""
        shown: dict[str, dict[Protocol, None]] = defaultdict(dict)
        for cell in self.known_cells():
            shown[cell.trajectory.id][cell.protocol] = None
        return {name: tuple(protocols) for name, protocols in shown.items()}

    def to_remember(self, store: Store) -> dict[str, str]:
        """The groups for the store to remember, as JSON.

        A stored group that was not asked for has not been checked against its runs, and keeps its meaning.
        """
        unchecked = {run.labels.group for run in store.records.index().values()} - set(self.asked)
        names = self.in_study.union(self.asked) - unchecked
        return {name: self.groups[name].model_dump_json() for name in sorted(names)}


def _listed(values: object) -> list[Any]:
    if values is None:
        return []
    return list(values) if isinstance(values, Iterable) and not isinstance(values, str) else [values]
