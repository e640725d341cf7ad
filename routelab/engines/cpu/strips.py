"""A strip is eight vectors that stay in registers, for sums over rows picked one at a time.

Such a sum loads a vector for every multiplication, so it is fast only while the rows are in the
first-level cache.
"""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from routelab.engines.cpu.vectors import LANES, address, constant, multiply_add, vector

STRIP = 8
STRIP_FLOATS = STRIP * LANES
_strip = types.UniTuple(vector, STRIP)


def _addresses(context: Any, builder: Any, signature: Any, arguments: Any) -> list[Any]:
    first = address(context, builder, signature, arguments)
    return [builder.gep(first, [ir.IntType(64)(offset)]) for offset in range(STRIP)]


def _loaded(context: Any, builder: Any, signature: Any, arguments: Any) -> list[Any]:
    return [builder.load(at, align=4) for at in _addresses(context, builder, signature, arguments)]


@intrinsic
def zero_strip(typing: Any) -> Any:
    return _strip(), lambda context, builder, *_: context.make_tuple(builder, _strip, [constant(0.0)] * STRIP)


@intrinsic
def load_strip(typing: Any, array: Any, index: Any) -> Any:
    def generate(context: Any, builder: Any, *call: Any) -> Any:
        return context.make_tuple(builder, _strip, _loaded(context, builder, *call))

    return _strip(array, index), generate


@intrinsic
def store_strip(typing: Any, array: Any, index: Any, strip: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        values = cgutils.unpack_tuple(builder, arguments[2])
        for value, at in zip(values, _addresses(context, builder, signature, arguments), strict=True):
            builder.store(value, at, align=4)

    return types.void(array, index, strip), generate


@intrinsic
def add_scaled(typing: Any, array: Any, index: Any, factor: Any, strip: Any) -> Any:
    """The strip at array[index], times the vector `factor`, plus `strip`."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        sums = cgutils.unpack_tuple(builder, arguments[3])
        pairs = zip(_loaded(context, builder, signature, arguments), sums, strict=True)
        return context.make_tuple(
            builder, _strip, [multiply_add(builder, arguments[2], value, total) for value, total in pairs]
        )

    return _strip(array, index, factor, strip), generate
