"""The launch loop that chains and simulations share.

Their launches change the state, so none can be undone. They pause before the buffer for records is full, and
an exception loses the slice.
"""

from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Callable, Iterator

from ..backends.base import SLOTS, Backend
from ..batch import Batch
from ..device import result_buffer as word
from ..device.records import in_order
from ..device.wrapper import Orders
from ..errors import ItemError
from .collector import BUFFER_BYTES, Gathering, timing


class SteppedLauncher(ABC):
    keyed: bool  # Whether records keep their keys, to be ordered among those of other launches.

    def __init__(self, backend: Backend, buffer_bytes: int = BUFFER_BYTES) -> None:
        kernel = backend.program.kernel
        assert kernel.stepping
        self._backend, self._kernel, self._stepping = backend, kernel, kernel.stepping
        # Once the buffer is half full, each thread may still make one more call.
        least = 2 * self._stepping.emits * min(backend.threads, self._stepping.width + 512)
        self._capacity = max(least, buffer_bytes // (8 * kernel.row_words)) if kernel.row_words else 0
        backend.reserve(self._capacity)
        self._gathered = Gathering(backend, 0)
        self._at = self._midway = 0  # What the last launch left in its ledger's STOP and START.

    @abstractmethod
    def _step(self) -> int:
        """The step that all the state has reached."""

    @abstractmethod
    def _failure(self, raised: int, at: int | None) -> ItemError: ...

    def _drive(self, stop: int, guide: int, budget: float, pause: Callable[[], bool]) -> Iterator[Batch]:
        """Launch at least once, and on until the cursor is at `stop`, or it is time to `pause`."""
        gathered, free, queued = self._gathered, deque(range(SLOTS)), deque[int]()
        orders = Orders(stop, guide, *timing(budget), self._capacity)
        failure = None

        def enqueue() -> None:
            queued.append(free.popleft())
            gathered.enqueue(queued[-1], orders)

        enqueue()
        while queued:
            free.append(queued.popleft())
            ledger = gathered.wait(free[-1])
            raised, at = ledger[[word.RAISED, word.RAISED_AT]].tolist()
            if raised and not failure:
                failure = self._failure(2**64 - 1 - raised, 2**64 - 1 - at if at else None)
            if failure:
                continue
            rows = gathered.keep(free[-1], ledger)
            self._midway, self._at = ledger[[word.START, word.STOP]].tolist()
            while free and self._at < stop and not pause():
                enqueue()
            if len(rows):
                keys = int(rows[:, 0].min()), int(rows[:, 0].max()) + 1
                gathered.records.append(in_order(rows, *keys, self._kernel.columns, self.keyed))
            if gathered.is_due():
                yield gathered.batch(self._step())
        if failure:
            raise failure
