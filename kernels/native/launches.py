"""The launch loop: keeps a device busy with short launches, and gathers what they produce."""

import time
from collections import deque
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

from ..errors import ItemError
from ..reports import Batch, SlowTile
from ..totals import empty_parts
from . import ledger as word
from .backend import SLOTS, Backend
from .records import in_order
from .sweep_kernel import Orders

BUFFER_BYTES = 32 * 2**20
MOST_BUFFER_BYTES = 2**30
NO_QUOTA = 2**62

# If the cost of an item jumps a hundredfold, the tiles under way still end within one more budget.
TILES_PER_LAUNCH = 128

BATCH_SECONDS = 0.2
BATCH_LAUNCHES = 64


def next_quota(items: int, emitted: int, capacity: int) -> int:
    """How many items would fill half the buffer, at the last launch's rate."""
    return max(1, min(NO_QUOTA, items * (capacity // 2) // emitted)) if emitted else NO_QUOTA


class Launcher:
    def __init__(self, backend: Backend, buffer_bytes: int = BUFFER_BYTES) -> None:
        self._backend, self._program = backend, backend.program
        self._row_bytes = 8 * (1 + len(self._program.columns))
        self._capacity = buffer_bytes // self._row_bytes if self._program.columns else 0
        self._quota = NO_QUOTA
        backend.reserve(self._capacity)

    def run(self, work: range, budget: float, enough: Callable[[], bool]) -> Iterator[Batch]:
        """Compute the items at the indices `work`, from the first, until they end or it is `enough`.

        It always gets somewhere. It stops short of an item that raises, or raises `ItemError` if that
        is the first. Launches go on while the caller holds a batch, but only the two that are queued.
        """
        backend, cursor, stop = self._backend, work.start, work.stop
        timing = round(budget * 1e9), round(min(budget / TILES_PER_LAUNCH, backend.longest_tile) * 1e9)
        free, queued, gathered = deque(range(SLOTS)), deque[int](), _Gathered(cursor)
        needed, failure = self._capacity, None

        def refill() -> None:
            if needed > self._capacity and not queued:
                backend.reserve(needed)
                self._capacity = needed
            while (
                free and cursor < stop and needed <= self._capacity and not (cursor > work.start and enough())
            ):
                queued.append(free.popleft())
                backend.enqueue(queued[-1], Orders(stop, self._quota, *timing, self._capacity))

        backend.seek(cursor)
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
                gathered.records.append(in_order(rows, start, end, self._program.columns))
                gathered.rows += emitted
            if not queued or gathered.is_due(self._capacity):
                yield self._batch(gathered, cursor)
                gathered = _Gathered(cursor)
        if failure and cursor == work.start:
            raise failure

    def _batch(self, gathered: "_Gathered", cursor: int) -> Batch:
        totals, ledgers = self._program.totals, gathered.ledgers
        slowest = max(ledgers, key=lambda ledger: ledger[word.SLOW_TIME], default=None)
        slow = None
        if slowest is not None and slowest[word.SLOW_TIME]:
            took, first, count = slowest[word.SLOW_TIME : word.SLOW_COUNT + 1].tolist()
            slow = SlowTile(range(first, first + count), took / 1e9)
        return Batch(
            done=range(gathered.start, cursor),
            totals=self._program.layout.read(ledgers) if ledgers else empty_parts(totals),
            records=gathered.records,
            launches=[(int(ledger[word.BEGAN]), int(ledger[word.ENDED])) for ledger in ledgers],
            slow=slow,
        )


@dataclass
class _Gathered:
    start: int
    since: float = field(default_factory=time.monotonic)
    ledgers: list[NDArray[np.uint64]] = field(default_factory=list)
    records: list[dict[str, NDArray[np.generic]]] = field(default_factory=list)
    rows: int = 0

    def is_due(self, capacity: int) -> bool:
        waited = time.monotonic() - self.since
        return waited >= BATCH_SECONDS or len(self.ledgers) >= BATCH_LAUNCHES or self.rows > capacity // 8
