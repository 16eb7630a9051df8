"""The launch loop that chains and simulations share.

Their launches change the state, so none can be undone. They pause before the buffer for records is full, and
an exception loses the slice.
"""

from abc import abstractmethod
from collections import deque
from collections.abc import Callable, Iterator

from ..errors import ItemError
from ..python.device import result_buffer as word
from ..python.device.spec import LaunchArgs
from .backends.base import Backend
from .base import Launcher, Source
from .batch import Batch
from .collector import BUFFER_BYTES, Collector, timing
from .ordering import in_order


class SteppedLauncher(Launcher):
    keyed: bool  # Whether records keep their keys, to be ordered among those of other launches.

    def __init__(self, backend: Backend, source: Source, buffer_bytes: int = BUFFER_BYTES) -> None:
        super().__init__(backend, source)
        kernel = self._kernel
        # Once the buffer is half full, each thread may still make one more call.
        least = 2 * kernel.rows_per_call * min(backend.threads, kernel.width + 512)
        self._capacity = max(least, buffer_bytes // (8 * kernel.row_words)) if kernel.row_words else 0
        backend.reserve(self._capacity)
        self._collector = Collector(backend, 0)
        self._at = self._midway = 0  # What the last launch left in its result buffer's STOP and START.
        self._end = 0  # And in its HIT: where the cursor will stop because of `finish`, if anywhere.

    def last_batch(self) -> Batch:
        return self._collector.batch(self._step())

    def explain(self, index: int) -> str:
        if not self._kernel.columns:
            return "raised an exception."
        return (
            "raised an exception, or emitted more records in one call than the workload's `emits=` allows, "
            "which is one by default."
        )

    @abstractmethod
    def _step(self) -> int:
        """The step that all the state has reached."""

    @abstractmethod
    def _failure(self, raised: int, at: int | None, reason: str) -> ItemError: ...

    def _drive(
        self, stop: int, shape_argument: int, budget: float, pause: Callable[[], bool]
    ) -> Iterator[Batch]:
        """Launch at least once, and on until the cursor is at `stop`, or it is time to `pause`."""
        collector, free, queued = self._collector, deque(range(self._backend.slots)), deque[int]()
        args = LaunchArgs(stop, shape_argument, *timing(budget), self._capacity)
        failure = None

        def enqueue() -> None:
            queued.append(free.popleft())
            collector.enqueue(queued[-1], args)

        enqueue()
        while queued:
            free.append(queued.popleft())
            results = collector.wait(free[-1])
            raised, at = results[[word.RAISED, word.RAISED_AT]].tolist()
            if raised and not failure:
                reason = self._kernel.failed_check(results, 2**64 - 1 - at)
                failure = self._failure(2**64 - 1 - raised, 2**64 - 1 - at if at else None, reason)
            if failure:
                continue
            rows = collector.keep(free[-1], results)
            self._midway, self._at, self._end = results[[word.START, word.STOP, word.HIT]].tolist()
            while free and self._at < min(stop, self._end or stop) and not pause():
                enqueue()
            if len(rows):
                keys = int(rows[:, 0].min()), int(rows[:, 0].max()) + 1
                collector.records.append(in_order(rows, *keys, self._kernel.columns, self.keyed))
            if collector.is_due():
                yield collector.batch(self._step())
        if failure:
            raise failure
