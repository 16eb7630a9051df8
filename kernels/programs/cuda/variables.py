"""Where the variables of a program's modules lie. Each module's are one allocation, made when first needed."""

import struct

from ...errors import ResultError
from ...ptx.lowering import heap
from ...ptx.lowering.steps import DEFAULT_RESOURCES, Resources
from .copies import Copier
from .memory import ProgramMemory, rounded
from .modules import ProgramModules, PtxModule
from .state import Allocation, CallFailed, CudaStatus, ProgramState

PAGE = 4096  # No variable asks for a larger alignment.
STACK_LIMIT, HEAP_LIMIT = 0, 2  # As `cudaDeviceSetLimit` numbers them.
NATIVE_STACK = 1024  # Bytes, unless the program sets another limit.


class ModuleVariables:
    def __init__(
        self, state: ProgramState, modules: ProgramModules, memory: ProgramMemory, copier: Copier
    ) -> None:
        self._state, self.modules, self.memory, self._copier = state, modules, memory, copier

    def kernel(self, stub: int, device: int) -> tuple[int, str, PtxModule]:
        """Its module's handle, its name, and its module."""
        if stub not in self._state.kernels:
            raise CallFailed(CudaStatus.INVALID_HANDLE)
        module, name = self._state.kernels[stub]
        source = self.modules.get(module, device)
        if name not in source.contents.kernels:
            raise CallFailed(CudaStatus.INVALID_FUNCTION)
        return module, name, source

    def is_exposed(self, module: int, device: int) -> bool:
        """Whether a kernel may have written its constants, through an address that the program took."""
        return module in self._state.devices[device].exposed

    def place(self, module: int, device: int) -> Allocation | None:
        """None if it has no variables."""
        state, source = self._state, self.modules.get(module, device)
        if not source.contents.size:
            return None
        placed = state.devices[device].variables
        if module not in placed:
            is_managed = any(owner == module for owner, _ in state.managed_symbols.values())
            if is_managed and any(module in other.variables for other in state.devices):
                raise ResultError(
                    "The program uses __managed__ variables on two devices. Allocate them with cudaMallocManaged."
                )
            size = rounded(source.contents.size, PAGE)
            try:
                placed[module] = self.memory.allocate(size, device, "managed" if is_managed else "variables")
            except CallFailed:
                raise ResultError(
                    f"There is no room for the {size:,} bytes of a module's variables."
                ) from None
        allocation = state.allocations[placed[module]]
        if not allocation.writes:
            initial = self.modules.soon((source, allocation.start), lambda: source.initial(allocation.start))
            for name, data in initial.items():
                self._copier.upload(allocation.start + source.contents.places[name][0], data)
            allocation.writes += 1
        return allocation

    def resources(self, device: int, is_cooperative: bool) -> Resources:
        """Our frames differ from the native ones, so the stack has as much to spare as by default."""
        asked = self._state.devices[device].limits.get(STACK_LIMIT, NATIVE_STACK)
        return Resources(0, max(0, asked - NATIVE_STACK) + DEFAULT_RESOURCES.stack, is_cooperative)

    def give_heap(self, module: int, device: int) -> None:
        """All modules share the device's heap, which is made when the first needs it."""
        own, variables = self._state.devices[device], self.place(module, device)
        nominal = heap.nominal_size(own.limits.get(HEAP_LIMIT, DEFAULT_RESOURCES.heap))
        try:
            own.heap = own.heap or self.memory.allocate(heap.real_size(nominal), device, "device")
        except CallFailed:
            raise ResultError(
                f"There is no room for the {heap.real_size(nominal):,} bytes that a heap of {nominal:,} takes here. "
                "Give cudaDeviceSetLimit less."
            ) from None
        assert variables
        offset, _ = self.modules.get(module, device).contents.places[heap.PLACE]
        self._copier.upload(variables.start + offset, struct.pack("<3Q", own.heap, *heap.place(nominal)))

    def symbol(self, address: int, device: int, is_exposed: bool = False) -> tuple[int, int]:
        """Its address on the device, and its size."""
        module, name = self._state.symbols.get(address, (0, ""))
        if not module or name not in (contents := self.modules.get(module, device).contents).places:
            raise CallFailed(CudaStatus.INVALID_SYMBOL)
        allocation, (offset, size) = self.place(module, device), contents.places[name]
        assert allocation
        if is_exposed and name in contents.constants:
            self._state.devices[device].exposed.add(module)
        return allocation.start + offset, size
