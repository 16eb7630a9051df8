"""Queues short launches that share one deadline. The device skips any whose turn has not come."""

import struct
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ...ptx.rewriter.runtime import CALL, NEXT, REPORT, WORD_BITS, DeviceFailure
from ..backends.machine import Machine
from .loaded import MOST_BLOCKS, ROOM, LoadedKernel, TextRoom
from .text import RawCalls

LONGEST_BUDGET = 2 * 10**9  # The kernel's clock has 32 bits.
_WORD = struct.Struct("<Q").pack


class ShortLaunch(NamedTuple):
    """A short launch, which works on a launch of the user's. The caller numbers those."""

    kernel: LoadedKernel
    arguments: Sequence[bytes]
    number: int
    following: int  # The number of the one that is due when this has ended.
    blocks: int  # The most to take up. A kernel that never pauses runs them all, however long that takes.


class Failed(Exception):
    """The user's launch cannot go on."""

    def __init__(self, number: int, reason: str) -> None:
        super().__init__(number, reason)
        self.number, self.reason = number, reason


class LaunchQueue:
    def __init__(self, machine: Machine, prints: bool, slots: int = 1, room: TextRoom = ROOM) -> None:
        self._machine, self._room, self._due = machine, room, machine.allocate(8)
        size = room.calls * CALL.itemsize + 8 * room.words
        self._buffers = [machine.allocate(size) if prints else 0 for _ in range(slots)]

    def seek(self, number: int) -> None:
        """Make this launch of the user's due. Nothing may be queued."""
        self._machine.write(self._due, _WORD(number))

    def enqueue(self, launches: Sequence[ShortLaunch], slot: int, report: int, budget: int) -> None:
        """`report` is the address of zeros for their `REPORT`, and `budget` is in nanoseconds."""
        machine, last = self._machine, _WORD(0)
        common = [*map(_WORD, (self._due, report, self._buffers[slot], min(budget, LONGEST_BUDGET)))]
        for kernel, arguments, number, following, blocks in launches:
            pausable, control, (at_once, most) = (
                kernel.pausable,
                _WORD(kernel.address),
                machine.allowed(kernel.resident),
            )
            blocks = int(min(blocks, kernel.blocks, most, MOST_BLOCKS))
            first_wave = min(blocks, at_once) if pausable.places else blocks
            self._between(
                kernel, [last, *common, control, _WORD(number), _WORD(following), _WORD(first_wave)]
            )
            shape = (blocks, 1, 1), pausable.layout.block, pausable.dynamic_shared
            machine.launch(kernel.module, pausable.kernel, *shape, [*arguments, last := control])
        self._between(launches[-1].kernel, [last, *common, *[_WORD(0)] * 4])

    def _between(self, kernel: LoadedKernel, arguments: list[bytes]) -> None:
        self._machine.launch(kernel.module, NEXT, (1, 1, 1), (min(256, kernel.resident), 1, 1), 0, arguments)

    def calls(self, slot: int, report: Any) -> RawCalls | None:
        """Those of printf, once the launches have ended."""
        cut = int(report["text_cut"])
        if not (count := 2**64 - 1 - cut if cut else int(report["text_taken"]) >> WORD_BITS):
            return None
        headers = self._machine.read(self._buffers[slot], count * CALL.itemsize).view(CALL)
        size = int(headers["start"][-1]) + int(headers["size"][-1])
        words = self._machine.read(self._buffers[slot] + self._room.calls * CALL.itemsize, 8 * size)
        return RawCalls(headers, words.view(np.uint64))


def report_of(words: NDArray[np.uint64]) -> Any:
    return words[: REPORT.itemsize // 8].view(REPORT)[0]


def check(report: Any, kernel_of: Callable[[int], LoadedKernel]) -> None:
    """Raises if a thread has failed."""
    if not (error := int(report["error"])):
        return
    kernel = kernel_of(number := int(report["error_launch"]))
    pausable = kernel.pausable
    thread = _coordinates(int(report["error_thread"]), pausable.layout.block)
    who = f"thread {thread} of block {_coordinates(int(report['error_block']), kernel.grid)}"
    where = pausable.sites[report["error_site"]] if pausable.sites else None
    reasons = {
        DeviceFailure.FAILED: f"an assertion failed or a trap was met in {who}, at {where}.",
        DeviceFailure.LONG_LINE: f"one printf of {who}, at {where}, is too long for the buffer.",
        DeviceFailure.NO_SLOT: "more blocks paused at once than there is room for.",
        DeviceFailure.MOVED: "its shared or local memory lies elsewhere on this card and driver than where its threads "
        "were saved. Go on with the former, or add --accept-code to begin the step again.",
    }
    raise Failed(number, reasons[DeviceFailure(error)])


def _coordinates(number: int, extents: tuple[int, int, int]) -> object:
    x, y, z = extents
    return number if y == z == 1 else (number % x, number // x % y, number // x // y)
