"""A program's allocations, at addresses that are the same in every process.

Pinned and managed memory lie in the region that the program shares with this process, where kernels reach them
over the bus. So both sides always see the same bytes, and the program's image holds them.
"""

from bisect import bisect_left, bisect_right, insort
from collections.abc import Callable, Iterable, Iterator, Sequence

import psutil

from ...errors import ResultError
from ...launching.backends.machine import ProgramMachine, Rectangle
from ...ptx.addresses import ADDRESSES, GIB
from ..process import Process
from ..process.native.layout import SHARED_ADDRESS, SHARED_SIZE
from .state import Allocation, Arena, CallFailed, CudaStatus, MappedChunk, MemoryKind, ProgramState

GRANULE, ALIGNMENT = 2**21, 512
RESERVE = 2**28  # Of a device's free memory, for the threads of paused kernels.
_DEVICE_START, _DEVICE_END = ADDRESSES.state, ADDRESSES.end
_VARIABLES = _DEVICE_END - 32 * GIB
_ARENA_OF = {"device": "device", "variables": "variables", "pinned": "host", "managed": "host"}

Holes = list[tuple[int, int]]


def new_arenas() -> dict[str, Arena]:
    """Variables have their own, since their addresses are compiled into kernels."""
    return {
        "device": Arena([(_DEVICE_START, _VARIABLES)]),
        "variables": Arena([(_VARIABLES, _DEVICE_END)]),
        "host": Arena([(SHARED_ADDRESS, SHARED_ADDRESS + SHARED_SIZE)]),
    }


def is_ours(address: int) -> bool:
    """Whether it is one that an allocation could have."""
    return _DEVICE_START <= address < _DEVICE_END or 0 <= address - SHARED_ADDRESS < SHARED_SIZE


def rounded(size: int, unit: int = ALIGNMENT) -> int:
    return size + -size % unit


def _take(holes: Holes, size: int) -> int:
    """From the first that is large enough, or else 0."""
    for index, (start, end) in enumerate(holes):
        if end - start >= size:
            holes[index : index + 1] = [(start + size, end)] if start + size < end else []
            return start
    return 0


def _give(holes: Holes, start: int, end: int) -> None:
    index = bisect_left(holes, (start, end))
    if index < len(holes) and holes[index][0] == end:
        end = holes.pop(index)[1]
    if index and holes[index - 1][1] == start:
        index -= 1
        start = holes.pop(index)[0]
    holes.insert(index, (start, end))


