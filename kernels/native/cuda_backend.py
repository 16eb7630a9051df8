"""The CUDA back end: memory, streams and launches.

Launches have a stream to themselves, so that each follows the last with no gap. Every copy goes on
its slot's own stream, beside the next launch.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .. import driver
from ..driver import api, call
from ..errors import DeviceError
from ..stepped import Variable
from ..workload import Bound
from . import self_test
from .backend import KERNEL_NAME, SLOTS, Memory, Program
from .calls import input_offsets
from .cuda_memory import (
    WORD,
    DeviceMemory,
    allocate,
    device_array,
    pinned,
    side_stream,
    sleeping_event,
    upload,
)
from .skeleton import Orders


@dataclass
class _Slot:
    stream: Any
    launched: Any
    copied: Any
    marked: Any
    ledger: int
    ledger_copy: NDArray[np.uint64]
    rows: int = 0


class CudaBackend:
    longest_tile = 200e-6

    @staticmethod
    def compile(device: str, bound: Bound) -> Program:
        from .cuda_target import compile_program

        return compile_program(driver.capability(_handle(device)), bound)

    def __init__(self, device: str, program: Program, inputs: Mapping[str, NDArray[Any]]) -> None:
        handle, kernel = _handle(device), program.kernel
        call(api.cuCtxSetCurrent, call(api.cuDevicePrimaryCtxRetain, handle))
        self.program, self._function = program, _load(program.launch)
        self._blocks, self._block_size = _resident_grid(self._function, kernel.block_size)
        self.threads = self._blocks * self._block_size
        self._cooperative = kernel.whole_grid and driver.attribute(handle, "COOPERATIVE_LAUNCH")
        # This kind of stream keeps its order with the default one, where a host pass may forget to leave.
        self._stream = call(api.cuStreamCreate, api.CUstream_flags.CU_STREAM_DEFAULT)
        self._pass_self_test(_load(program.self_test))

        offsets, size = input_offsets(inputs)
        self._inputs = allocate(size, "the inputs")
        self._given = {n: (self._inputs + offsets[n], Variable(a.dtype, a.shape)) for n, a in inputs.items()}
        for name, array in inputs.items():
            upload(self._inputs + offsets[name], array, self._stream)
        self._state = DeviceMemory(kernel.stepping.nbytes if kernel.stepping else 0, self._stream)
        self.memory: Memory = self._state
        self._control = self._zeros(kernel.control_words + kernel.thread_words * self.threads)
        words = kernel.layout.words(self._blocks)
        self._blank = pinned(words)
        self._blank[:] = 0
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
        self._width = 1 + len(kernel.columns)
        self._rows_copy: NDArray[np.uint64] | None = None

    def seek(self, control: NDArray[np.uint64]) -> None:
        upload(self._control, control, self._stream)

    def narrow(self, threads: int) -> None:
        self._blocks = -(-min(threads, self.threads) // self._block_size)

    def for_host_pass(self) -> tuple[dict[str, Any], Any]:
        from numba import cuda

        inputs = {name: device_array(*place) for name, place in self._given.items()}
        return inputs, cuda.external_stream(int(self._stream))

    def mark(self, slot: int) -> None:
        call(api.cuEventSynchronize, self._slots[slot].marked)
        call(api.cuEventRecord, self._slots[slot].marked, self._stream)

    def reserve(self, capacity: int) -> None:
        if self._rows_copy is not None:
            call(api.cuMemFreeHost, self._rows_copy.ctypes.data)
            for slot in self._slots:
                call(api.cuMemFree, slot.rows)
        for slot in self._slots:
            slot.rows = allocate(capacity * self._width * WORD, "records")
        self._rows_copy = pinned(capacity * self._width)

    def enqueue(self, slot: int, orders: Orders) -> None:
        own = self._slots[slot]
        arguments = own.ledger, own.rows, self._control, self._inputs, self._state.address, *orders
        self._launch(self._function, self._blocks, self._block_size, arguments, bool(self._cooperative))
        call(api.cuEventRecord, own.launched, self._stream)
        call(api.cuStreamWaitEvent, own.stream, own.launched, 0)
        call(api.cuMemcpyDtoHAsync, own.ledger_copy.ctypes.data, own.ledger, self._blank.nbytes, own.stream)
        # A memset may be a kernel, and would then wait for the next launch to leave it a multiprocessor.
        call(api.cuMemcpyHtoDAsync, own.ledger, self._blank.ctypes.data, self._blank.nbytes, own.stream)
        call(api.cuEventRecord, own.copied, own.stream)

    def wait(self, slot: int) -> NDArray[np.uint64]:
        call(api.cuEventSynchronize, self._slots[slot].copied)
        return self._slots[slot].ledger_copy.copy()

    def rows(self, slot: int, count: int) -> NDArray[np.uint64]:
        assert self._rows_copy is not None
        own, rows = self._slots[slot], self._rows_copy[: count * self._width]
        call(api.cuMemcpyDtoHAsync, rows.ctypes.data, own.rows, rows.nbytes, own.stream)
        call(api.cuEventRecord, own.copied, own.stream)
        call(api.cuEventSynchronize, own.copied)
        return rows.reshape(count, self._width)

    def _launch(
        self, function: Any, blocks: int, threads: int, arguments: tuple[int, ...], cooperative: bool = False
    ) -> None:
        words = np.array(arguments, np.uint64)
        pointers = words.ctypes.data + WORD * np.arange(len(words))
        common = function, blocks, 1, 1, threads, 1, 1, 0, self._stream, pointers.ctypes.data
        if cooperative and blocks > 1:
            call(api.cuLaunchCooperativeKernel, *common)
        else:
            call(api.cuLaunchKernel, *common, 0)

    def _zeros(self, words: int) -> int:
        address = allocate(words * WORD, "totals")
        upload(address, np.zeros(words, np.uint64), self._stream)
        return address

    def _pass_self_test(self, function: Any) -> None:
        paper, (blocks, threads) = self_test.paper(), _resident_grid(function)
        address = self._zeros(len(paper))
        upload(address, paper, self._stream)
        self._launch(function, blocks, threads, (address,))
        call(api.cuStreamSynchronize, self._stream)
        call(api.cuMemcpyDtoH, paper.ctypes.data, address, paper.nbytes)
        self_test.mark(paper, blocks * threads)


def _handle(uuid: str) -> Any:
    if (handle := driver.devices().get(uuid)) is None:
        raise DeviceError("the driver no longer lists it")
    return handle


def _load(cubin: bytes) -> Any:
    return call(api.cuModuleGetFunction, call(api.cuModuleLoadData, cubin), KERNEL_NAME.encode())


def _resident_grid(function: Any, wished: int = 0) -> tuple[int, int]:
    """As many threads as the device holds at once: in blocks of the size wished for, if its registers allow."""
    blocks, size = call(api.cuOccupancyMaxPotentialBlockSize, function, 0, 0, wished)
    if wished and (each := call(api.cuOccupancyMaxActiveBlocksPerMultiprocessor, function, wished, 0)):
        return each * driver.attribute(call(api.cuCtxGetDevice), "MULTIPROCESSOR_COUNT"), wished
    return blocks, size
