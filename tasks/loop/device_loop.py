"""The slice loop of one device.

    until the campaign is done, has failed, or is asked to stop:
        slice (retried in a new worker after a fault):
            wait for the worker's job  ->  start the next  ->  commit the one that ended

The next job starts before the commit, so the device never waits for the disk. If that job is lost,
nothing but itself is.
"""

import logging
import time
from contextlib import nullcontext
from dataclasses import replace
from functools import partial

from ...kernels.errors import ItemError, ResultError
from ...storage.errors import Busy, Fenced
from ...storage.schema.entries import LONG_WORK, Failure
from ...storage.schema.head import Head
from ...storage.schema.spans import Span
from .. import policy
from ..claiming import claimer_for
from ..claiming.base import Pace
from ..context import Checkpoint, DeviceStatus, RunContext
from ..devices import selection
from ..devices.discovery import Device
from ..errors import Cause, DiedSaving, Fault, Stalled, Stopped, Unfit
from ..lease import Lease
from ..options import span_text
from ..process.awake import staying_awake
from ..replay.isolate import narrow
from ..replay.known_piece import confirm
from ..workers.handle import SliceResult, WorkerHandle
from ..workers.manager import WorkerManager
from ..workers.messages import Ready
from .fault_watch import FaultWatch
from .progress import excerpt
from .slice_runner import SliceRunner

HASTY_SLICES = 50  # So many that `until_every` cut short earn a warning.

log = logging.getLogger("slicewise")


