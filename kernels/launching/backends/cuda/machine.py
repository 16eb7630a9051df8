"""A GPU as a `Machine`: its memory, its modules and its streams.

Launches have a stream to themselves, so that each follows the last with no gap. Every copy of their results goes on
its slot's own stream, beside the next launch.
"""

import math
from bisect import bisect_right
from collections.abc import Sequence
from contextlib import nullcontext, suppress
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ....errors import DeviceError, WorkloadError
from ....ptx.addresses import GIB, Addresses, Dimensions
from ....python.compiler.target import KERNEL_NAME
from ....python.device import self_test
from ..base import Bytes
from ..machine import SLOTS, Fill, Grant, KernelCall, QueuedKernels
from . import driver
from .driver import api, call
from .graphs import ROW, Graphs
from .grid import function_attribute, held_part, whole_device
from .loaded_module import KernelEntry, LoadedModule
from .memory import allocate, ordering_event, pinned, side_stream, sleeping_event

REPORT_WORDS = 16
GRANULE = 2**21
SINK = 2**26  # The memory that takes what overflows a buffer.
# A module that calls into the driver, as these do, moves the stack of every kernel in its context. A paused thread's
# stack must stay where it is, whichever modules the user's host code loads. So this one is loaded first.
DRIVER_CALLS = """
.version 6.0
.target sm_60
.address_size 64
.extern .func (.param .b32 count) vprintf(.param .b64 format, .param .b64 values);
.extern .func __assertfail(.param .b64 text, .param .b64 file, .param .b32 line, .param .b64 where, .param .b64 size);
.extern .func (.param .b64 memory) malloc(.param .b64 size);
.extern .func free(.param .b64 memory);
.entry never_launched() {
    .reg .b32 count;
    .reg .b64 memory;
    call (memory), malloc, (1);
    call (count), vprintf, (memory, memory);
    call free, (memory);
    call __assertfail, (memory, memory, count, memory, 1);
}
"""


class _Slot:
    """Where one deadline's results go, on the device and on the host."""

    def __init__(self, results: int, words: int) -> None:
        self.stream, self.launched, self.copied = side_stream(), ordering_event(), sleeping_event()
        self.results, self.results_copy = results, pinned(words)
        self.copy_address: int = self.results_copy.ctypes.data


