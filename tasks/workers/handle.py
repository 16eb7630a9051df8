"""The parent's handle on one worker: gives it jobs, gathers their results, and kills it when it goes silent."""

import logging
import math
import os
import signal
import threading
import time
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass, replace
from itertools import starmap
from queue import Empty
from typing import Any

from ...kernels.errors import Note, WorkloadError
from ...kernels.language.totals import merge_parts
from ...kernels.launching.batch import Batch, SlowTile
from ...storage.arrays.table import Block
from ...storage.commit.base import Slice
from ...storage.schema.entries import ONLY_LANE, LaneGroup, PausedLaunch, SavedState
from ...storage.schema.spans import Span
from ...storage.text.calls import as_call
from .. import policy
from ..context import RunContext
from ..devices.discovery import Device
from ..errors import Cause, DiedSaving, Fault, Stalled, Stopped
from ..options import span_text
from ..process.child import Child
from .messages import (
    Addition,
    Finished,
    Heartbeat,
    Job,
    Load,
    Ready,
    Save,
    SaveResult,
    Saving,
    Setup,
    Stop,
    WorkerError,
)

WORKER = f"{__package__}.worker"
TICK = 0.1
COMPILE_SECONDS = 900
DISK_SECONDS = 300  # To read one chunk.
# Besides 702, a watchdog's reset may come as an unspecified launch failure, or as an unknown error.
RESET_ERRORS = (719, 999)
WINDOWS_EXCEPTIONS = 0xC0000000  # Exit statuses from here on.

log = logging.getLogger("slicewise")


@dataclass(frozen=True)
class SliceResult:
    slice: Slice
    took: float
    launches: list[tuple[int, int]]
    slow: SlowTile | None
    lanes: Span
    is_saved: bool = False
    went_on: bool = False  # It began within an item or a step.
    overrun: float = 0.0  # By how many seconds the work outlasts the budget, if that is too much.
    notes: tuple[Note, ...] = ()  # On the kernels that a program or a host step has first launched.


def start_worker() -> Child:
    """It imports what it needs, and touches no device until a `WorkerHandle` takes it."""
    return Child(WORKER)


