"""Tables that hold different metrics of one run, as one sheet."""

from collections.abc import Sequence
from dataclasses import replace

from grokstore.exchange.logs import names, roles
from grokstore.exchange.logs.sheet import Column, ReadingFlags, ShapeError, Sheet, all_shown
from grokstore.exchange.logs.unpaired import for_the_manifest

_NO_METRICS = frozenset([*names.CLOCKS, *names.LABEL_COLUMNS, *names.RUN_COLUMNS])


def metric_columns(sheet: Sheet, reading: ReadingFlags) -> list[str]:
    """The columns that neither count time nor say whose a row is."""
    return [
        name
        for name in sheet.columns
        if reading.role(name) not in ("step", "run") and names.key(name) not in _NO_METRICS
    ]


def of_split(sheet: Sheet, split: str, reading: ReadingFlags) -> Sheet:
    """A table that is known to be of one split, with that in the name of each metric that lacks it."""
    bare = names.BARE_ACCURACY + names.BARE_LOSS
    unplaced = [
        name
        for name in metric_columns(sheet, reading)
        if names.key(name) in bare or names.key(name) not in names.ROLES
    ]
    return sheet.renamed({name: f"{split}/{name}" for name in unplaced})


def are_one_run(sheets: Sequence[Sheet], reading: ReadingFlags) -> bool:
    """Whether no two of the tables have the same metric. Tables of different runs would."""
    metrics = [
        {reading.role(name) or names.key(name) for name in metric_columns(sheet, reading)} for sheet in sheets
    ]
    return sum(map(len, metrics)) == len(set().union(*metrics))


def join(sheets: Sequence[Sheet], reading: ReadingFlags) -> Sheet:
    """Join the tables on their steps or, if they are lists without steps, on their positions."""
    if len(sheets) == 1:
        return sheets[0]
    with_steps = [sheet for sheet in sheets if _step_columns(sheet, reading)]
    bare_steps = len(with_steps) == 1 and not metric_columns(with_steps[0], reading)
    if all(sheet.lengths for sheet in sheets if sheet.columns) and (not with_steps or bare_steps):
        joined = Sheet(
            {name: cells for sheet in sheets for name, cells in sheet.columns.items()},
            lengths={name: length for sheet in sheets for name, length in sheet.lengths.items()},
        )
    else:
        joined = _on_steps(sheets, reading)
    return replace(
        joined,
        unit="entry",
        point=all(sheet.point for sheet in sheets),
        facts={name: value for sheet in sheets for name, value in sheet.facts.items()},
        summary={name: value for sheet in (*sheets, joined) for name, value in sheet.summary.items()},
        ended_at=max(sheet.ended_at for sheet in sheets),
        resumes=any(sheet.resumes for sheet in sheets),
        notes=[note for sheet in sheets for note in sheet.notes],
    )


def _step_columns(sheet: Sheet, reading: ReadingFlags) -> list[str]:
    """The columns that may be a table's step, best first."""
    if named := reading.named.get("step"):
        return sheet.keyed([names.key(named)])
    usual = names.USUAL["step"]
    return sorted(sheet.keyed(usual), key=lambda name: usual.index(names.key(name)))


def _count_alike(one: str, other: str) -> bool:
    keys = {names.key(one), names.key(other)}
    return len(keys) == 1 or any(keys <= set(kind) for kind in names.STEP_KINDS)


def _on_steps(sheets: Sequence[Sheet], reading: ReadingFlags) -> Sheet:
    def own_step(sheet: Sheet, step: str) -> str | None:
        return next((name for name in _step_columns(sheet, reading) if _count_alike(name, step)), None)

    main = [sheet for sheet in sheets if any(map(reading.is_metric, sheet.columns))] or sheets
    shared = [step for step in _step_columns(main[0], reading) if all(own_step(s, step) for s in main)]
    if not shared:
        tables = " and ".join(f"({all_shown(sheet.columns)})" for sheet in main)
        raise ShapeError(f"its tables {tables} have no step in common, so they cannot be joined")
    step = max(shared, key=lambda step: sum(own_step(sheet, step) is not None for sheet in sheets))

    columns: dict[str, Column] = {step: {}}
    unpaired: dict[str, Column] = {}
    offset = 0
    for sheet in sheets:
        own = own_step(sheet, step)
        if own is None:
            unpaired |= {name: sheet.columns[name] for name in metric_columns(sheet, reading)}
            continue
        roles.require_equal_lengths(sheet, [own, *filter(reading.is_metric, sheet.columns)])
        for name, cells in sheet.columns.items():
            if sheet.lengths.get(name) != sheet.lengths.get(own):
                unpaired[name] = cells
            elif name == own or reading.role(name) != "step":
                column = columns.setdefault(step if name == own else name, {})
                column |= {offset + row: cell for row, cell in cells.items()}
        offset += max(sheet.rows(), default=0)
    return Sheet(columns, summary=for_the_manifest(unpaired, reading))
