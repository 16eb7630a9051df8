"""A back end for work of which one item, index or step outlasts the budget.

What the launch loop takes for one launch is here a *long launch* of the pausable kernel, which many short ones work on.
"""

import json
import math
import time
from collections.abc import Callable
from typing import Any, cast

import numpy as np
from numpy.typing import NDArray

from ...errors import DeviceError
from ...python.device.result_buffer import EMITTED, FIRST_CYCLE, HEADER, LAST_TIME, SLOW_COUNT, SLOW_TIME
from ...python.device.spec import LaunchArgs
from ..backends.base import Backend
from ..backends.machine import Machine, QueuedKernels
from .driver import Driver, LaunchFailed
from .loaded import Launch, LoadedKernel
from .saved import SavedThreads, as_array

# A long launch takes new work for this many times as long as the last needed to finish what it had taken.
LONGER, SHORTEST = 32, 0.25


class Cut(Exception):
    """The job must end, and a long launch is still under way. It stays on the device."""


class PausingBackend:
    """`on_launch` is called after each short launch. It may `wind_up`, and returns whether to cut the job."""

    slots = 1

    def __init__(self, backend: Backend) -> None:
        self._backend, self._kernel = backend, backend.compiled.kernel
        self._machine = machine = cast(Machine, backend)
        self._at, self._driver = machine.addresses, Driver(machine)
        self._own = self._loaded = LoadedKernel(machine, *backend.compiled.pausable)
        self._block, self._width = math.prod(self._own.pausable.layout.block), 0
        self.threads, self._wanted, self._fixed_width = self._own.resident * self._block, math.inf, 0
        self._sizes = {
            self._at.own_results: 8 * self._kernel.layout.words(self._own.resident),
            self._at.own_control: 8 * (self._kernel.control_words + self._kernel.thread_words * self.threads),
            self._at.time_is_up: 8,
        }
        for address, size in self._sizes.items():
            machine.map(address, size)
        self._next: dict[int, LaunchArgs] = {}
        self._thresholds, self._capacity = np.empty(0, np.uint64), -1
        self._deadline, self._drain = 0.0, 0.0
        self.under_way: LaunchArgs | None = None
        self.on_launch: Callable[[], bool] = lambda: False
        self.launches: list[tuple[int, int]] = []  # The short ones, for the caller to take.
        self.longest_drain = 0.0  # Likewise: the most seconds that a long launch went on after its deadline.

    def __getattr__(self, name: str) -> Any:
        return getattr(self._backend, name)

    def seek(self, control: NDArray[np.uint64]) -> None:
        # A lane of chains stays with one thread until its lap ends, so a job that goes on keeps the grid.
        self._fixed_width = self._width if self.under_way else 0
        if not self.under_way:
            self._machine.write(self._at.own_control, control.view(np.uint8))

    def control(self) -> NDArray[np.uint64]:
        return self._read(self._at.own_control, self._kernel.control_words)

    def narrow(self, threads: int) -> None:
        self._wanted = -(-threads // self._block)

    def reserve(self, capacity: int) -> None:
        """Each long launch makes its own room."""

    def set_thresholds(self, slot: int, words: NDArray[np.uint64]) -> None:
        self._thresholds = words.copy()

    def enqueue(self, slot: int, args: LaunchArgs | QueuedKernels) -> None:
        if isinstance(args, QueuedKernels):
            self._backend.enqueue(slot, args)
        else:
            self._next[slot] = args

    def wait(self, slot: int) -> NDArray[np.uint64]:
        if not (args := self._next.pop(slot, None)):
            return self._backend.wait(slot)
        self._drive(self.under_way or self._begin(args), args.budget)
        self.under_way = None
        results = self._read(self._at.own_results, self._sizes[self._at.own_results] // 8)
        results[SLOW_TIME : SLOW_COUNT + 1] = results[FIRST_CYCLE : LAST_TIME + 1] = 0  # Those span pauses.
        return results

    def rows(self, slot: int, count: int) -> NDArray[np.uint64]:
        return self._read(self._at.own_rows, count * self._kernel.row_words).reshape(count, -1)

    def wind_up(self) -> None:
        """Have the long launch take no more work."""
        self._machine.write(self._at.time_is_up, b"\xff" * 8)
        self._deadline = 0.0

    def snapshot(self) -> dict[str, NDArray[Any]]:
        assert self.under_way
        sizes = self._sizes | {self._at.own_rows: self._filled_bytes()}
        about, arrays = self._saved.stored()
        about["args"] = self.under_way
        arrays |= {f"at {address}": self._machine.read(address, size) for address, size in sizes.items()}
        return arrays | {"own launch": as_array(json.dumps(about).encode())}

    def restore(self, snapshot: dict[str, NDArray[Any]]) -> None:
        """Without a long launch in it, any that is under way is dropped."""
        if self.under_way:
            self._loaded.restore(None)
        self.under_way = None
        if "own launch" not in snapshot:
            return
        about = json.loads(snapshot["own launch"].tobytes())
        threads = SavedThreads.of(about, snapshot)
        self.under_way, self._width, self._drain = LaunchArgs(*about["args"]), threads.grid[0], 0.0
        self._use(self._driver.restore(threads, self._own), self.under_way.capacity)
        for address in (*self._sizes, self._at.own_rows):
            self._machine.write(address, snapshot[f"at {address}"])
        self.wind_up()  # Its deadline is on a clock that may have been set since.

    def place(self) -> dict[str, Any]:
        """How far the long launch had come when it was cut."""
        place = self._saved.place()
        return place | {
            "pass_number": 0,
            "kernel": "",
            "share": None,  # Its blocks and loops are Slicewise's own, and say nothing of the work.
            "threads": {"its Python code": sum(place["threads"].values())},
        }

    def _use(self, kernel: LoadedKernel, capacity: int) -> None:
        if self._capacity < 0 or kernel is not self._loaded:
            if self._loaded is not self._own:
                self._loaded.close()
            self._loaded, variables = kernel, kernel.pausable.variables
            self._machine.map(variables.address, variables.size)
            for name, data in variables.initial.items():
                self._machine.write(variables.address + variables.places[name][0], data)
        if capacity != self._capacity:
            self._capacity = capacity
            self._machine.map(self._at.own_rows, 8 * capacity * self._kernel.row_words)

    def _begin(self, args: LaunchArgs) -> LaunchArgs:
        seconds, machine = max(SHORTEST, LONGER * self._drain), self._machine
        self._use(self._own, args.capacity)
        self._width = self._fixed_width or int(min(self._wanted, machine.allowed(self._own.resident)[0]))
        machine.clear(self._at.time_is_up, 8)
        machine.clear(self._at.own_results, self._sizes[self._at.own_results])
        machine.write(self._at.own_results + 8 * HEADER, self._thresholds.view(np.uint8))
        self._deadline, self._drain = time.monotonic() + seconds, 0.0
        self.under_way = args._replace(budget=round(1e9 * seconds))
        return self.under_way

    def _drive(self, args: LaunchArgs, budget: int) -> None:
        at, driver = self._at, self._driver
        words = at.own_results, at.own_rows, at.own_control, at.inputs, at.state, *args
        launch = Launch(self._loaded, (self._width, 1, 1), [word.to_bytes(8, "little") for word in words])
        is_cut = False
        try:
            for _ in driver.run(launch, budget / 1e9, lambda turn: is_cut):  # noqa: B023
                self.launches += (times := driver.take_times())
                seconds = sum(ended - began for began, ended in times) / 1e9
                self._drain += min(seconds, max(0, time.monotonic() - self._deadline))
                self.longest_drain = max(self.longest_drain, self._drain)
                is_cut = self.on_launch()
        except LaunchFailed as failed:
            raise DeviceError(failed.reason.rstrip(".")) from None
        if driver.paused:
            self._saved = driver.save(launch)
            raise Cut

    def _filled_bytes(self) -> int:
        emitted = int(self._read(self._at.own_results, HEADER)[EMITTED])
        return 8 * min(emitted, self._capacity) * self._kernel.row_words

    def _read(self, address: int, words: int) -> NDArray[np.uint64]:
        return self._machine.read(address, 8 * words).view(np.uint64)
