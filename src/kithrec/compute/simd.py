"""Explicit float32 SIMD operations, for rows that are too short for Numba to vectorise.

The operations run only inside kernels. Offsets count elements from the start of a C-contiguous
array. A vector has 8 lanes, or 32 if it is wide, and LLVM maps it to the processor's registers.
Arithmetic broadcasts a scalar or a narrower vector to the width of the widest operand.
"""

from collections.abc import Callable
from typing import Any, cast

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, models, register_model

from kithrec.compute.kernel import Array

LANES, WIDE_LANES = 8, 32
_INT32 = ir.IntType(32)
_CACHE_LINE_BYTES = 64


class _LanesType(types.Type):  # type: ignore[misc]
    def __init__(self, width: int) -> None:
        self.width = width
        super().__init__(name=f"lanes{width}")


def _get_vector_type(width: int) -> Any:
    return ir.VectorType(ir.FloatType(), width)


register_model(_LanesType)(
    lambda manager, lanes: models.PrimitiveModel(manager, lanes, _get_vector_type(lanes.width))
)


def round_up_to_lanes(width: int) -> int:
    """Return `width` rounded up to a multiple of `LANES`."""
    return -(-width // LANES) * LANES


def allocate_padded(height: int, width: int) -> Array:
    """Return a cache-aligned float32 zero matrix, with `width` rounded up to whole vectors."""
    width = round_up_to_lanes(width)
    buffer = np.zeros(height * width + _CACHE_LINE_BYTES, np.float32)
    offset = -buffer.ctypes.data % _CACHE_LINE_BYTES // buffer.itemsize
    return buffer[offset : offset + height * width].reshape(height, width)


def copy_aligned(matrix: Array) -> Array:
    """Return a cache-aligned float32 copy of `matrix`. Aligned wide loads are twice as fast."""
    copy = allocate_padded(1, matrix.size)[0, : matrix.size].reshape(matrix.shape)
    copy[...] = matrix
    return copy


def _define_intrinsic(define: Callable[..., Any]) -> Callable[..., Any]:
    return cast(Callable[..., Any], intrinsic(define))


def _shuffle_lanes(builder: Any, vector: Any, lanes: Any) -> Any:
    lanes = list(lanes)
    return builder.shuffle_vector(vector, vector, ir.VectorType(_INT32, len(lanes))(lanes))


def _get_max_width(numba_types: Any) -> int:
    return max(getattr(numba_type, "width", 0) for numba_type in numba_types) or LANES


def _broadcast_operands(context: Any, builder: Any, numba_types: Any, values: Any) -> list[Any]:
    def broadcast_operand(numba_type: Any, value: Any) -> Any:
        if not isinstance(numba_type, _LanesType):
            scalar = context.cast(builder, value, numba_type, types.float32)
            value = builder.insert_element(_get_vector_type(1)(None), scalar, _INT32(0))
        return _shuffle_lanes(
            builder, value, (lane % value.type.count for lane in range(_get_max_width(numba_types)))
        )

    return [
        broadcast_operand(numba_type, value)
        for numba_type, value in zip(numba_types, values, strict=True)
    ]


def _emit_pointer(context: Any, builder: Any, call: Any, pointee_type: Any) -> Any:
    """Emit a pointer to `array[offset]`, where those are the first two arguments of `call`."""
    (array, offset, *_), arguments = call[0].args, call[1]
    if array.layout != "C" or getattr(pointee_type, "element", None) not in (
        None,
        context.get_data_type(array.dtype),
    ):
        raise TypeError(f"Expected a C-contiguous array for {pointee_type}, got {array}.")
    data = context.make_array(array)(context, builder, arguments[0]).data
    element = builder.gep(data, [context.cast(builder, arguments[1], offset, types.intp)])
    return builder.bitcast(element, pointee_type.as_pointer())


def _define_arithmetic(
    emit_instructions: Callable[..., Any], *operands: Any, result: Any = None
) -> Any:
    def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return emit_instructions(
            builder, *_broadcast_operands(context, builder, signature.args, arguments)
        )

    return (result or _LanesType(_get_max_width(operands)))(*operands), generate_code


def _define_load(width: int, array: Any, offset: Any) -> Any:
    def generate_code(context: Any, builder: Any, *call: Any) -> Any:
        return builder.load(_emit_pointer(context, builder, call, _get_vector_type(width)), align=4)

    return _LanesType(width)(array, offset), generate_code


@_define_intrinsic
def load(typing_context: Any, array: Any, offset: Any) -> Any:
    return _define_load(LANES, array, offset)


@_define_intrinsic
def load_wide(typing_context: Any, array: Any, offset: Any) -> Any:
    return _define_load(WIDE_LANES, array, offset)


@_define_intrinsic
def load_scalar(typing_context: Any, array: Any, offset: Any) -> Any:
    """Load one element, which arithmetic broadcasts to every lane."""
    return _define_load(1, array, offset)


def _define_byte_load(width: int, array: Any, offset: Any) -> Any:
    def generate_code(context: Any, builder: Any, *call: Any) -> Any:
        address = _emit_pointer(context, builder, call, ir.VectorType(ir.IntType(8), width))
        return builder.uitofp(builder.load(address, align=1), _get_vector_type(width))

    return _LanesType(width)(array, offset), generate_code


@_define_intrinsic
def load_bytes(typing_context: Any, array: Any, offset: Any) -> Any:
    """Load eight uint8 values, converted to float32."""
    return _define_byte_load(LANES, array, offset)


@_define_intrinsic
def load_wide_bytes(typing_context: Any, array: Any, offset: Any) -> Any:
    return _define_byte_load(WIDE_LANES, array, offset)


@_define_intrinsic
def store(typing_context: Any, array: Any, offset: Any, value: Any) -> Any:
    def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        [vector] = _broadcast_operands(context, builder, signature.args[2:], arguments[2:])
        builder.store(
            vector, _emit_pointer(context, builder, (signature, arguments), vector.type), 4
        )

    return types.void(array, offset, value), generate_code


@_define_intrinsic
def store_bytes(typing_context: Any, array: Any, offset: Any, value: Any) -> Any:
    """Store values from 0 to 255, rounded down to uint8."""

    def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        integers = builder.fptosi(arguments[2], ir.VectorType(_INT32, value.width))
        byte_values = builder.trunc(integers, ir.VectorType(ir.IntType(8), value.width))
        builder.store(
            byte_values,
            _emit_pointer(context, builder, (signature, arguments), byte_values.type),
            1,
        )

    return types.void(array, offset, value), generate_code


@_define_intrinsic
def prefetch(typing_context: Any, array: Any, offset: Any) -> Any:
    """Prefetch `array[offset]` into the CPU cache. An out-of-range offset does not fault."""

    def generate_code(context: Any, builder: Any, *call: Any) -> None:
        address = _emit_pointer(context, builder, call, ir.IntType(8))
        function_type = ir.FunctionType(ir.VoidType(), [address.type, _INT32, _INT32, _INT32])
        function = cgutils.get_or_insert_function(builder.module, function_type, "llvm.prefetch.p0")
        builder.call(function, [address, _INT32(0), _INT32(3), _INT32(1)])

    return types.void(array, offset), generate_code


@_define_intrinsic
def splat(typing_context: Any, value: Any) -> Any:
    return _define_arithmetic(lambda builder, vector: vector, value)


@_define_intrinsic
def splat_wide(typing_context: Any, value: Any) -> Any:
    def emit_instructions(builder: Any, vector: Any) -> Any:
        return _shuffle_lanes(builder, vector, [0] * WIDE_LANES)

    return _define_arithmetic(emit_instructions, value, result=_LanesType(WIDE_LANES))


@_define_intrinsic
def multiply_lanes(typing_context: Any, left: Any, right: Any) -> Any:
    return _define_arithmetic(lambda builder, a, b: builder.fmul(a, b), left, right)


@_define_intrinsic
def fma(typing_context: Any, left: Any, right: Any, addend: Any) -> Any:
    """Return `left * right + addend`."""

    def emit_instructions(builder: Any, a: Any, b: Any, c: Any) -> Any:
        return builder.fadd(builder.fmul(a, b, flags=["contract"]), c, flags=["contract"])

    return _define_arithmetic(emit_instructions, left, right, addend)


def _make_selector(comparison: str) -> Callable[..., Any]:
    return lambda builder, a, b: builder.select(builder.fcmp_ordered(comparison, a, b), a, b)


@_define_intrinsic
def max_lanes(typing_context: Any, left: Any, right: Any) -> Any:
    return _define_arithmetic(_make_selector(">"), left, right)


@_define_intrinsic
def min_lanes(typing_context: Any, left: Any, right: Any) -> Any:
    return _define_arithmetic(_make_selector("<"), left, right)


@_define_intrinsic
def add_lanes(typing_context: Any, left: Any, right: Any) -> Any:
    return _define_arithmetic(lambda builder, a, b: builder.fadd(a, b), left, right)


@_define_intrinsic
def is_positive(typing_context: Any, value: Any) -> Any:
    """Return 1 in each lane where `value` is positive, and 0 elsewhere."""

    def emit_instructions(builder: Any, vector: Any) -> Any:
        return builder.uitofp(builder.fcmp_ordered(">", vector, vector.type(None)), vector.type)

    return _define_arithmetic(emit_instructions, value)


def _reduce_halves(combine: Callable[..., Any], builder: Any, vector: Any, width: int) -> Any:
    """Apply `combine` to the two halves of `vector` repeatedly, until it has `width` lanes."""
    while (half := vector.type.count // 2) >= width:
        halves = (
            _shuffle_lanes(builder, vector, range(start, start + half)) for start in (0, half)
        )
        vector = combine(builder, *halves)
    return vector


def _define_reduction(combine: Callable[..., Any], value: Any) -> Any:
    def emit_instructions(builder: Any, vector: Any) -> Any:
        return builder.extract_element(_reduce_halves(combine, builder, vector, 1), _INT32(0))

    return _define_arithmetic(emit_instructions, value, result=types.float32)


@_define_intrinsic
def reduce_sum(typing_context: Any, value: Any) -> Any:
    return _define_reduction(ir.IRBuilder.fadd, value)


@_define_intrinsic
def reduce_max(typing_context: Any, value: Any) -> Any:
    return _define_reduction(_make_selector(">"), value)


@_define_intrinsic
def reduce_max_to_narrow(typing_context: Any, value: Any) -> Any:
    """Split a wide vector into four 8-lane vectors, and return their lanewise maximum."""

    def emit_instructions(builder: Any, vector: Any) -> Any:
        return _reduce_halves(_make_selector(">"), builder, vector, LANES)

    return _define_arithmetic(emit_instructions, value, result=_LanesType(LANES))


@_define_intrinsic
def sum_lane_groups(typing_context: Any, first: Any, second: Any) -> Any:
    """Split two wide vectors into eight 8-lane vectors, and return the sum of each."""

    def emit_instructions(builder: Any, *vectors: Any) -> Any:
        for width in (WIDE_LANES, WIDE_LANES // 2, LANES):
            pairs = (
                ir.VectorType(_INT32, width)([*range(parity, 2 * width, 2)]) for parity in (0, 1)
            )
            sums = builder.fadd(*(builder.shuffle_vector(*vectors, lanes) for lanes in pairs))
            vectors = (sums, sums)
        return sums

    return _define_arithmetic(emit_instructions, first, second, result=_LanesType(LANES))


@_define_intrinsic
def approximate_log2p_lanes(typing_context: Any, value: Any) -> Any:
    """Approximate log2(1 + value) from the float's bits: linear between exact powers of two."""

    def emit_instructions(builder: Any, vector: Any) -> Any:
        float_type, integer_type = vector.type, ir.VectorType(_INT32, vector.type.count)
        bits = builder.bitcast(builder.fadd(vector, float_type(1.0)), integer_type)
        unbiased = builder.sitofp(builder.sub(bits, integer_type(127 << 23)), float_type)
        return builder.fmul(unbiased, float_type(2.0**-23))

    return _define_arithmetic(emit_instructions, value)
