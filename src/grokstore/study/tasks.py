"""A task is a value: its examples, their shape, and the order of its tokens. `TASKS` has the tables."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import lru_cache, partial
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from grokstore.study import tables
from grokstore.study.tables import Table
from grokstore.text import suggestion

MAX_EXAMPLES = 2_000_000
MAX_FORMULA = 200
MAX_MODULUS = 1_000

TASKS: dict[str, Callable[[int], Table]] = {
    "add": partial(tables.polynomial, "a + b"),
    "sub": partial(tables.polynomial, "a - b"),
    "mul": partial(tables.polynomial, "a * b"),
    "div": tables.division,
    **{name: partial(tables.composition, name) for name in ("S3", "S4", "S5", "S6", "A4", "A5", "A6")},
}
"""Each built-in `operation`, as a function from the modulus to its table. A table may have any size."""


@dataclass(frozen=True)
class Shape:
    """The sizes of a task: all that models, costs and limits need to know of it."""

    examples: int  # how many there are for a partition to draw from
    held_out: int  # the size of the fixed test set, or 0 if the undrawn examples are the test set
    inputs: tuple[int, ...]  # the shape of one input
    tokens: int  # the size of the vocabulary, or 0 if the inputs are not rows of tokens
    classes: int

    @classmethod
    def of_table(cls, symbols: int, pairs: int) -> Self:
        """Questions "a b =" over so many symbols. The token for "=" comes after them."""
        return cls(examples=pairs, held_out=0, inputs=(3,), tokens=symbols + 1, classes=symbols)

    @property
    def positions(self) -> int:
        """The number of values in one input: its tokens, or its features."""
        return math.prod(self.inputs)


@dataclass(frozen=True, eq=False)
class Task:
    """Inputs with their classes. The last `shape.held_out` of them are the fixed test set."""

    inputs: NDArray[Any]  # (example, ...)
    targets: NDArray[np.int64]  # (example,)
    shape: Shape
    fourier_order: NDArray[np.int64] | None = None  # the tokens in the order of a cycle, if one is known

    @classmethod
    def of_table(cls, table: Table) -> Self:
        """The pairs that have an answer, with `a` outermost."""
        a, b = np.nonzero(table >= 0)
        equals = np.full_like(a, len(table))
        return cls(np.stack([a, b, equals], axis=1), table[a, b], Shape.of_table(len(table), len(a)))


def checked_table(name: str, answers: ArrayLike) -> Table:
    """The answers as a table, or a ValueError that says why they are none."""
    table = np.asarray(answers)
    n = len(table) if table.ndim else 0
    if table.shape != (n, n) or not 2 <= n <= MAX_MODULUS or table.dtype.kind not in "iu":
        raise ValueError(
            f"{name} must return an n × n table of whole numbers, with n from 2 to {MAX_MODULUS:,}, "
            f"but gave {table.dtype} of shape {table.shape}"
        )
    if table.min() < -1 or table.max() >= n:
        raise ValueError(f"{name} must give answers from 0 to {n - 1}, or -1")
    return table.astype(np.int64)


def table(operation: str, modulus: int) -> Table:
    """The answers of a task of `TASKS`, or of a polynomial in a and b."""
    if operation in TASKS:
        return checked_table(operation, TASKS[operation](modulus))
    return tables.polynomial(operation, modulus)


def table_task(operation: str, modulus: int) -> Task:
    """The task of an operation of `TASKS`, or of a polynomial."""
    answers = table(operation, modulus)
    return replace(Task.of_table(answers), fourier_order=tables.cyclic_order(answers))


@lru_cache(maxsize=4096)
def table_shape(operation: str, modulus: int) -> Shape:
    """The shape of `table_task`. Every config asks for it, so no example is built."""
    if operation not in TASKS:
        return Shape.of_table(modulus, modulus**2)
    answers = table(operation, modulus)
    return Shape.of_table(len(answers), int((answers >= 0).sum()))


@lru_cache(maxsize=4096)
def takes_modulus(operation: str) -> bool:
    """False for an operation that gives one table whatever the modulus, as a group of permutations does."""
    if operation not in TASKS:
        return True
    try:
        return not np.array_equal(table(operation, 5), table(operation, 7))
    except ValueError:  # it takes only some moduli
        return True


@lru_cache(maxsize=4096)
def fourier_order(operation: str, modulus: int) -> NDArray[np.int64] | None:
    """The tokens in the order in which Fourier measures of an operation make sense, if one is known."""
    try:
        check_operation(operation)
    except ValueError:  # a logged run may call its operation anything
        return None
    if not 2 <= modulus <= MAX_MODULUS:
        return None
    order = table_task(operation, modulus).fourier_order
    if order is not None:
        order.flags.writeable = False  # the cache shares it
    return order


@lru_cache(maxsize=4096)
def check_operation(operation: str) -> None:
    """Raise a ValueError unless the operation is one of `TASKS` or a polynomial."""
    try:
        if len(operation) > MAX_FORMULA:
            raise ValueError(f"it has over {MAX_FORMULA} characters")
        if operation not in TASKS:
            tables.polynomial(operation, 2)
    except (ValueError, SyntaxError, MemoryError) as error:
        raise ValueError(
            f'it is none of {", ".join(TASKS)} or "module:name". As a polynomial in a and b, with '
            f"+, -, * and **: {getattr(error, 'msg', error)}.{suggestion(operation, TASKS)}"
        ) from None
