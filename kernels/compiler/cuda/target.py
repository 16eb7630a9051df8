"""Compiling for a GPU, with numba-cuda. None of it needs a device."""

from collections.abc import Callable
from importlib.metadata import version
from types import FunctionType
from typing import Any

import numpy as np
from cuda.core import Linker, LinkerOptions, ObjectCode
from llvmlite import ir
from numba import types
from numba.cuda import extending
from numba.cuda.datamodel import models  # pyright: ignore[reportMissingImports]

from ...cuda_c.calls import Wrappers
from ...cuda_c.function import CFunction
from ...errors import Note
from ...language import arithmetic, randomness
from ...ptx.assembler import assemble
from ...rewriting import stand_ins
from .. import intrinsics, primitives
from ..intrinsics import I64, WORD, WORDS
from ..target import KERNEL_NAME, Target
from . import c_calls, libraries, numba_cuda_internals
from .delayed_stores import END_OF_INDEX, with_delayed_stores

import numba.cuda  # isort: skip

cuda: Any = numba.cuda
ALL_LANES = 0xFFFFFFFF
GLOBAL_MEMORY, SHARED_MEMORY = 1, 3  # NVVM's address spaces


class CudaTarget(Target):
    platform = "gpu"
    warp_size = 32
    longest_tile = 256
    block_counters = 8192
    strip_rows = 4
    cached_tile = 10_000

    def __init__(self, capability: tuple[int, int]) -> None:
        libraries.prefer(capability)
        super().__init__()
        self.capability = capability
        self.architecture = f"sm_{capability[0]}{capability[1]}"
        self._architecture_number = 10 * capability[0] + capability[1]
        self._wrappers, self._delays_stores = Wrappers(self._architecture_number), False
        definitions = {
            primitives.block_counters: intrinsics.block_memory(types.uint32, _shared_memory),
            primitives.block_words: intrinsics.block_memory(WORD, _shared_memory),
            primitives.clock: _counter("%globaltimer"),
            primitives.cycles: _counter("%clock64"),
            primitives.fresh_load: _load("ld.volatile"),
            # In a kernel that has fences, the compiler does not turn an `atom` whose result is unused into a `red`.
            primitives.blind_add: _add("red"),
            primitives.words_at: intrinsics.unary(WORDS, WORD, _global_pointer),
            primitives.rounded_add: _rounded_add,
            primitives.end_of_index: lambda typing: self._end_of_index(typing),
            primitives.wide_add: _wide_add,
            arithmetic.mul_high: _mul_high,
            stand_ins.zeros: intrinsics.scratch_array(stand_ins.MOST_CUDA_LOCAL_BYTES),
            randomness.wide_product: _wide_product,
            arithmetic.trailing_zeros: intrinsics.count_bits(_trailing_zeros),
        }
        if capability >= (7, 0):
            definitions[primitives.acquire_load] = _load("ld.acquire.gpu")
            definitions[primitives.release_add] = _add("red.release.gpu")
        for plain, definition in definitions.items():
            self.replace(plain, self.intrinsic(definition))
        for function in (
            warp_lane,
            thread,
            threads,
            barrier,
            fence,
            broadcast,
            warp_max,
            block_add,
            block_max,
        ):
            self.replace(getattr(primitives, function.__name__), function)
        self.replace(
            stand_ins.ATOMICS["add"], block_add
        )  # For passes of our own, which cannot import `cuda`.

    @property
    def kind(self) -> str:
        toolkit = numba_cuda_internals.toolkit_version()
        return f"cuda {self.architecture}, numba-cuda {version('numba-cuda')}, CUDA {toolkit}"

    def kernel(self, function: Any) -> bytes:
        self._kernel_parts = [self._intermediate(_on_grid(function)), *self._wrappers.compiled()]
        if self._delays_stores:
            return assemble(self._kernel_ptx(), self._architecture_number)
        return self._link(self._kernel_parts)

    def pausable(self, kernel: bytes, block_size: int) -> Any:
        from .pausing import pausable_form

        return pausable_form(self._kernel_ptx(), kernel, self._architecture_number, block_size)

    def _kernel_ptx(self) -> str:
        ptx = self._link(self._kernel_parts, "ptx").decode().rstrip("\0")
        return with_delayed_stores(ptx) if self._delays_stores else ptx

    def _end_of_index(self, typing: Any) -> Any:
        def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
            self._delays_stores = True
            _ptx(builder, ir.VoidType(), END_OF_INDEX, "~{memory}", [], pure=False)
            return context.get_dummy_value()

        return types.none(), emit

    def entry(self, function: Any) -> bytes:
        return self._link([self._intermediate(function)])

    def c_function(self, function: CFunction) -> Any:
        call = self.intrinsic(c_calls.call_of(function, self._wrappers))

        def calling(*arguments: Any) -> Any:
            return call(arguments)

        return self.jit(calling)

    def notes(self) -> list[Note]:
        return self._wrappers.notes()

    def _intermediate(self, function: Any) -> bytes:
        signature = types.void(*[WORD] * function.__code__.co_argcount)
        with numba_cuda_internals.assumed_device(self.capability):
            code, _ = cuda.compile(
                self.clone(function),
                signature,
                device=False,
                abi="numba",
                cc=self.capability,
                output="ltoir",
                abi_info={"abi_name": KERNEL_NAME},
            )
        return code

    def _link(self, parts: list[bytes], output: str = "cubin") -> bytes:
        # Linking PTX would keep calls in a form that costs up to 8% in registers and speed.
        options = LinkerOptions(arch=self.architecture, link_time_optimization=True, ptx=output == "ptx")
        return bytes(Linker(*map(ObjectCode.from_ltoir, parts), options=options).link(output).code)

    def like_a_record(self, type_class: type) -> None:
        extending.register_model(type_class)(models.RecordModel)

    def like_a_pointer(self, type_class: type) -> None:
        extending.register_model(type_class)(models.OpaqueModel)

    def jit(self, function: FunctionType) -> Any:
        return cuda.jit(device=True, forceinline=True)(function)

    def intrinsic(self, definition: Callable[..., Any]) -> Any:
        return numba_cuda_internals.intrinsic(definition)

    def overload(self, stub: Callable[..., Any], choose: Callable[..., Any]) -> None:
        extending.overload(stub, jit_options={"forceinline": True}, strict=False)(choose)

    def compile(self, dispatcher: Any, argument_types: tuple[Any, ...]) -> Any:
        return numba_cuda_internals.compile_device(dispatcher, argument_types, self.capability)


