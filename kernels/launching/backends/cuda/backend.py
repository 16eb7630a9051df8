"""The CUDA back end: memory, streams and launches.

Launches have a stream to themselves, so that each follows the last with no gap. Every copy goes on
its slot's own stream, beside the next launch.
"""

import ctypes
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ....errors import DeviceError
from ....language.state import Variable
from ....python.compiler.cuda import libraries
from ....python.compiler.target import KERNEL_NAME
from ....python.device import self_test
from ....python.device.result_buffer import HEADER
from ....python.device.spec import LaunchArgs
from ....python.device.user_calls import input_offsets
from ..base import SLOTS, CompiledWorkload, Fill, Grant, Memory, QueuedKernels
from ..machine import Machine
from . import driver
from .driver import api, call
from .grid import function_attribute, held_grid, whole_grid, widened
from .machine import GpuMachine
from .memory import (
    WORD_BYTES,
    DeviceMemory,
    allocate,
    device_array,
    pinned,
    side_stream,
    sleeping_event,
    upload,
)


@dataclass
class _Slot:
    stream: Any
    launched: Any
    copied: Any
    marked: Any
    results: int
    results_copy: NDArray[np.uint64]
    rows: int = 0

    @cached_property
    def copy_address(self) -> int:
        return self.results_copy.ctypes.data


class _Arguments:
    """A launch's arguments, as the driver reads them. They are made once, to spare the host at short budgets."""

    MOST = 16

    def __init__(self) -> None:
        self._words = (ctypes.c_uint64 * self.MOST)()
        first = ctypes.addressof(self._words)
        self._pointers = (ctypes.c_uint64 * self.MOST)(
            *range(first, first + WORD_BYTES * self.MOST, WORD_BYTES)
        )

    def holding(self, values: tuple[int, ...]) -> int:
        self._words[: len(values)] = values
        return ctypes.addressof(self._pointers)