class ProgramMemory:
    """`make_room` is to give back what the server itself can spare of a device's memory."""

    def __init__(
        self,
        state: ProgramState,
        process: Process,
        machines: Sequence[ProgramMachine],
        make_room: Callable[[], None],
    ) -> None:
        self._arenas, self._allocations = state.arenas, state.allocations
        self._shared, self._machines, self._make_room = process.shared, machines, make_room
        self._process, self._starts = process, sorted(self._allocations)
        self._backed: dict[int, MappedChunk] = {}
        self._is_live = True

    def open(self) -> None:
        """After a restore. What lies on a device is then zeros."""
        for arena in self._arenas.values():
            for start, chunk in arena.chunks.items():
                self._back(start, chunk)
        if any(one.kind == "managed" for one in self._allocations.values()):
            self.check_live()

    def close(self) -> None:
        for start in list(self._backed):
            self._release(start)

    def find(self, address: int) -> Allocation | None:
        index = bisect_right(self._starts, address)
        found = self._allocations[self._starts[index - 1]] if index else None
        return found if found and address < found.start + found.size else None

    def has_unreachable(self, pointers: Iterable[int]) -> bool:
        """Whether any leads to memory of the program's that no kernel can reach. It might lead to the server's."""
        for pointer in pointers:
            if _DEVICE_START <= pointer < _DEVICE_END or not pointer:
                continue
            if not self._is_live if is_ours(pointer) else self._process.owns(pointer):
                return True
        return False

    def check_live(self) -> None:
        if not self._is_live:
            raise ResultError(
                "The program uses mapped or managed memory, and this driver cannot give it the same address on the "
                "device as on the host. Use cudaMalloc and cudaMemcpy."
            )

    def allocate(self, size: int, device: int, kind: MemoryKind, flags: int = 0) -> int:
        """It begins as zeros, so that a resume cannot change what a careless program finds there."""
        arena, needed = self._arenas[_ARENA_OF[kind]], rounded(size)
        chunks = reversed(arena.chunks.values()) if needed <= GRANULE // 2 else ()
        found = (_take(one.holes, needed) for one in chunks if one.device == device)
        allocation = Allocation(next(filter(None, found), 0), size, device, kind, flags)
        if allocation.start:
            self.fill(Rectangle(allocation.start, 0, needed), allocation)
        else:
            allocation.start = self._new_chunk(arena, needed, allocation)
        self._allocations[allocation.start] = allocation
        insort(self._starts, allocation.start)
        if kind == "managed":
            self.check_live()
        return allocation.start

    def free(self, address: int) -> None:
        allocation = self._allocations.pop(address)
        del self._starts[bisect_left(self._starts, address)]
        arena, start = self._arenas[_ARENA_OF[allocation.kind]], address - address % GRANULE
        chunk = arena.chunks[start]
        if rounded(allocation.size) <= GRANULE // 2:
            _give(chunk.holes, address, address + rounded(allocation.size))
            # The newest stays, or a loop that allocates and frees would map it each time.
            if chunk.holes != [(start, start + GRANULE)] or start == next(reversed(arena.chunks)):
                return
        self._release(start)
        del arena.chunks[start]
        _give(arena.holes, start, start + chunk.size)
        if allocation.is_on_host:
            self._shared.free(start, chunk.size)

    def fill(self, part: Rectangle, allocation: Allocation) -> None:
        if not allocation.is_on_host:
            self._machines[allocation.device].fill(part)
            return
        for row in range(part.rows):
            offset = part.to + row * part.to_pitch - SHARED_ADDRESS
            self._shared.array[offset : offset + part.width] = part.source

    def spans(self, device: int) -> Iterator[tuple[int, int]]:
        """The address and size of all that is in use on the device. None crosses the end of a chunk."""
        start = end = 0
        for one in map(self._allocations.__getitem__, self._starts):
            if one.device == device and not one.is_on_host:
                if one.start != end or one.start in self._backed:
                    yield from [(start, end - start)] if end else []
                    start = one.start
                end = one.start + rounded(one.size)
        yield from [(start, end - start)] if end else []

    def shared_in_use(self) -> int:
        chunks = self._arenas["host"].chunks
        return max((start + one.size - SHARED_ADDRESS for start, one in chunks.items()), default=0)

    def _new_chunk(self, arena: Arena, needed: int, allocation: Allocation) -> int:
        size, machine = rounded(needed, GRANULE), self._machines[allocation.device]
        if not allocation.is_on_host and size + 2 * RESERVE > machine.memory()[0]:
            self._make_room()
        free = (
            psutil.virtual_memory().available if allocation.is_on_host else machine.memory()[0] - RESERVE // 2
        )
        if size > free or not (start := _take(arena.holes, size)):
            raise CallFailed(CudaStatus.OUT_OF_MEMORY)
        holes = [(start + needed, start + size)] if needed <= GRANULE // 2 else []
        arena.chunks[start] = MappedChunk(size, allocation.device, holes)
        self._back(start, arena.chunks[start])
        return start

    def _back(self, start: int, chunk: MappedChunk) -> None:
        machine = self._machines[chunk.device]
        if start >= SHARED_ADDRESS:
            self._is_live &= machine.pin(start, chunk.size)
        else:
            machine.back(start, chunk.size)
            machine.fill(Rectangle(start, 0, chunk.size))
        self._backed[start] = chunk

    def _release(self, start: int) -> None:
        chunk = self._backed.pop(start)
        if start >= SHARED_ADDRESS:
            self._machines[chunk.device].unpin(start)
        else:
            self._machines[chunk.device].release(start, chunk.size)
