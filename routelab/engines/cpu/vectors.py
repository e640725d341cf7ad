"""Eight float32 lanes as a Numba type. LLVM maps them onto whatever vectors the processor has."""

import math
import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, models, overload, register_model

LANES = 8
LOG2_E = math.log2(math.e)
FLOATS = ir.VectorType(ir.FloatType(), LANES)
_INTEGERS = ir.VectorType(ir.IntType(32), LANES)

# 2**x on [-1/2, 1/2], highest power first: a least-squares fit with relative error under 2e-7.
_EXP2_POLYNOMIAL = (0.00132669751, 0.00967546458, 0.0555074265, 0.240221217, 0.693146949, 1.00000007)
# Smaller powers give zero: they vanish in a float32 sum, and their products would be slow denormals.
_EXP2_FLOOR = -40.0


class _VectorType(types.Type):  # type: ignore[misc]
    pass


vector = _VectorType("vector")
register_model(_VectorType)(lambda manager, kind: models.PrimitiveModel(manager, kind, FLOATS))


def constant(value: float) -> Any:
    return ir.Constant(FLOATS, [value] * LANES)


def broadcast(builder: Any, scalar: Any) -> Any:
    single = builder.insert_element(constant(0.0), scalar, ir.IntType(32)(0))
    return builder.shuffle_vector(single, single, ir.Constant(_INTEGERS, [0] * LANES))


def _llvm_function(name: str) -> Callable[..., Any]:
    def emit(builder: Any, *operands: Any) -> Any:
        kind = ir.FunctionType(FLOATS, [FLOATS] * len(operands))
        function = cgutils.get_or_insert_function(builder.module, kind, f"llvm.{name}.v{LANES}f32")
        return builder.call(function, operands)

    return emit


multiply_add = _llvm_function("fmuladd")


def address(context: Any, builder: Any, signature: Any, arguments: Any, kind: Any = FLOATS) -> Any:
    """Of array[index]. Rows are contiguous: (vector, lane) takes one index, (row, vector, lane) two."""
    array_kind, index_kind = signature.args[:2]
    array = context.make_array(array_kind)(context, builder, arguments[0])
    if isinstance(index_kind, types.BaseTuple):
        pairs = list(zip(cgutils.unpack_tuple(builder, arguments[1]), index_kind, strict=True))
    else:
        pairs = [(arguments[1], index_kind)]
    assert len(pairs) == max(1, array_kind.ndim - 1)
    *rows, last = (context.cast(builder, value, value_kind, types.intp) for value, value_kind in pairs)
    pointer = array.data
    if array_kind.ndim > 1:
        pointer = builder.bitcast(pointer, ir.IntType(8).as_pointer())
        for row, stride in zip(rows, cgutils.unpack_tuple(builder, array.strides), strict=False):
            pointer = builder.gep(pointer, [builder.mul(row, stride)])
        pointer = builder.bitcast(pointer, kind.as_pointer())
    return builder.bitcast(builder.gep(pointer, [last]), kind.as_pointer())


@intrinsic
def prefetch(typing: Any, array: Any, index: Any) -> Any:
    """Starts fetching the cache line of array[index], which need not exist."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        pointer = address(context, builder, signature, arguments)
        read, keep_near, data = (ir.IntType(32)(code) for code in (0, 3, 1))
        kind = ir.FunctionType(ir.VoidType(), [pointer.type, read.type, read.type, read.type])
        function = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
        builder.call(function, [pointer, read, keep_near, data])

    return types.void(array, index), generate


@intrinsic
def load_flags(typing: Any, array: Any, index: Any) -> Any:
    """Eight booleans as ones and zeros."""
    flags = ir.VectorType(ir.IntType(8), LANES)

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.uitofp(
            builder.load(address(context, builder, signature, arguments, flags), align=1), FLOATS
        )

    return vector(array, index), generate


@intrinsic
def load(typing: Any, array: Any, index: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.load(address(context, builder, signature, arguments), align=4)

    return vector(array, index), generate


@intrinsic
def store(typing: Any, array: Any, index: Any, value: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        builder.store(arguments[2], address(context, builder, signature, arguments), align=4)

    return types.void(array, index, value), generate


@intrinsic
def store_indices(typing: Any, array: Any, index: Any, value: Any) -> Any:
    """Into an array of 32-bit integers."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        integers = builder.bitcast(builder.fptosi(arguments[2], _INTEGERS), FLOATS)
        builder.store(integers, address(context, builder, signature, arguments), align=4)

    return types.void(array, index, value), generate


