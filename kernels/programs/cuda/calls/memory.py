"""Allocating, copying and filling."""

from ....errors import Note, NoteKind, ResultError
from ....launching.backends.machine import Rectangle
from ..copies import plain
from ..memory import is_ours, rounded
from ..state import Allocation, CallFailed, CopyWork, CudaStatus, FillWork, FreeWork, MemoryKind, UploadWork
from .base import ApiCall, Int, Later, require, serves, serves_both

SMALL_UPLOAD = 2**16  # As under CUDA, a copy of so much pageable memory does not wait for its stream.
HOST_TO_HOST, TO_DEVICE, FROM_DEVICE, ON_DEVICE, DEFAULT = range(5)
_POINTER_TYPES = {"pinned": 1, "device": 2, "variables": 2, "managed": 3}
_NO_DEVICE, _MAPPED = -2, 2
_SLOW = Note(
    "The program uses managed memory, which stays on the host. Kernels that go through much of it run faster with "
    "cudaMalloc and cudaMemcpy.",
    NoteKind.REMARK,
)


def _allocate(call: ApiCall, out: int, size: int, kind: MemoryKind, flags: int = 0) -> None:
    call.write(out, "Q", 0)
    if size:
        call.write(out, "Q", call.services.memory.allocate(size, call.device, kind, flags))


@serves("cudaMalloc", "cudaMallocAsync")
def malloc(call: ApiCall, out: int, size: int) -> None:
    _allocate(call, out, size, "device")


@serves("cudaDeviceGetDefaultMemPool", "cudaDeviceGetMemPool")
def default_pool(call: ApiCall, out: int, device: Int) -> None:
    call.check_device(device)
    call.write(out, "Q", device + 1)


@serves("cudaMallocPitch")
def malloc_pitch(call: ApiCall, out: int, pitch_out: int, width: int, height: int) -> None:
    call.write(pitch_out, "Q", rounded(width))
    malloc(call, out, rounded(width) * height)


@serves("cudaMalloc3D")
def malloc_3d(call: ApiCall, out: int) -> None:
    width, height, depth = call.stack[:3]
    malloc(call, out, rounded(width) * height * depth)
    call.write(out + 8, "3Q", rounded(width), width, height)


@serves("cudaMallocManaged")
def malloc_managed(call: ApiCall, out: int, size: int, flags: Int) -> None:
    require(flags in (1, 2))
    call.services.note(_SLOW)
    call.forgets_launches = True  # Some kernels are now refused.
    _allocate(call, out, size, "managed")


@serves("cudaHostAlloc")
def host_alloc(call: ApiCall, out: int, size: int, flags: Int) -> None:
    require(0 <= flags < 8)
    _allocate(call, out, size, "pinned", flags)


@serves("cudaMallocHost")
def malloc_host(call: ApiCall, out: int, size: int) -> None:
    host_alloc(call, out, size, 0)


def _free(call: ApiCall, address: int, *kinds: str) -> None:
    if address:
        allocation = _allocation_at(call, address, kinds)
        call.wait_for_device(allocation.device)
        call.services.memory.free(address)


def _allocation_at(call: ApiCall, address: int, kinds: tuple[str, ...]) -> Allocation:
    allocation = call.state.allocations.get(address)
    if not allocation or allocation.kind not in kinds:
        raise CallFailed(CudaStatus.INVALID_VALUE)
    return allocation


@serves("cudaFree")
def free(call: ApiCall, address: int) -> None:
    _free(call, address, "device", "managed")


@serves("cudaFreeHost")
def free_host(call: ApiCall, address: int) -> None:
    _free(call, address, "pinned")


@serves("cudaFreeAsync")
def free_async(call: ApiCall, address: int, stream: int) -> Later | None:
    return call.queue(stream, FreeWork(_allocation_at(call, address, ("device",)).start)) if address else None


@serves("cudaHostRegister")
def register(call: ApiCall, address: int, size: int) -> None:
    """It stays the program's own, and only copies from it change: they no longer wait."""
    registered = call.state.registered
    require(address and size and not is_ours(address))
    overlaps = any(
        start < address + size and address < start + length for start, length in registered.items()
    )
    require(not overlaps, CudaStatus.ALREADY_REGISTERED)
    registered[address] = size


