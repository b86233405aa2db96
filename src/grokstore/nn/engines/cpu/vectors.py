"""Short vectors for the kernels, which LLVM keeps in whatever registers the CPU has.

They add and multiply with each other and with numbers. Nothing here checks an index. A sum over vectors
has one order wherever its arrays lie in memory, which a run needs in order to resume bit for bit.
"""

import operator
from collections.abc import Callable, Iterator
from typing import Any

import numba
from llvmlite import ir
from numba.core import cgutils
from numba.extending import intrinsic, models, overload, register_model
from numpy.typing import NDArray

from grokstore.nn.engines.cpu.compiling import FEATURES

Array = NDArray[Any]

AVX512 = "+avx512f" in FEATURES.split(",")
LANES = 16  # of the vectors in a loop along a row. Every padded width is a multiple of this.
SQUARE = 8  # the side of what is transposed at once


class Vector(numba.types.Type):  # type: ignore[misc]
    """The numba type of `lanes` numbers, a power of two."""

    def __init__(self, dtype: Any, lanes: int) -> None:
        super().__init__(f"Vector({dtype}, {lanes})")
        self.dtype = dtype
        self.lanes = lanes


@register_model(Vector)  # type: ignore[untyped-decorator]
def _model(manager: Any, vector: Vector) -> Any:
    number = manager.lookup(vector.dtype).get_value_type()
    return models.PrimitiveModel(manager, vector, ir.VectorType(number, vector.lanes))


def _operation(typing: Callable[..., Any]) -> Callable[..., Any]:
    """Make an operation from a function of its arguments' types, which returns a signature and code."""
    operation: Callable[..., Any] = intrinsic(prefer_literal=True)(typing)
    return operation


def _address(context: Any, builder: Any, signature: Any, values: Any, of: Any) -> Any:
    """A pointer of type `of` to matrix[row, column], which are the first three arguments."""
    matrix = context.make_array(signature.args[0])(context, builder, values[0])
    index = [context.cast(builder, values[i], signature.args[i], numba.intp) for i in (1, 2)]
    first = cgutils.get_item_pointer(context, builder, signature.args[0], matrix, index)
    return builder.bitcast(first, context.get_value_type(of).as_pointer())


