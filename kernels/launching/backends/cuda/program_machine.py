"""A GPU as a `ProgramMachine`."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ....ptx.addresses import ADDRESSES
from ..machine import Grant, Rectangle
from .driver import api, call, checked
from .machine import GpuMachine
from .memory import WORD_BYTES, pinned, sleeping_event

KERNEL_ATTRIBUTES = 10
_OWN_STREAM = api.CUstream(api.CU_STREAM_PER_THREAD)


class ProgramGpu(GpuMachine):
    """Addresses are reserved for a whole process, so only the first that it opens does that."""

    is_rationed = False

    def __init__(self, uuid: str, is_first: bool) -> None:
        super().__init__(uuid, ADDRESSES if is_first else None)
        self.addresses, self._is_first = ADDRESSES, is_first
        self._context, self._idle = call(api.cuCtxGetCurrent), sleeping_event()
        self.fix_stacks()

    def select(self) -> None:
        api.cuCtxSetCurrent(self._context)

    def is_idle(self, may_wait: bool) -> bool:
        if may_wait:
            call(api.cuEventRecord, self._idle, self._part.stream)
            call(api.cuEventSynchronize, self._idle)
            return True
        (status,) = api.cuStreamQuery(self._part.stream)
        if status == api.CUresult.CUDA_ERROR_NOT_READY:
            return False
        checked("cuStreamQuery", status)
        return True

    def confine(self, processors: int | None) -> Grant:
        self.select()
        return super().confine(processors)

    def _fetch_results(self, slot: int) -> None:
        """Here the program often waits for them, and on the launches' own stream they come soonest."""
        own, size, stream = self._slots[slot], self._blank.nbytes, self._part.stream
        call(api.cuMemcpyDtoHAsync, own.copy_address, own.results, size, stream)
        call(api.cuEventRecord, own.copied, stream)
        call(api.cuMemsetD8Async, own.results, 0, size, stream)

    def attribute(self, number: int) -> int | None:
        return _asked(api.CUdevice_attribute, number, api.cuDeviceGetAttribute, self._device)

    def limit(self, number: int) -> int | None:
        self.select()
        return _asked(api.CUlimit, number, api.cuCtxGetLimit)

    def identity(self) -> tuple[str, bytes, int]:
        name = call(api.cuDeviceGetName, 256, self._device).partition(b"\0")[0].decode()
        return name, bytes(call(api.cuDeviceGetUuid, self._device).bytes), call(api.cuDriverGetVersion)

    def memory(self) -> tuple[int, int]:
        self.select()
        free, total = call(api.cuMemGetInfo)
        return free, total

    def back(self, address: int, size: int) -> None:
        self.select()
        self._map(address, size)

    def release(self, address: int, size: int) -> None:
        self.select()
        call(api.cuMemUnmap, address, size)

    def pin(self, address: int, size: int) -> bool:
        self.select()
        flags = api.CU_MEMHOSTREGISTER_PORTABLE | api.CU_MEMHOSTREGISTER_DEVICEMAP
        api.cuMemHostRegister(address, size, flags)
        status, seen_at = api.cuMemHostGetDevicePointer(address, 0)
        return not status and int(seen_at) == address

    def unpin(self, address: int) -> None:
        self.select()
        api.cuMemHostUnregister(address)  # It fails if the driver could not pin it.

    def staging(self, size: int) -> NDArray[np.uint8]:
        self.select()
        return pinned(size // WORD_BYTES).view(np.uint8)

    def copy(self, part: Rectangle) -> None:
        self.select()
        if part.rows == 1:
            call(api.cuMemcpyAsync, part.to, part.source, part.width, _OWN_STREAM)
        else:
            rows = api.CUDA_MEMCPY2D()
            rows.srcMemoryType = rows.dstMemoryType = api.CUmemorytype.CU_MEMORYTYPE_UNIFIED
            rows.dstDevice, rows.srcDevice, rows.WidthInBytes, rows.Height, rows.dstPitch, rows.srcPitch = (
                part
            )
            call(api.cuMemcpy2DAsync, rows, _OWN_STREAM)
        call(api.cuStreamSynchronize, _OWN_STREAM)

    def fill(self, part: Rectangle) -> None:
        self.select()
        if part.rows == 1:
            call(api.cuMemsetD8Async, part.to, part.source, part.width, _OWN_STREAM)
        else:
            call(
                api.cuMemsetD2D8Async, part.to, part.to_pitch, part.source, part.width, part.rows, _OWN_STREAM
            )
        call(api.cuStreamSynchronize, _OWN_STREAM)

    def unload(self, module: Any) -> None:
        self.select()
        self._graphs.forget()
        call(api.cuModuleUnload, module.handle)

    def kernel_attributes(self, module: Any, kernel: str, settings: Mapping[int, int]) -> list[int]:
        self.select()
        function = module.function(kernel)
        for number, value in settings.items():
            call(api.cuFuncSetAttribute, function, api.CUfunction_attribute(number), value)
        numbers = map(api.CUfunction_attribute, range(KERNEL_ATTRIBUTES))
        return [call(api.cuFuncGetAttribute, number, function) for number in numbers]

    def occupancy(self, module: Any, kernel: str, threads: int, shared: int) -> int:
        self.select()
        return call(api.cuOccupancyMaxActiveBlocksPerMultiprocessor, module.function(kernel), threads, shared)

    def close(self) -> None:
        if self._is_first:
            self.select()
            super().close()


def _asked(kinds: Any, number: int, function: Any, *arguments: Any) -> int | None:
    """None if the driver or its bindings do not know that number."""
    kind = next((one for one in kinds if one == number), None)
    status, value = (True, None) if kind is None else function(kind, *arguments)
    return None if status else value
