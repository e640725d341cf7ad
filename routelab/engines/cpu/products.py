"""Eight matrix products at once, one in each lane: out[m, n] = sum over k of left[m, k] * right[k, n].

An operand is a (row, column, lane) array whose rows are contiguous, or `transposed(array)`. A `left`
without lanes is shared by all lanes. Each of m, n and k runs over a count, over `padded(count)`, or
over an array of indices, which is how barred nodes are skipped.
"""

from itertools import product as pairs
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from routelab.engines.cpu.vectors import FLOATS, broadcast, constant, multiply_add

# Twelve sums and their operands fill AVX2's sixteen registers.
TILE_HEIGHT, TILE_WIDTH = 6, 2
SHORT_TILE = 4  # fewer rows skip more nodes, and eight sums just keep the multipliers busy
_INDEX = ir.IntType(64)
Index = tuple[Any, int]  # a value known when running, plus a constant


@intrinsic
def _marked(typing: Any, value: Any) -> Any:
    """A 1-tuple: its type tells the product how to read the value when it is compiled."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        if context.enable_nrt:
            context.nrt.incref(builder, value, arguments[0])
        return context.make_tuple(builder, signature.return_type, arguments)

    return types.UniTuple(value, 1)(value), generate


transposed = _marked
# Promises room up to the next whole tile. Its addresses then differ by constants, which frees registers.
padded = _marked


def _unmarked(builder: Any, kind: Any, value: Any) -> tuple[bool, Any, Any]:
    if isinstance(kind, types.UniTuple):
        return True, kind.dtype, builder.extract_value(value, 0)
    return False, kind, value


class _Axis:
    def __init__(self, context: Any, builder: Any, kind: Any, value: Any) -> None:
        self.builder = builder
        self.is_padded, kind, value = _unmarked(builder, kind, value)
        self.indices = None
        if isinstance(kind, types.Array):
            array = context.make_array(kind)(context, builder, value)
            self.indices, self.count = array.data, array.nitems
        else:
            self.count = context.cast(builder, value, kind, types.intp)

    def at(self, position: Any) -> Index:
        if self.indices is None:
            return position, 0
        return self.builder.zext(self.builder.load(self.builder.gep(self.indices, [position])), _INDEX), 0

    def tiles(self, size: int) -> Any:
        return cgutils.for_range_slice(self.builder, _INDEX(0), self.count, _INDEX(size))

    def tile(self, start: Any, size: int) -> list[Index]:
        """Without padding, a tile that overhangs repeats the last index and stores the same result twice."""
        builder = self.builder
        if self.is_padded:
            return [(start, offset) for offset in range(size)]
        last = builder.sub(self.count, _INDEX(1))
        positions = [builder.add(start, _INDEX(offset)) for offset in range(size)]
        return [self.at(builder.select(builder.icmp_signed("<", p, last), p, last)) for p in positions]


class _Operand:
    def __init__(self, context: Any, builder: Any, kind: Any, value: Any) -> None:
        self.builder = builder
        self.is_transposed, kind, value = _unmarked(builder, kind, value)
        array = context.make_array(kind)(context, builder, value)
        self.element = FLOATS if kind.ndim == 3 else FLOATS.element
        self.data = builder.bitcast(array.data, ir.IntType(8).as_pointer())
        self.row_bytes = builder.extract_value(array.strides, 0)

    def address(self, row: Index, column: Index) -> Any:
        builder = self.builder
        row, column = (column, row) if self.is_transposed else (row, column)
        start = builder.gep(self.data, [builder.mul(builder.add(row[0], _INDEX(row[1])), self.row_bytes)])
        pointer = builder.gep(builder.bitcast(start, self.element.as_pointer()), [column[0]])
        return builder.gep(pointer, [_INDEX(column[1])])

    def load(self, row: Index, column: Index) -> Any:
        value = self.builder.load(self.address(row, column), align=4)
        return value if self.element is FLOATS else broadcast(self.builder, value)


def _pinned(context: Any, builder: Any, value: Any) -> Any:
    """Keeps later loads behind this value. On AVX2, LLVM would hoist them and spill the sums."""
    if "+avx2" not in context.codegen().magic_tuple()[2]:
        return value
    return builder.asm(ir.FunctionType(FLOATS, [FLOATS]), "", "=x,0", [value], side_effect=True)


def _tiled_product(height: int, width: int, *, accumulate: bool = False) -> Any:
    """A product that keeps height x width results in registers."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        given = list(zip(signature.args, arguments, strict=True))
        out, left, right = (_Operand(context, builder, *operand) for operand in given[:3])
        rows, columns, inner = (_Axis(context, builder, *axis) for axis in given[3:])
        sums = {cell: cgutils.alloca_once(builder, FLOATS) for cell in pairs(range(height), range(width))}
        with rows.tiles(height) as (first_row, _):
            m = rows.tile(first_row, height)
            with columns.tiles(width) as (first_column, _):
                n = columns.tile(first_column, width)
                for (i, j), total in sums.items():
                    builder.store(out.load(m[i], n[j]) if accumulate else constant(0.0), total)
                with cgutils.for_range(builder, inner.count) as loop:
                    k = inner.at(loop.index)
                    rights = [right.load(k, column) for column in n]
                    for i, row in enumerate(m):
                        factor = left.load(row, k)
                        for j, other in enumerate(rights):
                            updated = multiply_add(builder, factor, other, builder.load(sums[i, j]))
                            builder.store(_pinned(context, builder, updated), sums[i, j])
                for (i, j), total in sums.items():
                    builder.store(builder.load(total), out.address(m[i], n[j]), align=4)

    return intrinsic(
        lambda typing, out, left, right, m, n, k: (types.void(out, left, right, m, n, k), generate)
    )


multiply = _tiled_product(TILE_HEIGHT, TILE_WIDTH)
multiply_and_add = _tiled_product(TILE_HEIGHT, TILE_WIDTH, accumulate=True)
multiply_short = _tiled_product(SHORT_TILE, TILE_WIDTH)
add_column = _tiled_product(8, 1, accumulate=True)
multiply_row = _tiled_product(1, 8)
