"""A GPU's memory, and the copy of the state from which a checkpoint is written while the next slice runs."""

import ctypes
import threading
from collections.abc import Callable
from typing import Any

import numpy as np
import psutil
from numpy.typing import NDArray

from ....errors import DeviceError
from ....language.state import Variable
from ..base import Bytes
from . import driver
from .driver import api, call

WORD_BYTES = 8
LEFT_FOR_OTHERS = 2**29  # A copy must not take the last of the memory from the desktop, or from a host pass.


def allocate(size: int, purpose: str) -> int:
    status, address = api.cuMemAlloc(max(size, WORD_BYTES))
    if status == api.CUresult.CUDA_ERROR_OUT_OF_MEMORY:
        free, total = call(api.cuMemGetInfo)
        raise DeviceError(
            f"out of device memory: {size / 2**20:,.0f} MiB are needed for {purpose}, "
            f"and {free / 2**20:,.0f} of {total / 2**20:,.0f} MiB are free"
        )
    return int(driver.checked("cuMemAlloc", status, address))


def pinned(words: int) -> NDArray[np.uint64]:
    address = call(api.cuMemAllocHost, max(1, words) * WORD_BYTES)
    return np.ctypeslib.as_array((ctypes.c_uint64 * max(1, words)).from_address(address))


def side_stream() -> Any:
    return call(api.cuStreamCreate, api.CUstream_flags.CU_STREAM_NON_BLOCKING)


def sleeping_event() -> Any:
    """Waiting on this sleeps. Waiting on a stream spins, at the cost of a whole core."""
    flags = api.CUevent_flags
    return call(api.cuEventCreate, flags.CU_EVENT_BLOCKING_SYNC | flags.CU_EVENT_DISABLE_TIMING)


def ordering_event() -> Any:
    """For one stream to wait for another. The host never waits on it."""
    return call(api.cuEventCreate, api.CUevent_flags.CU_EVENT_DISABLE_TIMING)


def upload(address: int, array: NDArray[Any], stream: Any) -> None:
    call(api.cuMemcpyHtoDAsync, address, array.ctypes.data, array.nbytes, stream)
    call(api.cuStreamSynchronize, stream)


def device_array(address: int, variable: Variable) -> Any:
    from numba import cuda

    described = {
        "shape": variable.shape,
        "typestr": variable.dtype.str,
        "data": (address, False),
        "version": 3,
    }
    return cuda.from_cuda_array_interface(described, sync=False)


class DeviceMemory:
    def __init__(self, address: int, size: int, stream: Callable[[], Any]) -> None:
        """`stream` gives that of the launches, which changes with their multiprocessors."""
        self.address, self._size, self._stream = address, size, stream
        self._context, self._copied = call(api.cuCtxGetCurrent), sleeping_event()
        self._readers = threading.local()
        self._on_device, self._on_host = 0, None
        if size + min(size, LEFT_FOR_OTHERS) < call(api.cuMemGetInfo)[0]:
            self._on_device = allocate(size, "a copy of the state")
        elif size < (free := psutil.virtual_memory().available):
            self._on_host = pinned(size // WORD_BYTES).view(np.uint8)
        else:
            raise DeviceError(
                f"out of memory: {size / 2**20:,.0f} MiB are needed for a copy of the state, for which the "
                f"device has no room, and the host has {free / 2**20:,.0f} MiB free"
            )

    def clear(self, offset: int = 0) -> None:
        call(api.cuMemsetD8Async, self.address + offset, 0, self._size - offset, self._stream())

    def write(self, offset: int, data: Bytes) -> None:
        upload(self.address + offset, data, self._stream())

    def read(self, offset: int, out: Bytes) -> None:
        call(api.cuMemcpyDtoHAsync, out.ctypes.data, self.address + offset, len(out), self._stream())
        call(api.cuStreamSynchronize, self._stream())

    def copy(self) -> None:
        if self._on_host is None:
            call(api.cuMemcpyDtoDAsync, self._on_device, self.address, self._size, self._stream())
        else:
            call(api.cuMemcpyDtoHAsync, self._on_host.ctypes.data, self.address, self._size, self._stream())
        call(api.cuEventRecord, self._copied, self._stream())

    def read_copy(self, offset: int, size: int) -> Bytes:
        mine = self._readers
        if not hasattr(mine, "stream"):
            call(api.cuCtxSetCurrent, self._context)
            mine.stream, mine.event, mine.staging = side_stream(), sleeping_event(), np.empty(0, np.uint8)
        call(api.cuEventSynchronize, self._copied)
        if self._on_host is not None:
            return self._on_host[offset : offset + size]
        if size > len(mine.staging):
            mine.staging = pinned(size // WORD_BYTES + 1).view(np.uint8)
        call(api.cuMemcpyDtoHAsync, mine.staging.ctypes.data, self._on_device + offset, size, mine.stream)
        call(api.cuEventRecord, mine.event, mine.stream)
        call(api.cuEventSynchronize, mine.event)
        return mine.staging[:size]

    def view(self, offset: int, variable: Variable) -> Any:
        return device_array(self.address + offset, variable)
