"""The CUDA back end: memory, streams and launches.

Launches have a stream to themselves, so that each follows the last with no gap. Every copy goes on
its slot's own stream, beside the next launch.
"""

import ctypes
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .. import driver
from ..driver import api, call
from ..errors import DeviceError
from ..sweep import BoundSweep
from . import self_test
from .backend import KERNEL_NAME, SLOTS, Program
from .sweep_kernel import PACES, Orders
from .visitor import input_offsets

WORD, WARP = 8, 32


@dataclass
class _Slot:
    stream: Any
    launched: Any
    copied: Any
    ledger: int
    ledger_copy: NDArray[np.uint64]
    rows: int = 0


class CudaBackend:
    longest_tile = 200e-6

    @staticmethod
    def compile(device: str, bound: BoundSweep) -> Program:
        from .cuda_target import compile_program

        return compile_program(driver.capability(_handle(device)), bound)

    def __init__(self, device: str, program: Program, inputs: Mapping[str, NDArray[Any]]) -> None:
        call(api.cuCtxSetCurrent, call(api.cuDevicePrimaryCtxRetain, _handle(device)))
        self.program = program
        self._function = _load(program.launch)
        self._blocks, self._threads = _resident_grid(self._function)
        self._stream = _stream()
        self._pass_self_test(_load(program.self_test))

        offsets, size = input_offsets(inputs)
        self._inputs = _allocate(size, "the inputs")
        for name, array in inputs.items():
            self._upload(self._inputs + offsets[name], array)
        self._state = self._zeros(PACES + self._blocks * self._threads // WARP)
        words = program.layout.words(self._blocks)
        self._blank = _pinned(words)
        self._slots = [
            _Slot(_stream(), _event(), _event(), self._zeros(words), _pinned(words)) for _ in range(SLOTS)
        ]
        self._width = 1 + len(program.columns)
        self._rows_copy: NDArray[np.uint64] | None = None

    def seek(self, index: int) -> None:
        self._upload(self._state, np.array([index], np.uint64))

    def reserve(self, capacity: int) -> None:
        if self._rows_copy is not None:
            call(api.cuMemFreeHost, self._rows_copy.ctypes.data)
            for slot in self._slots:
                call(api.cuMemFree, slot.rows)
        for slot in self._slots:
            slot.rows = _allocate(capacity * self._width * WORD, "records")
        self._rows_copy = _pinned(max(1, capacity * self._width))

    def enqueue(self, slot: int, orders: Orders) -> None:
        own = self._slots[slot]
        self._launch(
            self._function,
            self._blocks,
            self._threads,
            own.ledger,
            own.rows,
            self._state,
            self._inputs,
            *orders,
        )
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

    def _launch(self, function: Any, blocks: int, threads: int, *arguments: int) -> None:
        words = np.array(arguments, np.uint64)
        pointers = words.ctypes.data + WORD * np.arange(len(words))
        call(
            api.cuLaunchKernel,
            function,
            blocks,
            1,
            1,
            threads,
            1,
            1,
            0,
            self._stream,
            pointers.ctypes.data,
            0,
        )

    def _upload(self, address: int, array: NDArray[Any]) -> None:
        call(api.cuMemcpyHtoDAsync, address, array.ctypes.data, array.nbytes, self._stream)
        call(api.cuStreamSynchronize, self._stream)

    def _zeros(self, words: int) -> int:
        address = _allocate(words * WORD, "totals")
        self._upload(address, np.zeros(words, np.uint64))
        return address

    def _pass_self_test(self, function: Any) -> None:
        paper, (blocks, threads) = self_test.paper(), _resident_grid(function)
        address = self._zeros(len(paper))
        self._upload(address, paper)
        self._launch(function, blocks, threads, address)
        call(api.cuStreamSynchronize, self._stream)
        call(api.cuMemcpyDtoH, paper.ctypes.data, address, paper.nbytes)
        self_test.mark(paper, blocks * threads)


def _handle(uuid: str) -> Any:
    if (handle := driver.devices().get(uuid)) is None:
        raise DeviceError("the driver no longer lists it")
    return handle


def _load(cubin: bytes) -> Any:
    return call(api.cuModuleGetFunction, call(api.cuModuleLoadData, cubin), KERNEL_NAME.encode())


def _resident_grid(function: Any) -> tuple[int, int]:
    """As many threads as the device holds at once, in the largest blocks that allow it."""
    return tuple(call(api.cuOccupancyMaxPotentialBlockSize, function, 0, 0, 0))


def _stream() -> Any:
    return call(api.cuStreamCreate, api.CUstream_flags.CU_STREAM_NON_BLOCKING)


def _event() -> Any:
    """Waiting on this sleeps. Waiting on a stream spins, at the cost of a whole core."""
    flags = api.CUevent_flags
    return call(api.cuEventCreate, flags.CU_EVENT_BLOCKING_SYNC | flags.CU_EVENT_DISABLE_TIMING)


def _allocate(size: int, purpose: str) -> int:
    status, address = api.cuMemAlloc(max(size, WORD))
    if status == api.CUresult.CUDA_ERROR_OUT_OF_MEMORY:
        free, total = call(api.cuMemGetInfo)
        raise DeviceError(
            f"out of device memory: {size / 2**20:,.0f} MiB are needed for {purpose}, "
            f"and {free / 2**20:,.0f} of {total / 2**20:,.0f} MiB are free"
        )
    return int(driver.checked("cuMemAlloc", status, address))


def _pinned(words: int) -> NDArray[np.uint64]:
    array = np.ctypeslib.as_array(
        (ctypes.c_uint64 * words).from_address(call(api.cuMemAllocHost, words * WORD))
    )
    array[:] = 0
    return array
