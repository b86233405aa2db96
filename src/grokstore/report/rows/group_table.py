"""The summary of any group as its own study defines it: a row for each config and depth."""

import json
from collections.abc import Iterator, Sequence
from itertools import product
from typing import Any

from grokstore.report.render import notation
from grokstore.report.render.document import Table
from grokstore.report.rows.notes import Named, fill_command, lacking, run_notes
from grokstore.report.rows.runs import by_row, cube_of, other_settings, summaries
from grokstore.report.rows.summary import Row, RowSummary, imported
from grokstore.store.repository import RunInfo
from grokstore.store.store import Store
from grokstore.study import Group, paper


def _outcomes(store: Store, name: str, group: Group | None, runs: Sequence[RunInfo]) -> list[RowSummary]:
    stored, found = by_row(runs), dict[Row, dict[str, Any]]()
    plan = (
        [Row(name, config, depth) for depth, config in product(group.depths, group.configs)] if group else []
    )
    # A row is held to its group's horizon. One that no study describes ends at the shortest of its own.
    held = {row for row in plan if not all(map(imported, stored.get(row, ())))}
    for planned, horizon in ((True, group.protocol.horizon if group else None), (False, None)):
        if part := [run for row, members in stored.items() if (row in held) == planned for run in members]:
            found |= summaries(cube_of(store, part), horizon)
    repeats = set(product(group.seeds, group.partitions)) if group else set()
    outcomes, in_plan = [], set(plan)
    for row in dict.fromkeys([*plan, *stored]):
        members = stored.get(row, [])
        cells = {run.labels[2:4] for run in members} | (repeats if row in in_plan else set())
        outcomes.append(RowSummary(row, len(cells), members, found.get(row, {})))
    return outcomes


def _swept(group: Group | None, runs: Sequence[RunInfo]) -> dict[str, dict[str, Any]]:
    """For each config, its values of the settings in which the configs differ."""
    configs = {
        label: config.model_dump(mode="json") for label, config in (group.configs if group else {}).items()
    }
    configs |= {run.labels.config: run.described for run in runs}
    names = dict.fromkeys(name for config in configs.values() for name in config)
    varying = [n for n in names if len({repr(config[n]) for config in configs.values() if n in config}) > 1]
    return {
        label: {
            n: json.dumps(v) if isinstance(v := config.get(n), list | dict | bool) else v for n in varying
        }
        for label, config in configs.items()
    }


def _notes(name: str, group: Group | None, outcomes: Named) -> Iterator[str]:
    runs = [run for outcome in outcomes.values() for run in outcome.runs]
    if name in paper().groups:
        yield "Every run stored under this name, whether or not it is one of the paper's."
    if len(partitions := sorted({run.labels.partition for run in runs})) > 1:
        yield f"Rows pool the seeds of partitions {notation.listing(map(str, partitions), ', ')}."
    if any(outcome.summary.get("horizon_inferred") for outcome in outcomes.values()):
        yield (
            "An inferred horizon is only the last step of one of the row's logs. "
            "To set one, import the logs again with --horizon."
        )
    uneven = [
        label
        for label, outcome in outcomes.items()
        if any(run.last_epoch > outcome["horizon"] for run in outcome.runs)
    ]
    if uneven:
        yield f"Some runs of {notation.listing(uneven)} go past the row's horizon. Nothing after it counts."
    differences = {
        run.labels.config: differs for run in runs if group and (differs := other_settings(run, group))
    }
    for config, differs in differences.items():
        yield f"{config} is stored with other settings than the study's. Stored against planned: {differs}."
    yield from run_notes(outcomes, rmst=True)


def group_table(
    store: Store, group_name: str, group: Group | None, runs: Sequence[RunInfo], name: str
) -> Table:
    outcomes = _outcomes(store, group_name, group, runs)
    depths = {outcome.row.depth for outcome in outcomes} != {1}
    named = {
        (f"{each.row.config}, {each.row.depth}L" if depths else each.row.config): each for each in outcomes
    }
    horizons = {(each["horizon"], each["horizon_inferred"]) for each in outcomes if each.runs}
    shared = len(horizons) == 1 and not any(inferred for _, inferred in horizons)

    def cells(each: RowSummary) -> list[str]:
        horizon = notation.remarked(
            notation.number(each["horizon"]), "inferred" if each["horizon_inferred"] == 1 else ""
        )
        return [
            each.row.config,
            *([str(each.row.depth)] if depths else []),
            each.crossings(),
            each.conditional(),
            each.rmst(),
            each.rmst_interval(),
            *([] if shared else [horizon if each.runs else ""]),
            each.best(),
        ]

    rmst = ["RMST", "Bounded 95%", "Horizon"]
    if shared:
        rmst = [f"RMST-{notation.horizon(min(horizons)[0])}", "Bounded 95%"]
    labels = ["Config", "Depth"] if depths else ["Config"]
    header = [*labels, "Crossings", "Conditional epoch", *rmst, "Best test accuracy"]
    wanted = [
        each.row
        for each in outcomes
        if group and each.row.config in group.configs and each.row.depth in group.depths and lacking(each)
    ]
    fill = [fill_command(group, wanted)] if group and wanted else []
    rows, notes = [], ["Not run.", *fill]
    if horizons:
        rows = [cells(each) for each in outcomes]
        notes = [*_notes(group_name, group, named), *(["To fill it:", *fill] if fill else [])]
    settings = _swept(group, runs)
    records = [
        dict(each.record())
        | {k: v for k, v in settings.get(each.row.config, {}).items() if k not in each.record()}
        for each in outcomes
    ]
    return Table(name, f"Group {group_name}", header, rows, notes, labels=len(labels), records=records)
