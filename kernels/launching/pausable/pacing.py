"""How many blocks, and how many whole launches, to queue before one deadline. It knows only what was measured."""

import math
from collections.abc import Iterable, Sequence
from itertools import islice
from weakref import WeakKeyDictionary

from .loaded import Launch, LoadedKernel

QUICK_SHARE = 0.3  # Of the budget. Launches that end so soon are queued several at a time.
PLANNED_SHARE = 0.7  # What is queued behind a launch that runs out of time is wasted.
MOST_QUEUED = 256


class Pacer:
    def __init__(self) -> None:
        # The seconds and the blocks of each kernel's last launch, if that ended without a pause.
        self._last = WeakKeyDictionary[LoadedKernel, tuple[float, int]]()
        self._rates = WeakKeyDictionary[LoadedKernel, float]()  # The blocks that it begins in a second.

    def is_quick(self, launch: Launch, budget: float) -> bool:
        return self._seconds(launch) <= QUICK_SHARE * budget

    def together(self, launches: Iterable[Launch], budget: float) -> list[Launch]:
        """The first few of these, which should all end before one deadline."""
        chosen, seconds = [], 0.0
        for launch in islice(launches, MOST_QUEUED):
            own = self._seconds(launch)
            seconds += own
            if own > QUICK_SHARE * budget or seconds > PLANNED_SHARE * budget:
                break
            chosen.append(launch)
        return chosen

    def blocks(self, launch: Launch, budget: float) -> int:
        """Too few end a launch early. Too many cost little if the kernel watches the clock, and else make it late."""
        if self.is_quick(launch, budget) or launch.kernel.pausable.syncs_grid:
            return launch.blocks
        kernel = launch.kernel
        expected = self._rates.get(kernel, 0) * budget
        if kernel.pausable.places:
            return min(launch.blocks, kernel.resident + math.ceil(1.1 * expected))
        return min(launch.blocks, max(kernel.resident, int(expected)))

    def measured(
        self, queued: Sequence[Launch], ended: int, seconds: float, begun: int, was_whole: bool
    ) -> None:
        """Of the launches `queued`, the first `ended` did. `was_whole` tells whether the first began there too."""
        if len(queued) == 1:
            self._rates[queued[0].kernel] = begun / max(seconds, 1e-6)
            self._last[queued[0].kernel] = seconds if ended and was_whole else math.inf, queued[0].blocks
        elif ended < len(queued):
            self._last.pop(queued[ended].kernel, None)
        elif 0 < (expected := sum(map(self._seconds, queued))) < math.inf:
            latest = {one.kernel: one for one in queued}
            self._last |= {
                kernel: (self._seconds(one) * seconds / expected, one.blocks)
                for kernel, one in latest.items()
            }

    def _seconds(self, launch: Launch) -> float:
        seconds, blocks = self._last.get(launch.kernel, (math.inf, 1))
        return seconds * max(1, launch.blocks / blocks)
