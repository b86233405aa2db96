"""Which columns of a log are the step and the metrics."""

import re
from collections.abc import Collection, Iterable, Mapping
from typing import Any, TypeAlias

import pandas as pd

from grokstore.exchange.logs import names
from grokstore.exchange.logs.numbers import is_missing, shown
from grokstore.exchange.logs.parse import LogError, RawLog
from grokstore.text import suggestion

Column: TypeAlias = "pd.Series[Any]"
"""The cells of a column that are not missing."""

_FLAGS = {"step": "--step-column NAME", "test_acc": "--test-column NAME", "train_acc": "--train-column NAME"}
_WHOLE = re.compile(r"(-?\d{1,20})([.,]0+)?")  # pandas writes 7.0 where a column has gaps
_MAX_KINDS = 1_000  # of split or metric in a long table
_SPLITS = frozenset(names.TRAIN).union(*names.HELD_OUT)


def flag(role: str) -> str:
    return _FLAGS.get(role, f"--column {role}=NAME")


def choose(table: RawLog, named: Mapping[str, str]) -> dict[str, Column]:
    """The column for each role that has one. A role that is named as '' is left out."""
    columns = _widened(table, {role: names.key(name) for role, name in named.items() if name})
    chosen = {role: _named(role, name, columns, table) for role, name in named.items() if name}
    for role, usual in names.USUAL.items():
        taken = {column.name for column in chosen.values()}
        free = [column for column in columns if len(column) and column.name not in taken]
        if role == "test_loss":
            free = _of_the_same_set(free, chosen["test_acc"])
        if role not in named and (best := _best(role, usual, free)) is not None:
            chosen[role] = best
        if role in ("step", "test_acc") and role not in chosen:
            raise LogError(_absent(role, table))
    if len({column.name for column in chosen.values()}) < len(chosen):
        raise LogError("one column is named for two roles")
    _require_equal_lengths(table, chosen.values())
    return {role: chosen[role] for role in names.USUAL if role in chosen}


def require_one_run(table: RawLog, rows: "pd.Index[int]") -> int | None:
    """Refuse rows of several runs. Returns the seed, if a column gives it."""
    seed = None
    for column in _select(table, names.RUN_COLUMNS):
        values = column[column.index.isin(rows)].map(str).drop_duplicates()
        if len(values) > 1:
            raise LogError(
                f"it holds several runs: column {shown(column.name)} changes from {shown(values.iloc[0])} to "
                f"{shown(values.iloc[1])} on {table.unit} {values.index[1]}. Give each run a file"
            )
        if len(values) and names.key(column.name) == "seed" and (whole := _WHOLE.fullmatch(values.iloc[0])):
            seed = int(whole[1])
    return seed


def _select(table: RawLog, keys: Collection[str]) -> list[Column]:
    columns = [column for name, column in table.cells.items() if names.key(name) in keys]
    return [column[~column.map(is_missing).astype(bool)] for column in columns]


def _by_kind(column: Column, kinds: Column, *, prefix: bool) -> list[Column]:
    labels = kinds.map(str)
    if labels.nunique() > _MAX_KINDS:
        raise LogError(f"column {shown(kinds.name)} has over {_MAX_KINDS:,} different values")
    parts = column.groupby(labels.reindex(column.index), sort=False)
    return [part.rename(f"{kind}/{column.name}" if prefix else str(kind)) for kind, part in parts]


def _widened(table: RawLog, named: Mapping[str, str]) -> list[Column]:
    """The columns that may matter. In a long table, each split and each metric becomes a column."""
    columns = _select(table, names.KNOWN | set(named.values()))
    metrics_named = {key for role, key in named.items() if role != "step"}
    values, metrics = _select(table, ["value"]), _select(table, names.METRIC_COLUMNS)
    if values and metrics:
        columns += _by_kind(values[0], metrics[0], prefix=False)
    for splits in _select(table, names.SPLIT_COLUMNS):
        kinds = splits.map(names.key)
        if _SPLITS.isdisjoint(kinds):
            continue
        wide = []
        for column in columns:
            key = names.key(column.name)
            shared = key in metrics_named and kinds[kinds.index.isin(column.index)].nunique() > 1
            if key in names.BARE_ACCURACY + names.BARE_LOSS or (shared and key not in names.KNOWN):
                wide += _by_kind(column, splits.map(lambda kind: str(kind).casefold()), prefix=True)
            else:
                wide.append(column)
        return wide
    return columns


def _named(role: str, name: str, columns: list[Column], table: RawLog) -> Column:
    key = names.key(name)
    exact = [column for column in columns if column.name == name]
    sides = names.TRAIN if role.startswith("train") else [word for words in names.HELD_OUT for word in words]
    found = _best(role, (key, *(side + key for side in sides)), exact or columns)
    if found is None:
        hint = suggestion(name, table.cells.columns)
        raise LogError(f"there is no column {shown(name)}.{hint} The columns are {_listed(table)}")
    if not len(found):
        raise LogError(f"column {shown(found.name)} has no values")
    return found


def _best(role: str, usual: tuple[str, ...], columns: list[Column]) -> "Column | None":
    def rank(column: Column) -> tuple[bool, bool, int]:
        # A test set that is scored once, at the end, gives way to a validation curve.
        return column.name == names.LOG_CALLS, len(column) == 1, usual.index(names.key(column.name))

    found = sorted((column for column in columns if names.key(column.name) in usual), key=rank)
    for other in found[1:]:
        if rank(other) == rank(found[0]) and not other.equals(found[0]):
            raise LogError(
                f"columns {shown(found[0].name)} and {shown(other.name)} could both be {role}. "
                f"If they are several runs, give each a file; or else name one with {flag(role)}"
            )
    return found[0] if found else None


def _of_the_same_set(columns: list[Column], accuracy: Column) -> list[Column]:
    """Leave out the columns of a held-out set whose accuracy was passed over."""
    others = {
        names.held_out_set(str(c.name)) for c in columns if names.key(c.name) in names.USUAL["test_acc"]
    }
    others.discard(names.held_out_set(str(accuracy.name)))
    return [column for column in columns if names.held_out_set(str(column.name)) not in others]


def _require_equal_lengths(table: RawLog, columns: Iterable[Column]) -> None:
    lengths = [(c.name, table.lengths[str(c.name)]) for c in columns if c.name in table.lengths]
    for name, length in lengths[1:]:
        if length != lengths[0][1]:
            raise LogError(
                f"column {shown(name)} has {length:,} entries and {shown(lengths[0][0])} has "
                f"{lengths[0][1]:,}, so they cannot be paired. Even them out, or leave a metric out "
                "with, for example, --column train_loss="
            )


def _listed(table: RawLog) -> str:
    columns = [shown(name) for name in table.cells.columns]
    return ", ".join(columns[:30]) + (", ..." if len(columns) > 30 else "")


def _absent(role: str, table: RawLog) -> str:
    if table.cells.empty:
        return "it has no rows of values. A log is CSV or TSV with a header, JSON, or JSON Lines"
    what = "step (such as step or epoch)" if role == "step" else "test accuracy (such as test_acc or val_acc)"
    return (
        f"no column with values holds the {what}. Name it with {flag(role)}. The columns are {_listed(table)}"
    )
