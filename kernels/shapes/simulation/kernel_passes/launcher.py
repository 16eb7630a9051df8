"""The launch loop of a simulation with kernel passes. A job can end in the midst of one."""

import time
from collections.abc import Iterator
from typing import Any

from ....errors import ItemError
from ....launching.base import Enough, Snapshot
from ....launching.batch import Batch
from ....launching.pausable.driver import GRACE, Driver, LaunchFailed
from ....launching.pausable.loaded import Launch
from ..bound import PASSES_PER_STEP, BoundSimulation, next_due_pass
from ..launcher import SimulationLauncher
from .resident import ResidentKernels
from .snapshots import SavedLaunch


class KernelPassLauncher(SimulationLauncher):
    def __init__(self, *arguments: Any, **options: Any) -> None:
        super().__init__(*arguments, **options)
        bound = self._source()
        assert isinstance(bound, BoundSimulation)
        self._driver = Driver(self._backend)  # pyright: ignore[reportArgumentType]
        self._kernels = ResidentKernels(self._backend, bound, self._driver)
        self._saved: SavedLaunch | None = None  # The launch within which the last job ended.

    def run(
        self, work: range, budget: float, enough: Enough, lanes: range, seconds: float
    ) -> Iterator[Batch]:
        began, is_resumed = time.monotonic(), self._saved is not None
        self._must_end, self._grace, self._paused = enough, min(GRACE, seconds), None

        def should_end() -> bool:
            """Between steps is the better place, so no step is begun that would not end in time."""
            steps, elapsed = self._step() - work.start, time.monotonic() - began
            return enough() or (steps > 0 and elapsed + elapsed / steps > seconds)

        self._should_end = should_end
        # A step that was cut counts only once it is in a checkpoint between steps.
        yield from super().run(work[:1] if is_resumed else work, budget, should_end, lanes, seconds)
        self._kernels.memory.check_unchanged()

    def last_batch(self) -> Batch:
        self._kernels.memory.check_unchanged()
        return super().last_batch()

    def snapshot(self) -> Snapshot:
        return self._kernels.saved(self._saved).snapshot()

    def restore(self, snapshot: Snapshot) -> None:
        self._saved = self._kernels.restore(snapshot)

    def _begin(self, step: int) -> int:
        first, saved = super()._begin(step), self._saved
        self._saved = None
        if not saved:
            return first
        if self._kernel.control_words == len(saved.control):
            self._backend.seek(saved.control)
        elif self._kernels.has_step_totals:
            raise ItemError(
                step, "was begun by a Slicewise that kept step totals otherwise. Add --accept-code."
            )
        return saved.pass_index

    def _drive_host(self, goal: int, budget: float) -> Iterator[Batch]:
        index, step, k = self._at, self._at // PASSES_PER_STEP - 1, self._at % PASSES_PER_STEP
        if k not in self._kernels.loaded:
            yield from super()._drive_host(goal, budget)
            return
        if not self._kernels.loaded[k].is_paused:
            self._kernels.set_symbols(k, step)
        yield from self._drive_kernels(goal, budget)
        if self._at != index:
            self._kernels.ended(k, step)
        if launch := self._driver.paused:
            threads, (step, k) = self._driver.save(launch), launch.origin
            self._saved = SavedLaunch(launch.number, threads, self._backend.control())
            self._paused = {"step": step, "pass_number": k, "kernel": launch.kernel.name, **threads.place()}

    def _drive_kernels(self, goal: int, budget: float) -> Iterator[Batch]:
        """Work on the kernel pass that is due and those after it, until another kind is due or the job must end."""
        driver, collector = self._driver, self._collector
        followers = self._kernels.followers(self._at % PASSES_PER_STEP)

        def plan(index: int) -> Launch | None:
            is_free = index < goal and index % PASSES_PER_STEP in followers
            return self._launch(index) if is_free and not self._should_end() else None

        def must_pause(turn: float) -> bool:
            return turn >= self._grace and self._must_end()

        try:
            for _ in driver.run(self._launch(self._at), budget, must_pause, plan):
                self._at = driver.due
                collector.launches += driver.take_times()
                collector.text += driver.take_text()
                if collector.is_due():
                    yield collector.batch(self._step())
        except LaunchFailed as failed:
            yield collector.batch(self._step())  # What it printed may say why.
            step, name = max(0, failed.launch.origin[0]), failed.launch.kernel.name
            raise ItemError(step, f"failed in the kernel {name}: {failed.reason}") from None

    def _launch(self, index: int) -> Launch:
        return self._kernels.launch(index, next_due_pass(index + 1, self._schedule.every))
