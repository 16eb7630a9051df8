"""Works on launches of pausable kernels, in short launches that each end by a deadline.

The host queues those without knowing how far each will come. Between two of them, a small kernel counts the blocks
that have ended, and lets the next work only if its launch is due and there is time left.
"""

import math
import struct
import time
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

from numpy.typing import NDArray

from ...errors import DeviceError, ResultError, WorkloadError
from ...ptx.rewriter.direct import BOX
from ...ptx.rewriter.runtime import NEXT, DeviceFailure
from ..backends.machine import SLOTS, KernelCall, Machine, QueuedKernels
from . import reports
from .loaded import ROOM, Launch, LoadedKernel, TextRoom
from .pacing import Pacer, Portion, box_of, following_of, is_certain
from .progress import share_done
from .saved import SavedThreads

# Seconds for which a launch may go on when its job is to end, so that short ones are seldom saved.
GRACE = 0.25
FEWEST_QUEUED, MOST_QUEUED = 16, 256  # The bounds of the limit on launches before one deadline.
LATEST_END = 1.08  # Of the budget. A gate shuts on direct launches that could end later.
LONGEST_BUDGET = 2 * 10**9  # Nanoseconds. The kernel's clock has 32 bits.
_WORD = struct.Struct("<Q").pack
# The arguments of the kernel between launches, all in one and then each by itself.
_FOR_NEXT, _EACH_OF_NEXT = struct.Struct("<9Q3I4xq").pack, struct.Struct("8s" * 9 + "16s8s").unpack


Plan = Callable[[int], Launch | None]  # The launch with this number, if it may be queued now.
Place = tuple[int, int | None]  # A launch's number, and its next block unless some may be paused.


def _no_launch(number: int) -> None:
    return None


class LaunchFailed(Exception):
    """One of its threads cannot go on. If there is one that has `trapped`, the native kernel would have failed too."""

    def __init__(self, launch: Launch, reason: str, trapped: reports.FailedThread | None) -> None:
        super().__init__(reason)
        self.launch, self.reason, self.trapped = launch, reason, trapped


@dataclass
class _Group:
    """Launches that were queued before one deadline."""

    slot: int
    portions: list[Portion]
    start: Place  # Where it was queued to begin.
    expected: Place | None  # The same for the next group, unless that no longer matters.

    def launches(self) -> dict[int, Launch]:
        return {launch.number: launch for portion in self.portions for launch in portion.launches}


