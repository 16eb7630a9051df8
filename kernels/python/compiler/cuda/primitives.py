"""A GPU's form of each function in `../primitives.py`, and of the arithmetic for which it has an instruction."""

from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types

from ....language import arithmetic, randomness
from ...transforms import stand_ins
from .. import intrinsics, primitives
from ..intrinsics import I64, WORD, WORDS
from ..target import Target

import numba.cuda  # isort: skip

cuda: Any = numba.cuda
ALL_LANES = 0xFFFFFFFF
GLOBAL_MEMORY, SHARED_MEMORY = 1, 3  # NVVM's address spaces


def install(target: Target, capability: tuple[int, int]) -> None:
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
        primitives.never_copied: _never_copied,
        primitives.is_positive: _is_positive,
        primitives.compute_here: _compute_here,
        arithmetic.mul_high: _mul_high,
        stand_ins.zeros: intrinsics.scratch_array(stand_ins.MOST_CUDA_LOCAL_BYTES),
        randomness.wide_product: _wide_product,
        arithmetic.trailing_zeros: intrinsics.count_bits(_trailing_zeros),
    }
    if capability >= (7, 0):
        definitions[primitives.acquire_load] = _load("ld.acquire.gpu")
        definitions[primitives.release_add] = _add("red.release.gpu")
    for plain, definition in definitions.items():
        target.replace(plain, target.intrinsic(definition))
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
        target.replace(getattr(primitives, function.__name__), function)
    target.replace(stand_ins.ATOMICS["add"], block_add)  # For passes of our own, which cannot import `cuda`.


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


def inline_ptx(
    builder: Any, result: Any, instruction: str, constraints: str, values: Any, pure: bool = True
) -> Any:
    ir_type = ir.FunctionType(result, [value.type for value in values])
    return builder.asm(ir_type, instruction, constraints, values, side_effect=not pure)


def only_copy(builder: Any, statement: str, constraints: str = "") -> None:
    """PTX that the optimiser may neither remove nor duplicate."""
    call = inline_ptx(builder, ir.VoidType(), statement, constraints, [], pure=False)
    set.add(call.attributes, "noduplicate")  # llvmlite knows this attribute only for functions.


def _counter(register: str) -> Callable[..., Any]:
    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return inline_ptx(builder, I64, f"mov.u64 $0, {register};", "=l", [], pure=False)

    return lambda typing: (WORD(), emit)


def _load(opcode: str) -> Callable[..., Any]:
    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        address = builder.ptrtoint(builder.gep(values[0], [values[1]]), I64)
        return inline_ptx(builder, I64, f"{opcode}.global.u64 $0, [$1];", "=l,l", [address], pure=False)

    return lambda typing, words, index: (WORD(WORDS, types.int64), emit)


def _add(opcode: str) -> Callable[..., Any]:
    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        address = builder.ptrtoint(builder.gep(values[0], [values[1]]), I64)
        inline_ptx(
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
        return inline_ptx(builder, ir.DoubleType(), "add.rn.f64 $0, $1, $2;", "=d,d,d", values)

    return types.float64(types.float64, types.float64), emit


def _never_copied(typing: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        only_copy(builder, r".pragma \22nounroll\22;")
        return context.get_dummy_value()

    return types.none(), emit


def _is_positive(typing: Any, count: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return inline_ptx(builder, ir.IntType(1), "setp.gt.s32 $0, $1, 0;", "=b,r", values, pure=False)

    return types.boolean(types.int32), emit


def _compute_here(typing: Any, word: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        inline_ptx(builder, ir.VoidType(), "", "l", values, pure=False)
        return context.get_dummy_value()

    return types.none(WORD), emit


def _mul_high(typing: Any, a: Any, b: Any) -> Any:
    intrinsics.require_integers("mul_high", a, b)

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return inline_ptx(builder, I64, "mul.hi.u64 $0, $1, $2;", "=l,l,l", values)

    return WORD(WORD, WORD), emit


def _wide_product(typing: Any, a: Any, b: Any) -> Any:
    """Left to itself, the compiler adds the product of the upper halves too: a third more work for Philox."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return inline_ptx(builder, I64, "mul.wide.u32 $0, $1, $2;", "=l,r,r", values)

    return WORD(types.uint32, types.uint32), emit


def _trailing_zeros(builder: Any, x: Any) -> Any:
    """In PTX, or LLVM would recognise the idiom and then lower it with a needless test for zero."""
    below = builder.and_(builder.not_(x), builder.sub(x, I64(1)))
    return builder.zext(inline_ptx(builder, ir.IntType(32), "popc.b64 $0, $1;", "=r,l", [below]), I64)
