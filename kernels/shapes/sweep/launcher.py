"""The launch loop of a sweep: keeps a device busy with short launches, and undoes those that fail or overflow."""

import threading
from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass, field, replace

import numpy as np
from numpy.typing import NDArray

from ...errors import ItemError, WorkloadError, users_traceback
from ...launching.backends.base import Backend
from ...launching.base import Enough, Launcher, Source
from ...launching.batch import Batch
from ...launching.collector import BUFFER_BYTES, NO_ROWS, Collector, timing
from ...launching.ordering import in_order
from ...python.device import result_buffer as word
from ...python.device.spec import LaunchArgs

MOST_BUFFER_BYTES = 2**30
NO_QUOTA = 2**62
EXPLAINING_SECONDS = 0.9
FIRST_CANDIDATES = 2**15  # Until a top list has a threshold, every item is reported.


def next_quota(items: int, emitted: int, capacity: int) -> int:
    """How many items would fill half the buffer, at the last launch's rate."""
    return max(1, min(NO_QUOTA, items * (capacity // 2) // emitted)) if emitted else NO_QUOTA


@dataclass
class _JobProgress:
    """How far one job has come, and how far it may go."""

    cursor: int
    stop: int
    hit: int | None = None  # The lowest item that is known to call `finish`.
    failure: ItemError | None = None
    undone: list[range] = field(default_factory=list)

    def end_after(self, hit: int) -> None:
        if hit < self.stop:
            self.hit, self.failure, self.stop = hit, None, hit + 1

    def end_before(self, failure: ItemError) -> None:
        if failure.index < self.stop:
            self.hit, self.failure, self.stop = None, failure, failure.index


class SweepLauncher(Launcher):
    def __init__(self, backend: Backend, source: Source, buffer_bytes: int = BUFFER_BYTES) -> None:
        super().__init__(backend, source)
        self._row_bytes = 8 * self._kernel.row_words
        self._capacity = self._needed = buffer_bytes // self._row_bytes if self._row_bytes else 0
        self._quota = NO_QUOTA
        backend.reserve(self._capacity)

    def run(
        self, work: range, budget: float, enough: Enough, lanes: range, seconds: float
    ) -> Iterator[Batch]:
        """Compute the items at the indices `work`, from the first, until they end, one is a hit, or it is `enough`.

        It always gets somewhere. It stops short of an item that raises, or raises `ItemError` if that
        is the first. Launches go on while the caller holds a batch, but only the two that are queued.
        """
        backend, job = self._backend, _JobProgress(work.start, work.stop)
        self._job, free, queued = job, deque(range(backend.slots)), deque[int]()
        self._times, self._collector = timing(budget), Collector(backend, work.start)
        if self._collector.has_top_lists:
            self._quota = min(self._quota, FIRST_CANDIDATES)

        def refill() -> None:
            if self._needed > self._capacity and not queued:
                backend.reserve(self._needed)
                self._capacity = self._needed
            while free and job.cursor < job.stop and self._needed <= self._capacity:
                if job.cursor > work.start and enough():
                    return
                queued.append(free.popleft())
                self._enqueue(queued[-1], job.stop, self._quota)

        self._seek(work.start)
        refill()
        while queued:
            free.append(queued.popleft())
            start, rows = job.cursor, self._take(free[-1], job)
            refill()
            if len(rows):
                self._collector.records.append(in_order(rows, start, job.cursor, self._kernel.columns))
            if not queued or self._collector.is_due():
                yield replace(self._collector.batch(job.cursor), is_hit=job.cursor - 1 == job.hit)
        if job.failure and job.cursor == work.start:
            raise job.failure
        if job.undone and self._kernel.maps:
            yield from self._subtract_undone(job)

    @property
    def can_be_cut(self) -> bool:
        return not (self._job.undone and self._kernel.maps)

    def last_batch(self) -> Batch:
        return self._collector.batch(self._job.cursor)

    def go_on(self, launch: LaunchArgs) -> None:
        self._capacity = self._needed = launch.capacity

    def explain(self, index: int) -> str:
        """Plain Python tells what was raised and where, if it is quick enough."""
        found = ["raised an exception"]

        def interpret() -> None:
            try:
                bound = self._source()
                list(bound.shape.interpret(bound, range(index, index + 1), range(1), {}))
                found[0] += ", though not in plain Python, so look for an integer that wraps"
            except WorkloadError:
                pass  # The source has changed since it was compiled.
            except Exception as error:
                found[0] += f":\n{users_traceback(error)}"

        thread = threading.Thread(target=interpret, daemon=True)
        thread.start()
        thread.join(EXPLAINING_SECONDS)
        return found[0]

    def _seek(self, index: int) -> None:
        self._backend.seek(np.array([index], np.uint64))

    def _enqueue(self, slot: int, stop: int, quota: int) -> None:
        self._collector.enqueue(slot, LaunchArgs(stop, quota, *self._times, self._capacity))

    def _take(self, slot: int, job: _JobProgress) -> NDArray[np.uint64]:
        """Wait for a launch, and count it unless it must be undone. Returns its records."""
        results = self._collector.wait(slot)
        start, end, emitted, raised, hit = results[
            [word.START, word.STOP, word.EMITTED, word.RAISED, word.HIT]
        ].tolist()
        if hit:
            job.end_after(2**64 - 1 - hit)
        if raised:
            job.end_before(ItemError(2**64 - 1 - raised))
        elif emitted > self._capacity and end - start == 1:
            most = MOST_BUFFER_BYTES // self._row_bytes
            if emitted <= most:
                self._needed = max(self._needed, emitted)
            else:
                job.end_before(ItemError(start, f"emits {emitted:,} records, and one item may emit {most:,}"))
        if end > start:
            self._quota = next_quota(end - start, emitted, self._capacity)
            if emitted <= self._capacity and end <= job.stop:
                job.cursor = end
                return self._collector.keep(slot, results)
            job.undone.append(range(start, end))
        return NO_ROWS

    def _subtract_undone(self, job: _JobProgress) -> Iterator[Batch]:
        """Undone launches have added to the maps too. Computing them once more, alone, tells what to subtract."""
        memory, size = self._backend.memory, self._kernel.memory_bytes
        both, undone = np.empty(size, np.uint8), np.empty(size, np.uint8)
        memory.read(0, both)
        memory.clear()
        for work in job.undone:
            while work:
                self._seek(work.start)
                self._enqueue(0, work.stop, NO_QUOTA)
                work = range(int(self._backend.wait(0)[word.STOP]), work.stop)
                if self._collector.is_due():  # To show that it is not hung.
                    yield self._collector.batch(job.cursor)
        memory.read(0, undone)
        memory.write(0, (both.view(np.int64) - undone.view(np.int64)).view(np.uint8))
