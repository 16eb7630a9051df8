"""A `Kernel` is compiled when a host step first launches it with some block and some kinds of arguments."""

import math
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import replace
from typing import Any

from ....cuda_kernels import numba_kernels
from ....cuda_kernels.bound import BoundKernel, Values
from ....cuda_kernels.compiling import CompiledKernel, compile_kernels
from ....cuda_kernels.declaration import Kernel
from ....cuda_kernels.host_kernels import bind_host_kernel
from ....cuda_kernels.packing import members_of
from ....errors import Note, WorkloadError
from ....ptx.addresses import Dimensions
from ....ptx.rewriter.registers import SPARSE_THREADS
from ..bound import BoundSimulation

MOST_FORMS = 256

# It fills or copies words. A checkpoint may be within a launch of it, so its parameters are part of the store's format.
ASSIGN_BLOCK = 256
ASSIGN = Kernel(
    "assign",
    source="""
    __global__ void assign(void* to, const void* from, unsigned long long pattern, unsigned long long words) {
        unsigned long long n = (unsigned long long)blockIdx.x * blockDim.x + threadIdx.x;
        if (n < words) ((unsigned*)to)[n] = from ? ((const unsigned*)from)[n] : pattern >> n % 2 * 32;
    }""",
)


class KernelForms:
    """Another thread compiles them, so that the worker is not taken to hang."""

    def __init__(self, bound: BoundSimulation, compiled: dict[int, Any]) -> None:
        self._bound, self._compiled, self._compiler = bound, compiled, ThreadPoolExecutor(1)
        self._kernels = bound.kernels | {-1: bind_host_kernel(ASSIGN, vars(bound))}
        self._numbers = {one.declared: k for k, one in self._kernels.items()}
        self.notes: list[Note] = []  # The caller takes these.
        self._forms: dict[object, Future[CompiledKernel]] = {}

    def number(self, kernel: Kernel) -> int:
        """It is the same in every process."""
        if kernel not in self._numbers:
            raise WorkloadError(
                "Slicewise did not find this Kernel when the campaign began, so it cannot tell if its code changes. "
                "Make it outside the step, as in `relax = Kernel(...)` at the top of the file."
            )
        return self._numbers[kernel]

    def for_launch(
        self, kernel: Kernel, grid: Dimensions, block: Dimensions, shared: int, values: Values
    ) -> Future[CompiledKernel]:
        k, is_flat = self.number(kernel), grid[1:] == (1, 1)
        in_c = self._kernels[k].program
        kinds = repr([*map(members_of, values.args)]) if in_c else numba_kernels.kind_of(values.args)
        is_sparse = math.prod(grid) * math.prod(block) <= SPARSE_THREADS
        if (key := (k, is_flat, is_sparse, block, shared, kinds)) not in self._forms:
            shape = {"grid": (0, 1, 1) if is_flat else (0, 0, 0), "block": block, "shared": shared}
            self._begin(key, k, **shape, is_sparse=is_sparse, given=values, is_launched=True)
        return self._forms[key]

    def for_variable(self, kernel: Kernel, name: str, value: Any) -> Future[CompiledKernel]:
        """Only its signature is of use."""
        if (key := (k := self.number(kernel), name, repr(members_of(value)))) not in self._forms:
            self._begin(key, k, given=Values([], {name: value}, {}))
        return self._forms[key]

    def _begin(self, key: object, k: int, **changes: Any) -> None:
        if len(self._forms) >= MOST_FORMS:
            raise WorkloadError(
                f"Kernels have been launched with {MOST_FORMS} different blocks, sizes of shared memory and types of "
                "arguments, and each is compiled by itself. Round the sizes up to a few values."
            )
        self._forms[key] = self._compiler.submit(self._compile, k, replace(self._kernels[k], **changes))

    def _compile(self, k: int, kernel: BoundKernel) -> CompiledKernel:
        card = next(iter(self._compiled.values())).capability
        form = compile_kernels(self._kernels | {k: kernel}, card, self._bound.addresses, only=k)[k]
        for name, variable in form.signature.variables.items():
            known = self._compiled[k]
            if variable.name not in known.constants | known.pausable.variables.places:
                raise WorkloadError(f"No kernel of the workload uses the variable {name}.")
        if not kernel.program:  # The notes on others were given before the campaign began.
            self.notes += form.notes
        return form