def _on_grid(launch: Any) -> Callable[..., None]:
    """`launch` as a kernel, which knows its own block."""

    def kernel(
        results: Any,
        rows: Any,
        control: Any,
        inputs: Any,
        state: Any,
        stop: Any,
        shape_argument: Any,
        budget: Any,
        tile: Any,
        capacity: Any,
    ) -> None:
        block, blocks = np.uint64(cuda.blockIdx.x), np.uint64(cuda.gridDim.x)
        launch(
            block, blocks, results, rows, control, inputs, state, stop, shape_argument, budget, tile, capacity
        )

    return kernel


def warp_lane() -> Any:
    return cuda.threadIdx.x & 31


def thread() -> Any:
    return cuda.threadIdx.x


def threads() -> Any:
    return cuda.blockDim.x


def barrier() -> None:
    cuda.syncthreads()


def fence() -> None:
    cuda.threadfence()


def broadcast(value: Any) -> Any:
    return np.uint64(cuda.shfl_sync(ALL_LANES, np.int64(value), 0))


def warp_max(value: Any) -> Any:
    for distance in (16, 8, 4, 2, 1):
        value = max(value, np.uint64(cuda.shfl_xor_sync(ALL_LANES, np.int64(value), distance)))
    return value


def block_add(counters: Any, index: Any, amount: Any) -> Any:
    return cuda.atomic.add(counters, index, amount)


