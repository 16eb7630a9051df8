"""The launch loop of a sweep: keeps a device busy with short launches, and undoes those that fail or overflow."""

import threading
from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass, field, replace

import numpy as np
from numpy.typing import NDArray

from ...errors import ItemError, WorkloadError, users_traceback
from ...launching.backends.base import Backend
from ...launching.base import Enough, Launcher, Snapshot, Source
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
    # Launches whose additions to the maps must be subtracted.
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
        self._cut_job: _JobProgress | None = None  # One that was cut within a launch.
        self._goes_on = False
        backend.reserve(self._capacity)

    def run(
        self, work: range, budget: float, enough: Enough, lanes: range, seconds: float
    ) -> Iterator[Batch]:
        """Compute the items at the indices `work`, from the first, until they end, one is a hit, or it is `enough`.

        It always gets somewhere. It stops short of an item that raises, or raises `ItemError` if that
        is the first. Launches go on while the caller holds a batch, but only the two that are queued.
        """
        backend, free, queued = self._backend, deque(range(self._backend.slots)), deque[int]()
        self._job = job = (self._goes_on and self._cut_job) or _JobProgress(work.start, work.stop)
        self._cut_job, self._goes_on = None, False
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
            if self._collector.is_due():
                yield self._collector.batch(job.cursor)
        if job.failure and job.cursor == work.start:
            raise job.failure
        if job.undone:
            yield from self._subtract_undone(job)
        yield replace(self._collector.batch(job.cursor), is_hit=job.cursor - 1 == job.hit)

    def last_batch(self) -> Batch:
        self._cut_job = replace(self._job, failure=None)  # A later job meets that item again.
        return self._collector.batch(self._job.cursor)

    def go_on(self, launch: LaunchArgs) -> None:
        self._capacity = self._needed = launch.capacity
        self._goes_on = True

    def snapshot(self) -> Snapshot:
        if not (job := self._cut_job):
            return {}
        undone = np.array([(one.start, one.stop) for one in job.undone], np.int64)
        return {"job": np.array([job.cursor, job.stop, -1 if job.hit is None else job.hit]), "undone": undone}

    def restore(self, snapshot: Snapshot) -> None:
        self._cut_job = None
        if "job" in snapshot:
            cursor, stop, hit = snapshot["job"].tolist()
            undone = [range(*one) for one in snapshot["undone"].tolist()]
            self._cut_job = _JobProgress(cursor, stop, None if hit < 0 else hit, undone=undone)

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
            index = 2**64 - 1 - raised
            job.end_before(ItemError(index, self._kernel.failed_check(results, index)))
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
            job.undone += [range(start, end)] if self._kernel.maps else []
        return NO_ROWS

    def _subtract_undone(self, job: _JobProgress) -> Iterator[Batch]:
        """Undone launches have added to the maps too. Computing them once more, onto the negated maps, cancels that."""
        job.stop = job.cursor  # If it is cut from here on, only this is left.
        self._negate_maps()
        try:
            while job.undone:
                work = job.undone[0]
                self._seek(work.start)
                self._enqueue(0, work.stop, NO_QUOTA)
                rest = range(int(self._backend.wait(0)[word.STOP]), work.stop)
                job.undone[:1] = [rest] if rest else []
                if self._collector.is_due():  # To show that it is not hung.
                    yield self._collector.batch(job.cursor)
        finally:
            self._negate_maps()

    def _negate_maps(self) -> None:
        self._backend.memory.read(0, cells := np.empty(self._kernel.memory_bytes, np.uint8))
        self._backend.memory.write(0, (-cells.view(np.int64)).view(np.uint8))
