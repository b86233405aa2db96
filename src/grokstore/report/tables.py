"""A store's tables, by name: a summary of each group, and any that the caller adds."""

from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from functools import cache, partial
from pathlib import Path

from grokstore.errors import GrokstoreError
from grokstore.report.render.document import Table
from grokstore.report.results import Results
from grokstore.report.rows.baseline import Comparison, choices, references
from grokstore.report.rows.group import GroupRows
from grokstore.report.rows.group_table import comparison_table, group_table
from grokstore.report.rows.runs import reporting
from grokstore.store.store import Store
from grokstore.text import unknown

Builders = Mapping[str, Callable[[], Table]]
"""Tables that are not made until they are asked for, by name."""
MOST_COMPARED = 250  # rows, above which a group is compared only on request


class TableCatalogue:
    """A group's summary is named by the group, or "group-NAME" where one of `others` has that name.

    With a `baseline`, each summary compares its rows with the one that this label names.
    """

    def __init__(self, results: Results, others: Builders | None = None, baseline: str | None = None) -> None:
        self._results = results
        self._baseline = baseline
        self._rows = cache(partial(GroupRows, results))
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
            if self._baseline is not None:
                raise GrokstoreError(
                    f"The table {name} has fixed columns, so it takes no --baseline. "
                    "Name a group's summary instead, as in --table group-NAME."
                )
            return self._others[name]()
        group = self._rows(self._groups[name])
        comparison = None
        if self._baseline is not None:
            self.having(self._baseline, [group.name])
            comparison = Comparison.of(group, self._baseline)
        return self._identified(group_table(group, name, comparison))

    def _identified(self, table: Table) -> Table:
        return replace(table, rival=self._spellings[table.name.lower()] > 1)

    def rows(self, group: str) -> GroupRows:
        return self._rows(group)

    def having(self, baseline: str, groups: Sequence[str]) -> list[str]:
        """Those of the groups in which this baseline names some rows. If there is none, it is refused."""
        found = [group for group in groups if references(self._rows(group), baseline)]
        if not found:
            valid = [label for group in groups for label in choices(self._rows(group))]
            if not valid:
                raise GrokstoreError("--baseline needs a group that has runs of several configs or depths.")
            raise GrokstoreError(unknown("baseline", baseline, valid))
        return found

    def comparisons(self, groups: Sequence[str], baseline: str | None = None) -> list[Table]:
        """Each group against the baseline or, unless it is very large, against its first config or value."""
        if baseline is not None:
            labels = dict.fromkeys(self.having(baseline, groups), baseline)
        else:
            small = [rows for rows in map(self._rows, groups) if len(rows.rows) <= MOST_COMPARED]
            labels = {rows.name: choices(rows)[0] for rows in small if choices(rows)}
        with reporting():
            tables = [
                comparison_table(Comparison.of(self._rows(group), label), self._name_of[group])
                for group, label in labels.items()
            ]
        return [self._results.signed(self._identified(table)) for table in tables]


def build_tables(
    store: Store, study: Path | str | None = None, names: Iterable[str] | None = None
) -> list[Table]:
    """The summaries of the named groups, or of every group that has runs."""
    results = Results(store, study)
    return TableCatalogue(results).named(names or results.started)