class Driver:
    """The caller takes from `times` and `text` whenever it likes."""

    def __init__(self, machine: Machine, room: TextRoom = ROOM) -> None:
        self._machine, self._room, self._pacer = machine, room, Pacer()
        self._due_at, self._text_at = machine.allocate(8), [0] * SLOTS
        self.due = 0  # The number of the first launch that has not ended.
        self.paused: Launch | None = None  # That launch, if it has begun.
        self.times: list[tuple[int, int]] = []  # When each deadline's work began and ended, in nanoseconds.
        self.text: list[dict[str, NDArray[Any]]] = []

    def run(
        self,
        first: Launch,
        budget: float,
        must_pause: Callable[[float], bool] = lambda seconds: False,
        plan: Plan = _no_launch,
        may_wait: Callable[[int], bool] = lambda slot: True,
    ) -> Iterator[None]:
        """Work on `first` and on the launches that `plan` has after it. It yields after each deadline.

        `must_pause` is given the seconds for which the paused launch has had its turn. Once the iteration has ended,
        nothing is queued, even if it raised `LaunchFailed`. Unless it `may_wait` for a slot, it yields instead.
        """
        if first.kernel.pausable.is_restored:  # Only its own gate can tell how far it has come.
            plan = _no_launch
        if first.number != self.due:
            self._machine.write(self._due_at, _WORD(first.number))
        self.due, self.paused = first.number, first if first.kernel.is_paused else None
        free, queued = deque(range(SLOTS)), deque[_Group]()
        upcoming, began, failure, is_ending = self._place(), time.monotonic(), None, False

        while True:
            while free and not is_ending:
                known, number = self.paused or first, upcoming[0]
                if not (launch := known if number == known.number else plan(number)):
                    break
                queued.append(self._enqueue(free.popleft(), launch, upcoming, plan, budget, queued))
                upcoming = following_of(queued[-1].portions)
            if not queued:
                break
            if not may_wait(queued[0].slot):
                yield
                continue
            report, before = self._wait(queued), self.due
            oldest = queued.popleft()
            free.append(oldest.slot)
            if report.has_run and not failure:
                failure = self._take_in(oldest, report)
            if self.due != before:
                began = time.monotonic()
            if not queued or oldest.expected not in (None, self._place(), (self.due, None)):
                upcoming = self._place()
                for later in queued:
                    later.expected = None
            yield
            is_ending = bool(failure or (self.paused and must_pause(time.monotonic() - began)))
        if failure:
            failure.launch.kernel.restore(None)
            self.due, self.paused = -1, None  # Whatever the device now holds, the next run sets it.
            raise failure

    def queue_whole(self, launch: Launch, room: float) -> float:
        """Queue it with no gate or report, if it is brief, cannot fail, and is proved to end within `room` seconds.

        Whatever is queued next may then count on its results. Returns the most that it can take, or else 0.
        """
        kernel, grid, arguments, *_ = launch
        untouched = kernel.pausable.direct and kernel.pausable.direct.untouched
        if not untouched or kernel.is_paused or (longest := self._pacer.longest_if_brief(launch)) > room:
            return 0
        self._machine.launch(kernel.module, untouched, grid, *kernel.shape, arguments)
        return longest

    def take_times(self) -> list[tuple[int, int]]:
        taken, self.times = self.times, []
        return taken

    def take_text(self) -> list[dict[str, NDArray[Any]]]:
        taken, self.text = self.text, []
        return taken

    def save(self, launch: Launch) -> SavedThreads:
        """Nothing may be queued."""
        kernel, blocks = launch.kernel, launch.kernel.paused_blocks()
        kernel.share = share_done(self._machine, launch, blocks)
        return SavedThreads(kernel.pausable, kernel.cubin, launch.grid, blocks, kernel.share)

    def restore(self, threads: SavedThreads, kernel: LoadedKernel) -> LoadedKernel:
        """The kernel that goes on with them: this one, unless they were saved by other code."""
        if (threads.pausable.ptx, threads.cubin) != (kernel.pausable.ptx, kernel.cubin):
            try:
                kernel = LoadedKernel(self._machine, threads.pausable, threads.cubin, kernel.name)
            except WorkloadError as error:
                raise ResultError(
                    f"The paused launch of {kernel.name} cannot go on with this GPU. {error}\nGo on with one like the "
                    "last, or add --accept-code to begin that launch's work again."
                ) from None
        kernel.restore(threads.blocks, math.prod(threads.grid))
        kernel.share = threads.share
        return kernel

    def _place(self) -> Place:
        return self.due, self.paused.kernel.next_block if self.paused else 0

    def _enqueue(
        self, slot: int, first: Launch, start: Place, plan: Plan, budget: float, ahead: Sequence[_Group]
    ) -> _Group:
        # A launch that may pause is queued again behind itself, so that the device never waits for the host.
        # The device also waits while the host plans, unless it has work. So each group may be a few times the last.
        count = sum(len(portion.launches) for group in ahead for portion in group.portions)
        launches = _in_turn(first, plan, min(MOST_QUEUED, FEWEST_QUEUED + 3 * count))
        portions = self._pacer.portions(launches, start[1], self._machine.budget or budget)
        if not self._text_at[slot] and any(one.launches[0].kernel.pausable.sites for one in portions):
            self._text_at[slot] = self._machine.allocate(self._room.size)
        is_due = start == self._place_after(ahead)
        launching = partial(self._launch, slot, portions, is_due)
        self._machine.enqueue(slot, QueuedKernels(launching, round(1e9 * budget)))
        return _Group(slot, portions, start, following_of(portions))

    def _place_after(self, groups: Sequence[_Group]) -> Place | None:
        """Where the device will be when these have ended, if that is certain."""
        place = self._place()
        for group in groups:
            if group.start != place or not is_certain(group.portions):
                return None
            place = following_of(group.portions)
        return place

    def _launch(
        self, slot: int, portions: list[Portion], is_due: bool, report_at: int, nanoseconds: int
    ) -> None:
        calls, last = list[KernelCall](), 0
        common, budget = (self._due_at, report_at, self._text_at[slot]), min(nanoseconds, LONGEST_BUDGET)

        def gate(kernel: LoadedKernel, time_left: int, *upcoming: int) -> None:
            arguments = _EACH_OF_NEXT(_FOR_NEXT(last, *common, time_left, *upcoming))
            calls.append((kernel.module, NEXT, (1, 1, 1), (min(256, kernel.resident), 1, 1), 0, arguments))

        for portion in portions:
            leader, following = portion.launches[0], portion.launches[-1].following
            kernel, pausable = leader.kernel, leader.kernel.pausable
            upcoming = kernel.address, leader.number, following
            if portion.first is None:
                at_once, most = self._machine.allowed(kernel.resident)
                blocks = int(min(portion.blocks, most))
                first_wave = min(blocks, at_once) if pausable.watches_clock else blocks
                gate(kernel, budget, *upcoming, first_wave, *leader.grid, -1)
                arguments = [*leader.arguments, _WORD(kernel.address), first_wave.to_bytes(4, "little")]
                calls.append((kernel.module, pausable.kernel, (blocks, 1, 1), *kernel.shape, arguments))
            else:
                time_left = max(0, round(LATEST_END * budget - 1e9 * portion.longest))
                gate(kernel, time_left, *upcoming, portion.blocks, *leader.grid, portion.first)
                calls += _direct_calls(portion, portion.first, will_run=is_due and not last)
            last = kernel.address
        gate(portions[-1].launches[0].kernel, budget, 0, 0, 0, 0, 0, 0, 0, -1)
        self._machine.launch_all(calls)

    def _wait(self, queued: Sequence[_Group]) -> Any:
        try:
            return reports.report_in(self._machine.wait(queued[0].slot))
        except DeviceError as error:
            names = dict.fromkeys(one.kernel.name for group in queued for one in group.launches().values())
            where = f", in the kernel {' or '.join(names)}" if any(names) else ""
            raise DeviceError(f"{error}{where}", error.watchdog, error.code) from None

    def _take_in(self, group: _Group, report: Any) -> LaunchFailed | None:
        began, ended, due = report.began, report.ended, report.due
        self.times.append((began, ended))
        if calls := reports.calls_in(self._machine, self._text_at[group.slot], self._room, report):
            self.text.append(calls.arrays(group.launches()))
        if report.error:
            failed = group.launches()[report.error_launch]
            trapped = reports.failed_thread(report, failed) if report.error == DeviceFailure.FAILED else None
            return LaunchFailed(failed, reports.failure_in(report, failed), trapped)
        seconds = (ended - began) / 1e9
        self._pacer.measured(group.portions, self.due, due, seconds, report.begun, was_whole=not self.paused)
        if self.paused:
            self.paused.kernel.is_paused = False
            if due != self.due:
                self.paused.kernel.share = 0
        self.due, self.paused = due, group.launches()[due] if report.started else None
        if self.paused:
            self.paused.kernel.is_paused = True
            self.paused.kernel.next_block = None if report.waiting else report.started
        return None


def _direct_calls(portion: Portion, first: int, will_run: bool) -> Iterator[KernelCall]:
    """With launches of some microseconds, the host's time in this loop is what limits the speed."""
    leader = portion.launches[0]
    box = box_of(leader.grid, first, portion.blocks) if portion.blocks < leader.blocks else None
    for kernel, grid, arguments, _, _, _ in portion.launches:
        direct, (block, shared) = kernel.pausable.direct, kernel.shape
        assert direct
        if will_run and direct.untouched and not box:
            yield kernel.module, direct.untouched, grid, block, shared, arguments
        else:
            corner, extents = box or ((0, 0, 0), grid)
            arguments = [*arguments, BOX.pack(leader.kernel.address, *corner, *grid)]
            yield kernel.module, direct.boxed, extents, block, shared, arguments


def _in_turn(first: Launch, plan: Plan, most: int) -> Iterator[Launch]:
    """A launch is planned only when it is asked for, since that may run the user's code."""
    yield (launch := first)
    for _ in range(most - 1):
        if not (launch := plan(launch.following)):
            return
        yield launch
