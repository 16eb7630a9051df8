"""One run of a campaign on this machine's devices, from its first worker to its last checkpoint."""

import logging
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future, wait
from contextlib import nullcontext, suppress
from functools import partial
from typing import Self, TypeVar

from ...kernels.faults import CodeFault
from ...storage import Damaged, Status, read_status
from ...storage.arrays import table
from ...storage.commands import command
from ...storage.errors import Busy, StoreError
from ...storage.files.notes import reserve_room
from ...storage.schema import claims
from ...storage.schema.entries import LONG_WORK
from ...storage.schema.head import FORMAT, Head
from ..checking import checks
from ..context import Checkpoint, RunContext
from ..devices import selection
from ..devices.discovery import Device
from ..devices.limits import in_force, last_setting
from ..errors import CampaignFailed, Fault, Stopped
from ..options import Settings, span_text
from ..planning.plan import make_plan
from ..planning.request import Request
from ..process.child import Child
from ..process.threads import in_background
from ..workers.handle import start_worker
from .device_loop import DeviceLoop
from .notebook import progress_bar
from .progress import Progress
from .slice_runner import AsTask, SliceRunner

FIRST_STARTS = 3
WATCH_SECONDS = 0.5

T = TypeVar("T")

log = logging.getLogger("slicewise")


