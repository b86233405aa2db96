"""The summary of any group as its own study defines it: a row for each config and depth."""

from collections.abc import Collection, Iterator, Sequence

from grokstore.report import design
from grokstore.report.crossing import in_words, metric_name
from grokstore.report.render import notation
from grokstore.report.render.document import Command, Record, Table
from grokstore.report.render.markup import CSV_COLUMNS
from grokstore.report.rows.group import GroupRows
from grokstore.report.rows.notes import fill_command, lacking, run_notes
from grokstore.report.rows.runs import other_settings
from grokstore.report.rows.summary import RowSummary
from grokstore.text import listing, text_cell


def _notes(group: GroupRows) -> Iterator[str]:
    partitions = sorted({run.labels.partition for run in group.runs})
    if len(partitions) > 1:
        yield f"Rows pool the seeds of partitions {listing(partitions)}."
    if any(outcome.summary.get("horizon_inferred") for outcome in group.outcomes):
        yield (
            "An inferred horizon is only the last step of one of the row's logs. "
            "To set one, import the logs again with --horizon."
        )
    named = {group.row_name(outcome.row): outcome for outcome in group.outcomes}
    longer = [
        name
        for name, outcome in named.items()
        if any(run.last_epoch > outcome["horizon"] for run in outcome.runs)
    ]
    if longer:
        yield f"Some runs of {listing(longer, '; ')} go past the row's horizon. Nothing after it counts."
    if group.plan:
        one_run_each = {run.labels.config: run for run in group.runs}
        for config, run in one_run_each.items():
            if differs := other_settings(run, group.plan):
                yield (
                    f"{config} is stored with other settings than the study's. "
                    f"Stored against planned: {differs}."
                )
    yield from run_notes(named, rmst=True)


def _fill(group: GroupRows) -> list[Command]:
    wanted = [outcome.row for outcome in group.outcomes if outcome.row in group.planned and lacking(outcome)]
    return [fill_command(group.plan, wanted)] if group.plan and wanted else []


def _setting_columns(settings: Sequence[str], ours: Collection[str]) -> dict[str, str]:
    """The CSV column of each setting: its name, with "_setting" added while another column has that."""
    taken = {*ours, *CSV_COLUMNS}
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


def group_table(group: GroupRows, name: str) -> Table:
    outcomes = group.outcomes
    horizons = {(each["horizon"], each["horizon_inferred"]) for each in outcomes if each.runs}
    shared = len(horizons) == 1 and not any(inferred for _, inferred in horizons)

    def cells(each: RowSummary) -> list[str]:
        horizon = notation.remarked(
            notation.number(each["horizon"]), "inferred" if each["horizon_inferred"] == 1 else ""
        )
        return [
            *group.label_cells(each.row),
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
    labels = group.label_header()
    best = f"Best {metric_name(group.crossing['variable'])}"
    header = [*labels, "Crossings", "Conditional epoch", *rmst, best]
    fill = _fill(group)
    rows, notes = [], ["Not run.", *fill]
    if horizons:
        rows = [cells(each) for each in outcomes]
        notes = [*_notes(group), *(["To fill it:", *fill] if fill else [])]
    records = _with_settings(group, [outcome.record() for outcome in outcomes])
    caption = f"Epochs until {in_words(group.crossing)}, in the group {group.name}."
    return Table(
        name, f"Group {group.name}", header, rows, notes, len(labels), records=records, caption=caption
    )
