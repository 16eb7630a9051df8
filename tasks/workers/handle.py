"""The parent's hold on one worker: gives it jobs, gathers their results, and kills it when it goes silent."""

import logging
import signal
import threading
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass, replace
from queue import Empty
from typing import Any

from ...kernels.batch import Batch, SlowTile
from ...kernels.language.totals import merge_parts
from ...storage.arrays import maps
from ...storage.commit.sweep import Slice
from ...storage.schema import head
from ...storage.schema.head import Group, Span
from ..devices.discovery import Device
from ..devices.limits import Manners
from ..errors import Cause, Fault, Stopped
from ..options import span_text
from ..planning.plan import Plan
from ..process.child import Child
from .messages import Addition, Alive, Finished, Job, Load, Ready, Save, Saved, Stop, Trouble

WORKER = f"{__package__}.worker"
TICK = 0.1
COMPILE_SECONDS = 900
DISK_SECONDS = 300  # for one chunk
SAVE_SECONDS = 6 * 3600

log = logging.getLogger("slicewise")


@dataclass(frozen=True)
class Computed:
    slice: Slice
    took: float
    launches: list[tuple[int, int]]
    slow: SlowTile | None


class Worker:
    def __init__(
        self,
        plan: Plan,
        device: Device,
        hang_after: float,
        stop: threading.Event,
        program: bytes = b"",
        manners: Callable[[], Manners] = Manners,
    ) -> None:
        self._plan, self._device, self._hang_after, self._stop = plan, device, hang_after, stop
        self._manners, self._told = manners, None
        self._child = Child(WORKER)
        self._ready: Ready | None = None
        self._early: deque[Any] = deque()
        self.job: Job | None = None
        self.holds: Group | None = None  # The state on the device, as the last job or load left it.
        # Large inputs would block here until the worker reads them.
        threading.Thread(
            target=self._child.send, args=((device.id, plan.setup(), program, manners().sms),), daemon=True
        ).start()

    def ready(self) -> Ready:
        """Wait until it has compiled the workload and passed its known-answer test."""
        self._ready = self._ready or self._next(COMPILE_SECONDS, self._give_up_if_asked)
        assert self._ready
        return self._ready

    def submit(self, job: Job) -> None:
        self.ready()
        self.job = job
        self._pass_on_manners()
        self._child.send(job)

    def collect(self, progress: Callable[[int], object] = lambda work: None) -> Computed:
        """Wait for the job. If a stop is asked for it ends early."""
        assert self.job
        job, told = self.job, False
        reached, work, parts, records, frames, launches, slow = job.work.start, 0, None, [], [], [], None
        finished_lanes, is_hit = 0, False

        def pass_on_stop() -> None:
            nonlocal told
            if self._stop.is_set() and not told:
                self._child.send(Stop())
                told = True

        try:
            while not isinstance(
                message := self._next(self._hang_after + job.budget, pass_on_stop), Finished
            ):
                assert isinstance(message, Batch)
                reached, slow = message.done.stop, slow or message.slow
                parts = (
                    merge_parts(self._plan.bound.totals, parts, message.totals) if parts else message.totals
                )
                finished_lanes, is_hit = finished_lanes + message.finished_lanes, message.is_hit or is_hit
                records += message.records
                frames += message.frames
                launches += message.launches
                work += self._work_in(message, job)
                progress(work)
        except Fault as fault:
            # Unreported work is at most a batch, a lap and the launches queued. Allow for a change of pace.
            rate = (reached - job.work.start) / max(1e-6, _span(launches))
            reach = (
                reached + 1 + int(4 * rate * (0.6 + 3 * job.budget)) if rate and launches else job.work.stop
            )
            fault.suspect = range(reached, min(reach, job.work.stop)) or None
            raise
        finally:
            self.job = self.holds = None
        self.holds = Group(Span(job.lanes.start, job.lanes.stop), reached)
        last = self._plan.describe(range(reached - 1, reached), "") if is_hit else ""
        done = Slice(
            Span(job.work.start, reached),
            parts or {},
            records,
            self.ready().kind,
            reason=last and f"It ended at {last}, which called `finish`.",
            frames=frames,
            progress=work,
            finished_lanes=finished_lanes,
        )
        return Computed(done, message.took, launches, slow)

    def load(self, order: Load) -> None:
        self.ready()
        self.holds = None
        self._child.send(order)
        self._next(self._hang_after + DISK_SECONDS, self._give_up_if_asked)

    def save(self, saved: head.Saved | None) -> tuple[str, maps.Additions]:
        """Wait until the last job's state is durable. Returns any complaint of the workload's check, and its maps."""
        self._child.send(Save(saved))
        additions = {}
        while not isinstance(message := self._receive(SAVE_SECONDS, lambda: None), Saved):
            if isinstance(message, Addition):
                additions[message.key] = message.cells
            else:
                self._early.append(message)  # It belongs to the job under way.
        if message.error:
            raise message.error
        return message.complaint, additions

    def with_maps(self, done: Slice) -> Slice:
        """The last slice of a sweep, whose job made a copy."""
        return replace(done, additions=self.save(None)[1]) if self._plan.manifest.maps else done

    def run(self, job: Job) -> Computed:
        self.submit(job)
        return self.collect()

    def close(self) -> None:
        self._child.close()

    def _work_in(self, batch: Batch, job: Job) -> int:
        """In the campaign's unit."""
        if not (stepping := self._plan.manifest.stepping):
            return batch.done.stop - batch.done.start
        if stepping.counts_lanes:
            return batch.finished_lanes
        return len(job.lanes) * (stepping.credit(batch.done.stop) - stepping.credit(batch.done.start))

    def _pass_on_manners(self) -> None:
        if (manners := self._manners()) != self._told:
            self._child.send(manners)
            self._told = manners

    def _give_up_if_asked(self) -> None:
        if self._stop.is_set():
            raise Stopped

    def _next(self, patience: float, each_tick: Callable[[], None]) -> Any:
        message = self._early.popleft() if self._early else self._receive(patience, each_tick)
        if isinstance(message, Exception):
            raise message
        return message

    def _receive(self, patience: float, each_tick: Callable[[], None]) -> Any:
        # Silence is counted in our own ticks, and not by the clock. So the time for which this process
        # was stopped, or the machine suspended, is at most one tick.
        silent = 0
        while silent < round(patience / TICK):
            each_tick()
            if self.job:
                self._pass_on_manners()
            try:
                message = self._child.inbox.get(timeout=TICK)
            except Empty:
                silent += 1
                continue
            if isinstance(message, Alive):
                if message.notice:
                    log.warning("%s: %s", self._device.name, message.notice)
                silent = 0
                continue
            if message is None:
                self.close()
                raise Fault(Cause.DIED, f"the worker {_ending(self._child.process.returncode)}")
            if isinstance(message, Trouble):
                raise Fault(Cause.WATCHDOG if message.watchdog else Cause.DEVICE, message.message)
            return message
        self.close()
        raise Fault(Cause.HANG, f"the worker was silent for {span_text(patience)}, and was killed")


def _span(launches: list[tuple[int, int]]) -> float:
    return (launches[-1][1] - launches[0][0]) / 1e9 if launches else 0.0


def _ending(status: int | None) -> str:
    if status is not None and status < 0:
        return f"died of signal {-status} ({signal.strsignal(-status)})"
    return f"ended with status {status}"
