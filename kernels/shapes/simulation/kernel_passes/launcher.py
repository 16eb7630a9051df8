"""The launch loop of a simulation with kernel passes. A job can end in the midst of one."""

import time
from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from itertools import pairwise
from typing import Any

import numpy as np

from ....errors import DeviceError, ItemError
from ....launching.backends.base import SLOTS, QueuedKernels
from ....launching.base import Enough, Snapshot
from ....launching.batch import Batch
from ....launching.pausable.pacing import Pacer
from ....launching.pausable.queue import Failed, LaunchQueue, ShortLaunch, check, report_of
from ..bound import PASSES_PER_STEP, BoundSimulation, next_due_pass
from ..launcher import SimulationLauncher
from .resident import ResidentKernels

GRACE = (
    0.25  # Seconds for which a launch may go on when the job is to end, so that short steps are seldom cut.
)


@dataclass
class _Queued:
    slot: int
    indices: list[int]
    expected: (
        int | None
    )  # The pass index at which the next were queued to begin, unless that no longer matters.


class KernelPassLauncher(SimulationLauncher):
    def __init__(self, *arguments: Any, **options: Any) -> None:
        super().__init__(*arguments, **options)
        bound = self._source()
        assert isinstance(bound, BoundSimulation)
        self._kernels, self._pacer = ResidentKernels(self._backend, bound), Pacer()
        prints = any(one.pausable.sites for one in self._backend.compiled.kernels.values())
        self._queue = LaunchQueue(self._backend.for_kernel_pass()[0], prints, SLOTS)
        self._paused_at: int | None = None  # The pass whose launch is under way, between jobs.
        self._control = np.zeros(self._kernel.control_words, np.uint64)

    def run(
        self, work: range, budget: float, enough: Enough, lanes: range, seconds: float
    ) -> Iterator[Batch]:
        began, is_resumed = time.monotonic(), self._paused_at is not None
        self._must_end, self._grace, self._paused = enough, min(GRACE, seconds), None

        def should_end() -> bool:
            """Between steps is the better place, so no step is begun that would not end in time."""
            steps, elapsed = self._step() - work.start, time.monotonic() - began
            return enough() or (steps > 0 and elapsed + elapsed / steps > seconds)

        self._should_end = should_end
        # A step that was cut counts only once it is in a checkpoint between steps.
        yield from super().run(work[:1] if is_resumed else work, budget, should_end, lanes, seconds)
        self._kernels.memory.check_unchanged()

    def snapshot(self) -> Snapshot:
        return self._kernels.saved(self._paused_at, self._control).snapshot()

    def restore(self, snapshot: Snapshot) -> None:
        launch = self._kernels.restore(snapshot)
        self._paused_at, self._control = (
            (launch.pass_index, launch.control) if launch else (None, self._control)
        )

    def _begin(self, step: int) -> int:
        first, paused_at, self._paused_at = super()._begin(step), self._paused_at, None
        self._is_begun = paused_at is not None
        if paused_at is None:
            return first
        if self._kernel.control_words == len(self._control):
            self._backend.seek(self._control)
        elif self._kernels.has_step_totals:
            raise ItemError(
                step, "was begun by a Slicewise that kept step totals otherwise. Add --accept-code."
            )
        return paused_at

    def _drive_host(self, goal: int, budget: float) -> Iterator[Batch]:
        if (k := self._at % PASSES_PER_STEP) not in self._kernels.loaded:
            yield from super()._drive_host(goal, budget)
            return
        index, step = self._at, self._at // PASSES_PER_STEP - 1
        if not self._is_begun:
            self._kernels.set_symbols(k, step)
        try:
            yield from self._drive_kernels(goal, budget)
        except DeviceError as error:
            names = dict.fromkeys(self._kernels.name(one % PASSES_PER_STEP) for one in self._in_flight)
            raise DeviceError(
                f"{error}, in the kernel {' or '.join(names)}", error.watchdog, error.code
            ) from None
        if self._at != index:
            self._kernels.ended(k, step)
        if self._is_begun:
            self._paused_at, self._control = self._at, self._backend.control()
            self._paused = self._kernels.place(self._at)

    def _drive_kernels(self, goal: int, budget: float) -> Iterator[Batch]:
        """Work on the kernel pass that is due and those after it, until another kind is due or the job must end."""
        free, queued, first = deque(range(SLOTS)), deque[_Queued](), self._at
        planned, began, failure, self._in_flight = self._at, time.monotonic(), None, []
        self._queue.seek(self._at)

        followers = self._kernels.followers(first % PASSES_PER_STEP)

        def may_launch(index: int) -> bool:
            is_under_way = self._is_begun and index == self._at
            is_free = index < goal and index % PASSES_PER_STEP in followers
            return index == first or (is_free and (is_under_way or not self._should_end()))

        while True:
            is_cut = self._is_begun and time.monotonic() - began >= self._grace and self._must_end()
            while free and not failure and not (is_cut and self._in_flight) and may_launch(planned):
                queued.append(self._enqueue(free.popleft(), planned, budget, goal, followers))
                planned = queued[-1].expected or planned
            if not queued:
                break
            self._in_flight = [index for one in queued for index in one.indices]
            free.append((oldest := queued.popleft()).slot)
            results, before = self._backend.wait(oldest.slot), self._at
            failure = failure or self._take_in(oldest, results)
            began = began if self._at == before else time.monotonic()
            if oldest.expected not in (None, self._at):
                planned = self._at
                for later in queued:
                    later.expected = None
            if failure or self._collector.is_due():
                yield self._collector.batch(self._step())
        if failure:
            raise failure

    def _enqueue(self, slot: int, first: int, budget: float, goal: int, followers: set[int]) -> _Queued:
        indices = [first]

        def upcoming() -> Iterator[int]:
            while len(indices) == 1 or (indices[-1] < goal and indices[-1] % PASSES_PER_STEP in followers):
                indices.append(self._following(indices[-1]))
                yield indices[-2] % PASSES_PER_STEP

        del indices[self._pacer.together(upcoming(), budget) + 1 :]
        self._backend.enqueue(slot, QueuedKernels(partial(self._launch, slot, indices), round(1e9 * budget)))
        is_quick = self._pacer.is_quick(first % PASSES_PER_STEP, budget)
        return _Queued(slot, indices[:-1], indices[-1] if is_quick else first)

    def _launch(self, slot: int, indices: list[int], report: int, nanoseconds: int) -> None:
        """Each of `indices` but the last, which is the one to follow."""
        launches = []
        for index, following in pairwise(indices):
            completed, k = divmod(index, PASSES_PER_STEP)
            blocks = self._pacer.blocks(k, nanoseconds / 1e9, kernel := self._kernels.loaded[k])
            launches.append(
                ShortLaunch(kernel, self._kernels.arguments(k, completed - 1), index, following, blocks)
            )
        self._queue.enqueue(launches, slot, report, nanoseconds)

    def _following(self, index: int) -> int:
        return next_due_pass(index + 1, self._schedule.every)

    def _take_in(self, queued: _Queued, results: Any) -> ItemError | None:
        report, was_begun = report_of(results), self._is_begun
        if not report["has_run"]:
            return None
        self._collector.count_launch(results)
        if calls := self._queue.calls(queued.slot, report):
            completed, passes = np.divmod(calls.headers["launch"].astype(np.int64), PASSES_PER_STEP)
            text = calls.arrays(lambda k, site: self._kernels.loaded[k].pausable.sites[site], passes)
            self._collector.text.append(text | {"step": completed - 1, "pass": passes.astype(np.int8)})
        try:
            check(report, lambda index: self._kernels.loaded[index % PASSES_PER_STEP])
        except Failed as failed:
            step, k = divmod(failed.number, PASSES_PER_STEP)
            return ItemError(
                max(0, step - 1), f"failed in the kernel {self._kernels.name(k)}: {failed.reason}"
            )
        due, seconds = int(report["due"]), int(report["ended"] - report["began"]) / 1e9
        passes = [index % PASSES_PER_STEP for index in queued.indices if index >= self._at]
        ended = sum(self._at <= index < due for index in queued.indices)
        self._pacer.measured(passes, ended, seconds, int(report["begun"]), not was_begun)
        self._at, self._is_begun = due, bool(report["started"])
        return None
