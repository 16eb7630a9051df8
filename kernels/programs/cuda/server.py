"""Answers a program's calls, drives its devices, and saves both."""

import json
import os
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import groupby
from typing import Any, Self

from pydantic import TypeAdapter

from ...errors import DeviceError, Note, ResultError
from ...launching.backends.machine import ProgramMachine
from ...launching.pausable.saved import SavedThreads
from ..process import Image, Process, Request
from .calls import Answerer
from .checkpoint import CheckpointReader, MemoryCopy, SavedPieces, packed_arrays, sized
from .launches import ROUTE, KernelTrap
from .memory import new_arenas
from .services import STDERR, FormatCalls, Services
from .state import CudaStatus, DeviceState, ProgramState

LOOK_SECONDS = 0.01  # Between two yields.
# After a request or an answer the next often comes soon, and waking from a sleep takes tens of microseconds.
SPIN_SECONDS = 0.002
_STATE = TypeAdapter(ProgramState)


class CudaServer:
    """`format_calls` makes text of what `Driver.take_text` gives. Close the server before its process."""

    def __init__(
        self,
        process: Process,
        machines: Sequence[ProgramMachine],
        format_calls: FormatCalls,
        state: ProgramState | None = None,
    ) -> None:
        self._process, self._machines = process, machines
        self._state = state or ProgramState(
            [DeviceState() for _ in machines], [{} for _ in machines], new_arenas()
        )
        self._services = Services(self._state, process, machines, format_calls)
        self._answerer = Answerer(self._services)
        self.place: dict[str, Any] | None = None  # Of a launch that the last save found paused.

    @classmethod
    def restore(
        cls,
        process: Process,
        machines: Sequence[ProgramMachine],
        format_calls: FormatCalls,
        pieces: Iterable[Any],
    ) -> Self:
        """`process` has just been restored, from the image that was saved with these."""
        reader = CheckpointReader(pieces)
        state = _STATE.validate_json(reader.sized())
        if len(machines) != len(state.devices):
            raise ResultError(
                f"The program began with {len(state.devices)} devices, and now has {len(machines)}. Give it as many."
            )
        server = cls(process, machines, format_calls, state)
        try:
            services = server._services
            services.memory.open()
            paused, text_blocks = json.loads(reader.sized())
            for number, serial, threads in paused:
                services.devices[number].restore(serial, SavedThreads.of(threads, reader.arrays()))
            services.printed.blocks += [reader.arrays() for _ in range(text_blocks)]
            for number, machine in enumerate(machines):
                reader.to_device(machine, list(services.memory.spans(number)))
        except BaseException:
            server.close()
            raise
        return server

    def run(self, budget: float, must_end: Callable[[], bool]) -> Iterator[None]:
        """Until the program has ended or `must_end()`. Nothing is then queued on a device.

        As under CUDA, work that a program has not waited for when it exits is dropped.
        """
        process, devices = self._process, self._services.devices
        active = looked = time.perf_counter()
        is_ending = False
        while not is_ending or any(device.is_running for device in devices):
            now = time.perf_counter()
            try:
                if self._work(budget, is_ending, may_sleep=now - active > SPIN_SECONDS):
                    active = time.perf_counter()
            except ProcessLookupError:
                time.sleep(LOOK_SECONDS / 10)  # It has died, and `ending` is about to say how.
            if now - looked > LOOK_SECONDS:
                yield
                is_ending = is_ending or bool(process.ending) or must_end()
                looked = time.perf_counter()
        self._take_in_launches()

    def _work(self, budget: float, is_ending: bool, may_sleep: bool) -> bool:
        """Returns whether it did anything for the program."""
        is_idle = may_sleep and not any(device.is_running for device in self._services.devices)
        requests = self._process.requests(LOOK_SECONDS / 2 if is_idle else 0)
        for (asker, _), run in groupby(requests, _asker_and_route):
            payloads = [payload for _, payload in run]
            if asker:
                self._answerer.call(asker, payloads[0])
            else:  # Only launches want no answer. They do not wait for the calls behind them.
                self._answerer.launch(payloads)
                self._drive(budget, is_ending, may_sleep=False)
        has_worked = self._drive(budget, is_ending, may_sleep and not requests)
        has_worked |= self._answerer.answer_parked() or bool(requests)
        if not has_worked and not may_sleep:
            os.sched_yield()  # With few cores, the program may need this one.
        return has_worked

    def _drive(self, budget: float, is_ending: bool, may_sleep: bool) -> bool:
        """Returns whether it did any work but launches."""
        streams = self._services.streams
        has_worked = not is_ending and streams.advance()
        for device in self._services.devices:
            if device.line or device.is_running:
                device.step(budget, is_ending, may_sleep and not has_worked)
        if self._take_in_launches() and not is_ending:
            has_worked |= streams.advance()
        return has_worked

    def _take_in_launches(self) -> bool:
        services, has_any = self._services, False
        for number, device in enumerate(services.devices):
            if device.driver.text:
                services.printed.add(device.driver.take_text())
            if device.trap:
                self._fail(number, device.trap)
                device.trap = None
            if device.ended:
                services.streams.end_launches(device.ended)
                device.ended.clear()
                has_any = True
        return has_any

    def _fail(self, device: int, trap: KernelTrap) -> None:
        self._services.printed.flush()
        self._state.devices[device].error = (
            CudaStatus.ASSERT if trap.is_assertion else CudaStatus.LAUNCH_FAILURE
        )
        if trap.is_assertion:
            self._services.printed.say(STDERR, f"{trap.message}\n".encode())

    def save(self) -> tuple[Image, Iterable[Any]] | None:
        """After `run`. None if the program has ended. Any thread may read the pieces, until the next save."""
        services = self._services
        if not (image := self._process.save(services.memory.shared_in_use())):
            return None
        self._state.seconds, self.place = services.streams.seconds(), None
        paused, arrays = [], []
        for number, device in enumerate(services.devices):
            for serial, (name, threads) in device.paused_threads().items():
                self.place = self.place or {"kernel": name, **threads.place()}
                about, own = threads.stored()
                paused.append((number, serial, about))
                arrays.append(own)
        contents = json.dumps([paused, len(services.printed.blocks)]).encode()
        head = [*sized(_STATE.dump_json(self._state)), *sized(contents)]
        head += [piece for one in (*arrays, *services.printed.blocks) for piece in packed_arrays(one)]
        self._drop_copies()
        for number, machine in enumerate(self._machines):
            services.copies.append(MemoryCopy(machine, list(services.memory.spans(number))))
        return image, SavedPieces(head, list(services.copies))

    @property
    def launches(self) -> int:
        """How many have ended, since the program began."""
        return self._state.launches

    def take_times(self) -> list[tuple[int, int]]:
        return sorted(times for device in self._services.devices for times in device.driver.take_times())

    def take_notes(self) -> list[Note]:
        taken = list(self._services.notes)
        self._services.notes.clear()
        return taken

    def close(self) -> None:
        """The machines can then serve another program, unless a device has failed."""
        services = self._services
        services.copier.close()
        with suppress(DeviceError, ResultError):
            for number, device in enumerate(services.devices):
                device.close()
                services.natives.forget(number)
            self._drop_copies()
            services.memory.close()

    def _drop_copies(self) -> None:
        while self._services.copies:
            self._services.copies.pop().leave_device(is_needed=False)


def _asker_and_route(request: Request) -> tuple[int, bytes]:
    asker, payload = request
    return asker, payload[: ROUTE.size]
