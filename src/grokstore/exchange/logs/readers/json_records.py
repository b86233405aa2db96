"""JSON objects, one for each row, as a sheet."""

import re
from dataclasses import replace
from typing import Any

from grokstore.exchange.logs import names
from grokstore.exchange.logs.numbers import typed
from grokstore.exchange.logs.sheet import ShapeError, Sheet
from grokstore.text import listing

_NESTING = 3
_SETTINGS_KEY = re.compile("config|cfg|args|h?params|hyperparameters|settings|meta(data)?|info|summary")


def flat(record: dict[str, Any], depth: int = _NESTING) -> dict[str, Any]:
    """An object with the keys of the objects in it spelled as "outer/inner"."""
    found = {}
    for name, value in record.items():
        if isinstance(value, dict) and depth:
            found.update({f"{name}/{inner}": item for inner, item in flat(value, depth - 1).items()})
        else:
            found[name] = value
    return found


def stated_in(value: dict[str, Any]) -> dict[str, Any]:
    """The single values of an object, and of the objects in it that hold settings."""
    parts = [part for key, part in value.items() if _SETTINGS_KEY.fullmatch(names.key(key))]
    return {
        name: typed(item)
        for part in [*parts, value]
        if isinstance(part, dict)
        for name, item in part.items()
        if isinstance(item, str | int | float)
    }


def labels_in(value: dict[str, Any]) -> dict[str, Any]:
    """The seed and the partition that an object states."""
    stated = stated_in(value).items()
    return {
        name: item for name, item in stated if names.key(name) in names.LABEL_COLUMNS and type(item) is int
    }


def read_records(values: list[tuple[int, Any]], unit: str) -> Sheet:
    rows = []
    skipped = []
    for number, value in values:
        if not isinstance(value, dict):
            raise ShapeError(f'{unit} {number} is not a JSON object, such as {{"step": 0, "test_acc": 0.01}}')
        row = flat(value)
        if _is_header_or_summary(row):
            skipped.append(number)
            row = labels_in(value)
        rows.append((number, row))
    notes = [f"skipped as header or summary: {unit} {listing(skipped, most=10)}"] if skipped else []
    return Sheet.of(rows, unit=unit, records=True, notes=notes)


def _is_header_or_summary(row: dict[str, Any]) -> bool:
    return any(
        (names.key(name) in names.KIND_COLUMNS and names.key(str(item)) in names.NOT_EVALUATIONS)
        or (item is True and names.key(name) in ("header", "meta", "summary"))
        for name, item in row.items()
    )


def read_trainer_history(records: list[Any]) -> Sheet:
    """The `log_history` of Hugging Face's Trainer, which may log a metric on several records of one step.

    Training closes with a record of its totals. What follows at that step is no part of a curve: with
    `load_best_model_at_end`, it is the score of an earlier checkpoint.
    """
    rows = []
    seen: set[str] = set()
    summary: dict[str, Any] = {}
    closed_at = None
    for number, record in enumerate(records, 1):
        if isinstance(record, dict):
            step = typed(record.get("step"))
            results = {name: value for name, value in record.items() if name not in ("step", "epoch")}
            if "train_runtime" in record and type(step) is int:
                closed_at = step
                seen |= results.keys()
            if closed_at is not None and step == closed_at and seen & results.keys():
                summary |= results
                continue
            seen |= results.keys()
        rows.append((number, record))
    return replace(read_records(rows, "record"), resumes=True, summary=summary, ended_at=closed_at or 0)
