"""Products of a vector with selected rows of a float32 matrix, in explicit vector instructions.

LLVM vectorizes a loop over a short row poorly, so compiled callers get the code generated here.
Arrays must be C-contiguous, and row indices must be uint32.
"""

from collections.abc import Iterator
from typing import Any

import numba
import numpy as np
from llvmlite import ir
from numba.core import cgutils

from survquant.core.compiled import replace_with_ir
from survquant.core.typing import Array

LANES = 8  # values in a vector, and rows in a group
_ALIGNMENT = 64  # bytes in a cache line
_INDICES = ir.VectorType(ir.IntType(32), LANES)
# Three rounds of shuffles and additions turn eight vectors into the vector of their sums.
_ADJACENT_LANES = ([0, 2, 8, 10, 4, 6, 12, 14], [1, 3, 9, 11, 5, 7, 13, 15])
_VECTOR_HALVES = ([0, 1, 2, 3, 8, 9, 10, 11], [4, 5, 6, 7, 12, 13, 14, 15])
# For each mask of eight bits, the indices of its ones, followed by those of its zeros.
_LANE_BYTES = ir.VectorType(ir.IntType(8), LANES)
_NONZERO_LANES = ir.ArrayType(_LANE_BYTES, 2**LANES)(
    [_LANE_BYTES(sorted(range(LANES), key=lambda k: ~mask >> k & 1)) for mask in range(2**LANES)]
)


