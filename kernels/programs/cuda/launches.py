"""Runs one device's launches in the order in which they became ready. A long one gives other streams a turn."""

import struct
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from itertools import islice
from typing import NamedTuple

from ...errors import Note, NoteKind, ResultError, WorkloadError
from ...launching.backends.machine import ProgramMachine, Rectangle
from ...launching.pausable.driver import Driver, LaunchFailed
from ...launching.pausable.loaded import Launch, LoadedKernel
from ...launching.pausable.saved import SavedThreads
from ...ptx.rewriter.rewrite import Pausable
from .modules import KernelFacts, readable
from .state import Allocation, NotYet
from .variables import ModuleVariables

TURN = 0.1  # Seconds after which a launch gives way to other streams, or to a checkpoint.
SLOT_SHARE = (
    1 / 8
)  # Of a device's memory, for loaded kernels to pause in. Past it, the least recent are unloaded.
MOST_LOADED, LOOK_AHEAD = 1024, 64

# A request has these, and then the arguments. Its `KIND` is all that a rewritten kernel depends on.
ROUTE = struct.Struct(
    "<III4xQ"
)  # The device, the thread, whether its default stream is its own, and the stream.
_GRID_AT, _KIND, _ARGUMENTS_AT = 24, slice(40, 72), 72
_GRID, _KIND_FIELDS = struct.Struct("<3I"), struct.Struct("<Q6I")


class ReadyLaunch(NamedTuple):
    serial: int
    stream: int
    request: bytes


class KernelTrap(NamedTuple):
    """After one, CUDA gives the program an error at every call."""

    message: str
    is_assertion: bool


@dataclass
class _Instance:
    kernel: LoadedKernel
    facts: KernelFacts
    module: int
    places: dict[str, tuple[int, int]]
    variables: Allocation | None
    arguments: struct.Struct
    pointers: struct.Struct
    writes_seen: int = -1  # Of `variables`, when it was last given its constants.