@serves("cudaHostUnregister")
def unregister(call: ApiCall, address: int) -> None:
    require(address in call.state.registered, CudaStatus.NOT_REGISTERED)
    call.wait_for_device(call.device)
    del call.state.registered[address]


def _is_registered(call: ApiCall, address: int) -> bool:
    return any(0 <= address - start < size for start, size in call.state.registered.items())


@serves("cudaHostGetDevicePointer")
def device_pointer(call: ApiCall, out: int, address: int) -> None:
    if _is_registered(call, address):
        raise ResultError(
            "The program maps memory of cudaHostRegister for its kernels, which cannot reach that. "
            "Allocate it with cudaHostAlloc."
        )
    allocation = call.services.memory.find(address)
    require(allocation and allocation.is_on_host)
    call.services.memory.check_live()
    call.write(out, "Q", address)


@serves("cudaHostGetFlags")
def host_flags(call: ApiCall, out: int, address: int) -> None:
    allocation = call.services.memory.find(address)
    if not allocation or allocation.kind != "pinned":
        raise CallFailed(CudaStatus.INVALID_VALUE)
    call.write(out, "I", allocation.flags | _MAPPED)


@serves("cudaPointerGetAttributes")
def pointer_attributes(call: ApiCall, out: int, address: int) -> None:
    if found := call.services.memory.find(address):
        call.write(
            out, "2i2Q", _POINTER_TYPES[found.kind], found.device, address, address if found.is_on_host else 0
        )
    elif _is_registered(call, address):
        call.write(out, "2i2Q", _POINTER_TYPES["pinned"], call.device, 0, address)
    else:
        call.write(out, "2i2Q", 0, _NO_DEVICE, 0, address)


def _holder(call: ApiCall, address: int, size: int) -> Allocation | None:
    """None for memory that is the program's own."""
    found = call.services.memory.find(address)
    require(address + size <= found.start + found.size if found else address and not is_ours(address))
    return found


def _copy(call: ApiCall, planes: list[Rectangle], kind: int, stream: int | None) -> Later | None:
    """Without a stream it is one of the calls that are not `Async`."""
    require(HOST_TO_HOST <= kind <= DEFAULT, CudaStatus.INVALID_DIRECTION)
    if not planes or not planes[0].width or not planes[0].rows:
        return None
    first, last = planes[0], planes[-1]
    require(
        first.rows == 1 or first.width <= min(first.to_pitch, first.source_pitch), CudaStatus.INVALID_PITCH
    )
    to = _holder(call, first.to, last.to - first.to + (last.rows - 1) * last.to_pitch + last.width)
    source = _holder(
        call, first.source, last.source - first.source + (last.rows - 1) * last.source_pitch + last.width
    )
    require((to or kind not in (TO_DEVICE, ON_DEVICE)) and (source or kind not in (FROM_DEVICE, ON_DEVICE)))
    parts = [part for plane in planes for part in plain(plane)]
    ends = (to, first.to), (source, first.source)
    is_pageable = any(not holder and not _is_registered(call, address) for holder, address in ends)
    if to and is_pageable and len(parts) == 1 and parts[0].rows == 1 and parts[0].width <= SMALL_UPLOAD:
        data = call.services.process.read(first.source, parts[0].width)
        return call.queue(stream or 0, UploadWork(first.to, data), waits=stream is None or to.is_on_host)
    is_on_device = to and source and not to.is_on_host and not source.is_on_host
    return call.queue(
        stream or 0, *map(CopyWork, parts), waits=is_pageable or (stream is None and not is_on_device)
    )


@serves_both("cudaMemcpy")
def copy(call: ApiCall, to: int, source: int, size: int, kind: Int, stream: int | None) -> Later | None:
    return _copy(call, [Rectangle(to, source, size)], kind, stream)


@serves("cudaMemcpyPeer")
def copy_peer(call: ApiCall, to: int, _: Int, source: int, peer: Int, size: int) -> Later | None:
    """It keeps its order with the work of both devices."""
    call.check_device(peer)
    call.wait_for_device(*range(len(call.state.devices)))
    later = _copy(call, [Rectangle(to, source, size)], ON_DEVICE, None)
    return later and Later(call.services.streams.marks_of_stream(call.stream(0)))


