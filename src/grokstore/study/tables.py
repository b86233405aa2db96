"""Operation tables: the answer for each pair (a, b), with −1 where there is none."""

import ast
import math
import operator
from collections.abc import Callable
from itertools import combinations, permutations

import numpy as np
from numpy.typing import NDArray

Table = NDArray[np.int64]

_ARITHMETIC: dict[type, Callable[..., Table]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.USub: operator.neg,
    ast.UAdd: operator.pos,
}


def division(p: int) -> Table:
    """a·b⁻¹ mod p, wherever b has an inverse."""
    inverses = np.array([pow(b, -1, p) if math.gcd(b, p) == 1 else -1 for b in range(p)])
    return np.where(inverses < 0, -1, np.arange(p)[:, None] * inverses % p)


def composition(group: str, _modulus: int) -> Table:
    """A group such as "S5" or "A4": its permutations in lexicographic order, with (a∘b)(i) = a[b[i]]."""
    degree = int(group[1])
    alternating = group[0] == "A"
    elements = np.array([p for p in permutations(range(degree)) if not alternating or _is_even(p)])
    digits = degree ** np.arange(degree)[::-1]  # read as numbers, the permutations are sorted
    return np.asarray(np.searchsorted(elements @ digits, elements[:, elements] @ digits))


def _is_even(permutation: tuple[int, ...]) -> bool:
    inversions = sum(first > second for first, second in combinations(permutation, 2))
    return inversions % 2 == 0


def polynomial(formula: str, p: int) -> Table:
    """A polynomial in a and b, mod p. The formula is parsed, and never run as code."""

    def value(node: ast.expr) -> Table:
        match node:
            case ast.Name("a"):
                return np.arange(p)[:, None]
            case ast.Name("b"):
                return np.arange(p)[None, :]
            case ast.Constant(int(number)) if not isinstance(number, bool):
                return np.array([[number % p]])
            case ast.BinOp(base, ast.Pow(), power):
                exponent = _exponent(power)
                return np.array([pow(x, exponent, p) for x in range(p)])[value(base)]
            case ast.BinOp(left, op, right) if type(op) in _ARITHMETIC:
                return _ARITHMETIC[type(op)](value(left), value(right)) % p
            case ast.UnaryOp(op, operand) if type(op) in _ARITHMETIC:
                return _ARITHMETIC[type(op)](value(operand)) % p
        raise ValueError(f"{ast.unparse(node)!r} has no place in it")

    return np.broadcast_to(value(ast.parse(formula.strip(), mode="eval").body), (p, p))


def _exponent(node: ast.expr) -> int:
    match node:
        case ast.Constant(int(number)):
            return number
        case ast.BinOp(ast.Constant(int(base)), ast.Pow(), ast.Constant(int(power))) if power <= 100:
            return int(base**power)
    raise ValueError(f"the exponent {ast.unparse(node)!r} must be a whole number, such as 3 or 10**100")


def cyclic_order(table: Table) -> NDArray[np.int64] | None:
    """The symbols in an order in which the table is periodic, or None if neither usual order is one.

    Sums are periodic in the order 0 to p − 1. Products mod a prime are periodic in the order of discrete
    logarithms, which leaves out 0.
    """
    for order in (np.arange(len(table)), _powers_of_a_primitive_root(len(table))):
        if order is not None and _is_periodic(table[np.ix_(order, order)]):
            return order
    return None


def _powers_of_a_primitive_root(p: int) -> NDArray[np.int64] | None:
    """1, g, g², … mod p for the least g that gives all of 1 to p − 1. Only an odd prime has one."""
    if any(p % divisor == 0 for divisor in range(2, p)):
        return None
    for root in range(2, p):
        powers = [pow(root, k, p) for k in range(p - 1)]
        if len(set(powers)) == p - 1:
            return np.array(powers)
    return None


def _is_periodic(table: Table) -> bool:
    """Whether moving either operand on by one place only renames the answers."""
    if (table < 0).any():
        return False
    renaming = np.zeros(table.max() + 1, np.int64)
    for axis in (0, 1):
        moved = np.roll(table, -1, axis)
        renaming[table] = moved
        if not np.array_equal(renaming[table], moved):
            return False
    return True
