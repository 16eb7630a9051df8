"""The order of a program's work: each stream's own, and what default streams and events add to it."""

import time
from collections.abc import Iterable, Sequence
from itertools import count, repeat

from .copies import Copier, split
from .launches import DeviceLaunches
from .memory import ProgramMemory
from .state import (
    CopyWork,
    FillWork,
    FreeWork,
    HostWork,
    Mark,
    ProgramState,
    QueuedLaunch,
    QueuedWork,
    RecordWork,
    StreamQueue,
    StreamWork,
    UploadWork,
    WaitWork,
)

MOST_AT_ONCE = 2**26  # Bytes that are copied before the server looks up.
MOST_DEVICES = 64
_LEGACY, _PER_THREAD, _NON_BLOCKING = 1, 2, 1


class StreamOrder:
    """A stream's key is its handle. That of a device's default stream is the device's number."""

    def __init__(
        self,
        state: ProgramState,
        memory: ProgramMemory,
        copier: Copier,
        devices: Sequence[DeviceLaunches],
    ) -> None:
        self._state, self._queues, self._devices = state, state.queues, devices
        self._memory, self._copier = memory, copier
        self._zero = time.perf_counter() - state.seconds
        for queue in self._queues.values():  # After a restore, no device has any.
            queue.waiting.extendleft(reversed(queue.running))
            queue.running.clear()

    def seconds(self) -> float:
        """It stands still between a checkpoint and its restore."""
        return time.perf_counter() - self._zero

    def key_of(self, handle: int, device: int, thread: int, is_per_thread: bool) -> int | None:
        if handle == _PER_THREAD or (is_per_thread and not handle):
            return -(thread * MOST_DEVICES - device)
        if handle in (0, _LEGACY):
            return device
        return handle if handle in self._state.streams else None

    def device_of(self, key: int) -> int:
        return self._state.streams[key].device if key >= MOST_DEVICES else key % MOST_DEVICES

    def add(self, key: int, work: StreamWork) -> Mark:
        return key, self._append(self._queue_of(key), work)

    def add_launches(self, key: int, requests: Iterable[bytes]) -> None:
        waiting = self._queue_of(key).waiting
        waiting.extend(map(QueuedLaunch, count(self._state.serial + 1), repeat(key), requests))
        self._state.serial = waiting[-1].serial

    def marks_of_stream(self, key: int) -> list[Mark]:
        """What synchronising with it waits for."""
        own = [self._last(key)] if key in self._queues else []
        return own + (self._implied(key, key) if 0 <= key < MOST_DEVICES else [])

    def marks_of_device(self, device: int) -> list[Mark]:
        return [self._last(key) for key, queue in self._queues.items() if queue.device == device]

    def backlog(self, key: int, most: int) -> list[Mark]:
        """Once these are passed, the stream holds no more than `most`."""
        queue = self._queues.get(key)
        if not queue or (excess := len(queue.running) + len(queue.waiting) - most) <= 0:
            return []
        running = len(queue.running)
        last = queue.running[excess - 1] if excess <= running else queue.waiting[excess - 1 - running]
        return [(key, last.serial)]

    def has_passed(self, marks: list[Mark]) -> bool:
        for key, serial in marks:
            queue = self._queues.get(key)
            if queue and (queue.running or queue.waiting)[0].serial <= serial:
                return False
        return True

    def end_launches(self, ended: Sequence[QueuedLaunch]) -> None:
        for launch in ended:
            queue = self._queues[launch.stream]
            queue.running.popleft()
            if not queue.running and not queue.waiting:
                del self._queues[launch.stream]
        self._state.launches += len(ended)

    def next_host_work(self) -> tuple[HostWork, int] | None:
        """One that is due, with its device. The one that this gave before has then ended."""
        state = self._state
        if state.host_work:
            self._end_first(state.host_work[0])
            state.host_work = None
        for key, queue in self._queues.items():
            first = (queue.running or queue.waiting)[0]
            if isinstance(first, QueuedWork) and isinstance(first.work, HostWork):
                state.host_work = key, first.serial
                return first.work, queue.device
        return None

    def advance(self) -> bool:
        """Hands launches to their devices, and does some other work that is due. Returns whether there was any."""
        has_worked = False
        for key, queue in list(self._queues.items()):
            waiting, line = queue.waiting, self._devices[queue.device].line
            has_failed = bool(self._state.devices[queue.device].error)
            while waiting and type(launch := waiting[0]) is QueuedLaunch and not has_failed:
                waiting.popleft()
                queue.running.append(launch)
                line.append(launch)
            if waiting and not queue.running:
                has_worked |= self._do(key, waiting[0], has_failed)
        return has_worked

    def _do(self, key: int, first: QueuedLaunch | QueuedWork, has_failed: bool) -> bool:
        """Once a kernel has failed, launches and copies are dropped."""
        state = self._state
        match work := first.work if isinstance(first, QueuedWork) else None:
            case CopyWork() if not has_failed:
                part, rest = split(work.copied, MOST_AT_ONCE)
                self._copier.copy(part)
                if rest:
                    work.copied = rest
                    return True
            case FillWork() if not has_failed:
                part, rest = split(work.filled, 4 * MOST_AT_ONCE, is_fill=True)
                if allocation := self._memory.find(part.to):
                    allocation.writes += 1
                    self._memory.fill(part, allocation)
                if rest:
                    work.filled = rest
                    return True
            case UploadWork() if not has_failed:
                self._copier.upload(work.to, work.data)
            case FreeWork() if work.address in state.allocations:
                self._memory.free(work.address)
            case RecordWork() if (event := state.events.get(work.event)) and event.mark == (
                key,
                first.serial,
            ):
                event.seconds = self.seconds()
            case WaitWork() if not self.has_passed(work.marks):
                return False
            case HostWork():
                return False
        self._end_first(key)
        return True

    def _queue_of(self, key: int) -> StreamQueue:
        """For more work, which must follow what the default stream implies."""
        if not (queue := self._queues.get(key)):
            is_blocking = key < MOST_DEVICES or not self._state.streams[key].flags & _NON_BLOCKING
            queue = self._queues[key] = StreamQueue(self.device_of(key), is_blocking)
        if len(self._queues) > 1 and queue.is_blocking and (marks := self._implied(key, queue.device)):
            self._append(queue, WaitWork(marks))
        return queue

    def _append(self, queue: StreamQueue, work: StreamWork) -> int:
        self._state.serial += 1
        queue.waiting.append(QueuedWork(self._state.serial, work))
        return self._state.serial

    def _end_first(self, key: int) -> None:
        waiting = self._queues[key].waiting
        waiting.popleft()
        if not waiting:
            del self._queues[key]

    def _last(self, key: int) -> Mark:
        queue = self._queues[key]
        return key, (queue.waiting or queue.running)[-1].serial

    def _implied(self, key: int, device: int) -> list[Mark]:
        """The default stream waits for all blocking streams, and each of those for it."""
        return [
            self._last(other)
            for other, queue in self._queues.items()
            if other != key and device in (key, other) and queue.device == device and queue.is_blocking
        ]