class CudaBackend:
    slots = SLOTS

    @staticmethod
    def load_libraries(device: str) -> None:
        libraries.prefer(driver.capability(_handle(device)), driver.version())

    @staticmethod
    def capability(device: str) -> tuple[int, int]:
        return driver.capability(_handle(device))

    def __init__(
        self, device: str, compiled: CompiledWorkload, inputs: Mapping[str, NDArray[Any]], sms: int | None
    ) -> None:
        self._device, kernel = _handle(device), compiled.kernel
        call(api.cuCtxSetCurrent, call(api.cuDevicePrimaryCtxRetain, self._device))
        self.compiled, self._function = compiled, _load(compiled.launch)
        self._whole = whole_grid(self._device, self._function, kernel.block_size)
        if kernel.whole_grid:  # More blocks would slow the barrier between them.
            self._whole = widened(self._function, self._whole, kernel.width)
        self._grids = {self._whole.multiprocessors: self._whole}
        self.threads = self._whole.blocks * self._whole.block_size
        self._cooperative = kernel.whole_grid and driver.attribute(self._device, "COOPERATIVE_LAUNCH")
        self._grid, self._arguments = self._whole, _Arguments()
        self.confine(sms)
        self._pass_self_test(_load(compiled.self_test))

        offsets, size = input_offsets(inputs)
        self._machine = (
            GpuMachine(self._device, lambda: self._grid, compiled.addresses)
            if compiled.kernels or compiled.pausable
            else None
        )
        self._inputs = self._allocate(compiled.addresses.inputs, size, "the inputs")
        self._given = {n: (self._inputs + offsets[n], Variable(a.dtype, a.shape)) for n, a in inputs.items()}
        for name, array in inputs.items():
            upload(self._inputs + offsets[name], array, self._stream)
        state = self._allocate(compiled.addresses.state, kernel.memory_bytes, "the state and the maps")
        self._state = DeviceMemory(state, kernel.memory_bytes, lambda: self._stream)
        self.memory: Memory = self._state
        self._control = self._zeros(kernel.control_words + kernel.thread_words * self.threads)
        words = kernel.layout.words(self._whole.blocks)
        (blank := pinned(words))[:] = 0
        self._blank = blank.ctypes.data
        self._slots = [
            _Slot(
                side_stream(),
                sleeping_event(),
                sleeping_event(),
                sleeping_event(),
                self._zeros(words),
                pinned(words),
            )
            for _ in range(SLOTS)
        ]
        self._width = kernel.row_words
        self._rows_copy: NDArray[np.uint64] | None = None

    def seek(self, control: NDArray[np.uint64]) -> None:
        upload(self._control, control, self._stream)

    def control(self) -> NDArray[np.uint64]:
        words = np.empty(self.compiled.kernel.control_words, np.uint64)
        call(api.cuMemcpyDtoHAsync, words.ctypes.data, self._control, words.nbytes, self._stream)
        call(api.cuStreamSynchronize, self._stream)
        return words

    @property
    def _stream(self) -> Any:
        return self._grid.stream

    def narrow(self, threads: int) -> None:
        self._blocks = min(self._grid.blocks, -(-threads // self._grid.block_size))

    def confine(self, processors: int | None) -> Grant:
        call(api.cuStreamSynchronize, self._stream)
        wanted = min(processors or self._whole.multiprocessors, self._whole.multiprocessors)
        if wanted not in self._grids:
            self._grids[wanted] = held_grid(self._device, self._function, self._whole, wanted)
        self._grid = self._grids[wanted]
        self._blocks = self._grid.blocks
        return Grant(self._grid.multiprocessors, self._whole.multiprocessors, not self._grid.shared_bytes)

    def fill(self) -> Fill:
        most = driver.attribute(self._device, "MAX_THREADS_PER_MULTIPROCESSOR")
        return Fill(
            registers=function_attribute(self._function, "NUM_REGS"),
            local_bytes=function_attribute(self._function, "LOCAL_SIZE_BYTES"),
            occupancy=self.threads / (self._whole.multiprocessors * most),
            threads=self.threads,
            multiprocessors=self._whole.multiprocessors,
            float64_cost=driver.attribute(self._device, "SINGLE_TO_DOUBLE_PRECISION_PERF_RATIO"),
            top_hertz=1e3 * driver.attribute(self._device, "CLOCK_RATE"),
        )

    def for_kernel_pass(self) -> tuple[Machine, int, dict[str, int]]:
        assert self._machine
        return self._machine, self._state.address, {name: place[0] for name, place in self._given.items()}

    def for_host_pass(self) -> tuple[dict[str, Any], Any]:
        from numba import cuda

        inputs = {name: device_array(*place) for name, place in self._given.items()}
        return inputs, cuda.external_stream(int(self._stream))

    def mark(self, slot: int) -> float:
        if self._stream is not self._whole.stream:  # A green stream keeps no order with the default one.
            call(api.cuCtxSynchronize)
            call(api.cuStreamSynchronize, self._stream)
        call(api.cuEventSynchronize, self._slots[slot].marked)
        call(api.cuEventRecord, self._slots[slot].marked, self._stream)
        return 0.0

    def reserve(self, capacity: int) -> None:
        if self._rows_copy is not None:
            call(api.cuMemFreeHost, self._rows_copy.ctypes.data)
            for slot in self._slots:
                call(api.cuMemFree, slot.rows)
        for slot in self._slots:
            slot.rows = allocate(capacity * self._width * WORD_BYTES, "records")
        self._rows_copy = pinned(capacity * self._width)

    def set_thresholds(self, slot: int, words: NDArray[np.uint64]) -> None:
        own = self._slots[slot]
        own.results_copy[: len(words)] = words  # It is pinned, and free until the launch has ended.
        call(
            api.cuMemcpyHtoDAsync,
            own.results + WORD_BYTES * HEADER,
            own.copy_address,
            words.nbytes,
            own.stream,
        )
        call(api.cuEventRecord, own.copied, own.stream)
        call(api.cuStreamWaitEvent, self._stream, own.copied, 0)

    def enqueue(self, slot: int, args: LaunchArgs | QueuedKernels) -> None:
        own = self._slots[slot]
        size = own.results_copy.nbytes
        if isinstance(args, QueuedKernels):
            args.queue(own.results, args.budget)
        else:
            arguments = own.results, own.rows, self._control, self._inputs, self._state.address, *args
            grid = self._blocks, self._grid.block_size, self._grid.shared_bytes
            self._launch(self._function, grid, arguments, bool(self._cooperative))
        call(api.cuEventRecord, own.launched, self._stream)
        call(api.cuStreamWaitEvent, own.stream, own.launched, 0)
        call(api.cuMemcpyDtoHAsync, own.copy_address, own.results, size, own.stream)
        # A memset may be a kernel, and would then wait for the next launch to leave it a multiprocessor.
        call(api.cuMemcpyHtoDAsync, own.results, self._blank, size, own.stream)
        call(api.cuEventRecord, own.copied, own.stream)

    def wait(self, slot: int) -> NDArray[np.uint64]:
        call(api.cuEventSynchronize, self._slots[slot].copied)
        return self._slots[slot].results_copy.copy()

    def rows(self, slot: int, count: int) -> NDArray[np.uint64]:
        assert self._rows_copy is not None
        own, rows = self._slots[slot], self._rows_copy[: count * self._width]
        call(api.cuMemcpyDtoHAsync, rows.ctypes.data, own.rows, rows.nbytes, own.stream)
        call(api.cuEventRecord, own.copied, own.stream)
        call(api.cuEventSynchronize, own.copied)
        return rows.reshape(count, self._width)

    def _launch(
        self, function: Any, grid: tuple[int, int, int], arguments: tuple[int, ...], together: bool = False
    ) -> None:
        blocks, threads, shared = grid
        pointers = self._arguments.holding(arguments)
        common = function, blocks, 1, 1, threads, 1, 1, shared, self._stream, pointers
        if together and blocks > 1:
            call(api.cuLaunchCooperativeKernel, *common)
        else:
            call(api.cuLaunchKernel, *common, 0)

    def _allocate(self, fixed_address: int, size: int, purpose: str) -> int:
        if not self._machine:
            return allocate(size, purpose)
        self._machine.map(fixed_address, size)
        return fixed_address

    def _zeros(self, words: int) -> int:
        address = allocate(words * WORD_BYTES, "totals")
        upload(address, np.zeros(words, np.uint64), self._stream)
        return address

    def _pass_self_test(self, function: Any) -> None:
        words, blocks, threads = self_test.make_input(), self._grid.blocks, 1024
        address = self._zeros(len(words))
        upload(address, words, self._stream)
        self._launch(function, (blocks, threads, 0), (address,))
        call(api.cuStreamSynchronize, self._stream)
        call(api.cuMemcpyDtoH, words.ctypes.data, address, words.nbytes)
        self_test.check(words, blocks * threads)


def _handle(uuid: str) -> Any:
    if (handle := driver.devices().get(uuid)) is None:
        raise DeviceError("the driver no longer lists it")
    return handle


def _load(cubin: bytes) -> Any:
    return call(api.cuModuleGetFunction, call(api.cuModuleLoadData, cubin), KERNEL_NAME.encode())
