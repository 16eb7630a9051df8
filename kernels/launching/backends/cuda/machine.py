"""A GPU as the `Machine` on which pausable kernels run."""

import ctypes
import math
from bisect import bisect_right
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import accumulate
from typing import Any

import numpy as np

from ....errors import DeviceError, WorkloadError
from ....ptx.addresses import GIB, Addresses, Dimensions
from ..base import Bytes
from . import driver
from .driver import api, call
from .grid import LaunchGrid
from .memory import allocate, side_stream

GRANULE = 2**21
SINK = 2**26  # The memory that takes what overflows a buffer.


@dataclass
class _Module:
    handle: Any
    # For each kernel that has been launched: its handle, the buffer for its arguments, and the pointers into that.
    entries: dict[str, tuple[Any, Any, Any]] = field(default_factory=dict)

    def function(self, kernel: str) -> Any:
        return call(api.cuModuleGetFunction, self.handle, kernel.encode())


class GpuMachine:
    """A process can have one at a time. `grid` tells the stream and the multiprocessors that launches may use now."""

    def __init__(self, device: Any, grid: Callable[[], LaunchGrid], addresses: Addresses) -> None:
        self._device, self._grid, self._stream = device, grid, side_stream()
        self._processors = driver.attribute(device, "MULTIPROCESSOR_COUNT")
        self._mapped: dict[int, int] = {}
        self.addresses, self._reserved = addresses, addresses.end - addresses.state
        status, address = api.cuMemAddressReserve(self._reserved, GRANULE, addresses.state, 0)
        if status or int(address) != addresses.state:
            if not status:
                call(api.cuMemAddressFree, address, self._reserved)
            raise DeviceError(
                f"the driver did not grant {self._reserved // GIB:,} GiB of addresses from {addresses.state:#x}, "
                "at which a kernel that pauses works"
            )

    def map(self, address: int, size: int) -> None:
        part = bisect_right(self.addresses, address)
        if size > (room := self.addresses[part] - address):
            name = Addresses._fields[part - 1].removeprefix("own_")
            raise WorkloadError(
                f"A kernel that pauses has room for {room / GIB:,.0f} GiB of {name}, and {size / GIB:,.1f} are needed."
            )
        size += -size % GRANULE
        if self._mapped.get(address, 0) != size:
            if address in self._mapped:
                call(api.cuMemUnmap, address, self._mapped.pop(address))
            if size:
                self._map(address, size)
                self._mapped[address] = size
        self.clear(address, size)

    def map_guarded(self, address: int, size: int, spill: int) -> None:
        self.map(address, size)
        sink, copies = address + self._mapped[address], spill // SINK
        self._map(sink, SINK, copies)
        self._mapped |= {sink + number * SINK: SINK for number in range(copies)}

    def allocate(self, size: int) -> int:
        self.clear(address := allocate(size, "paused threads and their text"), size)
        return address

    def free(self, address: int) -> None:
        call(api.cuMemFree, address)

    def load(self, ptx: str, cubin: bytes = b"") -> _Module:
        if cubin:
            with suppress(DeviceError):
                return _Module(call(api.cuModuleLoadData, cubin))
        from ....ptx.assembler import assemble

        major, minor = driver.capability(self._device)
        return _Module(call(api.cuModuleLoadData, assemble(ptx, 10 * major + minor)))

    def constant(self, module: _Module, name: str) -> int:
        return int(call(api.cuModuleGetGlobal, module.handle, name.encode())[0])

    def resident(self, module: _Module, kernel: str, threads: int, shared: int) -> int:
        function, limit = (
            module.function(kernel),
            api.CUfunction_attribute.CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES,
        )
        if shared:  # Past 48 KB it must be asked for. If the card has too little, no block fits.
            api.cuFuncSetAttribute(function, limit, shared)
        return (
            call(api.cuOccupancyMaxActiveBlocksPerMultiprocessor, function, threads, shared)
            * self._processors
        )

    def allowed(self, resident: int) -> tuple[int, float]:
        grid = self._grid()
        if (
            grid.shared_bytes
        ):  # With no green context, only the number of blocks keeps it to its multiprocessors.
            return grid.multiprocessors, grid.multiprocessors
        return max(1, resident * grid.multiprocessors // self._processors), math.inf

    def read(self, address: int, size: int) -> Bytes:
        found = np.empty(size, np.uint8)
        if size:
            call(api.cuMemcpyDtoHAsync, found.ctypes.data, address, size, self._stream)
            call(api.cuStreamSynchronize, self._stream)
        return found

    def write(self, address: int, data: Any) -> None:
        if len(data := np.frombuffer(data, np.uint8)):
            call(api.cuMemcpyHtoDAsync, address, data.ctypes.data, len(data), self._stream)
            call(api.cuStreamSynchronize, self._stream)

    def launch(
        self,
        module: _Module,
        kernel: str,
        grid: Dimensions,
        block: Dimensions,
        shared: int,
        arguments: Sequence[bytes],
    ) -> None:
        if kernel not in module.entries:
            buffer = ctypes.create_string_buffer(sum(map(len, arguments)))
            starts = accumulate(map(len, arguments), initial=ctypes.addressof(buffer))
            module.entries[kernel] = (
                module.function(kernel),
                buffer,
                (ctypes.c_uint64 * (len(arguments) + 1))(*starts),
            )
        function, buffer, pointers = module.entries[kernel]
        buffer.raw = b"".join(arguments)
        call(
            api.cuLaunchKernel,
            function,
            *grid,
            *block,
            shared,
            self._grid().stream,
            ctypes.addressof(pointers),
            0,
        )

    def close(self) -> None:
        call(api.cuCtxSynchronize)
        for address in list(self._mapped):
            self.map(address, 0)
        call(api.cuMemAddressFree, self.addresses.state, self._reserved)

    def _map(self, address: int, size: int, copies: int = 1) -> None:
        """The same memory appears `copies` times in a row."""
        wish, access = api.CUmemAllocationProp(), api.CUmemAccessDesc()
        wish.type = api.CUmemAllocationType.CU_MEM_ALLOCATION_TYPE_PINNED
        access.flags = api.CUmemAccess_flags.CU_MEM_ACCESS_FLAGS_PROT_READWRITE
        for location in (wish.location, access.location):
            location.type, location.id = api.CUmemLocationType.CU_MEM_LOCATION_TYPE_DEVICE, int(self._device)
        if size > (free := call(api.cuMemGetInfo)[0]):
            raise DeviceError(
                f"out of device memory: {size / 2**20:,.0f} MiB more are needed, and {free / 2**20:,.0f} MiB are free"
            )
        memory = call(api.cuMemCreate, size, wish, 0)
        for number in range(copies):
            call(api.cuMemMap, address + number * size, size, 0, memory, 0)
        call(api.cuMemRelease, memory)  # The mapping keeps it.
        call(api.cuMemSetAccess, address, size * copies, [access], 1)

    def clear(self, address: int, size: int) -> None:
        if size:
            call(api.cuMemsetD8Async, address, 0, size, self._stream)
            call(api.cuStreamSynchronize, self._stream)