@serves("cudaMemcpyPeerAsync")
def copy_peer_async(
    call: ApiCall, to: int, _: Int, source: int, peer: Int, size: int, stream: int
) -> Later | None:
    call.check_device(peer)
    return _copy(call, [Rectangle(to, source, size)], ON_DEVICE, stream)


@serves_both("cudaMemcpy2D")
def copy_2d(
    call: ApiCall,
    to: int,
    to_pitch: int,
    source: int,
    pitch: int,
    width: int,
    rows: int,
    kind: Int,
    stream: int | None,
) -> Later | None:
    return _copy(call, [Rectangle(to, source, width, rows, to_pitch, pitch)], kind, stream)


def _planes(call: ApiCall, parameters: int) -> tuple[list[Rectangle], int]:
    """Of a `cudaMemcpy3DParms`, with its kind."""
    fields = call.read(parameters, "19Qi")
    (width, rows, depth, kind), sides = fields[16:], []
    for array, x, y, z, pointer, pitch, _, height in (fields[8:16], fields[:8]):
        require(not array and (depth <= 1 or y + rows <= height))
        sides.append((pointer + x + (y + z * height) * pitch, pitch, height * pitch))
    (to, to_pitch, to_plane), (source, pitch, plane) = sides
    return [
        Rectangle(to + z * to_plane, source + z * plane, width, rows, to_pitch, pitch) for z in range(depth)
    ], kind


@serves_both("cudaMemcpy3D")
def copy_3d(call: ApiCall, parameters: int, stream: int | None) -> Later | None:
    return _copy(call, *_planes(call, parameters), stream)


def _in_symbol(call: ApiCall, symbol: int, size: int, offset: int) -> int:
    address, whole = call.services.variables.symbol(symbol, call.device)
    require(offset + size <= whole)
    return address + offset


@serves_both("cudaMemcpyToSymbol")
def to_symbol(
    call: ApiCall, symbol: int, source: int, size: int, offset: int, kind: Int, stream: int | None
) -> Later | None:
    require(kind in (TO_DEVICE, ON_DEVICE, DEFAULT), CudaStatus.INVALID_DIRECTION)
    return copy(call, _in_symbol(call, symbol, size, offset), source, size, kind, stream)


@serves_both("cudaMemcpyFromSymbol")
def from_symbol(
    call: ApiCall, to: int, symbol: int, size: int, offset: int, kind: Int, stream: int | None
) -> Later | None:
    require(kind in (FROM_DEVICE, ON_DEVICE, DEFAULT), CudaStatus.INVALID_DIRECTION)
    return copy(call, to, _in_symbol(call, symbol, size, offset), size, kind, stream)


def _fill(call: ApiCall, planes: list[Rectangle], stream: int | None) -> Later | None:
    if not planes or not planes[0].width or not planes[0].rows:
        return None
    first, last = planes[0], planes[-1]
    require(first.rows == 1 or first.width <= first.to_pitch)
    if not (to := _holder(call, first.to, last.to - first.to + (last.rows - 1) * last.to_pitch + last.width)):
        raise CallFailed(CudaStatus.INVALID_VALUE)
    parts = [FillWork(part) for plane in planes for part in plain(plane, is_fill=True)]
    return call.queue(stream or 0, *parts, waits=stream is None and to.is_on_host)


@serves_both("cudaMemset")
def fill(call: ApiCall, to: int, byte: Int, size: int, stream: int | None) -> Later | None:
    return _fill(call, [Rectangle(to, byte % 256, size)], stream)


@serves_both("cudaMemset2D")
def fill_2d(
    call: ApiCall, to: int, pitch: int, byte: Int, width: int, rows: int, stream: int | None
) -> Later | None:
    return _fill(call, [Rectangle(to, byte % 256, width, rows, pitch)], stream)


def _filled_planes(call: ApiCall, byte: int) -> list[Rectangle]:
    to, pitch, _, height, width, rows, depth = call.stack[:7]
    return [Rectangle(to + z * height * pitch, byte % 256, width, rows, pitch) for z in range(depth)]


@serves_both("cudaMemset3D")
def fill_3d(call: ApiCall, byte: Int, stream: int | None) -> Later | None:
    return _fill(call, _filled_planes(call, byte), stream)
