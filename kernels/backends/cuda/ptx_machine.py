"""Runs a cubin on memory whose address is the same in every process, so that pointers into it outlive a run."""

import ctypes
from collections.abc import Sequence
from typing import Any

from ...errors import DeviceError
from ...ptx.pausing.launching import Dimensions
from .driver import api, attribute, call

ADDRESS = 0x2000_0000_0000  # Far from where Linux and the driver put anything by themselves.
GRANULE = 2**21
RESERVED = 2**38  # The driver ignores the wish for an address if the range is small.


class GpuMachine:
    """`size` bytes of zeros at `ADDRESS`. A process can have one at a time."""

    def __init__(self, device: Any, size: int) -> None:
        self._device, self._size = device, size + -size % GRANULE
        call(api.cuCtxSetCurrent, call(api.cuDevicePrimaryCtxRetain, device))
        if int(address := call(api.cuMemAddressReserve, RESERVED, GRANULE, ADDRESS, 0)) != ADDRESS:
            call(api.cuMemAddressFree, address, RESERVED)
            raise DeviceError(
                f"The driver did not grant the address {ADDRESS:#x}, at which pausable kernels work."
            )
        wish, access = api.CUmemAllocationProp(), api.CUmemAccessDesc()
        wish.type = api.CUmemAllocationType.CU_MEM_ALLOCATION_TYPE_PINNED
        access.flags = api.CUmemAccess_flags.CU_MEM_ACCESS_FLAGS_PROT_READWRITE
        for location in (wish.location, access.location):
            location.type, location.id = api.CUmemLocationType.CU_MEM_LOCATION_TYPE_DEVICE, int(device)
        memory = call(api.cuMemCreate, self._size, wish, 0)
        call(api.cuMemMap, ADDRESS, self._size, 0, memory, 0)
        call(api.cuMemRelease, memory)  # The mapping keeps it.
        call(api.cuMemSetAccess, ADDRESS, self._size, [access], 1)
        self._modules: list[Any] = []
        self._functions: dict[str, Any] = {}
        self.clear()

    def load(self, cubin: bytes) -> None:
        """Later launches are of its kernels."""
        self._modules.append(call(api.cuModuleLoadData, cubin))
        self._functions = {}

    def clear(self) -> None:
        call(api.cuMemsetD8, ADDRESS, 0, self._size)

    def resident(self, kernel: str, threads: int, shared: int) -> int:
        """How many of its blocks the device holds at once."""
        each = call(api.cuOccupancyMaxActiveBlocksPerMultiprocessor, self._function(kernel), threads, shared)
        return each * attribute(self._device, "MULTIPROCESSOR_COUNT")

    def read(self, address: int, size: int) -> bytes:
        found = bytearray(size)
        if size:
            call(api.cuMemcpyDtoH, found, address, size)
        return bytes(found)

    def write(self, address: int, data: bytes) -> None:
        call(api.cuMemcpyHtoD, address, data, len(data))

    def launch(
        self, kernel: str, grid: Dimensions, block: Dimensions, shared: int, arguments: Sequence[bytes]
    ) -> None:
        buffers = [ctypes.create_string_buffer(one, len(one)) for one in arguments]
        pointers = (ctypes.c_void_p * len(buffers))(*map(ctypes.addressof, buffers))
        call(
            api.cuLaunchKernel,
            self._function(kernel),
            *grid,
            *block,
            shared,
            0,
            ctypes.addressof(pointers),
            0,
        )

    def close(self) -> None:
        call(api.cuCtxSynchronize)
        for module in self._modules:
            call(api.cuModuleUnload, module)
        call(api.cuMemUnmap, ADDRESS, self._size)
        call(api.cuMemAddressFree, ADDRESS, RESERVED)

    def _function(self, kernel: str) -> Any:
        if kernel not in self._functions:
            self._functions[kernel] = call(api.cuModuleGetFunction, self._modules[-1], kernel.encode())
        return self._functions[kernel]
