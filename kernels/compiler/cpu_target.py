"""Compiling for the CPU."""

import pickle
import sys
from collections.abc import Callable
from types import FunctionType
from typing import Any

import numba
from llvmlite import ir
from numba import types
from numba.core import cgutils, codegen, serialize
from numba.core.compiler import Compiler, CompileResult
from numba.core.datamodel import models
from numba.core.registry import cpu_target
from numba.core.runtime import rtsys

from ..device.context import WORD, WORDS
from ..language import arithmetic
from . import intrinsics, primitives
from .intrinsics import I64
from .target import Target

# Division by zero gives 0, inf or NaN and does not raise, as on a GPU.
_OPTIONS: dict[str, Any] = {
    "error_model": "numpy",
    "forceinline": True,
    "no_cpython_wrapper": True,
    "no_cfunc_wrapper": True,
}


class _HelperLibrary(codegen.JITCodeLibrary):
    """A helper is only ever inlined. Machine code for it, at each depth of calls, would triple the compile."""

    def _optimize_functions(self, ll_module: Any) -> None:
        pass

    def _optimize_final_module(self) -> None:
        pass

    def _finalize_final_module(self) -> None:
        self._shared_module = self._final_module.clone()  # What its callers link with.
        for module, linkage in (
            (self._shared_module, "linkonce_odr"),
            (self._final_module, "available_externally"),
        ):
            for function in module.functions:
                if not function.is_declaration and (
                    module is self._final_module or function.linkage.name == "external"
                ):
                    function.linkage = linkage
        super()._finalize_final_module()


class _HelperCompiler(Compiler):
    def __init__(self, typing: Any, target: Any, library: Any, *rest: Any) -> None:
        super().__init__(typing, target, _HelperLibrary(target.codegen(), "helper"), *rest)


_HELPER_OPTIONS = {**_OPTIONS, "pipeline_class": _HelperCompiler}


class Entry:
    """Machine code that Python can call. It pickles as Numba's own cache would store it."""

    def __init__(self, compiled: Any) -> None:
        self._compiled = compiled

    def __call__(self, *words: Any) -> None:
        self._compiled.entry_point(*words)

    def __getstate__(self) -> bytes:
        if self._compiled.library.has_dynamic_globals:
            raise pickle.PicklingError(
                "it holds addresses in this process, of a ctypes function or a large array"
            )
        return serialize.dumps(self._compiled._reduce())

    def __setstate__(self, state: bytes) -> None:
        rtsys.initialize(cpu_target.target_context)
        self._compiled = CompileResult._rebuild(cpu_target.target_context, *pickle.loads(state))


class CpuTarget(Target):
    lanes = 1
    most_steps = 2**16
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
            arithmetic.trailing_zeros: intrinsics.count_bits(lambda b, x: b.cttz(x, cgutils.false_bit)),
        }
        for plain, definition in definitions.items():
            self.replace(plain, self.intrinsic(definition))

    def entry(self, function: Any) -> "Entry":
        """Compile a function of words, for Python to call from several threads at once."""
        signature = types.void(*[WORD] * function.__code__.co_argcount)
        options = {**_OPTIONS, "nogil": True, "forceinline": False, "no_cpython_wrapper": False}
        return Entry(numba.njit(signature, **options)(self.clone(function)).overloads[signature.args])

    def like_a_record(self, kind: type) -> None:
        numba.extending.register_model(kind)(models.RecordModel)

    def jit(self, function: FunctionType) -> Any:
        return numba.njit(**_HELPER_OPTIONS)(function)

    def intrinsic(self, definition: Callable[..., Any]) -> Any:
        return numba.extending.intrinsic(prefer_literal=True)(definition)

    def overload(self, stub: Callable[..., Any], choose: Callable[..., Any]) -> None:
        numba.extending.overload(stub, jit_options=_HELPER_OPTIONS, strict=False)(choose)

    def compile(self, dispatcher: Any, argument_types: tuple[Any, ...]) -> Any:
        dispatcher.compile(argument_types)
        return dispatcher.overloads[argument_types]


def _clock(typing: Any) -> Any:
    """Python's own `perf_counter_ns`, which exists on every platform and needs no GIL."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        if sys.version_info < (3, 13):
            read = cgutils.get_or_insert_function(
                builder.module, ir.FunctionType(I64, []), "_PyTime_GetPerfCounter"
            )
            return builder.call(read, [])
        kind = ir.FunctionType(ir.IntType(32), [I64.as_pointer()])
        now = cgutils.alloca_once(builder, I64)
        builder.call(cgutils.get_or_insert_function(builder.module, kind, "PyTime_PerfCounterRaw"), [now])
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
