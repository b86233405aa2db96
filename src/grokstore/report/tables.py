"""Every table that a store can give, by name."""

from collections.abc import Callable, Iterable
from functools import partial
from pathlib import Path

from grokstore.errors import GrokstoreError
from grokstore.report.paper.quantities import PaperQuantities
from grokstore.report.paper.tables import crossings, factorial, geometry, partitions
from grokstore.report.render.document import Command, Table
from grokstore.report.rows.group_table import group_table
from grokstore.report.rows.runs import reporting
from grokstore.store.store import Store
from grokstore.study import paper
from grokstore.text import unknown

Builder = Callable[[PaperQuantities], Table]

PAPER_LINE = "\0"  # the key of the one line that stands for all the paper's tables. No group has this name
PAPER_TABLES: dict[str, Builder] = {
    "S11": crossings.depth,
    "1": factorial.projection,
    "2": partitions.validation,
    "S1": crossings.inventory,
    "S2": crossings.ablation,
    "S3": crossings.factorial,
    "S4": crossings.normalization,
    "S5": crossings.logit_scale,
    "S6": crossings.frequencies,
    "S7": partitions.validation_again,
    "S8": partitions.persistence,
    "S9": geometry.representation,
    "S10": crossings.transfer,
    "advantage": partitions.advantage,
    "by-partition": partitions.by_partition,
    "matched-endpoints": partitions.matched_endpoints,
    "relapses": partitions.relapses,
    "soft": crossings.soft,
    "dimension": geometry.dimension,
    "effects": factorial.effects,
    "fourier-timing": geometry.fourier_timing,
    "endpoint": geometry.endpoint,
}


def _group_table(results: PaperQuantities, group: str, name: str) -> Table:
    return group_table(results.store, group, results.planned.get(group), results.stored.get(group, []), name)


def build_tables(
    store: Store, study: Path | str | None = None, names: Iterable[str] | None = None
) -> list[Table]:
    """The named tables, or else the paper's and then one for each of the user's groups.

    A group's summary is named by the group, or "group-NAME" where a table of the paper has that name.
    """
    results = PaperQuantities(store, study)
    builders, default, aliases = dict(PAPER_TABLES), list(PAPER_TABLES), {}
    groups = dict.fromkeys([*results.groups, *sorted(results.stored)])
    departed = {labels.group for labels in results.departures}
    for group in groups:
        name = group
        while name in builders or (name != group and name in groups):
            name = f"group-{name}"
        builders[name] = partial(_group_table, group=group, name=name)
        aliases[f"group-{group}"] = name
        if group not in paper().groups or group in departed or results.redefined(group):
            default.append(name)
    if store.records.where:  # the paper's tables are of whole groups
        default = [aliases[f"group-{group}"] for group in groups if group in results.stored]
    elif results.stored and results.stored.keys().isdisjoint(paper().groups):
        builders[PAPER_LINE] = lambda _: Table(
            "paper", "The paper's tables", [], [], ["Not run.", Command("grokstore train --group depth")]
        )
        default = [*default[len(PAPER_TABLES) :], PAPER_LINE]
    aliases |= {name.lower(): name for name in PAPER_TABLES}

    def resolved(name: str) -> str:
        if found := name if name in builders else aliases.get(name) or aliases.get(name.lower()):
            return found
        raise GrokstoreError(unknown("table", name, (each for each in builders if each != PAPER_LINE)))

    with reporting():
        return [builders[name](results) for name in dict.fromkeys(map(resolved, names or default))]