@intrinsic
def transpose_square(typing: Any, target: Any, source: Any) -> Any:
    """Of the first eight rows of two (row, lane) arrays."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        def row_addresses(kind: Any, value: Any) -> list[Any]:
            array = context.make_array(kind)(context, builder, value)
            stride = builder.extract_value(array.strides, 0)
            starts = (builder.mul(stride, stride.type(row)) for row in range(LANES))
            return [cgutils.pointer_add(builder, array.data, at, FLOATS.as_pointer()) for at in starts]

        def shuffled(first: int, second: int, lanes: list[int]) -> Any:
            return builder.shuffle_vector(rows[first], rows[second], ir.Constant(_INTEGERS, lanes))

        targets, sources = (row_addresses(*pair) for pair in zip(signature.args, arguments, strict=True))
        rows = [builder.load(at, align=4) for at in sources]
        for side in (1, 2, 4):  # swap the corners of ever larger squares
            low = [lane + LANES - side if lane & side else lane for lane in range(LANES)]
            high = [lane + side for lane in low]
            rows = [shuffled(row & ~side, row | side, high if row & side else low) for row in range(LANES)]
        for row, at in zip(rows, targets, strict=True):
            builder.store(row, at, align=4)

    return types.void(target, source), generate


def _lane_wise(emit: Callable[..., Any], kinds: tuple[Any, ...], result: Any = vector) -> Any:
    """An intrinsic's typing and code, where a scalar operand stands for eight copies of itself."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        operands = [
            value if kind == vector else broadcast(builder, context.cast(builder, value, kind, types.float32))
            for value, kind in zip(arguments, kinds, strict=True)
        ]
        return emit(builder, *operands)

    return result(*kinds), generate


def _binary(emit: Callable[..., Any]) -> Any:
    return intrinsic(lambda typing, left, right: _lane_wise(emit, (left, right)))


def _bound(comparison: str) -> Callable[..., Any]:
    """A NaN on the left passes through."""
    return lambda builder, left, right: builder.select(
        builder.fcmp_ordered(comparison, left, right), right, left
    )


def _exp2(builder: Any, power: Any) -> Any:
    # Adding this rounds to an integer and leaves it, with the exponent's bias, in the low bits.
    rounder = constant(1.5 * 2**23 + 127)
    rounded = builder.fadd(power, rounder)
    fraction = builder.fsub(power, builder.fsub(rounded, rounder))
    # In pairs (Estrin's scheme), so that fewer steps wait for each other.
    pairs = zip(_EXP2_POLYNOMIAL[::2], _EXP2_POLYNOMIAL[1::2], strict=True)
    value, *lower = (multiply_add(builder, constant(a), fraction, constant(b)) for a, b in pairs)
    square = builder.fmul(fraction, fraction)
    for pair in lower:
        value = multiply_add(builder, value, square, pair)
    scale = builder.shl(builder.bitcast(rounded, _INTEGERS), ir.Constant(_INTEGERS, [23] * LANES))
    is_tiny = builder.fcmp_ordered("<", power, constant(_EXP2_FLOOR))
    return builder.select(is_tiny, constant(0.0), builder.fmul(value, builder.bitcast(scale, FLOATS)))


def _is_set(builder: Any, mask: Any) -> Any:
    return builder.fcmp_unordered("!=", mask, constant(0.0))


def _where(builder: Any, mask: Any, inside: Any, outside: Any) -> Any:
    return builder.select(_is_set(builder, mask), inside, outside)


def _bits(builder: Any, mask: Any) -> Any:
    return builder.bitcast(_is_set(builder, mask), ir.IntType(LANES))


def _reduction(combine: Callable[..., Any], distances: tuple[int, ...] = (4, 2, 1)) -> Any:
    def emit(builder: Any, value: Any) -> Any:
        for distance in distances:
            partners = ir.Constant(_INTEGERS, [lane ^ distance for lane in range(LANES)])
            value = combine(builder, value, builder.shuffle_vector(value, value, partners))
        return builder.extract_element(value, ir.IntType(32)(0))

    return intrinsic(lambda typing, value: _lane_wise(emit, (value,), types.float32))


def _overload_operator(symbol: Any, instruction: str) -> None:
    apply = _binary(
        lambda builder, left, right: getattr(builder, instruction)(left, right, flags=["contract"])
    )
    overload(symbol, jit_options={"forceinline": True})(
        lambda left, right: (lambda left, right: apply(left, right)) if vector in (left, right) else None
    )


_overload_operator(operator.add, "fadd")
_overload_operator(operator.sub, "fsub")
_overload_operator(operator.mul, "fmul")
_overload_operator(operator.truediv, "fdiv")
maximum = _binary(_bound("<"))
minimum = _binary(_bound(">"))
at_least = _binary(  # 1 or 0
    lambda builder, left, right: builder.select(
        builder.fcmp_ordered(">=", left, right), constant(1.0), constant(0.0)
    )
)
splat = intrinsic(lambda typing, scalar: _lane_wise(lambda builder, value: value, (scalar,)))
exp2 = intrinsic(lambda typing, power: _lane_wise(_exp2, (power,)))  # for powers up to 127
sqrt = intrinsic(lambda typing, value: _lane_wise(_llvm_function("sqrt"), (value,)))
where = intrinsic(lambda typing, mask, inside, outside: _lane_wise(_where, (mask, inside, outside)))
lane_bits = intrinsic(lambda typing, mask: _lane_wise(_bits, (mask,), types.uint8))
lane_sum = _reduction(ir.IRBuilder.fadd)
lane_max = _reduction(_bound("<"))
first_lane = _reduction(ir.IRBuilder.fadd, ())
