"""Which columns of a log are the step and the standard metrics."""

from collections.abc import Iterable

from grokstore.exchange.logs import names
from grokstore.exchange.logs.numbers import is_missing, number
from grokstore.exchange.logs.sheet import LogError, NotALog, ReadingFlags, ShapeError, Sheet, all_shown, shown
from grokstore.text import suggestion

_FLAGS = {"step": "--step-column NAME", "test_acc": "--test-column NAME", "train_acc": "--train-column NAME"}


def flag(role: str) -> str:
    return _FLAGS.get(role, f"--column {role}=NAME")


def choose(sheet: Sheet, reading: ReadingFlags) -> dict[str, str]:
    """The column for each role that has one, and for each metric that the user has named."""
    sizes = {
        name: sum(not is_missing(cell) for cell in cells.values()) for name, cells in sheet.columns.items()
    }
    named = {role: name for role, name in reading.named.items() if role != "run"}
    chosen = {role: _named(sheet, sizes, role, name) for role, name in named.items() if name}
    for role, usual in names.USUAL.items():
        free = [name for name, size in sizes.items() if size and name not in chosen.values()]
        if role == "test_loss" and "test_acc" in chosen:
            free = _of_the_same_set(free, chosen["test_acc"])
        if role not in named and (best := _best(sheet, sizes, role, usual, free)) is not None:
            chosen[role] = best
    if len(set(chosen.values())) < len(chosen):
        raise LogError("one column is named for two roles")
    _require_enough(sheet, reading, chosen, sizes)
    require_equal_lengths(sheet, chosen.values())
    return {role: chosen[role] for role in [*names.USUAL, *chosen] if role in chosen}


def require_equal_lengths(sheet: Sheet, columns: Iterable[str]) -> None:
    """Refuse lists of unequal length, since only its position pairs a value with its step."""
    lists = [name for name in columns if name in sheet.lengths]
    for name in lists[1:]:
        if sheet.lengths[name] != sheet.lengths[lists[0]]:
            raise ShapeError(
                f"column {shown(name)} has {sheet.lengths[name]:,} entries and {shown(lists[0])} has "
                f"{sheet.lengths[lists[0]]:,}, so they cannot be paired. Even them out, or leave a metric "
                "out with, for example, --column train_loss="
            )


def _require_enough(
    sheet: Sheet, reading: ReadingFlags, chosen: dict[str, str], sizes: dict[str, int]
) -> None:
    columns = f"The columns are {all_shown(sheet.columns)}"
    if sheet.columns and all(
        number(name.split()[0], ".") is not None for name in sheet.columns if name.strip()
    ):
        raise ShapeError("it has no header. Name its columns, as in --columns step,train_acc,test_acc")
    kind = ShapeError if chosen.keys() - {"step"} else NotALog
    if not any(sizes.values()):
        raise kind("it has no rows of values. `grokstore import --help` lists the formats")
    unplaced = any(names.is_accuracy(name) for name in sizes.keys() - chosen.values())
    if "test_acc" not in chosen.keys() | reading.named.keys() and (unplaced or "test_loss" not in chosen):
        raise kind(
            "no column with values holds the test accuracy (such as test_acc or val_acc). Name it with "
            f"{flag('test_acc')}, or pass --column test_acc= if there is none. {columns}"
        )
    if "step" not in chosen and not reading.every:
        raise ShapeError(
            f"no column with values holds the step (such as step or epoch). Name it with {flag('step')}, or "
            f"give the steps between evaluations with --every N. {columns}"
        )


def _named(sheet: Sheet, sizes: dict[str, int], role: str, name: str) -> str:
    key = names.key(name)
    sides = names.TRAIN if role.startswith("train") else [word for words in names.HELD_OUT for word in words]
    spellings = (key, *(side + key for side in sides))
    found = name if name in sizes else _best(sheet, sizes, role, spellings, list(sizes))
    if found is None:
        hint = suggestion(name, sizes)
        raise LogError(f"there is no column {shown(name)}.{hint} The columns are {all_shown(sizes)}")
    if not sizes[found]:
        raise LogError(f"column {shown(found)} has no values")
    return found


def _best(
    sheet: Sheet, sizes: dict[str, int], role: str, usual: tuple[str, ...], free: list[str]
) -> str | None:
    def rank(name: str) -> tuple[bool, bool, int]:
        # A set that is scored only once gives way to a curve.
        return name == names.LOG_CALLS, sizes[name] == 1, usual.index(names.key(name))

    found = sorted((name for name in free if names.key(name) in usual), key=rank)
    for other in found[1:]:
        if rank(other) == rank(found[0]) and sheet.columns[other] != sheet.columns[found[0]]:
            raise LogError(
                f"columns {shown(found[0])} and {shown(other)} could both be {role}. Choose with {flag(role)}"
            )
    return found[0] if found else None


def _of_the_same_set(free: list[str], accuracy: str) -> list[str]:
    """Leave out the columns of a held-out set whose accuracy was passed over."""
    others = {names.held_out_set(name) for name in free if names.key(name) in names.USUAL["test_acc"]}
    return [name for name in free if names.held_out_set(name) not in others - {names.held_out_set(accuracy)}]
