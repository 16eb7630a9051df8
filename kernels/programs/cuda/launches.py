"""Runs one device's launches in the order in which they became ready. A long one gives other streams a turn."""

import struct
import time
from collections import deque
from collections.abc import Callable, Iterator
from itertools import islice
from typing import NamedTuple

from ...errors import DeviceError, Note, ResultError
from ...launching.backends.machine import ProgramMachine
from ...launching.pausable.driver import Driver, LaunchFailed
from ...launching.pausable.loaded import Launch
from ...launching.pausable.saved import SavedThreads
from .instances import KIND, KernelInstance, KernelInstances
from .modules import readable
from .state import NotYet, QueuedLaunch
from .variables import ModuleVariables

TURN = 0.1  # Seconds after which a launch gives way to other streams, or to a checkpoint.
LOOK_AHEAD = 64  # Launches whose kernels may be compiled side by side.
# The most launches in line for which the driver's gates and report would cost more than its planning saves.
FEW = 8
# So many go through the driver, which measures them, after brief launches have overrun the budget.
WARY_RUNS = 64

# `struct launch` in native/launches.c has these, and the arguments follow it. A route is the device, the thread,
# whether stream 0 is the thread's own, and the stream.
ROUTE = struct.Struct("<III4xQ")
_GRID = struct.Struct(f"<{ROUTE.size}x3I4x")
_ARGUMENTS_AT = _GRID.size + KIND.size
_KIND = slice(_GRID.size, _ARGUMENTS_AT)


class KernelTrap(NamedTuple):
    """After one, CUDA gives the program an error at every call."""

    message: str
    is_assertion: bool


