"""The primitives whose LLVM is the same on both targets."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils

from ...language import arithmetic, outputs
from ..transforms import stand_ins
from . import numba_internals, primitives
from .diagnostics import misuse
from .target import Target

I64 = ir.IntType(64)
WORD, WORDS = types.uint64, types.CPointer(types.uint64)

MOST_LOCAL_BYTES = 65_536


def install(target: Target) -> None:
    definitions = {
        primitives.atomic_add: _atomic("add"),
        primitives.atomic_max: _atomic("umax"),
        primitives.atomic_set_if_zero: _atomic_set_if_zero,
        primitives.bits_of: unary(WORD, types.float64, lambda builder, x: builder.bitcast(x, I64)),
        primitives.float_of: unary(
            types.float64, WORD, lambda builder, x: builder.bitcast(x, ir.DoubleType())
        ),
        primitives.words_after: _words_after,
        primitives.cast_like: _cast_like,
        arithmetic.popcount: count_bits(lambda builder, x: builder.ctpop(x)),
        arithmetic.leading_zeros: count_bits(lambda builder, x: builder.ctlz(x, cgutils.false_bit)),
        outputs.local_array: scratch_array(MOST_LOCAL_BYTES),
        stand_ins.cuda_local_array: scratch_array(stand_ins.MOST_CUDA_LOCAL_BYTES),
    }
    for plain, definition in definitions.items():
        target.replace(plain, target.intrinsic(definition))


def unary(result: Any, argument: Any, emit: Callable[[Any, Any], Any]) -> Callable[..., Any]:
    def definition(typing: Any, x: Any) -> Any:
        return result(argument), lambda context, builder, signature, values: emit(builder, values[0])

    return definition


def require_integers(name: str, *given: Any) -> None:
    if wrong := [
        numba_type for numba_type in given if not isinstance(numba_type, types.Integer | types.Boolean)
    ]:
        raise misuse(f"{name}() takes integers, but was given {types.unliteral(wrong[0])}.")


def array_over(context: Any, builder: Any, numba_type: Any, pointer: Any, shape: tuple[int, ...]) -> Any:
    """A C-ordered array of constant shape, over memory that something else owns."""
    array = context.make_array(numba_type)(context, builder)
    size = context.get_abi_sizeof(context.get_data_type(numba_type.dtype))
    context.populate_array(
        array,
        data=builder.bitcast(pointer, array.data.type),
        shape=[I64(extent) for extent in shape],
        strides=[I64(size * math.prod(shape[axis + 1 :])) for axis in range(len(shape))],
        itemsize=I64(size),
        meminfo=None,
    )
    return numba_internals.value_of(array)


def block_memory(element: Any, allocate: Callable[[Any, Any, int], Any]) -> Callable[..., Any]:
    numba_type = types.Array(element, 1, "C")

    def definition(typing: Any, count: Any) -> Any:
        def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
            pointer = allocate(builder, context.get_data_type(element), count.literal_value)
            return array_over(context, builder, numba_type, pointer, (count.literal_value,))

        return numba_type(count), emit

    return definition


def count_bits(emit: Callable[[Any, Any], Any]) -> Callable[..., Any]:
    def definition(typing: Any, x: Any) -> Any:
        require_integers("counting bits", x)
        return unary(types.int64, WORD, emit)(typing, x)

    return definition


def _atomic(operation: str) -> Callable[..., Any]:
    def definition(typing: Any, words: Any, index: Any, value: Any) -> Any:
        def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
            return builder.atomic_rmw(operation, builder.gep(values[0], [values[1]]), values[2], "monotonic")

        return WORD(WORDS, types.int64, WORD), emit

    return definition


def _atomic_set_if_zero(typing: Any, words: Any, index: Any, value: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        outcome = builder.cmpxchg(
            builder.gep(values[0], [values[1]]), I64(0), values[2], "monotonic", "monotonic"
        )
        return builder.extract_value(outcome, 0)

    return WORD(WORDS, types.int64, WORD), emit


def _words_after(typing: Any, words: Any, count: Any) -> Any:
    return WORDS(WORDS, types.int64), lambda context, builder, _, values: builder.gep(values[0], [values[1]])


def _cast_like(typing: Any, model: Any, value: Any) -> Any:
    result = types.unliteral(model)
    return result(model, result), lambda context, builder, signature, values: values[1]


def scratch_array(most_bytes: int) -> Callable[..., Any]:
    def local_array(typing: Any, shape: Any, dtype: Any) -> Any:
        return _local_array(shape, dtype, most_bytes)

    return local_array


def _local_array(shape: Any, dtype: Any, most_bytes: int) -> Any:
    extents = shape.types if isinstance(shape, types.BaseTuple) else (shape,)
    if not all(isinstance(extent, types.IntegerLiteral) for extent in extents):
        raise misuse(
            "This array needs a shape that follows from the parameters and constants, through variables that are "
            "assigned once. If it varies, make it of the greatest size."
        )
    if not isinstance(dtype, types.NumberClass):
        raise misuse("local_array() needs a NumPy number type, such as np.int32 or np.float64.")
    sizes = tuple(extent.literal_value for extent in extents)
    size = math.prod(sizes) * getattr(dtype.dtype, "bitwidth", 8) // 8
    if min(sizes) < 1 or size > most_bytes:
        raise misuse(f"A local_array holds from 1 to {most_bytes:,} bytes, not {size:,}.")
    numba_type = types.Array(dtype.dtype, len(sizes), "C")

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        element = context.get_data_type(numba_type.dtype)
        pointer = cgutils.alloca_once(builder, element, size=math.prod(sizes))
        cgutils.memset(builder, pointer, I64(size), 0)
        return array_over(context, builder, numba_type, pointer, sizes)

    return numba_type(shape, dtype), emit


def byte_at(builder: Any, pointer: Any, offset: Any) -> Any:
    return builder.gep(builder.bitcast(pointer, ir.IntType(8).as_pointer()), [offset])


def fitting_range(numba_type: Any, dtype: np.dtype[Any]) -> tuple[Any, Any]:
    """The least and greatest values of the Numba type `numba_type` that `dtype` holds, in that type."""
    given = np.iinfo(np.uint8 if isinstance(numba_type, types.Boolean) else types.unliteral(numba_type).name)
    low, high = (0, 1) if dtype.kind == "b" else (np.iinfo(dtype).min, np.iinfo(dtype).max)
    return given.dtype.type(max(low, given.min)), given.dtype.type(min(high, given.max))
