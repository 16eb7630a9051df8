"""A pausable kernel on a device. Between two short launches, all that is left of a launch is in its memory."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ...declaration.workload import packed
from ...errors import WorkloadError
from ...ptx.addresses import Dimensions
from ...ptx.rewriter.rewrite import Pausable, largest
from ...ptx.rewriter.runtime import BLOCK_BYTES, CALL, CONTROL, CONTROL_BYTES, SLOT
from ..backends.machine import Machine

MOST_BLOCKS = 2**20  # In one short launch.


class TextRoom(NamedTuple):
    """For the calls of printf before one deadline."""

    calls: int
    words: int

    @property
    def size(self) -> int:
        return self.calls * CALL.itemsize + 8 * self.words


ROOM = TextRoom(2**18, 2**21)


class PausedBlocks(NamedTuple):
    """A launch that is under way. It does not depend on how many blocks a device holds."""

    started: int
    numbers: NDArray[np.uint64]  # Of the blocks that are paused, in the order of their turns.
    addresses: NDArray[np.uint64]  # For each, a digest of where its shared and local variables lay.
    contents: NDArray[np.uint8]  # A row for each, as its `SlotLayout` says.


class LoadedKernel:
    """It has room for one launch at a time. Messages call it by its `name`."""

    def __init__(
        self, machine: Machine, pausable: Pausable, cubin: bytes = b"", name: str = "", room: TextRoom = ROOM
    ) -> None:
        self._machine, self._room = machine, room
        self.pausable, self.cubin, self.name = pausable, cubin, name
        self.share: float | None = 0  # Done of its launch, as last saved. None if that was not known.
        self.module = machine.load(pausable.ptx, cubin)
        self.shape = pausable.layout.block, pausable.dynamic_shared
        self._most_blocks = math.prod(largest(pausable.grid))
        threads, shared = math.prod(pausable.layout.block), pausable.dynamic_shared
        self.resident = min(
            self._most_blocks, machine.resident(self.module, pausable.kernel, threads, shared)
        )
        if not self.resident:
            raise WorkloadError(
                f"A block of {pausable.kernel}, with {threads} threads and {shared:,} bytes of dynamic shared memory, "
                "does not fit on this GPU."
            )
        names = filter(None, (pausable.direct.boxed, pausable.direct.untouched) if pausable.direct else ())
        self._direct_resident = min(
            (machine.resident(self.module, one, threads, shared) for one in names), default=0
        )
        self.address = 0  # That of its `Control`.
        self.restore(None)

    @property
    def at_once(self) -> int:
        """How many blocks of its direct form run at once now, or 0 if it cannot be used."""
        at_once, most = self._machine.allowed(self._direct_resident or 1)
        return at_once if self._direct_resident and most == math.inf else 0

    def restore(self, paused: PausedBlocks | None, blocks: int = 0) -> None:
        """Take up a launch of so many blocks. With None, it is ready for a new one."""
        pausable, count = self.pausable, len(paused.numbers) if paused else 0
        self.is_paused = paused is not None
        # The block with which its launch goes on, unless some are paused.
        self.next_block = None if count else paused.started if paused else 0
        # New blocks begin only once all that wait have had their turn.
        needed = max(count, self.resident) + self.resident
        most = min(self._most_blocks, needed + needed // 4)  # Some stay free, so that one is soon found.
        if pausable.syncs_grid:  # CUDA takes no such grid unless the native kernel's blocks all fit.
            most = self._most_blocks if all(pausable.grid) else max(blocks, 4 * self.resident)
        slots = 2 ** (most - 1).bit_length() if pausable.places else 0
        sizes = {"slots": slots * SLOT.itemsize, "queue": slots * 8, "saved": slots * pausable.layout.size}
        sizes["seats"] = self.resident * 8
        sizes["scratch"] = min(self._most_blocks, MOST_BLOCKS) * BLOCK_BYTES if pausable.needs_scratch else 0
        self.close()
        offsets, self.size = packed({"control": CONTROL_BYTES} | sizes)
        self.address, control = self._machine.allocate(self.size), np.zeros((), CONTROL)
        for name in sizes:
            control[name] = self.address + offsets[name]
        control["blocks"] = control["first_block"] = blocks or self._most_blocks
        control["slot_count"], control["most_calls"], control["most_words"] = slots, *self._room
        control["syncs_grid"] = pausable.syncs_grid
        if paused:
            control["started"], control["waiting"], control["tail"] = paused.started, count, count
            headers = np.zeros(count, SLOT)
            headers["is_queued"] = 1
            headers["owner"], headers["addresses"] = paused.numbers + 1, paused.addresses
            for name, data in (
                ("slots", headers),
                ("queue", np.arange(count, dtype="<u4")),
                ("saved", paused.contents),
            ):
                self._machine.write(int(control[name]), data.reshape(-1).view(np.uint8))
        self._machine.write(self.address, control.tobytes())

    def paused_blocks(self) -> PausedBlocks:
        """Nothing may be queued."""
        control, size = self._read(self.address, 1, CONTROL)[0], self.pausable.layout.size
        slots, turns = int(control["slot_count"]), np.arange(int(control["head"]), int(control["tail"]))
        queued = self._read(control["queue"], 2 * slots, np.dtype("<u4"))[turns % max(1, 2 * slots)]
        headers = self._read(control["slots"], slots, SLOT)[queued]
        contents = np.empty((len(queued), size), np.uint8)
        # Mostly the slots lie together, and one copy for each would be slow.
        order = np.argsort(queued)
        for rows in np.split(order, np.flatnonzero(np.diff(queued[order]) > 1) + 1) if len(order) else ():
            first = int(control["saved"]) + int(queued[rows[0]]) * size
            contents[rows] = self._machine.read(first, len(rows) * size).reshape(-1, size)
        return PausedBlocks(
            int(control["started"]), headers["owner"] - 1, headers["addresses"].copy(), contents
        )

    def close(self) -> None:
        if self.address:
            self._machine.free(self.address)
        self.address = 0

    def _read(self, address: Any, count: int, dtype: np.dtype[Any]) -> NDArray[Any]:
        return self._machine.read(int(address), count * dtype.itemsize).view(dtype)


class Launch(NamedTuple):
    kernel: LoadedKernel
    grid: Dimensions
    arguments: Sequence[bytes]
    number: int = 0
    following: int = 1  # The number of the launch that is due when this one has ended.
    origin: tuple[int, int] = (0, 0)  # The step and the pass to which its text belongs.

    @property
    def blocks(self) -> int:
        return math.prod(self.grid)
