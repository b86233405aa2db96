"""A store's tables, by name: a summary of each group, and any that the caller adds."""

from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from pathlib import Path

from grokstore.errors import GrokstoreError
from grokstore.report.render.document import Table
from grokstore.report.results import Results
from grokstore.report.rows.group import GroupRows
from grokstore.report.rows.group_table import group_table
from grokstore.report.rows.runs import reporting
from grokstore.store.store import Store
from grokstore.text import unknown

Builders = Mapping[str, Callable[[], Table]]
"""Tables that are not made until they are asked for, by name."""


class Tables:
    """A group's summary is named by the group, or "group-NAME" where one of `others` has that name."""

    def __init__(self, results: Results, others: Builders | None = None) -> None:
        self._results = results
        self._others = others or {}
        self._groups: dict[str, str] = {}  # by the name of their table
        for group in results.groups:
            name = group
            while name in self._others or name in self._groups or (name != group and name in results.groups):
                name = f"group-{name}"
            self._groups[name] = group
        self._name_of = {group: name for name, group in self._groups.items()}
        self._spellings = Counter(name.lower() for name in (*self._others, *self._groups))

    def summaries(self, groups: Iterable[str]) -> list[Table]:
        return self.named(self._name_of[group] for group in groups)

    def named(self, names: Iterable[str]) -> list[Table]:
        wanted = dict.fromkeys(map(self._resolve, names))
        with reporting():
            return [self._results.signed(self._build(name)) for name in wanted]

    def _resolve(self, name: str) -> str:
        if name in self._others or name in self._groups:
            return name
        if name.startswith("group-") and name.removeprefix("group-") in self._name_of:
            return self._name_of[name.removeprefix("group-")]
        for other in self._others:
            if other.lower() == name.lower():
                return other
        raise GrokstoreError(unknown("table", name, [*self._others, *self._groups]))

    def _build(self, name: str) -> Table:
        if name in self._others:
            return self._others[name]()
        table = group_table(GroupRows(self._results, self._groups[name]), name)
        return replace(table, rival=self._spellings[name.lower()] > 1)


def build_tables(
    store: Store, study: Path | str | None = None, names: Iterable[str] | None = None
) -> list[Table]:
    """The summaries of the named groups, or of every group that has runs."""
    results = Results(store, study)
    return Tables(results).named(names or results.started)