def block_max(words: Any, index: Any, value: Any) -> None:
    cuda.atomic.max(words, index, value)


def _shared_memory(builder: Any, element: Any, count: int) -> Any:
    ir_type = ir.ArrayType(element, count)
    memory = ir.GlobalVariable(
        builder.module, ir_type, builder.module.get_unique_name("block"), SHARED_MEMORY
    )
    memory.linkage, memory.align, memory.initializer = "internal", 8, ir_type(ir.Undefined)
    return builder.addrspacecast(memory, element.as_pointer())


def _global_pointer(builder: Any, address: Any) -> Any:
    """Saying that it is global memory lets the compiler use the faster loads for that."""
    return builder.addrspacecast(builder.inttoptr(address, I64.as_pointer(GLOBAL_MEMORY)), I64.as_pointer())


def _ptx(
    builder: Any, result: Any, instruction: str, constraints: str, values: Any, pure: bool = True
) -> Any:
    ir_type = ir.FunctionType(result, [value.type for value in values])
    return builder.asm(ir_type, instruction, constraints, values, side_effect=not pure)


def _counter(register: str) -> Callable[..., Any]:
    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return _ptx(builder, I64, f"mov.u64 $0, {register};", "=l", [], pure=False)

    return lambda typing: (WORD(), emit)


def _load(opcode: str) -> Callable[..., Any]:
    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        address = builder.ptrtoint(builder.gep(values[0], [values[1]]), I64)
        return _ptx(builder, I64, f"{opcode}.global.u64 $0, [$1];", "=l,l", [address], pure=False)

    return lambda typing, words, index: (WORD(WORDS, types.int64), emit)


def _add(opcode: str) -> Callable[..., Any]:
    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        address = builder.ptrtoint(builder.gep(values[0], [values[1]]), I64)
        _ptx(
            builder,
            ir.VoidType(),
            f"{opcode}.global.add.u64 [$0], $1;",
            "l,l",
            [address, values[2]],
            pure=False,
        )
        return context.get_dummy_value()

    return lambda typing, words, index, amount: (types.none(WORDS, types.int64, WORD), emit)


def _rounded_add(typing: Any, a: Any, b: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return _ptx(builder, ir.DoubleType(), "add.rn.f64 $0, $1, $2;", "=d,d,d", values)

    return types.float64(types.float64, types.float64), emit


def _wide_add(typing: Any, a_low: Any, a_high: Any, b_low: Any, b_high: Any) -> Any:
    """The compiler would find the carry by a comparison, and do all that even where the sum is not wanted."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        both, chain = ir.LiteralStructType([I64, I64]), "add.cc.u64 $0, $2, $4; addc.u64 $1, $3, $5;"
        words = _ptx(builder, both, chain, "=&l,=l,l,l,l,l", values, pure=False)
        return context.make_tuple(
            builder, signature.return_type, [builder.extract_value(words, n) for n in (0, 1)]
        )

    return types.UniTuple(WORD, 2)(WORD, WORD, WORD, WORD), emit


def _mul_high(typing: Any, a: Any, b: Any) -> Any:
    intrinsics.require_integers("mul_high", a, b)

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return _ptx(builder, I64, "mul.hi.u64 $0, $1, $2;", "=l,l,l", values)

    return WORD(WORD, WORD), emit


def _wide_product(typing: Any, a: Any, b: Any) -> Any:
    """Left to itself, the compiler adds the product of the upper halves too: a third more work for Philox."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return _ptx(builder, I64, "mul.wide.u32 $0, $1, $2;", "=l,r,r", values)

    return WORD(types.uint32, types.uint32), emit


def _trailing_zeros(builder: Any, x: Any) -> Any:
    """In PTX, or LLVM would recognise the idiom and then lower it with a needless test for zero."""
    below = builder.and_(builder.not_(x), builder.sub(x, I64(1)))
    return builder.zext(_ptx(builder, ir.IntType(32), "popc.b64 $0, $1;", "=r,l", [below]), I64)
