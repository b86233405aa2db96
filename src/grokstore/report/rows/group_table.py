"""The summary of any group as its own study defines it: a row for each config and depth."""

import math
from collections.abc import Collection, Iterator, Sequence

from grokstore.report import design
from grokstore.report.crossing import in_words, level, metric_name
from grokstore.report.render import notation
from grokstore.report.render.document import Record, ShellCommand, Table
from grokstore.report.render.markup import CSV_COLUMNS
from grokstore.report.rows import baseline
from grokstore.report.rows.baseline import Comparison
from grokstore.report.rows.group import GroupRows
from grokstore.report.rows.notes import fill_command, lacking, run_notes
from grokstore.report.rows.runs import other_settings
from grokstore.report.rows.summary import RowSummary
from grokstore.text import listing, text_cell


def _origin(group: GroupRows) -> str:
    """The word for runs that were all imported, or all logged, which then need not be said of each row."""
    for origin in ("imported", "logged"):
        if sum(getattr(outcome, origin) for outcome in group.outcomes) == len(group.runs):
            return origin
    return ""


def _notes(group: GroupRows) -> Iterator[str]:
    if origin := _origin(group):
        yield f"All runs were {origin}."
    partitions = sorted({run.labels.partition for run in group.runs})
    if len(partitions) > 1:
        yield f"Rows pool the seeds of partitions {listing(partitions)}."
    if any(outcome["independent"] == 0 for outcome in group.outcomes):
        yield (
            "Runs that share seeds and partitions are not independent, so they have no interval or p. "
            "--partition N takes one partition."
        )
    if any(outcome.summary.get("horizon_inferred") for outcome in group.outcomes):
        yield "The horizon is inferred from the longest log. To set one, import the logs with --horizon."
    named = {group.row_name(outcome.row): outcome for outcome in group.outcomes}
    longer = [
        name
        for name, outcome in named.items()
        if any(run.last_epoch > outcome["horizon"] for run in outcome.runs)
    ]
    if longer:
        yield f"Some runs of {listing(longer, '; ')} go past the horizon. Nothing after it counts."
    if group.plan:
        one_run_each = {run.labels.config: run for run in group.runs}
        for config, run in one_run_each.items():
            if differs := other_settings(run, group.plan):
                yield (
                    f"{config} is stored with other settings than the study's. "
                    f"Stored against planned: {differs}."
                )
    yield from run_notes(named, level(group.crossing))


def _fill(group: GroupRows) -> list[ShellCommand]:
    wanted = [outcome.row for outcome in group.outcomes if outcome.row in group.planned and lacking(outcome)]
    return [fill_command(group.plan, wanted)] if group.plan and wanted else []


def _setting_columns(settings: Sequence[str], ours: Collection[str]) -> dict[str, str]:
    """The CSV column of each setting: its name, with "_setting" added while another column has that."""
    taken = {*ours, *CSV_COLUMNS, "checksum"}
    columns = {}
    for name in settings:
        column = name
        while text_cell(column) in taken or (column != name and column in settings):
            column += "_setting"
        taken.add(text_cell(column))
        columns[name] = column
    return columns


def _with_settings(group: GroupRows, records: Sequence[Record]) -> list[Record]:
    """Each row's record, with a column for each setting in which the rows differ."""
    points = list(group.points.values())
    settings = design.varying(points, design.setting_names(points))
    columns = _setting_columns(settings, {name for record in records for name in record})
    return [
        {**record, **{column: _csv_setting(point, name) for name, column in columns.items()}}
        for record, point in zip(records, points, strict=True)
    ]


def _csv_setting(point: design.Point, name: str) -> str | float | None:
    value: str | float | None = point.value(name)
    return design.spelled(value) if isinstance(value, bool) else value


def _horizon(group: GroupRows) -> float:
    """The one that all the rows share."""
    return max((outcome["horizon"] for outcome in group.outcomes if outcome.summary), default=math.nan)


def _cells(group: GroupRows, outcome: RowSummary, origins: bool, comparison: Comparison | None) -> list[str]:
    """The cells of one row. A comparison takes the place of RMST's interval and of the best value."""
    cells = [*group.label_cells(outcome.row), outcome.crossings(origins), outcome.median()]
    if comparison is None:
        return [*cells, outcome.rmst(interval=True), outcome.best(group.crossing["variable"])]
    return [*cells, outcome.rmst(), *(comparison.cells(outcome.row) if outcome.runs else ["", ""])]


def group_table(group: GroupRows, name: str, comparison: Comparison | None = None) -> Table:
    """A row for each config and depth: its crossings, median, RMST and best value, and any comparison."""
    title = f"Group {group.name}"
    labels = group.label_header()
    fill = _fill(group)
    crossing: Record = {"variable": group.crossing["variable"], "threshold": group.crossing["threshold"]}
    records: list[Record] = [
        {**outcome.record(), **crossing, **(comparison.record(outcome.row) if comparison else {})}
        for outcome in group.outcomes
    ]
    records = _with_settings(group, records)
    horizon = _horizon(group)
    if not any(outcome["crossings_min"] > 0 or outcome["time_min"] > 0 for outcome in group.outcomes):
        why = (
            f"No run has measured {group.crossing['variable']}. --variable names another metric."
            if group.runs
            else "Not run."
        )
        return Table(name, title, labels, [], [why, *fill], records=records)

    best = f"Best {metric_name(group.crossing['variable'])}"
    header = [*labels, "Crossings", "Median epoch", f"RMST-{notation.horizon(horizon)}"]
    header += baseline.HEADER if comparison else [best]
    origins = not _origin(group)
    rows = [_cells(group, outcome, origins, comparison) for outcome in group.outcomes]
    caption = (
        f"The first epoch with {in_words(group.crossing)}, in the group {group.name}: how many runs cross by "
        f"epoch {horizon:,.0f}, their median, and the restricted mean (RMST). Brackets are 95% intervals."
    )
    notes = list(_notes(group))
    if comparison:
        caption += f" {comparison.caption()}"
        notes = [*comparison.notes(), *notes]
    if fill:
        notes += ["To fill it:", *fill]
    return Table(
        name, title, header, rows, notes, len(labels), records=records, caption=caption, defines=True
    )


def comparison_table(comparison: Comparison, name: str) -> Table:
    """The comparison alone, for the rows that have one."""
    group = comparison.group
    labels = group.label_header()
    return Table(
        name,
        f"Group {group.name}, against {comparison.label}",
        [*labels, *baseline.HEADER],
        [[*group.label_cells(row), *comparison.cells(row)] for row in comparison.results],
        list(comparison.notes()) if comparison.results else ["No row and its baseline both have runs."],
        len(labels),
        caption=comparison.caption(),
        defines=True,
    )
