"""The launch loop of a simulation with kernels of the user's. A job can end within a launch or a host step."""

import time
from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np

from ....cuda_kernels.bound import plain_params
from ....cuda_kernels.values import Array
from ....errors import ItemError
from ....launching.base import Enough, Snapshot
from ....launching.batch import Batch
from ....launching.pausable.driver import GRACE, Driver, LaunchFailed
from ....launching.pausable.loaded import Launch
from ....launching.pausable.pacing import BRIEF
from ....launching.pausable.reports import text_as_calls
from ....launching.pausable.saved import SavedThreads
from ..bound import PASSES_PER_STEP, BoundSimulation, first_pass
from ..kernel.words import END
from ..launcher import SimulationLauncher
from .arrays import HostState
from .coroutine import Coroutine
from .forms import KernelForms
from .host_steps import HostStep, OuterVariables
from .operations import Operation, OperationLine, Operations, StepJournal
from .resident import ResidentKernels
from .snapshots import SavedKernels, SavedPass

MOST_WHOLE = 32  # Launches in a row. The driver takes less time for each of a longer row.


class KernelPassLauncher(SimulationLauncher):
    def __init__(self, *arguments: Any, **options: Any) -> None:
        super().__init__(*arguments, **options)
        bound = self._source()
        assert isinstance(bound, BoundSimulation)
        self._bound, self._driver = bound, Driver(self._backend)  # pyright: ignore[reportArgumentType]
        self._kernels = ResidentKernels(self._backend, bound, self._driver)
        self._forms, self._coroutine = KernelForms(bound, self._backend.compiled.kernels), Coroutine()
        self._arrays = {name: Array(f"s.{name}", *variable) for name, variable in bound.state.items()}
        self._step_arguments = HostState(self._arrays), plain_params(vars(bound))
        self._outer = OuterVariables(bound)
        self._line = OperationLine(self._operations_of, self._schedule.every, self._schedule.on_host)
        self._saved: SavedPass | None = None  # The pass within which the last job ended.
        self._restored: SavedPass | None = None  # Likewise, until the line has taken it up.
        self._threads: SavedThreads | None = None  # Of that pass, until their launch is due.
        self._records, self._text = list[tuple[Any, ...]](), list[tuple[tuple[int, int], str]]()
        self._has_fixed_stacks = False
        self.restore({})

    def run(
        self, work: range, budget: float, enough: Enough, lanes: range, seconds: float
    ) -> Iterator[Batch]:
        began, is_resumed = time.monotonic(), self._saved is not None
        self._must_end, self._grace, self._paused = enough, min(GRACE, seconds), None
        self._budget, self._turn = budget, (-1, began)
        self._room = budget  # The seconds of launches that may still be queued with no report.
        self._whole = 0  # How many have been, since the last action or report.

        def should_end() -> bool:
            """Between steps is the better place, so no step is begun that would not end in time."""
            steps, elapsed = self._step() - work.start, time.monotonic() - began
            return enough() or (steps > 0 and elapsed + elapsed / steps > seconds)

        self._should_end = should_end
        # A step that was cut counts only once it is in a checkpoint between steps.
        yield from super().run(work[:1] if is_resumed else work, budget, should_end, lanes, seconds)
        self._check_unchanged()

    def last_batch(self) -> Batch:
        self._check_unchanged()
        return super().last_batch()

    def _check_unchanged(self) -> None:
        self._kernels.memory.check_unchanged()
        self._outer.check_unchanged()

    def snapshot(self) -> Snapshot:
        return SavedKernels(self._kernels.code, self._kernels.variables(), self._saved).snapshot()

    def restore(self, snapshot: Snapshot) -> None:
        """With nothing, all is as before the first step."""
        saved = SavedKernels.of(snapshot) if snapshot else SavedKernels(self._kernels.code, {}, None)
        self._line.restart(-1)
        self._await_host()
        self._kernels.restore(saved.variables, saved.code == self._kernels.code)
        self._saved = self._restored = saved.unfinished
        self._threads = saved.unfinished and saved.unfinished.threads
        for name, array in {} if snapshot else self._bound.initial.items():
            self._kernels.write(self._arrays[name], array)

    def _begin(self, step: int) -> int:
        first, saved = super()._begin(step), self._saved
        self._saved = None
        # Threads that format 2 paused had their stacks where they lie without this. The next job sees to it.
        is_early = saved and saved.threads and not saved.has_fixed_stacks
        if self._bound.has_host_code and not (self._has_fixed_stacks or is_early):
            self._backend.fix_stacks()
            self._has_fixed_stacks = True
        if not saved:
            return first
        if self._kernel.control_words == len(saved.control):
            self._backend.seek(saved.control)
        elif self._bound.step_totals:
            raise ItemError(
                step, "was begun by a Slicewise that kept step totals otherwise. Add --accept-code."
            )
        return saved.pass_index

    def _operations_of(self, pass_index: int) -> Operations | Operation:
        restored, self._restored = self._restored, None
        step, k = pass_index // PASSES_PER_STEP - 1, pass_index % PASSES_PER_STEP
        if self._bound.passes[k].kernel:
            return self._kernels.operations(k, step, has_begun=bool(restored))
        if not self._bound.passes[k].is_step:
            return Operation(action=partial(self._call_host, self._budget))
        self._outer.before_call()
        journal, finish = (restored and restored.journal) or StepJournal(), partial(self._finish, step)
        call = HostStep(self._bound, self._kernels, self._forms, self._coroutine, pass_index, journal, finish)
        return call.operations(*self._step_arguments)

    def _finish(self, step: int) -> None:
        control = self._backend.control()
        self._end = control[END] = first_pass(max(step, 0) + 1)  # The start belongs to step 0.
        self._backend.seek(control)

    def _drive_host(self, goal: int, budget: float) -> Iterator[Batch]:
        """Work on the host's passes from the one that is due, until another kind is due or the job should end."""
        line, step = self._line, self._step()
        if line.at != self._at:
            line.restart(self._at)
        try:
            while not self._paused and (operation := self._first(goal)):
                last_step, step = step, self._step()
                if step != last_step and self._should_end():
                    break
                if (
                    operation.journal
                    and operation.number
                    and not self._is_begun(operation)
                    and self._must_pause()
                ):
                    self._pause(operation, None)
                elif not operation.launch:
                    self._act(operation)
                elif self._queue_whole(operation.launch):
                    self._keep_outputs(line.pop())
                else:
                    yield from self._drive_kernels(operation, goal, budget)
                if self._collector.is_due():
                    yield self._batch()
        except ItemError:
            yield self._batch()  # What it printed may say why.
            raise
        self._midway = int(line.is_midway)
        self._flush_outputs()

    def _first(self, goal: int) -> Operation | None:
        operation = self._line.first(min(goal, self._end or goal))
        self._at = self._line.at
        if self._at != self._turn[0]:
            self._turn = self._at, time.monotonic()
        return operation

    def _must_pause(self) -> bool:
        return time.monotonic() - self._turn[1] >= self._grace and self._must_end()

    def _is_begun(self, operation: Operation) -> bool:
        return bool(operation.launch and (self._threads or operation.launch.kernel.is_paused))

    def _act(self, operation: Operation) -> None:
        self._keep_outputs(self._line.pop())
        if operation.journal and self._whole:
            self._backend.mark(0)  # So that a share of the device counts the launches that were queued whole.
        if operation.action:
            operation.action()
            self._room, self._whole = self._budget, 0
        if not operation.journal:  # Compiling and replaying take nothing from the pass's turn.
            self._turn = self._at, time.monotonic()

    def _queue_whole(self, launch: Launch) -> bool:
        """If it can be. The next action then needs no wait, since it follows in the stream."""
        may = self._whole < MOST_WHOLE and not self._threads and launch.kernel in self._kernels.ready
        seconds = self._driver.queue_whole(launch, self._room) if may else 0
        self._room -= seconds
        self._whole += seconds > 0
        return seconds > 0

    def _drive_kernels(self, first: Operation, goal: int, budget: float) -> Iterator[Batch]:
        """Work on this launch and those after it, until an action is due or the job should end."""
        driver, collector, line, kernels = self._driver, self._collector, self._line, self._kernels
        assert first.launch
        if self._threads:
            first.launch, self._threads = kernels.take_up(self._threads, first.launch), None
        if first.launch.kernel not in kernels.ready:
            kernels.await_queued()
            kernels.make_ready(first.launch.kernel)
        began = time.monotonic()
        is_idle, self._room, self._whole = self._room == budget, 0, 0

        def plan(number: int) -> Launch | None:
            nonlocal is_idle
            if is_idle:  # The first launch goes at once, and the function goes on while it runs.
                is_idle = False
                return None
            operation = line.launch(number, limit)
            if not operation or operation.pass_index >= limit or (operation.journal and self._must_pause()):
                return None
            return operation.launch if operation.launch and operation.launch.kernel in kernels.ready else None

        def limited(pass_index: int) -> int:
            return min(pass_index, first_pass(self._step() + 1)) if self._should_end() else pass_index

        def poll_first(slot: int) -> bool:
            """The device idles from the end of these launches until the action, and waking takes long."""
            while line.has_action and time.monotonic() - began < BRIEF and not self._backend.has_ended(slot):
                pass
            return True

        def end_before(number: int) -> Operation | None:
            for operation in line.pop_launches(number):
                self._keep_outputs(operation)
            return self._first(goal)

        limit = limited(min(goal, self._end or goal))
        try:
            for _ in driver.run(first.launch, budget, lambda turn: self._must_pause(), plan, poll_first):
                if (operation := end_before(driver.due)) and driver.paused:
                    self._keep_outputs(operation)
                limit = limited(limit)
                collector.launches += driver.take_times()
                collector.text += driver.take_text()
                if collector.is_due():
                    yield self._batch()
        except LaunchFailed as failed:
            if operation := end_before(failed.launch.number):
                self._keep_outputs(operation)
            step, name = max(0, failed.launch.origin[0]), failed.launch.kernel.name
            raise ItemError(step, f"failed in the kernel {name}: {failed.reason}") from None
        if driver.paused and (operation := self._first(goal)):
            self._pause(operation, driver.save(driver.paused))

    def _pause(self, operation: Operation, threads: SavedThreads | None) -> None:
        """End the job within this operation, or just before it."""
        self._keep_outputs(operation)
        journal = operation.journal and operation.journal.up_to(operation.number)
        self._saved = SavedPass(self._at, self._backend.control(), threads, journal, self._has_fixed_stacks)
        launch, own = operation.launch, self._bound.passes[self._at % PASSES_PER_STEP]
        step, place = launch.origin if launch else operation.origin
        self._paused = {"step": step, "pass_number": place, "kernel": own.name}
        if threads and launch:
            self._paused |= {"kernel": launch.kernel.name, **threads.place()}
        else:
            self._paused |= {"blocks": 0, "finished_blocks": 0, "threads": {}}

    def _keep_outputs(self, operation: Operation) -> None:
        """All before it has ended."""
        self._records += operation.records
        if operation.text:
            self._text.append((operation.origin, operation.text))
        operation.records, operation.text = (), ""

    def _flush_outputs(self) -> None:
        records, self._records = self._records, []
        if records:
            columns = zip(self._bound.columns.items(), zip(*records, strict=True), strict=True)
            self._collector.records.append({name: np.array(one, dtype) for (name, dtype), one in columns})
        if self._text:
            self._collector.text.insert(0, text_as_calls(self._text))  # Ahead of a launch that is under way.
            self._text = []
        while self._forms.notes:
            self._collector.notes.append(self._forms.notes.pop(0))

    def _batch(self) -> Batch:
        self._flush_outputs()
        return self._collector.batch(self._step())
