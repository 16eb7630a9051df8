"""The CUDA back end: a `GpuMachine` that also runs the kernel of a workload's Python functions."""

import ctypes
from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ....language.state import Variable
from ....python.compiler.cuda import libraries
from ....python.compiler.target import KERNEL_NAME
from ....python.device.result_buffer import HEADER
from ....python.device.spec import LaunchArgs, input_offsets
from ..base import CompiledWorkload, Memory
from ..machine import SLOTS, Fill, Grant, QueuedKernels
from . import driver
from .driver import api, call
from .grid import held_grid, whole_grid, widened
from .machine import GpuMachine
from .memory import (
    WORD_BYTES,
    DeviceMemory,
    allocate,
    device_array,
    pinned,
    sleeping_event,
    upload,
)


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


class CudaBackend(GpuMachine):
    slots = SLOTS

    @staticmethod
    def load_libraries(device: str) -> None:
        libraries.prefer(driver.capability(driver.device(device)), driver.version())

    @staticmethod
    def capability(device: str) -> tuple[int, int]:
        return driver.capability(driver.device(device))

    def __init__(
        self, device: str, compiled: CompiledWorkload, inputs: Mapping[str, NDArray[Any]], sms: int | None
    ) -> None:
        super().__init__(device, compiled.addresses if compiled.kernels or compiled.pausable else None)
        self.compiled, kernel = compiled, compiled.kernel
        self._module = self.load("", compiled.launch)
        self._function = self._module.function(KERNEL_NAME)
        self._whole = whole_grid(self._function, self._processors, kernel.block_size)
        if kernel.whole_grid:  # More blocks would slow the barrier between them.
            self._whole = widened(self._function, self._whole, kernel.width)
        self.threads = self._whole.blocks * self._whole.block_size
        self._cooperative = kernel.whole_grid and driver.attribute(self._device, "COOPERATIVE_LAUNCH")
        self._arguments = _Arguments()
        self.confine(sms)
        self.pass_self_test(compiled.self_test)

        offsets, size = input_offsets(inputs)
        self._inputs = self._allocate(compiled.addresses.inputs, size, "the inputs")
        self._given = {n: (self._inputs + offsets[n], Variable(a.dtype, a.shape)) for n, a in inputs.items()}
        for name, array in inputs.items():
            upload(self._inputs + offsets[name], array, self._stream)
        state = self._allocate(compiled.addresses.state, kernel.memory_bytes, "the state and the maps")
        self._state = DeviceMemory(state, kernel.memory_bytes, lambda: self._stream)
        self.memory: Memory = self._state
        self._control = self.allocate(
            WORD_BYTES * (kernel.control_words + kernel.thread_words * self.threads)
        )
        self._make_slots(kernel.layout.words(self._whole.blocks))
        self._marks, self._rows = [sleeping_event() for _ in range(SLOTS)], [0] * SLOTS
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
        return self._part.stream

    def narrow(self, threads: int) -> None:
        self._blocks = min(self._grid.blocks, -(-threads // self._grid.block_size))

    def confine(self, processors: int | None) -> Grant:
        grant = super().confine(processors)
        self._grid = held_grid(self._device, self._function, self._whole, self._part)
        self._blocks = self._grid.blocks
        return grant

    def fill(self) -> Fill:
        return self.fill_of(self._module, KERNEL_NAME, self.threads)

    def for_host_pass(self) -> tuple[dict[str, Any], Any]:
        from numba import cuda

        inputs = {name: device_array(*place) for name, place in self._given.items()}
        return inputs, cuda.external_stream(int(self._stream))

    def mark(self, slot: int) -> float:
        if (
            self._stream is not self._parts[self._processors].stream
        ):  # A green stream keeps no order with the default one.
            call(api.cuCtxSynchronize)
            call(api.cuStreamSynchronize, self._stream)
        call(api.cuEventSynchronize, self._marks[slot])
        call(api.cuEventRecord, self._marks[slot], self._stream)
        return 0.0

    def reserve(self, capacity: int) -> None:
        if self._rows_copy is not None:
            call(api.cuMemFreeHost, self._rows_copy.ctypes.data)
            for address in self._rows:
                self.free(address)
        self._rows = [allocate(capacity * self._width * WORD_BYTES, "records") for _ in range(SLOTS)]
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
        if isinstance(args, QueuedKernels):
            super().enqueue(slot, args)
            return
        addresses = (
            self._slots[slot].results,
            self._rows[slot],
            self._control,
            self._inputs,
            self._state.address,
        )
        shape = self._blocks, 1, 1, self._grid.block_size, 1, 1, self._grid.shared_bytes
        launch = self._function, *shape, self._stream, self._arguments.holding((*addresses, *args))
        if self._cooperative and self._blocks > 1:
            call(api.cuLaunchCooperativeKernel, *launch)
        else:
            call(api.cuLaunchKernel, *launch, 0)
        self._fetch_results(slot)

    def rows(self, slot: int, count: int) -> NDArray[np.uint64]:
        assert self._rows_copy is not None
        own, rows = self._slots[slot], self._rows_copy[: count * self._width]
        call(api.cuMemcpyDtoHAsync, rows.ctypes.data, self._rows[slot], rows.nbytes, own.stream)
        call(api.cuEventRecord, own.copied, own.stream)
        call(api.cuEventSynchronize, own.copied)
        return rows.reshape(count, self._width)

    def _allocate(self, fixed_address: int, size: int, purpose: str) -> int:
        if not (self.compiled.kernels or self.compiled.pausable):
            return allocate(size, purpose)
        self.map(fixed_address, size)
        return fixed_address