class DeviceLoop:
    """Keeps one device at work: its slices, and what follows a fault."""

    def __init__(self, context: RunContext, device: Device) -> None:
        self._context, self._settings, self._stop = context, context.settings, context.stop
        self.slices = 0
        self.under_way = 0  # Work computed and not yet committed.
        self._pace = Pace(policy.next_slice(None, self._settings.slice))
        self._faults: list[Fault] = []  # Since the last checkpoint.
        self._rests = self._hasty_slices = 0
        self._warned_slow = False
        self._trusted: WorkerHandle | None = None  # The last worker to have reproduced the known piece.
        self._move_to(device)

    def run(self, runner: SliceRunner) -> None:
        try:
            with nullcontext() if self._settings.allow_sleep else staying_awake():
                while self._take_turn(runner):
                    pass
        except Busy:
            if not self._stop.is_set():  # Otherwise it is the run that has taken over from this one.
                raise

    def close(self) -> None:
        self._claimer.close()
        self._context.devices.pop(self.device.id, None)

    # One slice.

    def _take_turn(self, runner: SliceRunner) -> bool:
        """Returns whether there may be more to do."""
        try:
            if not self._wait_for_work():
                if self.lease.head.reason and self.slices:  # Nobody knew which step would be the last.
                    self._watch.check_checkpoint()
                return False
            runner.run(self._run_slice, f"slice {self.slices + 1} on {self.device.name}")
        except DiedSaving as fault:
            self._stall(f"A checkpoint cannot be saved: {fault}.")
        except (Fault, Unfit) as reason:
            self._set_aside(str(reason))
        except Stalled as reason:
            self._stall(str(reason))
        except OSError as error:  # The lease outwaits those of the store, so this is the worker's.
            self._stall(f"A file cannot be read or written: {error}.")
        except ResultError as error:
            self.workers.close()
            self._fail(Failure(Span(0, 0), str(error)))
        return True

    def _run_slice(self) -> None:
        if self._is_offender():
            raise Unfit("it keeps failing audits")
        try:
            try:
                self._compute_and_commit()
            except ItemError as error:
                self._blame(range(error.index, error.index + 1), error)
        except Fault as fault:
            self.under_way, self._pace.seconds = 0, policy.slice_after_fault(self._pace.seconds)
            self._faults.append(fault)
            self.record_fault(fault)
            self.lease.join()  # Frees its work for the other devices.
            raise
        except Fenced:
            self.workers.close()
            self.under_way = 0
            self.lease.join()
            if not self.lease.head.reason:
                self.lease.note(
                    "fenced", "its claim no longer covered its slice, so it went on from the last checkpoint."
                )
        except Stopped:
            self.workers.close()

    def _compute_and_commit(self) -> None:
        claimer, lease = self._claimer, self.lease
        if len(self._faults) >= policy.FAULTS_BEFORE_DIAGNOSIS:
            self._diagnose()
        worker = self._ready_worker()
        if not worker.job:
            if not self._has_work():
                return
            self._watch.compiled(worker.ready())
            worker = self._confirmed(worker)
            claimer.start()
        self._watch.check_checkpoint()

        result = claimer.validate(worker.collect(partial(setattr, self, "under_way")))
        result = self._with_time_left(result)
        self._update_pace(result)
        self._watch.computed(worker.ready())
        self._watch.noted(result.notes)
        self._note_long_work(result, worker.ready())
        is_last = self._stop.is_set() or lease.head.failure or self.workers.is_outdated
        following = None if is_last else claimer.start_next(result)
        lease.refresh()  # If the store has been moved, the save must not make its folder again.
        lease.commit(claimer.save(result), following, claimer.reservation())
        self.under_way, self._context.is_stalled = 0, False

        if lease.head.reason or self.workers.is_outdated:
            self.workers.close()  # Any job that it ran ahead with is of no use.
        self.workers.is_recovering = False
        self.slices, self._rests = self.slices + 1, 0
        if self._faults or self._status.is_set_aside:
            self._faults, self._status.is_set_aside = [], False
            lease.note("recovered", "working again.")
        self._show_text(result)
        self._context.on_checkpoint(Checkpoint(self.device, result.launches))
        self._advise(result)

    def _wait_for_work(self) -> bool:
        while not self.workers.is_busy and not self._has_work():
            head = self.lease.head
            if head.finished or head.failure or self._stop.wait(policy.idle_seconds(len(head.claims))):
                return False
        return True

    def _has_work(self) -> bool:
        if self._stop.is_set() or self.lease.head.failure:
            return False
        try:
            if not self.lease.spans:
                self.lease.reserve(self._claimer.reservation())
            return bool(self.lease.spans) and not self.lease.head.failure
        except Fenced:
            self.lease.join()
            return self._has_work()

    def _ready_worker(self) -> WorkerHandle:
        """The worker, once it is safe to give it work."""
        self.adopt_launch_limit()
        worker = self.workers.ready()
        self._status.kind = worker.ready().kind
        watched = max(1, sum(other.device.watchdog for other in list(self._context.devices.values())))
        while not worker.job and (delay := policy.reset_delay(self.lease.head.resets, time.time(), watched)):
            why = "since many GPU resets in a minute crash Windows"
            log.warning("%s: waiting %s, %s.", self.device.name, span_text(delay), why)
            if self._stop.wait(delay):
                raise Stopped
            self.lease.refresh()
        return worker

    def _confirmed(self, worker: WorkerHandle) -> WorkerHandle:
        """A worker that has computed the campaign's known piece rightly, if there is one."""
        kind = self._status.kind
        if worker is not self._trusted:
            piece, faults = confirm(self.workers, known := self.lease.head.known_pieces.get(kind), kind)
            self._watch.found(faults)
            if piece and piece != known:
                self.lease.change(lambda head: replace(head, known_pieces={**head.known_pieces, kind: piece}))
            self._trusted = self._ready_worker()
        return self.workers.start()

    def _with_time_left(self, result: SliceResult) -> SliceResult:
        if not (launch := result.slice.paused):
            return result
        earlier = next((one.place for one in self.lease.head.midsteps if one.place.step == launch.step), None)
        return replace(result, slice=replace(result.slice, paused=launch.after(earlier, result.took)))

    def _show_text(self, result: SliceResult) -> None:
        """A whole program shows its own, and the results of a finished campaign have it all."""
        plan = self._context.plan
        if result.slice.text and not (
            plan.manifest.has_main or plan.request.is_replay or self.lease.head.finished
        ):
            log.info("%s", excerpt(result.slice.text, plan.store.path))

    def _update_pace(self, result: SliceResult) -> None:
        pace, longest, others = self._pace, self._settings.slice, len(self.lease.head.claims) - 1
        pace.rate = policy.next_rate(pace.rate, result.slice.work, result.took, pace.seconds)
        pace.seconds, pace.took = policy.next_slice(pace.seconds, longest, others), result.took
        self.lease.seconds = policy.claim_seconds(max(longest, pace.took), self._settings.hang_after)

    def _note_long_work(self, result: SliceResult, ready: Ready) -> None:
        """Another program on the GPU makes launches late too, so only the kernel that pauses gives lasting proof."""
        context, status, unit = self._context, self._status, self._context.plan.bound.shape.index_name
        if result.overrun and not context.must_pause(self.device):
            late = f"launches end up to {span_text(result.overrun)} late"
            log.warning(
                "%s: %s, so the kernel is rewritten to pause within each %s.", self.device.name, late, unit
            )
        if result.overrun or ready.form:
            status.pausing_slices = (
                policy.CALM_SLICES if result.overrun else max(0, status.pausing_slices - 1)
            )
        if ready.form and (result.slice.form or result.overrun > policy.LONG_WORK):
            context.has_long_work = True
            if LONG_WORK not in self.lease.head.event_counts:
                self.lease.note(
                    LONG_WORK,
                    f"{unit}s outlast a launch, so launches and checkpoints now end within them. One that never ends "
                    "is not taken for a hang: `slicewise status` shows how many threads are still at work.",
                )

    def _advise(self, result: SliceResult) -> None:
        plan, name = self._context.plan, self.device.name
        is_mended = self._context.can_pause(self.device) and plan.manifest.has_independent_items
        if result.slow and not (self._warned_slow or is_mended):
            self._warned_slow, what = True, plan.describe(result.slow.indices, "one of ")
            times = (
                f"{span_text(result.slow.seconds)}, and the launch budget is {span_text(self.workers.budget)}"
            )
            log.warning("%s: %s took %s. %s", name, what, times, self._claimer.slow_advice)
        every = plan.manifest.until_every
        if not every or result.slice.span.size != every or result.took >= policy.COMMIT_SPACING:
            return
        self._hasty_slices += 1
        if self._hasty_slices == HASTY_SLICES:
            cause = f"`until_every` is {every:,}, which takes only {span_text(result.took)}"
            remedy = "With some seconds of work between them, the campaign would be far faster."
            log.warning("%s: %s, and `until` is asked only at a checkpoint. %s", name, cause, remedy)

    # Faults.

    def record_fault(self, fault: Fault, is_expected: bool = False) -> None:
        """Give up the worker, and put the fault in the history."""
        self.workers.close()
        self.workers.is_recovering = True
        message, limits = f"{fault}.", {}
        if fault.cause in (Cause.WATCHDOG, Cause.HANG) and fault.suspect:  # One item or step may be too long.
            self._status.pausing_slices = policy.CALM_SLICES
        if fault.cause == Cause.WATCHDOG and not is_expected:
            limits = {self.device.id: policy.after_watchdog(self.workers.budget)}
            message += f" Launches are now at most {span_text(limits[self.device.id])} here."
            message += " That doubles for each hour without a reset."
        # Killing a hung kernel, or an illegal address, may reset a GPU just as its watchdog does.
        was_running = fault.suspect is not None and fault.cause != Cause.BAD_STATE
        now = (
            [time.time()]
            if fault.cause == Cause.WATCHDOG or (self._status.device.watchdog and was_running)
            else []
        )

        def remember(head: Head) -> Head:
            resets = (*head.resets, *now)[-policy.MOST_RESETS - 1 :]
            # Recovery counts from the last reset, so what it has gained is kept before there is a new one.
            kept = policy.recovered_limits(head, *now) if now else head.launch_limits
            return replace(head, launch_limits={**kept, **limits}, resets=resets)

        self.lease.note(fault.cause.value, message, remember)

    def adopt_launch_limit(self) -> None:
        self._status.longest_launch = policy.recovered_limits(self.lease.head, time.time()).get(
            self.device.id
        )

    def _diagnose(self) -> None:
        """After several faults in a row, look for work that causes them."""
        self._ready_worker()
        faults = self._faults[-policy.FAULTS_BEFORE_DIAGNOSIS :]
        suspect = faults[-1].suspect
        if not (suspect and all(fault.suspect for fault in faults)):
            return
        log.warning("%s: looking for the work that causes this.", self.device.name)
        self._faults = faults[-1:]
        if not (culprit := narrow(suspect, self._fails)):
            return
        first = self._context.plan.manifest.first_step
        if self.lease.head.frontier and culprit.start > first and self._fails(range(first, first + 1)):
            raise Unfit("it fails even on work that was finished before")
        hint = " If it is only slow, raise --hang-after." if faults[-1].cause == Cause.HANG else ""
        self._blame(culprit, ItemError(culprit.start, f"fails each time: {faults[-1]}.{hint}"))

    def _fails(self, work: range) -> bool:
        self._context.raise_if_stopped()
        self._ready_worker()  # One that cannot start says nothing about the work, so that fault goes to the caller.
        try:
            for _ in self._claimer.replay(work):
                pass
        except ItemError:
            return True
        except Fault as fault:
            self.record_fault(fault, is_expected=True)
            return True
        return False

    def _blame(self, culprit: range, error: ItemError) -> None:
        if failure := self._claimer.failure(culprit, error):
            self._fail(failure)

    def _fail(self, failure: Failure) -> None:
        self.lease.fail(failure)
        self._stop.set()

    def _is_offender(self) -> bool:
        return self._status.failed_audits >= policy.MISMATCHES_BEFORE_SETTING_ASIDE

    def _set_aside(self, why: str) -> None:
        """The next worker's known-answer test is the probe."""
        seconds = policy.LONGEST_REST if self._is_offender() else policy.rest(self._rests)
        self._status.failed_audits, message = 0, f"set aside, since {why}."
        self._rest("set aside", message, f"{self.device.name} is {message}", seconds)

    def _stall(self, cause: str) -> None:
        self._rest("slice lost", cause, cause, policy.rest(self._rests))

    def _rest(self, event: str, message: str, cause: str, seconds: float) -> None:
        """Wait, while the other devices go on. If all of them rest, the campaign has stalled for that `cause`."""
        self.workers.close()
        self.lease.join()
        self.lease.note(event, f"{message} It will be tried again in {span_text(seconds)}.")
        self._status.is_set_aside = self.workers.is_recovering = True
        self.under_way, self._rests, self._faults = 0, self._rests + 1, []
        if all(other.is_set_aside for other in list(self._context.devices.values())):
            self._context.stall(cause)

        until = time.monotonic() + seconds
        while time.monotonic() < until and not self._stop.wait(1):
            if (head := self.lease.refresh()).finished or head.failure:
                return
            self.lease.keep_alive()
        may_move = self.device.is_gpu and "auto" in self._settings.devices and not self._stop.is_set()
        if may_move and (spare := selection.spare_for(self.device, self._context.devices)):
            self.close()
            self.lease.leave()
            self._move_to(spare)
            self._status.is_set_aside = self.workers.is_recovering = True

    def _move_to(self, device: Device) -> None:
        context = self._context
        self.device, self.lease, self.workers = device, Lease(context, device), WorkerManager(context, device)
        self._status = context.devices[device.id] = DeviceStatus(device)
        self._watch = FaultWatch(context, self.lease)
        self._claimer = claimer_for(context.plan.manifest)(context, self.lease, self.workers, self._pace)