class DeviceLaunches:
    """The caller adds to `line`, which has those that have not ended, and takes from `ended` and `trap`."""

    def __init__(
        self, number: int, machine: ProgramMachine, variables: ModuleVariables, note: Callable[[Note], None]
    ) -> None:
        machine.select()
        self._machine, self._memory = machine, variables.memory
        self._instances = KernelInstances(number, machine, variables, note)
        self._loaded = self._instances.loaded
        self.driver, self.line, self.ended = Driver(machine), deque[QueuedLaunch](), list[QueuedLaunch]()
        self.trap: KernelTrap | None = None
        self._first = 0  # The driver's number for the first in line.
        self._paused: dict[int, KernelInstance | SavedThreads] = {}  # By serial number.
        self._steps: Iterator[None] | None = None
        self._wary_runs = 0
        self._is_ending = self._may_sleep = self._needs_room = False

    @property
    def is_running(self) -> bool:
        return self._steps is not None

    def step(self, budget: float, is_ending: bool, may_sleep: bool) -> None:
        """If it `may_sleep`, it waits for the next deadline."""
        self._is_ending, self._may_sleep = is_ending, may_sleep
        self._machine.select()
        if not self._steps:
            if is_ending:
                return
            self._put_grid_first()
            try:
                first = self._launch(self._take_up(self.line[0]), self.line[0], self._first)
            except NotYet:
                self._instances.compile_ahead({one.request[_KIND] for one in islice(self.line, LOOK_AHEAD)})
                return
            self._steps = self._run(first, self._machine.budget or budget)
        if next(self._steps, self) is self:
            self._steps = None

    def paused_threads(self) -> dict[int, tuple[str, SavedThreads]]:
        """With each kernel's name. Nothing may be queued."""
        self._machine.select()
        found = {}
        for queued in (one for one in self.line if one.serial in self._paused):
            paused = self._paused[queued.serial]
            if isinstance(paused, KernelInstance):
                paused = self.driver.save(self._launch(paused, queued, 0))
            found[queued.serial] = readable(paused.pausable.kernel), paused
        return found

    def restore(self, serial: int, threads: SavedThreads) -> None:
        self._paused[serial] = threads

    def unload(self) -> None:
        """All that are not paused. It first lets what is queued end."""
        self._needs_room = True
        while self._steps:
            self.step(0, is_ending=True, may_sleep=True)
        self._needs_room = False
        while self._loaded:
            self._instances.unload(self._loaded.popitem()[1])

    def close(self) -> None:
        self.unload()
        self._forget_paused()

    def _put_grid_first(self) -> None:
        """A module has one barrier for grids, so no launch may come between the turns of one that uses it."""
        for serial, paused in self._paused.items():
            if (paused.kernel if isinstance(paused, KernelInstance) else paused).pausable.syncs_grid:
                self._sort_line(lambda one, first=serial: one.serial != first)

    def _sort_line(self, key: Callable[[QueuedLaunch], bool]) -> None:
        in_turn = sorted(self.line, key=key)
        self.line.clear()
        self.line.extend(in_turn)

    def _run(self, first: Launch, budget: float) -> Iterator[None]:
        """A program that waits after a few brief launches feels each step of the driver's, so those go without."""
        self._wary_runs = max(0, self._wary_runs - 1)
        if not self._wary_runs and (longest := self._queue_whole(first, budget)):
            return self._run_whole(budget, budget - longest)
        return self._drive(first, budget)

    def _queue_whole(self, launch: Launch, room: float) -> float:
        may = len(self.line) <= FEW and not self._machine.is_rationed
        return self.driver.queue_whole(launch, room) if may else 0

    def _run_whole(self, budget: float, room: float) -> Iterator[None]:
        """The first is queued. Others join it while they fit, and all have ended once the device is idle."""
        number, began = self._first + 1, time.monotonic()
        while True:
            while (launch := self._plan(number)) and (longest := self._queue_whole(launch, room)):
                number, room = number + 1, room - longest
            if self._is_idle(number - self._first):
                break
            yield
        if time.monotonic() - began > budget:
            self._wary_runs = WARY_RUNS
        self._end_before(number)

    def _is_idle(self, count: int) -> bool:
        """With so many launches queued whole."""
        try:
            return self._machine.is_idle(self._may_sleep)
        except DeviceError as error:
            kernels = [self._loaded[one.request[_KIND]].kernel for one in islice(self.line, count)]
            where = " or ".join(dict.fromkeys(one.name for one in kernels))
            raise DeviceError(f"{error}, in the kernel {where}", error.watchdog, error.code) from None

    def _drive(self, first: Launch, budget: float) -> Iterator[None]:
        driver, kind = self.driver, self.line[0].request[_KIND]
        try:
            for _ in driver.run(first, budget, self._must_pause, self._plan, self._may_wait):
                self._end_before(driver.due)
                yield
        except LaunchFailed as failure:
            self._end_before(failure.launch.number)
            self._fail(failure)
        if driver.paused:
            paused = self.line[0]
            self._paused[paused.serial] = self._loaded.pop(paused.request[_KIND])
            self._sort_line(lambda one: one.stream == paused.stream)
        elif first.kernel.pausable.is_restored:  # Later launches need all the forms, of this release.
            self._instances.unload(self._loaded.pop(kind))

    def _end_before(self, number: int) -> None:
        self.ended += [self.line.popleft() for _ in range(self._first, number)]
        self._first = max(self._first, number)

    def _fail(self, failure: LaunchFailed) -> None:
        name = failure.launch.kernel.name
        if not failure.trapped or (failure.trapped.source and failure.trapped.source.cause):
            raise ResultError(f"The kernel {name} cannot go on: {failure.reason}")
        source, block, thread = failure.trapped
        assertions = self._loaded[self.line[0].request[_KIND]].facts.assertions
        known = assertions.get(source)
        message = known.message(block, thread) if known else f"In the kernel {name}, {failure.reason}"
        self._end_before(self._first + len(self.line))
        self._forget_paused()
        self.trap = KernelTrap(message, is_assertion=source in assertions)

    def _must_pause(self, seconds: float) -> bool:
        if self._needs_room or seconds < TURN:
            return self._needs_room
        stream = self.line[0].stream
        return self._is_ending or any(one.stream != stream for one in self.line)

    def _may_wait(self, slot: int) -> bool:
        return self._may_sleep or self._machine.has_ended(slot)

    def _plan(self, number: int) -> Launch | None:
        """None if it must first be taken up, with nothing queued."""
        index = number - self._first
        if self._is_ending or not 0 <= index < len(self.line):
            return None
        queued = self.line[index]
        instance = self._loaded.get(queued.request[_KIND])
        if (
            not instance
            or queued.serial in self._paused
            or (instance.facts.constants and self._instances.has_stale_constants(instance))
            or self._memory.has_unreachable(instance.pointers.unpack_from(queued.request, _ARGUMENTS_AT))
        ):
            return None
        return self._launch(instance, queued, number)

    def _launch(self, instance: KernelInstance, queued: QueuedLaunch, number: int) -> Launch:
        grid = _GRID.unpack_from(queued.request)
        arguments = instance.arguments.unpack_from(queued.request, _ARGUMENTS_AT)
        return Launch(instance.kernel, grid, arguments, number, number + 1, (queued.serial, 0))

    def _take_up(self, queued: QueuedLaunch) -> KernelInstance:
        kind, paused, instances = queued.request[_KIND], self._paused.get(queued.serial), self._instances
        if isinstance(paused, SavedThreads):
            instance = instances.load(kind, paused)
            self.driver.restore(paused, instance.kernel)
        else:
            instance = paused or self._loaded.pop(kind, None) or instances.load(kind)
        self._paused.pop(queued.serial, None)
        if kind in self._loaded:  # For another stream's launch, while this one was paused.
            instances.unload(self._loaded.pop(kind))
        self._loaded[kind] = instance
        if not paused and self._memory.has_unreachable(
            instance.pointers.unpack_from(queued.request, _ARGUMENTS_AT)
        ):
            self._memory.check_live()
            raise ResultError(
                f"The kernel {instance.kernel.name} is given a pointer to the host's own memory, which it "
                "cannot reach. Allocate that with cudaMalloc, cudaMallocManaged or cudaMallocHost."
            )
        if instances.has_stale_constants(instance):
            instances.renew_constants(instance)
        return instance

    def _forget_paused(self) -> None:
        while self._paused:
            if isinstance(paused := self._paused.popitem()[1], KernelInstance):
                self._instances.unload(paused)
