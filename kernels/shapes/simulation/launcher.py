"""The launch loop of a simulation: launches as far as the next host pass or frame, and then that."""

import time
from collections import namedtuple
from collections.abc import Callable, Iterator
from functools import cached_property
from itertools import cycle
from typing import Any

import numpy as np

from ...backends.base import SLOTS
from ...batch import Batch, SlowTile
from ...errors import ItemError
from ...interpreter import python_value, users_traceback
from ...launching.collector import Gathering
from ...launching.stepped import SteppedLauncher
from .workload import TURNS_PER_STEP, BoundSimulation, due_turn, first_turn

WARMING_STEPS = 3  # A host pass compiles its own kernels when it is first called.


class SimulationLauncher(SteppedLauncher):
    keyed = False
    source: Callable[[], Any]  # Gives the bound workload. Only host passes need it.
    _steps_seen = 0

    def run(self, work: range, budget: float, enough: Callable[[], bool], *_: object) -> Iterator[Batch]:
        """Take the steps `work`, from the state in memory, until they end or it is `enough`."""
        self._backend.seek(np.zeros(self._kernel.control_words, np.uint64))
        self._backend.narrow(self._stepping.width)
        vars(self).pop("_host", None)  # The stream may have changed.
        self._gathered, self._host_seconds = Gathering(self._backend, work.start), (work.start, 0.0)
        every, frame_every = self._every, self._stepping.frame_every
        self._at, self._midway = due_turn(first_turn(work.start), every), 0
        stop, ending = work.stop, False
        while self._step() < stop:
            before = self._step()
            frame = (before // frame_every + 1) * frame_every if frame_every else stop
            if self._stepping.passes[self._at % TURNS_PER_STEP][1]:
                self._call_host(budget)
                self._at = due_turn(self._at + 1, every)
            else:
                goal = min(first_turn(min(stop, frame)), self._next_host_turn())
                yield from self._drive(goal, self._at, budget, (lambda: False) if ending else enough)
            if frame_every and self._step() == frame:
                self._gathered.frames.append({name: self._frame(name) for name in self._stepping.frames})
            if not ending and enough():
                is_between = self._at == due_turn(first_turn(self._step()), every) and not self._midway
                stop, ending = min(stop, max(work.start + 1, self._step() + (not is_between))), True
            if self._gathered.is_due():
                yield self._gathered.batch(self._step())
        if self._stepping.has_host_passes:
            self._await_host()
        yield self._gathered.batch(self._step())

    @cached_property
    def _every(self) -> tuple[int, ...]:
        return tuple(every for every, _ in self._stepping.passes)

    def _step(self) -> int:
        return max(0, self._at // TURNS_PER_STEP - 1)

    def _failure(self, raised: int, at: int | None) -> ItemError:
        reason = "" if at is not None else "has a step total that does not fit in an int64"
        return ItemError(max(0, raised // TURNS_PER_STEP - 1), reason)

    def _next_host_turn(self) -> int:
        completed, turns = self._at // TURNS_PER_STEP, [2**62]
        for k, (every, on_host) in enumerate(self._stepping.passes):
            earliest = completed + (k < self._at % TURNS_PER_STEP)
            if on_host and (every or not earliest):
                turns.append((-(-max(1, earliest) // every) * every if every else 0) * TURNS_PER_STEP + k)
        return min(turns)

    def _frame(self, name: str) -> Any:
        dtype, shape = self._stepping.state[name]
        frame = np.empty(shape, dtype)
        self._backend.memory.read(self._stepping.offsets[name], frame.reshape(-1).view(np.uint8))
        return frame

    @cached_property
    def _host(self) -> tuple[BoundSimulation, tuple[Any, Any, Any], Iterator[int]]:
        bound, (inputs, stream) = self.source(), self._backend.for_host_pass()
        state = {n: self._backend.memory.view(self._stepping.offsets[n], v) for n, v in bound.state.items()}
        visible = {name: python_value(value) for name, value in bound.visible().items()} | inputs
        s, p = namedtuple("State", state)(**state), namedtuple("Params", visible)(**visible)  # pyright: ignore
        return bound, (s, p, stream), cycle(range(SLOTS))

    def _call_host(self, budget: float) -> None:
        bound, arguments, slots = self._host
        began, step = time.monotonic(), self._step()
        try:
            bound.passes[self._at % TURNS_PER_STEP].function(self._at // TURNS_PER_STEP - 1, *arguments)
        except Exception as error:
            self._await_host()  # If the device has failed, that is the cause, and this raises it.
            raise ItemError(step, f"raised an exception in a host pass:\n{users_traceback(error)}") from None
        # Waiting for the call before last keeps the queue short, and takes as long as that call's kernels did.
        rested = getattr(self._backend, "rested", 0.0)
        self._backend.mark(next(slots))
        began += getattr(self._backend, "rested", 0.0) - rested
        last, spent = self._host_seconds
        self._steps_seen += step != last
        self._host_seconds = step, (spent := time.monotonic() - began + spent * (step == last))
        if spent > budget and self._steps_seen >= WARMING_STEPS:
            self._gathered.slow = SlowTile(range(step, step + 1), spent)

    def _await_host(self) -> None:
        self._backend.mark(0)
        self._backend.mark(0)