def allocate_matrix(row_count: int, column_count: int) -> Array:
    """Return an aligned matrix of zeros, whose columns are padded to whole vectors."""
    width = -(-column_count // LANES) * LANES
    memory = np.zeros(row_count * width + _ALIGNMENT, np.float32)
    start = -memory.__array_interface__["data"][0] % _ALIGNMENT // memory.itemsize
    return memory[start : start + row_count * width].reshape(row_count, width)


def _load(builder: Any, pointer: Any, index: Any, vector_type: Any) -> Any:
    address = builder.bitcast(builder.gep(pointer, [index]), vector_type.as_pointer())
    return builder.load(address, align=4)


def _store(builder: Any, pointer: Any, index: Any, value: Any) -> None:
    address = builder.bitcast(builder.gep(pointer, [index]), value.type.as_pointer())
    builder.store(value, address, align=4)


def _broadcast(builder: Any, value: Any) -> Any:
    vector = builder.insert_element(
        ir.VectorType(value.type, LANES)(None), value, _INDICES.element(0)
    )
    return builder.shuffle_vector(vector, vector, _INDICES(None))


class _RowLoop:
    """Emits the loops over groups of rows and over their columns."""

    def __init__(self, context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        self.builder = builder
        self.count = arguments[2]
        self.matrix, self.rows, self.input, self.output = (
            context.make_array(signature.args[k])(context, builder, arguments[k])
            for k in (0, 1, 3, 4)
        )
        self.width = builder.extract_value(self.matrix.shape, 1)
        self.vector_type = ir.VectorType(context.get_data_type(signature.args[4].dtype), LANES)

    def iter_groups(self) -> Iterator[tuple[Any, list[Any]]]:
        """Yield the first index and the row pointers of full groups, and then of single rows."""
        builder = self.builder
        index_type = self.count.type
        split = builder.and_(self.count, index_type(-LANES))
        for start, stop, size in ((index_type(0), split, LANES), (split, self.count, 1)):
            with cgutils.for_range_slice(builder, start, stop, index_type(size)) as (first, _):
                pointer = builder.gep(self.rows.data, [first])
                rows = [builder.load(builder.gep(pointer, [index_type(k)])) for k in range(size)]
                offsets = [builder.mul(builder.zext(row, index_type), self.width) for row in rows]
                yield first, [builder.gep(self.matrix.data, [offset]) for offset in offsets]

    def iter_columns(self) -> Iterator[Any]:
        """Yield the first column of each vector."""
        start, step = self.width.type(0), self.width.type(LANES)
        with cgutils.for_range_slice(self.builder, start, self.width, step) as (column, _):
            yield column

    def add_product(self, total: Any, factor: Any, row: Any, column: Any) -> Any:
        values = _load(self.builder, row, column, ir.VectorType(ir.FloatType(), LANES))
        if values.type != self.vector_type:
            values = self.builder.fpext(values, self.vector_type)
        product = self.builder.fmul(factor, values, flags=["contract"])
        return self.builder.fadd(total, product, flags=["contract"])


def _emit_multiply_rows(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
    loop = _RowLoop(context, builder, signature, arguments)
    zero = loop.vector_type(None)
    for first, rows in loop.iter_groups():
        totals = [cgutils.alloca_once_value(builder, zero) for _ in range(LANES)]
        for column in loop.iter_columns():
            factor = _load(builder, loop.input.data, column, loop.vector_type)
            for total, row in zip(totals, rows, strict=False):
                builder.store(loop.add_product(builder.load(total), factor, row, column), total)
        sums = [builder.load(total) for total in totals]
        for masks in (_ADJACENT_LANES, _ADJACENT_LANES, _VECTOR_HALVES):
            pairs = zip(sums[::2], sums[1::2], strict=True)
            sums = [
                builder.fadd(*(builder.shuffle_vector(a, b, _INDICES(mask)) for mask in masks))
                for a, b in pairs
            ]
        products = sums[0] if rows[1:] else builder.extract_element(sums[0], first.type(0))
        _store(builder, loop.output.data, first, products)


def _emit_add_rows(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
    loop = _RowLoop(context, builder, signature, arguments)
    zero = loop.vector_type(None)
    for first, rows in loop.iter_groups():
        pointer = builder.gep(loop.input.data, [first])
        scalars = [builder.load(builder.gep(pointer, [first.type(k)])) for k in range(len(rows))]
        factors = [_broadcast(builder, scalar) for scalar in scalars]
        for column in loop.iter_columns():
            total = zero
            for factor, row in zip(factors, rows, strict=True):
                total = loop.add_product(total, factor, row, column)
            previous = _load(builder, loop.output.data, column, loop.vector_type)
            _store(builder, loop.output.data, column, builder.fadd(previous, total))


def _emit_find_nonzero(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    """For each vector of flags, store the indices of its ones from a table, without a branch."""
    _, flag_count, offset = arguments
    flags = context.make_array(signature.args[0])(context, builder, arguments[0]).data
    table = context.insert_unique_const(builder.module, "nonzero_lanes", _NONZERO_LANES)
    zero, step = flag_count.type(0), flag_count.type(LANES)

    def broadcast(value: Any) -> Any:
        return _broadcast(builder, builder.trunc(value, _INDICES.element))

    count = cgutils.alloca_once_value(builder, zero)
    with cgutils.for_range_slice(builder, zero, flag_count, step) as (i, _):
        is_set = builder.icmp_unsigned("!=", _load(builder, flags, i, _INDICES), _INDICES(None))
        remaining = broadcast(builder.sub(flag_count, i))
        is_inside = builder.icmp_signed("<", _INDICES(list(range(LANES))), remaining)
        bits = builder.bitcast(builder.and_(is_set, is_inside), ir.IntType(LANES))
        mask = builder.zext(bits, flag_count.type)
        lanes = builder.zext(builder.load(builder.gep(table, [zero, mask])), _INDICES)
        indices = builder.add(lanes, broadcast(builder.add(offset, i)))
        _store(builder, flags, builder.load(count), indices)
        builder.store(builder.add(builder.load(count), builder.ctpop(mask)), count)
    return builder.load(count)


@replace_with_ir(numba.void, _emit_multiply_rows)
def multiply_rows(matrix: Array, rows: Array, count: int, vector: Array, products: Array) -> None:
    """Write the product of `vector` with each of the first `count` of `rows` to `products`."""
    products[:count] = matrix[rows[:count]] @ vector


@replace_with_ir(numba.void, _emit_add_rows)
def add_rows(matrix: Array, rows: Array, count: int, factors: Array, total: Array) -> None:
    """Add the first `count` of `rows` times `factors` to `total`, in the precision of both."""
    total += factors[:count] @ matrix[rows[:count]]


@replace_with_ir(numba.int64, _emit_find_nonzero)
def find_nonzero(flags: Array, flag_count: int, offset: int) -> int:
    """Overwrite uint32 `flags` with `offset` plus the indices of the nonzero ones, and count them.

    It reads the first `flag_count`, and the array must extend to a multiple of eight.
    """
    indices = np.flatnonzero(flags[:flag_count])
    flags[: len(indices)] = offset + indices
    return len(indices)
