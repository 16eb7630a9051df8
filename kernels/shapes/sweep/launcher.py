"""The launch loop of a sweep: keeps a device busy with short launches, and undoes those that are spoilt."""

from collections import deque
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace

import numpy as np
from numpy.typing import NDArray

from ...backends.base import SLOTS, Backend
from ...batch import Batch
from ...device import result_buffer as word
from ...device.records import in_order
from ...device.wrapper import Orders
from ...errors import ItemError
from ...launching.collector import BUFFER_BYTES, NO_ROWS, Gathering, timing

MOST_BUFFER_BYTES = 2**30
NO_QUOTA = 2**62
FIRST_CANDIDATES = 2**15  # Until a top list has a bar, every item is handed in.


def next_quota(items: int, emitted: int, capacity: int) -> int:
    """How many items would fill half the buffer, at the last launch's rate."""
    return max(1, min(NO_QUOTA, items * (capacity // 2) // emitted)) if emitted else NO_QUOTA


@dataclass
class _Course:
    """How far one job has come, and how far it may go."""

    cursor: int
    stop: int
    hit: int | None = None  # The lowest item that is known to call `finish`.
    failure: ItemError | None = None
    spoilt: list[range] = field(default_factory=list)

    def end_after(self, hit: int) -> None:
        if hit < self.stop:
            self.hit, self.failure, self.stop = hit, None, hit + 1

    def end_before(self, failure: ItemError) -> None:
        if failure.index < self.stop:
            self.hit, self.failure, self.stop = None, failure, failure.index


class SweepLauncher:
    def __init__(self, backend: Backend, buffer_bytes: int = BUFFER_BYTES) -> None:
        self._backend, self._kernel = backend, backend.program.kernel
        self._row_bytes = 8 * self._kernel.row_words
        self._capacity = self._needed = buffer_bytes // self._row_bytes if self._row_bytes else 0
        self._quota = NO_QUOTA
        backend.reserve(self._capacity)

    def run(self, work: range, budget: float, enough: Callable[[], bool], *_: object) -> Iterator[Batch]:
        """Compute the items at the indices `work`, from the first, until they end, one is a hit, or it is `enough`.

        It always gets somewhere. It stops short of an item that raises, or raises `ItemError` if that
        is the first. Launches go on while the caller holds a batch, but only the two that are queued.
        """
        backend, course = self._backend, _Course(work.start, work.stop)
        free, queued = deque(range(SLOTS)), deque[int]()
        self._times, self._gathered = timing(budget), Gathering(backend, work.start)
        if self._gathered.has_top_lists:
            self._quota = min(self._quota, FIRST_CANDIDATES)

        def refill() -> None:
            if self._needed > self._capacity and not queued:
                backend.reserve(self._needed)
                self._capacity = self._needed
            while free and course.cursor < course.stop and self._needed <= self._capacity:
                if course.cursor > work.start and enough():
                    return
                queued.append(free.popleft())
                self._enqueue(queued[-1], course.stop, self._quota)

        self._seek(work.start)
        refill()
        while queued:
            free.append(queued.popleft())
            start, rows = course.cursor, self._take(free[-1], course)
            refill()
            if len(rows):
                self._gathered.records.append(in_order(rows, start, course.cursor, self._kernel.columns))
            if not queued or self._gathered.is_due():
                yield replace(self._gathered.batch(course.cursor), is_hit=course.cursor - 1 == course.hit)
        if course.failure and course.cursor == work.start:
            raise course.failure
        if course.spoilt and self._kernel.maps:
            yield from self._take_back(course)

    def _seek(self, index: int) -> None:
        self._backend.seek(np.array([index], np.uint64))

    def _enqueue(self, slot: int, stop: int, quota: int) -> None:
        self._gathered.enqueue(slot, Orders(stop, quota, *self._times, self._capacity))

    def _take(self, slot: int, course: _Course) -> NDArray[np.uint64]:
        """Wait for a launch, and count it unless it is spoilt. Returns its records."""
        ledger = self._gathered.wait(slot)
        start, end, emitted, raised, hit = ledger[
            [word.START, word.STOP, word.EMITTED, word.RAISED, word.HIT]
        ].tolist()
        if hit:
            course.end_after(2**64 - 1 - hit)
        if raised:
            course.end_before(ItemError(2**64 - 1 - raised))
        elif emitted > self._capacity and end - start == 1:
            most = MOST_BUFFER_BYTES // self._row_bytes
            if emitted <= most:
                self._needed = max(self._needed, emitted)
            else:
                course.end_before(
                    ItemError(start, f"emits {emitted:,} records, and one item may emit {most:,}")
                )
        if end > start:
            self._quota = next_quota(end - start, emitted, self._capacity)
            if emitted <= self._capacity and end <= course.stop:
                course.cursor = end
                return self._gathered.keep(slot, ledger)
            course.spoilt.append(range(start, end))
        return NO_ROWS

    def _take_back(self, course: _Course) -> Iterator[Batch]:
        """Spoilt launches have added to the maps too. Computing them once more, alone, tells what to subtract."""
        memory, size = self._backend.memory, self._kernel.memory_bytes
        both, spoilt = np.empty(size, np.uint8), np.empty(size, np.uint8)
        memory.read(0, both)
        memory.clear()
        for work in course.spoilt:
            while work:
                self._seek(work.start)
                self._enqueue(0, work.stop, NO_QUOTA)
                work = range(int(self._backend.wait(0)[word.STOP]), work.stop)
                if self._gathered.is_due():  # To show that it is not hung.
                    yield self._gathered.batch(course.cursor)
        memory.read(0, spoilt)
        memory.write(0, (both.view(np.int64) - spoilt.view(np.int64)).view(np.uint8))
