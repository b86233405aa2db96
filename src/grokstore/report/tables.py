"""Every table that a store can give, by name."""

from collections.abc import Callable, Iterable
from functools import partial
from pathlib import Path

from grokstore.errors import GrokstoreError
from grokstore.report.paper.quantities import Measures
from grokstore.report.paper.runs import reporting
from grokstore.report.paper.tables import crossings as crossing_tables
from grokstore.report.paper.tables import factorial as factorial_tables
from grokstore.report.paper.tables import geometry as geometry_tables
from grokstore.report.paper.tables import partitions as partition_tables
from grokstore.report.render.document import Table
from grokstore.report.rows.group_table import group_table
from grokstore.store.store import Store
from grokstore.study import paper
from grokstore.text import unknown

Builder = Callable[[Measures], Table]

PAPER_TABLES: dict[str, Builder] = {
    "S11": crossing_tables.depth,
    "1": factorial_tables.projection,
    "2": partition_tables.validation,
    "S1": crossing_tables.inventory,
    "S2": crossing_tables.ablation,
    "S3": crossing_tables.factorial,
    "S4": crossing_tables.normalization,
    "S5": crossing_tables.logit_scale,
    "S6": crossing_tables.frequencies,
    "S7": partition_tables.validation_again,
    "S8": partition_tables.persistence,
    "S9": geometry_tables.representation,
    "S10": crossing_tables.transfer,
    "advantage": partition_tables.advantage,
    "by-partition": partition_tables.by_partition,
    "matched-endpoints": partition_tables.matched_endpoints,
    "relapses": partition_tables.relapses,
    "soft": crossing_tables.soft,
    "dimension": geometry_tables.dimension,
    "effects": factorial_tables.effects,
    "fourier-timing": geometry_tables.fourier_timing,
    "endpoint": geometry_tables.endpoint,
}


def build_tables(
    store: Store, study: Path | str | None = None, names: Iterable[str] | None = None
) -> list[Table]:
    """The named tables, or else the paper's and then one for each of the user's groups.

    A group's summary is named by the group, or "group-NAME" where a table of the paper has that name.
    """
    results = Measures(store, study)
    builders, default, aliases = dict(PAPER_TABLES), list(PAPER_TABLES), {}
    groups = dict.fromkeys([*results.groups, *sorted(results.stored)])
    departed = {labels.group for labels in results.departures}
    for group in groups:
        name = group
        while name in builders or (name != group and name in groups):
            name = f"group-{name}"
        builders[name] = partial(group_table, group_name=group, name=name)
        aliases[f"group-{group}"] = name
        if group not in paper().groups or group in departed or results.redefined(group):
            default.append(name)
    aliases |= {name.lower(): name for name in PAPER_TABLES}

    def resolved(name: str) -> str:
        if found := name if name in builders else aliases.get(name) or aliases.get(name.lower()):
            return found
        raise GrokstoreError(unknown("table", name, builders))

    with reporting():
        return [builders[name](results) for name in dict.fromkeys(map(resolved, names or default))]