class DeviceLaunches:
    """`line` has those that have not ended. The caller takes from `ended` and `trap`."""

    def __init__(
        self, number: int, machine: ProgramMachine, variables: ModuleVariables, note: Callable[[Note], None]
    ) -> None:
        machine.select()
        self._number, self._machine, self._variables, self._note = number, machine, variables, note
        self.driver, self.line, self.ended = Driver(machine), deque[ReadyLaunch](), list[ReadyLaunch]()
        self.add, self._is_unreachable = self.line.append, variables.memory.is_unreachable
        self.trap: KernelTrap | None = None
        self._first = 0  # The driver's number for the first in line.
        self._loaded: dict[bytes, _Instance] = {}  # By kind, with the least recently used first.
        self._paused: dict[int, _Instance | SavedThreads] = {}  # By serial number.
        self._steps: Iterator[None] | None = None
        self._room = SLOT_SHARE * machine.memory()[1]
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
                self._steps = self._run(self._take_up(self.line[0]), budget)
            except NotYet:
                self._compile_ahead()
                return
        if next(self._steps, self) is self:
            self._steps = None

    def paused_threads(self) -> dict[int, tuple[str, SavedThreads]]:
        """With each kernel's name. Nothing may be queued."""
        self._machine.select()
        found = {}
        for ready in (one for one in self.line if one.serial in self._paused):
            paused = self._paused[ready.serial]
            if isinstance(paused, _Instance):
                paused = self.driver.save(self._launch(paused, ready, 0))
            found[ready.serial] = readable(paused.pausable.kernel), paused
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
            self._close(self._loaded.popitem()[1])

    def close(self) -> None:
        self.unload()
        self._forget_paused()

    def _put_grid_first(self) -> None:
        """A module has one barrier for grids, so no launch may come between the turns of one that uses it."""
        for serial, paused in self._paused.items():
            if (paused.kernel if isinstance(paused, _Instance) else paused).pausable.syncs_grid:
                self._sort_line(lambda one, first=serial: one.serial != first)

    def _sort_line(self, key: Callable[[ReadyLaunch], bool]) -> None:
        in_turn = sorted(self.line, key=key)
        self.line.clear()
        self.line.extend(in_turn)

    def _run(self, first: _Instance, budget: float) -> Iterator[None]:
        driver, line = self.driver, self.line
        try:
            for _ in driver.run(
                self._launch(first, line[0], self._first),
                budget,
                self._must_pause,
                self._plan,
                self._may_wait,
            ):
                self._end_before(driver.due)
                yield
        except LaunchFailed as failure:
            self._end_before(failure.launch.number)
            self._fail(failure)
        if driver.paused:
            paused = line[0]
            self._paused[paused.serial] = self._loaded.pop(paused.request[_KIND])
            self._sort_line(lambda one: one.stream == paused.stream)

    def _end_before(self, number: int) -> None:
        while self._first < number:
            self.ended.append(self.line.popleft())
            self._first += 1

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
        ready = self.line[index]
        instance = self._loaded.get(ready.request[_KIND])
        if (
            not instance
            or ready.serial in self._paused
            or (instance.facts.constants and self._is_stale(instance))
        ):
            return None
        return None if self._has_host_pointer(instance, ready) else self._launch(instance, ready, number)

    def _has_host_pointer(self, instance: _Instance, ready: ReadyLaunch) -> bool:
        return any(map(self._is_unreachable, instance.pointers.unpack_from(ready.request, _ARGUMENTS_AT)))

    def _launch(self, instance: _Instance, ready: ReadyLaunch, number: int) -> Launch:
        arguments = instance.arguments.unpack_from(ready.request, _ARGUMENTS_AT)
        grid = _GRID.unpack_from(ready.request, _GRID_AT)
        return Launch(instance.kernel, grid, arguments, number, number + 1, (ready.serial, 0))

    def _is_stale(self, instance: _Instance) -> bool:
        assert instance.variables
        is_exposed = self._variables.is_exposed(instance.module, self._number)
        return is_exposed or instance.writes_seen != instance.variables.writes

    def _take_up(self, ready: ReadyLaunch) -> _Instance:
        kind, paused = ready.request[_KIND], self._paused.get(ready.serial)
        if isinstance(paused, _Instance):
            instance = paused
        else:
            instance = (not paused and self._loaded.pop(kind, None)) or self._load(kind, paused)
        self._paused.pop(ready.serial, None)
        if kind in self._loaded:
            self._close(self._loaded.pop(kind))
        self._loaded[kind] = instance
        if not paused and self._has_host_pointer(instance, ready):
            self._variables.memory.check_live()
            raise ResultError(
                f"The kernel {instance.kernel.name} is given a pointer to the host's own memory, which it "
                "cannot reach. Allocate that with cudaMalloc, cudaMallocManaged or cudaMallocHost."
            )
        if instance.variables and instance.facts.constants and self._is_stale(instance):
            for name in instance.facts.constants:
                offset, size = instance.places[name]
                own = self._machine.constant(instance.kernel.module, name)
                self._machine.copy(Rectangle(own, instance.variables.start + offset, size))
            instance.writes_seen = instance.variables.writes
        return instance

    def _compile_ahead(self) -> None:
        """Most of the time goes into the assembler, which can run on several cores."""
        kinds = {one.request[_KIND] for one in islice(self.line, LOOK_AHEAD)} - self._loaded.keys()
        for kind in sorted(kinds) if len(kinds) > 1 else ():
            if self._variables.modules.has_spare_core():
                with suppress(NotYet, ResultError):
                    self._rewritten(kind)

    def _rewritten(self, kind: bytes) -> tuple[Pausable, bytes]:
        stub, x, y, z, shared, is_flat, is_cooperative = _KIND_FIELDS.unpack(kind)
        module, name, source = self._variables.kernel(stub, self._number)
        variables = self._variables.place(module, self._number)
        resources = self._variables.resources(self._number, bool(is_cooperative))
        how = name, (x, y, z), shared, bool(is_flat), variables.start if variables else 0, resources
        subject = f"The kernel {readable(name)}"
        return self._variables.modules.soon((source, how), lambda: source.rewritten(*how), subject)

    def _load(self, kind: bytes, saved: SavedThreads | None) -> _Instance:
        module, name, source = self._variables.kernel(_KIND_FIELDS.unpack(kind)[0], self._number)
        variables, label = self._variables.place(module, self._number), readable(name)
        pausable, cubin = (saved.pausable, saved.cubin) if saved else self._rewritten(kind)
        self._make_room()
        try:
            kernel = LoadedKernel(self._machine, pausable, cubin, label)
        except WorkloadError as error:
            raise ResultError(f"The kernel {label} cannot run. {error}") from None
        if saved:
            self.driver.restore(saved, kernel)
        for note in pausable.notes:
            if note.kind is NoteKind.DOUBT:
                self._note(note._replace(text=f"In the kernel {label}, {note.text}"))
        facts = source.contents.kernels[name]
        arguments = struct.Struct("".join(f"{size}s" for size in facts.sizes))
        ends = (0, *(at + 8 for at in facts.pointers))
        pointers = struct.Struct(
            "<" + "".join(f"{at - end}xQ" for at, end in zip(facts.pointers, ends, strict=False))
        )
        return _Instance(kernel, facts, module, source.contents.places, variables, arguments, pointers)

    def _make_room(self) -> None:
        size = sum(one.kernel.size for one in self._loaded.values())
        room = min(self._room, (size + self._machine.memory()[0]) / 2)
        while size > room or len(self._loaded) >= MOST_LOADED:
            oldest = self._loaded.pop(next(iter(self._loaded)))
            size -= oldest.kernel.size
            self._close(oldest)

    def _forget_paused(self) -> None:
        while self._paused:
            if isinstance(paused := self._paused.popitem()[1], _Instance):
                self._close(paused)

    def _close(self, instance: _Instance) -> None:
        self._machine.select()
        instance.kernel.close()
        self._machine.unload(instance.kernel.module)
