"""The launch loop of a simulation: it launches up to the next host pass or frame, and then runs or takes that."""

import time
from collections import namedtuple
from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import cached_property
from itertools import cycle
from typing import Any, NamedTuple

import numpy as np

from ...declaration.parameters import INPUT_TYPES
from ...errors import ItemError, users_traceback
from ...launching.backends.machine import SLOTS
from ...launching.base import Enough
from ...launching.batch import Batch, SlowTile
from ...launching.collector import Collector
from ...launching.stepped import SteppedLauncher
from ...python.device.spec import LaunchArgs
from ...python.interpreter.outputs import python_value
from .bound import PASSES_PER_STEP, BoundSimulation, first_pass, next_due_pass
from .kernel.words import END

WARMING_STEPS = 3  # A host pass compiles its own kernels when it is first called.


class Schedule(NamedTuple):
    """When the passes run and the frames are taken, with none of the user's code."""

    every: tuple[int, ...]  # For each pass.
    on_host: tuple[bool, ...]
    frames: tuple[str, ...]
    frame_every: int
    has_hits: bool = False  # Whether a pass can call `finish`.


class SimulationLauncher(SteppedLauncher):
    keyed = False
    _paused: dict[str, Any] | None = None  # Set where a job ends within a kernel pass.
    _cut_after = 0  # The pass index from which the launch that is to go on was queued.

    def __init__(self, *arguments: Any, schedule: Schedule, **options: Any) -> None:
        super().__init__(*arguments, **options)
        self._schedule, self._steps_seen = schedule, 0

    def run(
        self, work: range, budget: float, enough: Enough, lanes: range, seconds: float
    ) -> Iterator[Batch]:
        """Take the steps `work`, from the state in memory, until they end or it is `enough`."""
        self._backend.narrow(self._kernel.width)
        vars(self).pop("_host", None)  # The stream may have changed.
        self._collector, self._host_seconds = Collector(self._backend, work.start), (work.start, 0.0)
        every, frame_every = self._schedule.every, self._schedule.frame_every
        self._at, self._midway = self._begin(work.start), 0
        # A job that begins within a step may begin after that has called `finish`.
        self._end = int(self._backend.control()[END]) if self._schedule.has_hits else 0
        stop, ending = self._last_step(work.stop), False
        while self._step() < stop and not self._paused:
            before = self._step()
            frame = (before // frame_every + 1) * frame_every if frame_every else stop
            goal = first_pass(min(stop, frame))
            if self._schedule.on_host[self._at % PASSES_PER_STEP]:
                yield from self._drive_host(goal, budget)
            else:
                goal = min(goal, self._next_host_pass())
                yield from self._drive(goal, self._at, budget, (lambda: False) if ending else enough)
            stop = self._last_step(stop)
            if frame_every and self._step() == frame:
                self._collector.frames.append({name: self._frame(name) for name in self._schedule.frames})
            if not ending and enough():
                is_between = self._at == next_due_pass(first_pass(self._step()), every) and not self._midway
                stop, ending = min(stop, max(work.start + 1, self._step() + (not is_between))), True
            if self._collector.is_due():
                yield self._collector.batch(self._step())
        if self._kernel.has_host_passes:
            self._await_host()
        is_hit = 0 < self._end <= self._at
        yield replace(self._collector.batch(self._step()), paused=self._paused, is_hit=is_hit)

    def go_on(self, launch: LaunchArgs) -> None:
        self._cut_after = launch.shape_argument

    def _last_step(self, stop: int) -> int:
        """The count of steps at which the job ends: `stop`, or sooner after `finish`."""
        return min(stop, self._end // PASSES_PER_STEP - 1) if self._end else stop

    def _begin(self, step: int) -> int:
        """Returns the pass index at which the job begins."""
        self._backend.seek(np.zeros(self._kernel.control_words, np.uint64))
        least, self._cut_after = self._cut_after, 0
        return max(least, next_due_pass(first_pass(step), self._schedule.every))

    def _drive_host(self, goal: int, budget: float) -> Iterable[Batch]:
        """Run the pass that is due, which the simulation's kernel does not, and perhaps more before `goal`."""
        self._call_host(budget)
        self._at = next_due_pass(self._at + 1, self._schedule.every)
        return ()

    def _step(self) -> int:
        return max(0, self._at // PASSES_PER_STEP - 1)

    def _failure(self, raised: int, at: int | None, reason: str) -> ItemError:
        reason = reason if at is not None else "has a step total that does not fit in an int64"
        return ItemError(max(0, raised // PASSES_PER_STEP - 1), reason)

    def _next_host_pass(self) -> int:
        completed, pass_indices = self._at // PASSES_PER_STEP, [2**62]
        for k, (every, on_host) in enumerate(zip(self._schedule.every, self._schedule.on_host, strict=True)):
            earliest = completed + (k < self._at % PASSES_PER_STEP)
            if on_host and (every or not earliest):
                pass_indices.append(
                    (-(-max(1, earliest) // every) * every if every else 0) * PASSES_PER_STEP + k
                )
        return min(pass_indices)

    def _frame(self, name: str) -> Any:
        dtype, shape = self._kernel.state[name]
        frame = np.empty(shape, dtype)
        self._backend.memory.read(self._kernel.offsets[name], frame.reshape(-1).view(np.uint8))
        return frame if dtype in INPUT_TYPES else frame[..., None].view(np.uint8)

    @cached_property
    def _host(self) -> tuple[BoundSimulation, tuple[Any, Any, Any], Iterator[int]]:
        bound, (inputs, stream) = self._source(), self._backend.for_host_pass()
        assert isinstance(bound, BoundSimulation)
        state = {n: self._backend.memory.view(self._kernel.offsets[n], v) for n, v in bound.state.items()}
        visible = {name: python_value(value) for name, value in bound.visible().items()} | inputs
        s, p = namedtuple("State", state)(**state), namedtuple("Params", visible)(**visible)  # pyright: ignore
        return bound, (s, p, stream), cycle(range(SLOTS))

    def _call_host(self, budget: float) -> None:
        bound, arguments, slots = self._host
        began, step = time.monotonic(), self._step()
        try:
            bound.passes[self._at % PASSES_PER_STEP].function(self._at // PASSES_PER_STEP - 1, *arguments)
        except Exception as error:
            self._await_host()  # If the device has failed, that is the cause, and this raises it.
            raise ItemError(step, f"raised an exception in a host pass:\n{users_traceback(error)}") from None
        # Waiting for the call before last keeps the queue short, and takes as long as that call's kernels did.
        began += self._backend.mark(next(slots))
        last, spent = self._host_seconds
        if step != last:
            self._steps_seen, spent = self._steps_seen + 1, 0.0
        spent += time.monotonic() - began
        self._host_seconds = step, spent
        if spent > budget and self._steps_seen >= WARMING_STEPS:
            self._collector.slow = SlowTile(range(step, step + 1), spent)

    def _await_host(self) -> None:
        self._backend.mark(0)
        self._backend.mark(0)