class WorkerHandle:
    def __init__(self, context: RunContext, device: Device, is_pausing: bool = False) -> None:
        self._context, self._plan, self._device = context, context.plan, device
        self._hang_after, self._limits_sent = context.settings.hang_after, None
        self._child = context.spare_workers.pop() if context.spare_workers else start_worker()
        self.is_pausing = is_pausing
        self._ready: Ready | None = None
        self._early: deque[Any] = deque()
        self.job: Job | None = None
        self.holds: LaneGroup | None = None  # The state on the device, as the last job or load left it.
        self._is_midstep = False  # A launch is paused there.
        self.text: list[Block] = []  # What the last job printed, even if it failed.
        recipe, store = self._plan.recipe(), str(self._plan.store.path)
        setup = Setup(device.id, context.limits.sms, recipe, self._plan.bound.inputs, store, is_pausing)
        setup = replace(setup, more_devices=context.more_devices, is_terminal=os.isatty(1))
        setup = replace(setup, only_resumes=self._plan.request.only_resumes)
        # Large inputs would block here until the worker reads them.
        threading.Thread(target=self._child.send, args=(setup,), daemon=True).start()

    def ready(self) -> Ready:
        """Wait until it has compiled the workload and passed its known-answer test."""
        self._ready = self._ready or self._next(COMPILE_SECONDS, self._context.raise_if_stopped)
        assert self._ready
        return self._ready

    def submit(self, job: Job) -> None:
        self.ready()
        if self._is_midstep and not job.goes_on:
            self.load(Load(ONLY_LANE, []))  # Other shapes than sweeps have loaded their state by now.
        self.job = job
        self._send_limits()
        self._child.send(job)

    def collect(self, progress: Callable[[int], object] = lambda work: None) -> SliceResult:
        """Wait for the job. If a stop is asked for it ends early."""
        assert self.job
        job, told = self.job, False
        reached, work, parts, records, frames, launches, slow = job.work.start, 0, None, [], [], [], None
        finished_lanes, is_hit, paused, overrun, self.text = 0, False, None, 0.0, []
        watch, notes = policy.LaunchWatch(), list[Note]()

        def pass_on_stop() -> None:
            nonlocal told
            is_stopped = self._context.stop.is_set()
            if is_stopped and not job.may_pause and (self.ready().form or self._plan.bound.has_kernels):
                raise Stopped  # It would not be saved within its item, which may take hours.
            if (is_stopped or (overrun and job.may_pause and not self.is_pausing)) and not told:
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
                self.text += [*message.text, *starmap(as_call, message.output)]
                for stream, text in message.output if job.may_pause else ():  # A replay shows nothing new.
                    self._context.echo(stream, text)
                notes += message.notes
                paused = PausedLaunch(**message.paused) if message.paused else None
                launches += message.launches
                budget = max(job.budget, self._context.launch_budget(self._device))
                overrun = max(overrun, self._overrun(watch, message, budget))
                work += self._plan.manifest.work_in(message.done, len(job.lanes), message.finished_lanes)
                work += message.work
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
        lanes, self._is_midstep = Span(job.lanes.start, job.lanes.stop), bool(paused)
        self.holds = None if paused else LaneGroup(lanes, reached)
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
            text=self.text,
            paused=paused,
            goal=job.work.stop,
            form=self.ready().form if paused and not paused.kernel else "",
            device=self._device.id,
        )
        return SliceResult(
            done,
            message.took,
            launches,
            slow,
            lanes,
            went_on=job.goes_on,
            overrun=overrun,
            notes=tuple(notes),
        )

    def _overrun(self, watch: policy.LaunchWatch, batch: Batch, budget: float) -> float:
        if self.ready().form:
            return batch.drain if batch.drain > budget / 2 else 0.0
        lengths = [(end - start) / 1e9 for start, end in batch.launches]
        return watch.overrun(lengths, budget) if self._context.can_pause(self._device) else 0.0

    def load(self, order: Load) -> None:
        self.ready()
        self.holds, self._is_midstep = None, order.is_midstep
        self._child.send(order)
        self._next(self._hang_after + DISK_SECONDS, self._context.raise_if_stopped)
        is_covered = sum(part.size for _, part in order.sources) == order.lanes.size
        step = min(saved.step for saved, _ in order.sources) if is_covered else 0
        self.holds = None if order.is_midstep else LaneGroup(order.lanes, step)

    def forget_state(self) -> None:
        """The state on the device is of no use to the campaign."""
        self.holds = None

    def save(
        self, result: SliceResult, key: str = "", digest: bool = False, check: bool = True
    ) -> SliceResult:
        """Check the state that the last job left, write it under `key` if there is one, and fetch its maps."""
        manifest, done = self._plan.manifest, result.slice
        if result.is_saved or not (manifest.maps or manifest.extent.state or done.paused):
            return result
        saved = SavedState(result.lanes, done.span.stop, key)
        self._child.send(Save(saved, digest, check=check and not done.paused))
        message, additions = self._await_save()
        if message.error:
            raise message.error
        if message.complaint:
            raise Fault(Cause.BAD_STATE, message.complaint, range(*done.span) or None)
        done = replace(done, saved=saved, additions=additions, state_digest=message.digest)
        return replace(result, slice=done, is_saved=True)

    def run(self, job: Job) -> SliceResult:
        self.submit(job)
        return self.collect()

    def close(self) -> None:
        self._child.close()

    def _await_save(self) -> tuple[SaveResult, dict[str, Any]]:
        """With its additions to the maps. Only the save's own progress renews its patience, and not the next job's."""
        additions, is_checking, still, ticked = {}, False, 0.0, time.monotonic()

        def watch() -> None:
            nonlocal still, ticked
            last, ticked = ticked, time.monotonic()
            still += min(ticked - last, 10 * TICK)  # A longer gap is a machine that was suspended.
            if still > self._hang_after and self._context.stop.is_set():
                log.warning(
                    "%s: its checkpoint stands still, so the last slice is given up.", self._device.name
                )
                raise Stopped
            if still > (patience := policy.SAVE_PATIENCE * self._hang_after):
                what = "The workload's `check` has not returned" if is_checking else "A save has stood still"
                raise Stalled(f"{what} for {span_text(patience)}. If it is only slow, raise --hang-after.")

        try:
            while not isinstance(message := self._receive(math.inf, watch), SaveResult):
                if isinstance(message, Saving):
                    still, is_checking = 0.0, message.is_checking
                elif isinstance(message, Addition):
                    still, additions[message.key] = 0.0, message.cells
                elif isinstance(message, WorkloadError):
                    raise message
                else:
                    self._early.append(message)  # It belongs to the job under way.
        except Fault as fault:
            if fault.cause == Cause.DIED and not self.job:
                raise DiedSaving(fault.cause, f"{fault} while it checked or saved the state") from None
            raise
        return message, additions

    def _send_limits(self) -> None:
        limits = replace(self._context.limits, launch=self._context.launch_budget(self._device))
        if limits != self._limits_sent:
            self._child.send(limits)
            self._limits_sent = limits

    def _next(self, patience: float, each_tick: Callable[[], None]) -> Any:
        message = self._early.popleft() if self._early else self._receive(patience, each_tick)
        if isinstance(message, Exception):
            raise message
        return message

    def _receive(self, patience: float, each_tick: Callable[[], None]) -> Any:
        # Silence is counted in our own ticks, and not by the clock. So the time for which this process
        # was stopped, or the machine suspended, is at most one tick.
        silent = 0
        while silent < patience / TICK:
            each_tick()
            if self.job:
                self._send_limits()
            try:
                message = self._child.inbox.get(timeout=TICK)
            except Empty:
                silent += 1
                continue
            if isinstance(message, Heartbeat):
                if message.notice:
                    log.warning("%s: %s", self._device.name, message.notice)
                if message.has_display:
                    self._context.note_display(self._device)
                silent = 0
                continue
            if message is None:
                self.close()
                raise Fault(Cause.DIED, f"the worker {_ending(self._child.process.returncode)}")
            if isinstance(message, WorkerError):
                is_watched = self._context.latest(self._device).watchdog
                is_reset = message.watchdog or (is_watched and message.code in RESET_ERRORS)
                raise Fault(Cause.WATCHDOG if is_reset else Cause.DEVICE, message.message)
            return message
        self.close()
        raise Fault(Cause.HANG, f"the worker was silent for {span_text(patience)}, and was killed")


def _span(launches: list[tuple[int, int]]) -> float:
    return (launches[-1][1] - launches[0][0]) / 1e9 if launches else 0.0


def _ending(status: int | None) -> str:
    if status is not None and status < 0:
        return f"died of signal {-status} ({signal.strsignal(-status)})"
    if status is not None and status >= WINDOWS_EXCEPTIONS:
        return f"died of exception 0x{status:X}"
    return f"ended with status {status}"
