"""The launch loop of chains."""

from collections.abc import Iterator

import numpy as np

from ...errors import ItemError
from ...launching.base import Enough
from ...launching.batch import Batch
from ...launching.collector import Collector
from ...launching.stepped import SteppedLauncher
from .bound import LAP, THREADS

# A slice can end only between laps, so this is about how long a stop takes.
LAP_SECONDS = 0.4


class ChainsLauncher(SteppedLauncher):
    keyed = True
    _lanes = range(0)

    def run(
        self, work: range, budget: float, enough: Enough, lanes: range, seconds: float
    ) -> Iterator[Batch]:
        """Take `lanes`, which are in memory, through the steps `work`, until those end or it is `enough`."""
        # Other lanes, or more of them, may take any time for a lap, so its length is found afresh.
        is_known = (
            lanes.start == self._lanes.start and lanes.stop <= self._lanes.stop and work.start == self._at
        )
        control = np.zeros(LAP if is_known else THREADS + 2 * self._backend.threads, np.uint64)
        control[:3] = lanes.start, len(lanes), work.start
        control[LAP : LAP + 1] = self.first_lap - 1
        self._backend.seek(control)
        self._backend.narrow(len(lanes))
        self._lanes, self._at, self._collector = range(0), work.start, Collector(self._backend, work.start)
        lap = round(1e9 * max(budget, min(LAP_SECONDS, seconds / 2)))
        yield from self._drive(work.stop, lap, budget, enough)
        if self._midway:
            yield from self._drive(self._midway, lap, budget, lambda: False)
        self._lanes = lanes
        yield self._collector.batch(self._at)

    def _step(self) -> int:
        return self._at

    def _failure(self, raised: int, at: int | None, reason: str) -> ItemError:
        return ItemError(raised, reason, at)
