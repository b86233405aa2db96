"""The built-in tasks, each as a table of answers over (a, b), with −1 where there is none."""

import ast
import math
import operator
from collections.abc import Callable
from functools import lru_cache, partial
from itertools import combinations, permutations

import numpy as np
from numpy.typing import NDArray

from grokstore.text import suggestion

Table = NDArray[np.int64]

FORMULAS = {"add": "a + b", "sub": "a - b", "mul": "a * b"}
GROUPS = {"S3": 6, "S4": 24, "S5": 120, "S6": 720, "A4": 12, "A5": 60, "A6": 360}  # with their sizes
MAX_FORMULA = 200
_ARITHMETIC: dict[type, Callable[..., Table]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.USub: operator.neg,
    ast.UAdd: operator.pos,
}


def _division(p: int) -> Table:
    inverses = np.array([pow(b, -1, p) if math.gcd(b, p) == 1 else -1 for b in range(p)])
    return np.where(inverses < 0, -1, np.arange(p)[:, None] * inverses % p)


def _composition(name: str, _modulus: int) -> Table:
    """Permutations in lexicographic order, with (a∘b)(i) = a[b[i]]."""
    degree = int(name[1])
    even = (
        each for each in permutations(range(degree)) if not sum(x > y for x, y in combinations(each, 2)) % 2
    )
    elements = np.array(list(even if name[0] == "A" else permutations(range(degree))))
    digits = degree ** np.arange(degree)[::-1]
    return np.asarray(np.searchsorted(elements @ digits, elements[:, elements] @ digits))


def _polynomial(formula: str, p: int) -> Table:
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


TASKS: dict[str, Callable[[int], Table]] = {
    **{name: partial(_polynomial, formula) for name, formula in FORMULAS.items()},
    "div": _division,
    **{name: partial(_composition, name) for name in GROUPS},
}


def table(operation: str, modulus: int) -> Table:
    """The answers of a task of `TASKS`, or of a polynomial in a and b."""
    return TASKS[operation](modulus) if operation in TASKS else _polynomial(operation, modulus)


def check(operation: str) -> None:
    try:
        if len(operation) > MAX_FORMULA:
            raise ValueError(f"it has over {MAX_FORMULA} characters")
        if operation not in TASKS:
            _polynomial(operation, 2)
    except (ValueError, SyntaxError, MemoryError) as error:
        raise ValueError(
            f'it is none of {", ".join(TASKS)} or "module:name". As a polynomial in a and b, with '
            f"+, -, * and **: {getattr(error, 'msg', error)}.{suggestion(operation, TASKS)}"
        ) from None


@lru_cache(maxsize=1024)
def invertible(modulus: int) -> int:
    """How many of the numbers below the modulus can be divided by."""
    return sum(math.gcd(b, modulus) == 1 for b in range(modulus))
