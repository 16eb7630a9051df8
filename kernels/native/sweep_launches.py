"""The launch loop of a sweep: keeps a device busy with short launches, and undoes those that overflow."""

from collections import deque
from collections.abc import Callable, Iterator

import numpy as np

from ..errors import ItemError
from ..reports import Batch
from . import ledger as word
from .backend import SLOTS, Backend
from .gathering import BUFFER_BYTES, Gathering, timing
from .records import in_order
from .skeleton import Orders

MOST_BUFFER_BYTES = 2**30
NO_QUOTA = 2**62


def next_quota(items: int, emitted: int, capacity: int) -> int:
    """How many items would fill half the buffer, at the last launch's rate."""
    return max(1, min(NO_QUOTA, items * (capacity // 2) // emitted)) if emitted else NO_QUOTA


class SweepLauncher:
    def __init__(self, backend: Backend, buffer_bytes: int = BUFFER_BYTES) -> None:
        self._backend, self._kernel = backend, backend.program.kernel
        self._row_bytes = 8 * (1 + len(self._kernel.columns))
        self._capacity = buffer_bytes // self._row_bytes if self._kernel.columns else 0
        self._quota = NO_QUOTA
        backend.reserve(self._capacity)

    def run(self, work: range, budget: float, enough: Callable[[], bool]) -> Iterator[Batch]:
        """Compute the items at the indices `work`, from the first, until they end or it is `enough`.

        It always gets somewhere. It stops short of an item that raises, or raises `ItemError` if that
        is the first. Launches go on while the caller holds a batch, but only the two that are queued.
        """
        backend, cursor, stop = self._backend, work.start, work.stop
        times = timing(budget, backend.longest_tile)
        free, queued, gathered = deque(range(SLOTS)), deque[int](), Gathering(self._kernel, cursor)
        needed, failure = self._capacity, None

        def refill() -> None:
            if needed > self._capacity and not queued:
                backend.reserve(needed)
                self._capacity = needed
            while (
                free and cursor < stop and needed <= self._capacity and not (cursor > work.start and enough())
            ):
                queued.append(free.popleft())
                backend.enqueue(queued[-1], Orders(stop, self._quota, *times, self._capacity))

        backend.seek(np.array([cursor], np.uint64))
        refill()
        while queued:
            free.append(queued.popleft())
            ledger = backend.wait(free[-1])
            start, end, emitted, raised = ledger[[word.START, word.STOP, word.EMITTED, word.RAISED]].tolist()
            if end > start:
                self._quota = next_quota(end - start, emitted, self._capacity)
            rows = None
            if raised:
                failure = ItemError(2**64 - 1 - raised)
            elif emitted > self._capacity and end - start == 1:
                if emitted * self._row_bytes <= MOST_BUFFER_BYTES:
                    needed = max(needed, emitted)
                else:
                    most = MOST_BUFFER_BYTES // self._row_bytes
                    failure = ItemError(start, f"emits {emitted:,} records, and one item may emit {most:,}")
            elif emitted <= self._capacity and end > start:
                cursor = end
                gathered.ledgers.append(ledger)
                rows = backend.rows(free[-1], emitted) if emitted else None
            stop = min(stop, failure.index) if failure else stop
            refill()
            if rows is not None:
                gathered.records.append(in_order(rows, start, end, self._kernel.columns))
            if not queued or gathered.is_due():
                yield gathered.batch(cursor)
        if failure and cursor == work.start:
            raise failure
