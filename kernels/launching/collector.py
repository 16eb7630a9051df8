"""What one job's launches have produced, on its way to becoming batches."""

import time
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..errors import Note
from ..language.totals import empty_parts
from ..python.device import result_buffer as word
from ..python.device.spec import LaunchArgs
from ..python.device.top_lists import TopLists
from .backends.base import Backend
from .batch import BATCH_BYTES, BATCH_SECONDS, Batch, SlowTile

BUFFER_BYTES = 32 * 2**20
NO_ROWS = np.empty((0, 0), np.uint64)

BATCH_LAUNCHES = 64

# If the cost of an item jumps a hundredfold, the tiles under way still end within one more budget.
TILES_PER_LAUNCH = 128
LONGEST_TILE = 200e-6  # Seconds. Longer tiles would gain nothing.


def timing(budget: float) -> tuple[int, int]:
    """The nanoseconds of a launch, and of a tile."""
    return round(budget * 1e9), round(min(budget / TILES_PER_LAUNCH, LONGEST_TILE) * 1e9)


class Collector:
    def __init__(self, backend: Backend, start: int) -> None:
        self._backend, self._kernel = backend, backend.compiled.kernel
        self._lists = TopLists(self._kernel.totals)
        self.has_top_lists = bool(self._lists.thresholds.size)
        if self._kernel.maps:
            backend.memory.clear(self._kernel.state_bytes)
        self._begin(start)

    def enqueue(self, slot: int, args: LaunchArgs) -> None:
        if self.has_top_lists:
            self._backend.set_thresholds(slot, self._lists.thresholds.reshape(-1))
        self._backend.enqueue(slot, args)

    def wait(self, slot: int) -> NDArray[np.uint64]:
        results = self._backend.wait(slot)
        self._kernel.check_maps(results)
        return results

    def keep(self, slot: int, results: NDArray[np.uint64]) -> NDArray[np.uint64]:
        """Count the slot's last launch. Returns its records, for the caller to put in order."""
        self._buffers.append(results)
        self.launches.append((int(results[word.BEGAN]), int(results[word.ENDED])))
        emitted = int(results[word.EMITTED])
        return self._lists.sift(self._backend.rows(slot, emitted)) if emitted else NO_ROWS

    def _begin(self, start: int) -> None:
        self._start, self._since = start, time.monotonic()
        self._buffers: list[NDArray[np.uint64]] = []
        self.launches: list[tuple[int, int]] = []
        self.records: list[dict[str, NDArray[Any]]] = []
        self.frames: list[dict[str, NDArray[Any]]] = []
        self.text: list[dict[str, NDArray[Any]]] = []
        self.notes: list[Note] = []
        self.slow: SlowTile | None = None

    def is_due(self) -> bool:
        size = sum(
            array.nbytes for block in (*self.records, *self.frames, *self.text) for array in block.values()
        )
        waited = time.monotonic() - self._since
        return waited >= BATCH_SECONDS or len(self.launches) >= BATCH_LAUNCHES or size > BATCH_BYTES

    def batch(self, reached: int) -> Batch:
        """Take out all that is here."""
        buffers, slow = self._buffers, self.slow
        slowest = max(buffers, key=lambda results: results[word.SLOW_TIME], default=None)
        if slowest is not None and slowest[word.SLOW_TIME]:
            took, first, count = slowest[word.SLOW_TIME : word.SLOW_COUNT + 1].tolist()
            slow = SlowTile(range(first, first + count), took / 1e9)
        cycles, nanoseconds = (
            sum(int(results[last]) - int(results[first]) for results in buffers)
            for first, last in ((word.FIRST_CYCLE, word.LAST_CYCLE), (word.FIRST_TIME, word.LAST_TIME))
        )
        totals = self._kernel.layout.read(buffers) if buffers else empty_parts(self._kernel.totals)
        batch = Batch(
            done=range(self._start, reached),
            totals=totals | self._lists.changes(),
            records=self.records,
            launches=self.launches,
            slow=slow,
            frames=self.frames,
            text=self.text,
            notes=tuple(self.notes),
            finished_lanes=sum(int(results[word.FINISHED_LANES]) for results in buffers),
            hertz=1e9 * cycles / max(1, nanoseconds),
        )
        self._begin(reached)
        return batch
