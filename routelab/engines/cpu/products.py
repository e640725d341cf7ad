"""Eight matrix products at once, one in each lane: out[m, n] = sum over k of left[m, k] * right[k, n].

Operands are (row, column, lane) arrays with any strides; a `left` without lanes is shared by all lanes.
Each of m, n and k runs over a count or over an array of indices, which is how barred nodes are skipped.
"""

from itertools import product as pairs
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from routelab.engines.cpu.vectors import FLOATS, LANES, broadcast, constant, multiply_add

_INDEX = ir.IntType(64)


class _Axis:
    def __init__(self, context: Any, builder: Any, kind: Any, value: Any) -> None:
        self.builder = builder
        self.indices = None
        if isinstance(kind, types.Array):
            array = context.make_array(kind)(context, builder, value)
            self.indices, self.count = array.data, array.nitems
        else:
            self.count = context.cast(builder, value, kind, types.intp)

    def at(self, position: Any) -> Any:
        if self.indices is None:
            return position
        return self.builder.sext(self.builder.load(self.builder.gep(self.indices, [position])), _INDEX)

    def tiles(self, size: int) -> Any:
        return cgutils.for_range_slice(self.builder, _INDEX(0), self.count, _INDEX(size))

    def tile(self, start: Any, size: int) -> list[Any]:
        """A tile that overhangs repeats the last index, and so stores the same result twice."""
        builder = self.builder
        last = builder.sub(self.count, _INDEX(1))
        positions = [builder.add(start, _INDEX(offset)) for offset in range(size)]
        return [self.at(builder.select(builder.icmp_signed("<", p, last), p, last)) for p in positions]


class _Operand:
    def __init__(self, context: Any, builder: Any, kind: Any, value: Any) -> None:
        array = context.make_array(kind)(context, builder, value)
        self.builder = builder
        self.has_lanes = kind.ndim == 3
        self.data = builder.bitcast(array.data, ir.IntType(8).as_pointer())
        self.shape = cgutils.unpack_tuple(builder, array.shape)
        self.strides = cgutils.unpack_tuple(builder, array.strides)

    def address(self, row: Any, column: Any, lane: Any) -> Any:
        pointer = self.data
        steps = [(lane, _INDEX(4))] if self.has_lanes else []
        for index, stride in [*steps, (row, self.strides[0]), (column, self.strides[1])]:
            pointer = self.builder.gep(pointer, [self.builder.mul(index, stride)])
        return self.builder.bitcast(pointer, (FLOATS if self.has_lanes else FLOATS.element).as_pointer())

    def load(self, row: Any, column: Any, lane: Any) -> Any:
        value = self.builder.load(self.address(row, column, lane), align=4)
        return value if self.has_lanes else broadcast(self.builder, value)


def _tiled_product(height: int, width: int, *, accumulate: bool = False) -> Any:
    """A product that keeps height x width results in registers."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        given = list(zip(signature.args, arguments, strict=True))
        out, left, right = (_Operand(context, builder, *operand) for operand in given[:3])
        rows, columns, inner = (_Axis(context, builder, *axis) for axis in given[3:])
        sums = {cell: cgutils.alloca_once(builder, FLOATS) for cell in pairs(range(height), range(width))}
        with (
            cgutils.for_range_slice(builder, _INDEX(0), out.shape[2], _INDEX(LANES)) as (lane, _),
            rows.tiles(height) as (first_row, _),
            columns.tiles(width) as (first_column, _),
        ):
            m, n = rows.tile(first_row, height), columns.tile(first_column, width)
            for (i, j), total in sums.items():
                builder.store(out.load(m[i], n[j], lane) if accumulate else constant(0.0), total)
            with cgutils.for_range(builder, inner.count) as loop:
                k = inner.at(loop.index)
                rights = [right.load(k, column, lane) for column in n]
                for i, row in enumerate(m):
                    factor = left.load(row, k, lane)
                    for j, other in enumerate(rights):
                        builder.store(
                            multiply_add(builder, factor, other, builder.load(sums[i, j])), sums[i, j]
                        )
            for (i, j), total in sums.items():
                builder.store(builder.load(total), out.address(m[i], n[j], lane), align=4)

    return intrinsic(
        lambda typing, out, left, right, m, n, k: (types.void(out, left, right, m, n, k), generate)
    )


# Twelve sums and their operands fill AVX2's sixteen registers.
multiply = _tiled_product(6, 2)
multiply_and_add = _tiled_product(6, 2, accumulate=True)
multiply_row = _tiled_product(1, 8)


@intrinsic
def transposed(typing: Any, array: Any) -> Any:
    """A view with the first two axes swapped."""
    kind = array.copy(layout="A")

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        view = context.make_array(kind)(context, builder, arguments[0])
        for field in ("shape", "strides"):
            first, second, *rest = cgutils.unpack_tuple(builder, getattr(view, field))
            setattr(view, field, cgutils.pack_array(builder, [second, first, *rest]))
        if context.enable_nrt:
            context.nrt.incref(builder, kind, view._getvalue())
        return view._getvalue()

    return kind(array), generate