@_operation
def item(_: Any, matrix: Any, row: Any, column: Any) -> Any:
    """matrix[row, column], without numba's test for a negative index."""

    def code(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.load(_address(context, builder, signature, values, matrix.dtype))

    return matrix.dtype(matrix, row, column), code


@_operation
def load(_: Any, matrix: Any, row: Any, column: Any, lanes: Any) -> Any:
    """matrix[row, column : column + lanes], for a constant number of lanes and contiguous rows."""
    vector = Vector(matrix.dtype, lanes.literal_value)

    def code(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.load(_address(context, builder, signature, values, vector), align=1)

    return vector(matrix, row, column, lanes), code


@_operation
def store(_: Any, matrix: Any, row: Any, column: Any, x: Any) -> Any:
    """The reverse of `load`."""

    def code(context: Any, builder: Any, signature: Any, values: Any) -> None:
        builder.store(values[3], _address(context, builder, signature, values, x), align=1)

    return numba.void(matrix, row, column, x), code


@_operation
def prefetch(_: Any, matrix: Any, row: Any, column: Any) -> Any:
    """Start to bring matrix[row, column] into the cache. An index out of bounds does no harm."""

    def code(context: Any, builder: Any, signature: Any, values: Any) -> None:
        address = builder.bitcast(
            _address(context, builder, signature, values, matrix.dtype), cgutils.voidptr_t
        )
        arguments = [address, *map(cgutils.int32_t, (0, 3, 1))]  # to read, into every level, as data
        declared = ir.FunctionType(ir.VoidType(), [argument.type for argument in arguments])
        builder.call(builder.module.declare_intrinsic("llvm.prefetch", [address.type], declared), arguments)

    return numba.void(matrix, row, column), code


@_operation
def zeros(_: Any, matrix: Any, lanes: Any) -> Any:
    """A vector of zeros of the matrix's dtype."""
    vector = Vector(matrix.dtype, lanes.literal_value)
    return vector(matrix, lanes), lambda context, *_: context.get_value_type(vector)(None)


@_operation
def gate(_: Any, x: Any, by: Any) -> Any:
    """x, but zero where by ≤ 0. NaN lets x pass, as in PyTorch's ReLU and its gradient."""

    def code(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        zero = values[0].type(None)
        return builder.select(builder.fcmp_ordered("<=", values[1], zero), zero, values[0])

    return x(x, by), code


@_operation
def widen(_: Any, x: Any) -> Any:
    """x, followed by as many zeros."""

    def code(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        lanes = ir.VectorType(cgutils.int32_t, 2 * x.lanes)(list(range(2 * x.lanes)))
        return builder.shuffle_vector(values[0], values[0].type(None), lanes)

    return Vector(x.dtype, 2 * x.lanes)(x), code


@_operation
def transpose_square(
    _: Any, source: Any, row: Any, column: Any, target: Any, to_row: Any, to_column: Any
) -> Any:
    """Copy the transpose of SQUARE × SQUARE entries of one matrix into another."""
    vector = Vector(source.dtype, SQUARE)

    def code(context: Any, builder: Any, signature: Any, values: Any) -> None:
        def rows_of(first: int) -> Iterator[Any]:
            types = numba.void(*signature.args[first : first + 3])
            matrix, top, left = values[first : first + 3]
            for i in range(SQUARE):
                yield _address(context, builder, types, (matrix, builder.add(top, top.type(i)), left), vector)

        def interleaved(x: Any, y: Any, start: int) -> Any:
            lanes = [start + i // 2 + i % 2 * SQUARE for i in range(SQUARE)]
            return builder.shuffle_vector(x, y, ir.VectorType(cgutils.int32_t, SQUARE)(lanes))

        rows = [builder.load(address, align=1) for address in rows_of(0)]
        half = SQUARE // 2
        for _ in range(half.bit_length()):  # log₂ SQUARE perfect shuffles are a transposition
            rows = [interleaved(rows[i], rows[i + half], start) for i in range(half) for start in (0, half)]
        for value, address in zip(rows, rows_of(3), strict=True):
            builder.store(value, address, align=1)

    return numba.void(source, row, column, target, to_row, to_column), code


@_operation
def lane_sum(_: Any, x: Any) -> Any:
    """The sum of the lanes, half upon half."""

    def code(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        (total,) = values
        while half := total.type.count // 2:
            lanes = ir.VectorType(cgutils.int32_t, half)
            halves = (lanes(list(range(first, first + half))) for first in (0, half))
            total = builder.fadd(*(builder.shuffle_vector(total, total, part) for part in halves))
        return builder.extract_element(total, cgutils.int32_t(0))

    return x.dtype(x), code


def _arithmetic(symbol: Callable[..., Any], instruction: str) -> None:
    """Define `x symbol y` for a vector y, and a vector or number x."""

    @_operation
    def apply(_: Any, x: Any, y: Any) -> Any:
        def code(context: Any, builder: Any, signature: Any, values: Any) -> Any:
            left, right = values
            if x != y:
                left = builder.insert_element(right.type(None), left, cgutils.int32_t(0))
                left = builder.shuffle_vector(left, left, ir.VectorType(cgutils.int32_t, y.lanes)(None))
            return getattr(builder, instruction)(left, right, flags=["contract"])

        return y(x, y), code

    overload(symbol, inline="always")(
        lambda x, y: (lambda x, y: apply(x, y)) if isinstance(y, Vector) and x in (y, y.dtype) else None
    )


_arithmetic(operator.add, "fadd")
_arithmetic(operator.mul, "fmul")
