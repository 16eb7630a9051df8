"""Compiling for the CPU."""

import platform
import sys
import uuid
from collections.abc import Callable
from types import FunctionType
from typing import Any

import numba
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.datamodel import models

from ...language import arithmetic
from ..transforms import stand_ins
from . import intrinsics, primitives
from .diagnostics import misuse
from .intrinsics import I64, WORD, WORDS
from .numba_internals import COMPILER_CLASSES, Entry, HelperCompiler, compiled_for
from .target import Target

# Division by zero gives 0, inf or NaN and does not raise, as on a GPU.
_OPTIONS: dict[str, Any] = {
    "error_model": "numpy",
    "forceinline": True,
    "no_cpython_wrapper": True,
    "no_cfunc_wrapper": True,
}


_HELPER_OPTIONS = {**_OPTIONS, "pipeline_class": HelperCompiler}


class CpuTarget(Target):
    platform = "cpu"
    compiler_classes = COMPILER_CLASSES
    warp_size = 1
    longest_tile = 2**16
    block_counters = 2**16

    def __init__(self) -> None:
        super().__init__()
        definitions = {
            primitives.block_counters: intrinsics.block_memory(types.uint32, cgutils.alloca_once),
            primitives.block_words: intrinsics.block_memory(WORD, cgutils.alloca_once),
            primitives.clock: _clock,
            primitives.fence: _fence,
            primitives.relax: _relax,
            primitives.fresh_load: _fresh_load,
            primitives.words_at: intrinsics.unary(WORDS, WORD, lambda b, x: b.inttoptr(x, I64.as_pointer())),
            arithmetic.mul_high: _mul_high,
            stand_ins.swap_if: _swap_if,
            stand_ins.fma: _fma,
            arithmetic.trailing_zeros: intrinsics.count_bits(lambda b, x: b.cttz(x, cgutils.false_bit)),
        }
        for plain, definition in definitions.items():
            self.replace(plain, self.intrinsic(definition))

    @property
    def kind(self) -> str:
        return f"cpu {platform.machine()}, numba {numba.__version__}"

    def kernel(self, function: Any, register_limits: object = ()) -> Entry:
        return self.entry(function)

    def entry(self, function: Any) -> Entry:
        """Python may call it from several threads at once."""
        signature = types.void(*[WORD] * function.__code__.co_argcount)
        options = {**_OPTIONS, "nogil": True, "forceinline": False, "no_cpython_wrapper": False}
        clone = self.clone(function)
        # Machine code is found by its name, which code from another process must not share.
        clone.__qualname__ += uuid.uuid4().hex
        return Entry(compiled_for(numba.njit(**options)(clone), signature.args))

    def like_a_record(self, type_class: type) -> None:
        numba.extending.register_model(type_class)(models.RecordModel)

    def like_a_pointer(self, type_class: type) -> None:
        numba.extending.register_model(type_class)(models.OpaqueModel)

    def jit(self, function: FunctionType) -> Any:
        return numba.njit(**_HELPER_OPTIONS)(function)

    def intrinsic(self, definition: Callable[..., Any]) -> Any:
        return numba.extending.intrinsic(prefer_literal=True)(definition)

    def overload(self, stub: Callable[..., Any], choose: Callable[..., Any]) -> None:
        numba.extending.overload(stub, jit_options=_HELPER_OPTIONS, strict=False)(choose)

    def compile(self, dispatcher: Any, argument_types: tuple[Any, ...]) -> Any:
        return compiled_for(dispatcher, argument_types)


def _clock(typing: Any) -> Any:
    """Python's own `perf_counter_ns`, which exists on every platform and needs no GIL."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        if sys.version_info < (3, 13):
            read = cgutils.get_or_insert_function(
                builder.module, ir.FunctionType(I64, []), "_PyTime_GetPerfCounter"
            )
            return builder.call(read, [])
        ir_type = ir.FunctionType(ir.IntType(32), [I64.as_pointer()])
        now = cgutils.alloca_once(builder, I64)
        builder.call(cgutils.get_or_insert_function(builder.module, ir_type, "PyTime_PerfCounterRaw"), [now])
        return builder.load(now)

    return WORD(), emit


def _fence(typing: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        builder.fence("seq_cst")
        return context.get_dummy_value()

    return types.none(), emit


def _relax(typing: Any) -> Any:
    """The block that is waited for may need this very core."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        name = "SwitchToThread" if sys.platform == "win32" else "sched_yield"
        builder.call(
            cgutils.get_or_insert_function(builder.module, ir.FunctionType(ir.IntType(32), []), name), []
        )
        return context.get_dummy_value()

    return types.none(), emit


def _fresh_load(typing: Any, words: Any, index: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.load_atomic(builder.gep(values[0], [values[1]]), "monotonic", 8)

    return WORD(WORDS, types.int64), emit


def _mul_high(typing: Any, a: Any, b: Any) -> Any:
    intrinsics.require_integers("mul_high", a, b)

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        wide = ir.IntType(128)
        product = builder.mul(builder.zext(values[0], wide), builder.zext(values[1], wide))
        return builder.trunc(builder.lshr(product, wide(64)), I64)

    return WORD(WORD, WORD), emit


def _swap_if(typing: Any, array: Any, index: Any, expected: Any, value: Any) -> Any:
    if (
        getattr(array.dtype, "bitwidth", 0) not in (32, 64)
        or isinstance(array.dtype, types.Complex)
        or not array.mutable
    ):
        raise misuse("cuda.atomic takes an array of the state, with integers or floats of 32 or 64 bits.")
    is_tuple = isinstance(index, types.BaseTuple)

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        word, held = ir.IntType(array.dtype.bitwidth), context.make_array(array)(context, builder, values[0])
        indices = cgutils.unpack_tuple(builder, values[1]) if is_tuple else [values[1]]
        cell = cgutils.get_item_pointer(context, builder, array, held, indices, wraparound=True)
        old, new = (builder.bitcast(one, word) for one in values[2:])
        return builder.extract_value(
            builder.cmpxchg(builder.bitcast(cell, word.as_pointer()), old, new, "seq_cst"), 1
        )

    place = types.UniTuple(types.intp, array.ndim) if is_tuple else types.intp
    return types.boolean(array, place, array.dtype, array.dtype), emit


def _fma(typing: Any, a: Any, b: Any, c: Any) -> Any:
    result = types.float32 if a == b == c == types.float32 else types.float64
    return result(result, result, result), lambda context, builder, signature, values: builder.fma(*values)