class GpuMachine:
    """Only one in a process can have `addresses`. Without those, it can `map` nothing."""

    budget: float | None = None

    def __init__(self, uuid: str, addresses: Addresses | None) -> None:
        self._device = driver.device(uuid)
        call(api.cuCtxSetCurrent, call(api.cuDevicePrimaryCtxRetain, self._device))
        self._copying, self._mapped = side_stream(), dict[int, int]()
        self._part = whole_device(self._device)  # Where launches go now.
        self._processors = self._part.multiprocessors
        self._parts, self._graphs = {self._processors: self._part}, Graphs()
        self.threads = self._processors * driver.attribute(self._device, "MAX_THREADS_PER_MULTIPROCESSOR")
        self._make_slots(REPORT_WORDS)
        if addresses:
            self._reserve(addresses)

    def confine(self, processors: int | None) -> Grant:
        call(api.cuStreamSynchronize, self._part.stream)
        wanted = min(processors or self._processors, self._processors)
        if wanted not in self._parts:
            self._parts[wanted] = held_part(self._device, self._parts[self._processors], wanted)
        self._part = self._parts[wanted]
        return Grant(self._part.multiprocessors, self._processors, self._part.is_enforced)

    def pass_self_test(self, cubin: bytes) -> None:
        """Raises unless that kernel gives its known answer."""
        words, blocks, threads = self_test.make_input(), self._part.multiprocessors, 1024
        self.write(address := self.allocate(words.nbytes), words)
        arguments = [np.uint64(address).tobytes()]
        self.launch(self.load("", cubin), KERNEL_NAME, (blocks, 1, 1), (threads, 1, 1), 0, arguments)
        call(api.cuStreamSynchronize, self._part.stream)
        self_test.check(self.read(address, words.nbytes).view(np.uint64), blocks * threads)

    def enqueue(self, slot: int, args: QueuedKernels) -> None:
        args.queue(self._slots[slot].results, args.budget)
        self._fetch_results(slot)

    def has_ended(self, slot: int) -> bool:
        return api.cuEventQuery(self._slots[slot].copied)[0] != api.CUresult.CUDA_ERROR_NOT_READY

    def wait(self, slot: int) -> NDArray[np.uint64]:
        call(api.cuEventSynchronize, self._slots[slot].copied)
        return self._slots[slot].results_copy.copy()

    def _fetch_results(self, slot: int) -> None:
        own, size = self._slots[slot], self._blank.nbytes
        call(api.cuEventRecord, own.launched, self._part.stream)
        call(api.cuStreamWaitEvent, own.stream, own.launched, 0)
        call(api.cuMemcpyDtoHAsync, own.copy_address, own.results, size, own.stream)
        # A memset may be a kernel, and would then wait for the next launch to leave it a multiprocessor.
        call(api.cuMemcpyHtoDAsync, own.results, self._blank_address, size, own.stream)
        call(api.cuEventRecord, own.copied, own.stream)

    def _make_slots(self, words: int) -> None:
        self._blank = pinned(words)
        self._blank[:] = 0
        self._blank_address = self._blank.ctypes.data
        self._slots = [_Slot(self.allocate(self._blank.nbytes), words) for _ in range(SLOTS)]

    def _reserve(self, addresses: Addresses) -> None:
        self.addresses, self._reserved = addresses, addresses.end - addresses.state
        status, address = api.cuMemAddressReserve(self._reserved, GRANULE, addresses.state, 0)
        if status or int(address) != addresses.state:
            if not status:
                call(api.cuMemAddressFree, address, self._reserved)
            raise DeviceError(
                f"the driver did not grant {self._reserved // GIB:,} GiB of addresses from {addresses.state:#x}, "
                "at which a kernel that pauses works. On a large card, cudaMallocAsync takes them, so the workload "
                "must not call it while it is imported"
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
        self.clear(address := allocate(size, "totals, paused threads and text"), size)
        return address

    def free(self, address: int) -> None:
        call(api.cuMemFree, address)

    def load(self, ptx: str, cubin: bytes = b"") -> LoadedModule:
        if cubin:
            with suppress(DeviceError) if ptx else nullcontext():
                return LoadedModule(call(api.cuModuleLoadData, cubin))
        from ....ptx.assembler import assemble

        major, minor = driver.capability(self._device)
        return LoadedModule(call(api.cuModuleLoadData, assemble(ptx, 10 * major + minor)))

    def fix_stacks(self) -> None:
        function = self.load(DRIVER_CALLS).function("never_launched")
        function_attribute(function, "NUM_REGS")  # The driver loads it lazily.

    def constant(self, module: LoadedModule, name: str) -> int:
        return int(call(api.cuModuleGetGlobal, module.handle, name.encode())[0])

    def resident(self, module: LoadedModule, kernel: str, threads: int, shared: int) -> int:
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

    def fill_of(self, module: LoadedModule, kernel: str, threads: int) -> Fill:
        function, most = (
            module.function(kernel),
            driver.attribute(self._device, "MAX_THREADS_PER_MULTIPROCESSOR"),
        )
        return Fill(
            registers=function_attribute(function, "NUM_REGS"),
            local_bytes=function_attribute(function, "LOCAL_SIZE_BYTES"),
            occupancy=threads / (self._processors * most),
            threads=threads,
            multiprocessors=self._processors,
            float64_cost=driver.attribute(self._device, "SINGLE_TO_DOUBLE_PRECISION_PERF_RATIO"),
            top_hertz=1e3 * driver.attribute(self._device, "CLOCK_RATE"),
        )

    def allowed(self, resident: int) -> tuple[int, float]:
        count = self._part.multiprocessors
        if not self._part.is_enforced:  # Only the number of blocks keeps it to its multiprocessors.
            return count, count
        return max(1, resident * count // self._processors), math.inf

    def read(self, address: int, size: int) -> Bytes:
        found = np.empty(size, np.uint8)
        if size:
            call(api.cuMemcpyDtoHAsync, found.ctypes.data, address, size, self._copying)
            call(api.cuStreamSynchronize, self._copying)
        return found

    def write(self, address: int, data: Any) -> None:
        if len(data := np.frombuffer(data, np.uint8)):
            call(api.cuMemcpyHtoDAsync, address, data.ctypes.data, len(data), self._copying)
            call(api.cuStreamSynchronize, self._copying)

    def launch(
        self,
        module: LoadedModule,
        kernel: str,
        grid: Dimensions,
        block: Dimensions,
        shared: int,
        arguments: Sequence[bytes],
    ) -> None:
        entry = module.entries.get(kernel) or module.entries.setdefault(
            kernel, KernelEntry(module.function(kernel), arguments)
        )
        entry.arguments[:] = b"".join(arguments)
        (x, y, z), (width, height, depth), stream = grid, block, self._part.stream
        (status,) = api.cuLaunchKernel(
            entry.function, x, y, z, width, height, depth, shared, stream, entry.address, 0
        )
        if status:
            driver.checked("cuLaunchKernel", status)

    def launch_all(self, calls: Sequence[KernelCall]) -> None:
        # A graph's kernels run in the context that it was made in, which has all the multiprocessors.
        is_whole = self._part is self._parts[self._processors]
        for start in range(0, len(calls), ROW):
            row = calls[start : start + ROW]
            if not (is_whole and len(row) == ROW and self._graphs.launch(row, self._part.stream)):
                for one in row:
                    self.launch(*one)

    def close(self) -> None:
        call(api.cuCtxSynchronize)
        self._graphs.forget()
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
            call(api.cuMemsetD8Async, address, 0, size, self._copying)
            call(api.cuStreamSynchronize, self._copying)
