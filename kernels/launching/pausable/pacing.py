"""How many blocks, and how many whole launches, to queue before one deadline. It knows only what was measured."""

import math
from collections.abc import Iterable, Sequence
from itertools import islice

from .loaded import LoadedKernel

QUICK_SHARE = 0.3  # Of the budget. Launches that end so soon are queued several at a time.
PLANNED_SHARE = 0.7  # What is queued behind a launch that runs out of time is wasted.
MOST_QUEUED = 256


class Pacer:
    def __init__(self) -> None:
        self._seconds: dict[int, float] = {}  # Of each pass whose last launch ended without a pause.
        self._rates: dict[int, float] = {}  # The blocks that each begins in a second.

    def is_quick(self, k: int, budget: float) -> bool:
        return self._seconds.get(k, math.inf) <= QUICK_SHARE * budget

    def together(self, passes: Iterable[int], budget: float) -> int:
        """How many of the passes that come next to queue before one deadline."""
        count, seconds = 0, 0.0
        for k in islice(passes, MOST_QUEUED):
            seconds += self._seconds.get(k, math.inf)
            if not self.is_quick(k, budget) or seconds > PLANNED_SHARE * budget:
                break
            count += 1
        return max(1, count)

    def blocks(self, k: int, budget: float, kernel: LoadedKernel) -> int:
        """Too few end a launch early. Too many cost little if the kernel watches the clock, and else make it late."""
        if self.is_quick(k, budget):
            return kernel.blocks
        expected, resident = self._rates.get(k, 0) * budget, kernel.resident
        return (
            resident + math.ceil(1.1 * expected) if kernel.pausable.places else max(resident, int(expected))
        )

    def measured(
        self, queued: Sequence[int], ended: int, seconds: float, begun: int, was_whole: bool
    ) -> None:
        """Of the passes `queued`, the first `ended` did. `was_whole` tells whether a lone one began there too."""
        if len(queued) == 1:
            self._rates[queued[0]] = begun / max(seconds, 1e-6)
            self._seconds[queued[0]] = seconds if ended and was_whole else math.inf
            return
        expected = sum(self._seconds[k] for k in queued[:ended])
        if ended < len(queued):
            self._seconds[queued[ended]] = math.inf
        elif 0 < expected < math.inf:
            self._seconds |= {k: self._seconds[k] * seconds / expected for k in set(queued)}