class Session:
    """Making one checks the request and starts nothing. Then: `start`, `prepare`, `begin`, `run`, `close`.

    Each step does those before it if need be, and is done only once. They are apart so that Prefect can start
    while the devices work.
    """

    def __init__(
        self, request: Request, checkpointed: Callable[[Checkpoint], object] = lambda checkpoint: None
    ) -> None:
        self.settings = Settings.of(request.options)
        self.plan = make_plan(request, will_write=True)
        self._context = RunContext(
            self.plan, self.settings, checkpointed, stop=self.plan.reducer.patience.stop
        )
        self.stopping = self._context.stop
        self.interrupted = threading.Event()  # By `stop`, and not by the run's own end.
        self._store, self._allowed = self.plan.store, self.settings.duration or float("inf")
        self._loops: list[DeviceLoop] = []
        self._check = checks.Sampler()  # The short check of code that is new to the campaign.
        self._started = self._running = False
        self._slices = SliceRunner()
        self._prepared: Future[None] | None = None
        self.outcome: Future[Status] | None = None  # Once it has begun.
        self.head_before = self._head()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def stop(self) -> None:
        """Checkpoint and end. Any thread may call this."""
        self.interrupted.set()
        self.stopping.set()

    def stop_at_a_stall(self) -> None:
        """Leave the devices to other campaigns, and do not wait for its end."""
        self._context.on_stall = self.stop

    def finish_if_done(self) -> bool:
        """Whether there is nothing to compute. A store that is in order is not written to."""
        head = self._head()
        if self._started or not head or head.outcome != "done" or self.plan.changes(head):
            return False
        self._store.write_inputs(head, self.plan.bound.given_inputs, self.plan.originals)
        if self.plan.location.pickle and head.manifest.is_workload_stored:
            self._store.write_workload(self.plan.location.pickle)
        self._store.update(self.plan.relabelled)
        writer = self.plan.writer()
        writer.resummarise()
        writer.settle()
        return True

    def start(self, device: Device | None = None, spare: Child | None = None) -> None:
        """Choose devices and start their workers. The queue has found a `device` and started a `spare` worker."""
        if self._started:
            return
        self._started, head = True, self._head()
        self.plan.refuse_known_faults(head)
        reserve_room()
        self._settings_seen = 0 if self.plan.request.is_scheduled else last_setting(head)
        self._context.limits = in_force(head, self.settings.limits, self._settings_seen)
        if head:
            table.check_tail(self._store.files, head)
            self._context.has_long_work = LONG_WORK in head.event_counts
        # These two processes import their modules while a third looks for devices.
        self._context.spare_workers.append(spare or start_worker())
        is_checked = head and head.format == FORMAT and repr(head.manifest) == repr(self.plan.manifest)
        if not (is_checked or self.plan.request.is_replay):
            self._check = checks.start_short_check(self.plan)
        kinds, needs_gpu = head.kinds if head else (), self.plan.bound.needs_gpu
        chosen, waited = selection.for_run(
            self.settings, kinds, self.stopping, needs_gpu, device, self._context.stall
        )
        self._allowed -= waited
        if self.plan.manifest.has_main:
            self._context.more_devices = tuple(one.id for one in chosen[1:])
        chosen = chosen if self.plan.manifest.is_divisible else chosen[:1]
        self._loops = [DeviceLoop(self._context, one) for one in chosen]
        if head and not self.plan.request.take_over:
            self._join()
        for loop in self._loops:
            loop.workers.start()

    def prepare(self) -> None:
        """Create or amend the store, once the workload has passed its checks: a mistake leaves nothing behind."""
        self._await(self._preparing())

    def begin(self) -> Future[Status]:
        """Work on every device, side by side, in the background."""
        self._preparing()
        self.outcome = self.outcome or in_background(self._compute)
        return self.outcome

    def run(self, as_task: AsTask | None = None) -> Status:
        """Wait for the end. From within a flow run, `as_task` makes each slice a task of it."""
        with self._slices.shown_by(as_task) if as_task else nullcontext():
            return self._await(self.begin())

    def close(self) -> None:
        try:
            if (step := self.outcome or self._prepared) and not step.done():
                self.stop()
                step.exception()  # Waits for it.
        finally:  # A second Ctrl-C does not wait for the checkpoint.
            self._release()

    def progress(self) -> Progress | None:
        loops = list(self._loops)
        if not self._running or not loops:
            return None
        head = max((loop.lease.head for loop in loops), key=lambda head: head.checkpoints)
        done = head.done + sum(loop.under_way for loop in loops)
        done = min(done, head.manifest.total or done)
        total, unit = head.manifest.total, head.manifest.unit
        # Lanes may have taken more steps than their estimate, or fewer.
        more = head.amount.done - head.frontier if head.amount.unit == unit else 0
        return Progress(
            done + more,
            total and total + more,
            head.checkpointed,
            unit,
            None if any(loop.under_way for loop in loops) else head.paused_launch,  # It may have ended since.
            self._context.is_stalled,
        )

    def _await(self, step: Future[T]) -> T:
        """An exception in this thread, such as KeyboardInterrupt, checkpoints first."""
        try:
            while wait([step], WATCH_SECONDS).not_done:  # On Windows, Ctrl-C ends no wait.
                pass
        except BaseException:
            self.close()
            raise
        return step.result()

    def _preparing(self) -> Future[None]:
        self.start()
        self._prepared = self._prepared or in_background(self._prepare)
        return self._prepared

    def _prepare(self) -> None:
        head = self._head()
        faults = [*self._await_a_worker(), *self._check.faults()]
        with_findings = self.plan.admitting(faults, head)
        if not head:
            self.plan.create_store(with_findings(self.plan.first_head()))
        if not head or self.plan.request.take_over:
            self._join()
        first = self._loops[0].lease
        first.change(lambda head: with_findings(self._amended(head)))
        self.plan.complete_store(first.head)
        share = self._context.limits.share
        for loop in self._loops:
            limit = loop.lease.refresh().launch_limits.get(loop.device.id)
            loop.adopt_launch_limit()
            launches = span_text(loop.workers.budget)
            launches += " (lowered after a watchdog kill)" if loop.workers.budget == limit else ""
            launches += f", for {share:.0%} of the time" if share < 1 else ""
            log.info("Running on %s (%s), in launches of %s.", loop.device.name, loop.device.model, launches)

    def _compute(self) -> Status:
        self._preparing().result()
        self._running, deadline = True, time.monotonic() + self._allowed
        futures, bar = [], progress_bar(self._store.name)
        try:
            in_background(self._watch_the_head)
            futures += [in_background(partial(self._work, loop)) for loop in self._loops]
            while wait(futures, timeout=min(0.5, max(0, deadline - time.monotonic()))).not_done:
                bar(self.progress())
                if time.monotonic() >= deadline:
                    break
        finally:
            self.stopping.set()
            wait(futures)
            bar(self.progress())
        self._release()
        for future in futures:
            future.result()
        status = read_status(self._store.path)
        if status.state == "failed":
            failure = self._store.read().failure
            debugging = f" To run this in plain Python: {command('debug', self._store.path)}"
            hint = debugging if failure and failure.span.size and not self.plan.bound.needs_gpu else ""
            is_sound = not (failure and failure.kinds and status.done)
            kept = (
                "The last checkpoint is safe." if is_sound else "The work so far is kept, but may be wrong."
            )
            after = f"{kept if status.checkpoints else ''}{hint}".strip()
            raise CampaignFailed(f"{status.failure}\n{after}".strip())
        return status

    def _release(self) -> None:
        self._running = False
        for child in (self._check, *self._context.spare_workers):
            child.close()
        for loop in self._loops:
            loop.close()
        while self._loops:
            if (lease := self._loops.pop().lease).token:
                lease.leave()

    def _work(self, loop: DeviceLoop) -> None:
        try:
            with suppress(Stopped):
                loop.run(self._slices)
        finally:
            self.stopping.set()  # One device ends only if the campaign has, or if it cannot go on.

    def _watch_the_head(self) -> None:
        """Follow `pause`, `set` and a takeover, all of which reach this process through the head."""
        while not self.stopping.wait(WATCH_SECONDS):
            with suppress(OSError, Damaged, StoreError):  # The loops meet these too, and deal with them.
                head, ours = self._store.read(), {loop.lease.token for loop in list(self._loops)}
                self._context.limits = in_force(head, self.settings.limits, self._settings_seen)
                if (
                    head.paused
                    or (head.reason and head.finished)
                    or any(claim.relieved for claim in head.claims if claim.token in ours)
                ):
                    self.stopping.set()

    def _head(self) -> Head | None:
        return self._store.read() if self._store.exists() else None

    def _join(self) -> None:
        """Go on with the devices that no other process has. If that is none, say who has them."""
        for loop in list(self._loops):
            try:
                loop.lease.join(self.plan.request.take_over)
            except Busy as busy:
                self._loops.remove(loop)
                loop.close()
                if not self._loops:
                    raise
                log.warning("%s", busy)

    def _await_a_worker(self) -> tuple[CodeFault, ...]:
        """Waits until one device has a worker, so that no store is made for a campaign that cannot start.

        Gives what its compiler found.
        """
        for tries_left in range(FIRST_STARTS - 1, -1, -1):
            for loop in self._loops:
                try:
                    return loop.workers.ready().ready().faults
                except Fault as fault:
                    loop.workers.close()
                    if loop.lease.token:
                        loop.adopt_launch_limit()
                        loop.record_fault(fault)
                        return ()
                    if not tries_left and loop is self._loops[-1]:
                        raise CampaignFailed(
                            f"{loop.device.name} cannot run the workload: {fault}."
                        ) from None
        return ()

    def _amended(self, head: Head) -> Head:
        ours = {loop.lease.token for loop in self._loops}
        others = [claim for claim in head.claims if claim.token not in ours]
        if others and self.plan.changes(head):
            raise claims.busy(others[0], "Stop that process before changing the campaign.")
        return self.plan.amended(head)
