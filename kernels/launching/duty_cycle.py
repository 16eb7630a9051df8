"""Rests between launches, so that a campaign holds its device for only a share of the time."""

import inspect
import time
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..python.device.result_buffer import BEGAN, ENDED
from ..python.device.spec import LaunchArgs
from .backends.base import Backend
from .backends.machine import Machine, QueuedKernels
from .collector import timing

SLEEP_SECONDS = 0.05
MOST_CREDIT = 0.02  # Idle time counts toward the next rest, but no more, or launches would come in bursts.


def next_due(due: float, began: float, busy: float, share: float) -> float:
    """When the launch after one that was `due` may begin. A late start is made up for, so the share is exact."""
    return max(min(due, began), began - MOST_CREDIT) + busy / share


class DutyCycle:
    """A back end that holds each launch back until it is due. At a whole share it adds nothing.

    `share` may change at any time, and at 0 nothing is launched. `on_rest` is called now and then during a rest,
    and ends it by returning true.
    """

    def __init__(
        self,
        backend: Backend | Machine,
        share: Callable[[], float],
        on_rest: Callable[[], bool] = lambda: False,
        clock: Callable[[], float] = time.perf_counter,
        sleep: Callable[[float], None] = time.sleep,
    ) -> None:
        self._backend: Any = backend
        self._share, self._on_rest = share, on_rest
        self._clock, self._sleep = clock, sleep
        self._held: dict[int, LaunchArgs | QueuedKernels] = {}
        self._since = clock()
        # When the last launch was due, when it began, and how long it took.
        self._last = self._since, self._since, 0.0
        self.budget: float | None = None  # In place of the one in the launch's arguments.

    def __getattr__(self, name: str) -> Any:
        found = getattr(self._backend, name)
        if inspect.ismethod(found):  # Coming here takes a microsecond, which short launches feel.
            setattr(self, name, found)
        return found

    @property
    def is_rationed(self) -> bool:
        return self._share() < 1

    def seek(self, control: NDArray[np.uint64]) -> None:
        self._backend.seek(control)
        self._since = self._clock()

    def enqueue(self, slot: int, args: LaunchArgs | QueuedKernels) -> None:
        if self._share() < 1 or self._held:
            self._held[slot] = args
        else:
            self._launch(slot, args)

    def wait(self, slot: int) -> NDArray[np.uint64]:
        if slot not in self._held:
            return self._backend.wait(slot)
        began = self._rest()
        self._launch(slot, self._held.pop(slot))
        if self._share() == 1:  # Let the queue fill again.
            while self._held:
                self._launch(*self._held.popitem())
        results = self._backend.wait(slot)
        self._charge(began, int(results[ENDED] - results[BEGAN]) / 1e9)
        return results

    def mark(self, slot: int) -> float:
        """A host pass has just been called, and is charged for all the time since the device was last free."""
        rested = self._backend.mark(slot)
        if self._share() < 1:
            self._backend.mark(slot)
            self._charge(self._since, self._clock() - self._since)
            began = self._clock()
            rested = self._rest() - began
        self._since = self._clock()
        return rested

    def _launch(self, slot: int, args: LaunchArgs | QueuedKernels) -> None:
        if self.budget:
            budget, tile_time = timing(self.budget)
            args = args._replace(budget=budget, tile_time=tile_time)
        self._backend.enqueue(slot, args)

    def _charge(self, began: float, busy: float) -> None:
        self._last, self._since = (self._due(), began, busy), self._clock()

    def _due(self) -> float:
        """By the share as it is now, so that raising it shortens a rest under way."""
        return next_due(*self._last, self._share() or 1)

    def _rest(self) -> float:
        """Sleep until the next launch is due, and return the time."""
        while ((left := self._due() - self._clock()) > 0 and self._share() < 1) or not self._share():
            if self._on_rest():
                break
            self._sleep(min(left, SLEEP_SECONDS) if left > 0 else SLEEP_SECONDS)
        return self._clock()
