"""Compiling for a GPU, with numba-cuda. None of it needs a device."""

import re
from collections.abc import Callable, Sequence
from contextlib import suppress
from importlib.metadata import version
from types import FunctionType
from typing import Any

import numpy as np
from cuda.core import Linker, LinkerOptions, ObjectCode
from numba import types
from numba.cuda import extending
from numba.cuda.datamodel import models  # pyright: ignore[reportMissingImports]

from ....cpp.calls import Wrappers
from ....cpp.function import CFunction
from ....errors import Note, WorkloadError
from ....ptx.assembler import assemble, spilled_bytes
from ....ptx.parser import parse
from ....ptx.printer import to_text
from ....ptx.rewriter.registers import FEW_SPILLS
from ....ptx.rounding.cubins import register_count
from .. import primitives
from ..intrinsics import WORD
from ..target import KERNEL_NAME, Target
from . import c_calls, interleaving, libraries, numba_cuda_internals
from . import primitives as gpu_primitives
from .products import share_products

import numba.cuda  # isort: skip

cuda: Any = numba.cuda
ROUND_REGISTERS = 72  # A kernel with a few more has a seventh fewer warps.


class CudaTarget(Target):
    platform = "gpu"
    compiler_classes = numba_cuda_internals.COMPILER_CLASSES
    warp_size = 32
    longest_tile = 256
    block_counters = 8192
    strip_rows = 4

    def __init__(self, capability: tuple[int, int]) -> None:
        libraries.prefer(capability)
        super().__init__()
        self.capability = capability
        self.architecture = f"sm_{capability[0]}{capability[1]}"
        self._architecture_number = 10 * capability[0] + capability[1]
        self._wrappers = Wrappers(self._architecture_number)
        self._rearrange: Callable[[Any], None] | None = None  # For copies of the code of an item or index.
        gpu_primitives.install(self, capability)
        self.replace(primitives.begin_strip, self._mark(interleaving.START))
        self.replace(primitives.next_index, self._mark(interleaving.NEXT_INDEX))
        self.replace(primitives.end_strip, self._mark(interleaving.END))

    @property
    def kind(self) -> str:
        toolkit = numba_cuda_internals.toolkit_version()
        return f"cuda {self.architecture}, numba-cuda {version('numba-cuda')}, CUDA {toolkit}"

    def kernel(self, function: Any, register_limits: Sequence[tuple[int, int]] = ()) -> bytes:
        self._kernel_parts = [self._intermediate(_on_grid(function)), *self._wrappers.compiled()]
        if not (register_limits or self._rearrange):
            linked = self._link(self._kernel_parts)
            if not ROUND_REGISTERS < register_count(linked) <= ROUND_REGISTERS + 8:
                return linked
            register_limits = [(ROUND_REGISTERS, FEW_SPILLS)]
        ptx, architecture = self._kernel_ptx(), self._architecture_number
        for registers, most_spilled in register_limits:
            limited = re.sub(rf"\.entry {KERNEL_NAME}\([^)]*\)", rf"\g<0> .maxnreg {registers}", ptx)
            if spilled_bytes(limited, KERNEL_NAME, architecture) <= most_spilled:
                return assemble(limited, architecture)
        return assemble(ptx, architecture)

    def copies(self) -> int:
        self._rearrange = share_products
        return 8

    def pausable(self, kernel: bytes, block_size: int, addresses: Any) -> Any:
        from .pausable_form import pausable_form

        return pausable_form(self._kernel_ptx(), kernel, self._architecture_number, block_size, addresses)

    def _kernel_ptx(self) -> str:
        ptx = self._link(self._kernel_parts, "ptx").decode().rstrip("\0")
        if rearrange := self._rearrange:
            with suppress(WorkloadError):  # A function in C++ may have PTX that the parser does not know.
                module = parse(ptx)
                rearrange(module.functions[KERNEL_NAME])
                return to_text(module).replace("$sw_", "$strip_")  # The rewriter makes such names too.
        return ptx

    def _mark(self, mark: Any) -> Any:
        def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
            self._rearrange = interleaving.interleave
            gpu_primitives.only_copy(builder, f"{mark.opcode} {mark.operands[0]};", "~{memory}")
            return context.get_dummy_value()

        return self.intrinsic(lambda typing: (types.none(), emit))

    def entry(self, function: Any) -> bytes:
        return self._link([self._intermediate(function)])

    def c_function(self, function: CFunction) -> Any:
        call = self.intrinsic(c_calls.call_of(function, self._wrappers))

        def calling(*arguments: Any) -> Any:
            return call(arguments)

        return self.jit(calling)

    def notes(self) -> list[Note]:
        return self._wrappers.notes()

    def read_sources_as(self, first_format: int) -> None:
        self._wrappers = Wrappers(self._architecture_number, first_format == 2)

    def calls_floats(self) -> bool:
        return self._wrappers.have_floats()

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
