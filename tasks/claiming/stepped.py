"""Claims the work of chains and simulations: a claim is a group of lanes, whose state stays on the device."""

import logging
import math
import time
from collections.abc import Iterator
from dataclasses import replace
from functools import partial

from ...kernels.errors import ItemError, ResultError
from ...storage import Damaged, origin
from ...storage.commit.base import Slice
from ...storage.schema import lane_groups
from ...storage.schema.entries import NOT_DETERMINISTIC, Failure, LaneGroup
from ...storage.schema.spans import Span
from ..checking import checkpoints
from ..options import span_text
from ..replay.span import replay
from ..workers.handle import SliceResult, WorkerHandle
from ..workers.manager import WorkerManager
from ..workers.messages import Job, Load
from . import load_balance
from .base import Claimer
from .load_balance import LaneReservation

THREADS_PER_MULTIPROCESSOR = 1024  # A guess, for until a worker has compiled the kernel.

log = logging.getLogger("slicewise")


class SteppedClaimer(Claimer):
    slow_advice = "Slicewise cannot cut a host pass short, so have each of its calls launch less work."
    _lanes = Span(0, 0)  # Those of the last job.
    _goal = 0  # The step at which they are to stop.
    _stop_at = 0  # That at which the job is to, which is sooner if a checkpoint there is to be checked.
    _finishes_at: int | None = None  # Where a replay met `finish`. Later steps are no part of the campaign.
    _said_narrow = _said_pending = _said_slow_disk = False

    def reservation(self) -> LaneReservation:
        device, ready = self._workers.device, self._workers.last_ready
        guess = device.processors * (THREADS_PER_MULTIPROCESSOR if device.is_gpu else 1)
        threads = ready.threads if ready else guess
        return LaneReservation(self._lease.token, self._pace.rate, threads, self._plan.bound.window)

    def start(self) -> None:
        lanes = self._lease.spans[0]
        group = LaneGroup(lanes, lane_groups.step_of(self._lease.head, lanes.start))
        self._say_if_narrow()
        worker, self._lanes = self._workers.ready(), lanes
        if job := self._take_up(worker, lanes, Span(group.step, self._plan.manifest.extent.steps)):
            self._goal = self._stop_at = job.work.stop
            worker.submit(job)
        else:
            self._submit(self._positioned(group), group)

    def validate(self, result: SliceResult) -> SliceResult:
        """An audit takes a whole slice, since it costs a load of the state however few its steps."""
        is_audited = bool(self._auditor.size(1)) and self._can_audit(result)
        if is_audited:
            result = self._saved(result, digest=True)
            self._audit(result.slice, partial(self._from_the_checkpoint_before, result))
        self._auditor.count(1, is_audited)
        return result

    def start_next(self, result: SliceResult) -> Span | None:
        head, group = self._lease.head, LaneGroup(result.lanes, result.slice.span.stop)
        # After a fault, a crash of the next job must not keep taking this one's state with it.
        is_over = group.step >= self._goal or self._workers.is_recovering
        if result.slice.paused and not self._workers.is_recovering:
            self._workers.start().submit(self._going_on(range(group.step, self._stop_at), group.lanes))
            return group.lanes
        if is_over or result.slice.reason or not load_balance.may_go_on(head, group):
            return None
        moved = replace(head.lane_progress, groups=lane_groups.advanced(head.lane_progress.groups, group))
        after = replace(head, carried=moved, frontier=head.frontier + result.slice.work)
        group = LaneGroup(load_balance.fair_part(after, self.reservation(), group), group.step)
        self._submit(self._workers.start(), group)
        return group.lanes

    def save(self, result: SliceResult) -> SliceResult:
        return self._with_held(self._saved(result))

    def _saved(self, result: SliceResult, digest: bool = False) -> SliceResult:
        began, key = time.monotonic(), self._new_key()
        saved = self._lease.retrying(lambda: self._workers.start().save(result, key, digest))
        if (took := time.monotonic() - began) > self._context.settings.slice > 1 and not self._said_slow_disk:
            self._said_slow_disk = True
            log.warning(
                "A checkpoint takes %s to write, so slices will be at least that long.", span_text(took)
            )
        return saved

    def replay(self, work: range) -> Iterator[Slice]:
        if self._finishes_at is not None and work.start >= self._finishes_at:
            return
        self._positioned(LaneGroup(self._lanes, work.start))
        for done in replay(self._workers, work, range(*self._lanes)):
            self._finishes_at = done.span.stop if done.reason else self._finishes_at
            yield done

    def failure(self, culprit: range, error: ItemError) -> Failure | None:
        """First checkpoint the steps before it, so that plain Python has only that one to take."""
        lease, lanes = self._lease, self._lanes
        lease.reserve(self.reservation())
        while (
            lease.spans == (lanes,)
            and (step := lane_groups.step_of(lease.head, lanes.start)) <= culprit.start
        ):
            work = range(step, culprit.start if step < culprit.start else culprit.stop)
            if work == culprit and error.lane is None:
                break
            try:
                result = self._positioned(LaneGroup(lanes, step)).run(self._job(work, math.inf, copy=True))
            except ItemError as earlier:  # The lowest lane of the earliest step is known only now.
                culprit, error = range(earlier.index, earlier.index + 1), earlier
                if work == culprit:
                    break
                continue
            lease.commit(self.save(result), None if result.slice.reason else lanes, self.reservation())
            if result.slice.reason:
                return None
        return self._failure(culprit, error, lanes)

    def _can_audit(self, result: SliceResult) -> bool:
        notes = self._workers.ready().ready().notes
        if NOT_DETERMINISTIC in self._lease.head.event_counts or any(n.may_vary for n in notes):
            self._say_unaudited(
                "--audit does nothing here: this workload is not deterministic, so two right computations of a "
                "step may differ. Declare a `check` of its state instead."
            )
            return False
        return self._is_whole(result) and result.slice.span.size > 0

    def _from_the_checkpoint_before(self, result: SliceResult, workers: WorkerManager) -> Iterator[Slice]:
        """It leaves that worker with the state that the slice ended in, if the two agree."""
        workers.ready().forget_state()
        self._positioned(LaneGroup(result.lanes, result.slice.span.start), workers)
        self._lease.renew()
        return replay(workers, range(*result.slice.span), range(*result.lanes), digest=True)

    def _job(self, work: range, seconds: float, copy: bool = False) -> Job:
        return Job(work, seconds, self._workers.budget, range(*self._lanes), copy)

    def _submit(self, worker: WorkerHandle, group: LaneGroup) -> None:
        head = self._lease.head
        extent, progress = lane_groups.current_extent(head), head.lane_progress
        if progress.held.size > load_balance.MOST_PENDING_BYTES and group.step < extent.steps:
            raise ResultError(
                f"{progress.held.size / 2**30:.1f} GiB of records are waiting for earlier lanes to end their round, "
                "and the limit is 1 GiB. Declare a shorter `round`, and start a new store."
            )
        if progress.held.size > load_balance.EASY_PENDING_BYTES and not self._said_pending:
            self._said_pending = True
            log.warning(
                "%d MiB of records are waiting for earlier lanes, and at 1 GiB the campaign cannot go on. "
                "If many more are to come, declare a shorter `round`, and start a new store.",
                progress.held.size // 2**20,
            )
        self._lanes, self._goal = group.lanes, load_balance.last_step(head, self.reservation(), group)
        self._stop_at = min(
            [self._goal, *(step for step in checkpoints.stops(self._plan) if step > group.step)]
        )
        job = self._job(range(group.step, self._stop_at), self._pace.seconds, copy=True)
        worker.submit(replace(job, may_pause=True))

    def _positioned(self, wanted: LaneGroup, workers: WorkerManager | None = None) -> WorkerHandle:
        """The worker, holding that state: from the latest sound saves, and computed on from them if need be."""
        workers = workers or self._workers
        worker, lease, self._lanes = workers.ready(), self._lease, wanted.lanes
        while not (worker.holds and worker.holds.lanes == wanted.lanes and worker.holds.step <= wanted.step):
            sources = lane_groups.sources(lease.head.lane_progress.saves, wanted)
            try:
                lease.retrying(lambda: worker.load(Load(wanted.lanes, sources)))  # noqa: B023
            except Damaged as damage:
                self._get_past(damage)
        while (step := worker.holds.step) < wanted.step:  # pyright: ignore[reportOptionalMemberAccess]
            if NOT_DETERMINISTIC in lease.head.event_counts:
                raise ResultError(
                    f"The state after {wanted.step:,} steps is lost. The workload is not deterministic, so computing "
                    "it again would not fit the stored results. Those can still be read. Start a new store."
                )
            seconds = self._context.settings.slice
            worker.run(Job(range(step, wanted.step), seconds, workers.budget, range(*wanted.lanes)))
            self._context.raise_if_stopped()
            lease.renew()
        return worker

    def _get_past(self, damage: Damaged) -> None:
        if origin.holds(damage.key):
            self._lease.retrying(partial(origin.mend, self._plan.store.files, damage.key))
            self._lease.note("damage", f"{damage.key} {damage.problem}, and was restored from its twin.")
        else:
            log.warning("%s %s, so an earlier state is taken up.", damage.key, damage.problem)
            self._lease.change(partial(lane_groups.without_damaged, damage))

    def _say_if_narrow(self) -> None:
        device, ready, lanes = self._workers.device, self._workers.last_ready, self._plan.bound.lanes
        if self._plan.manifest.is_divisible and ready and lanes < ready.threads / 4 and not self._said_narrow:
            self._said_narrow = True
            log.warning(
                "%s: %s lanes fill %.2g%% of the %s threads that it runs at once. More would cost little time.",
                device.name,
                f"{lanes:,}",
                100 * lanes / ready.threads,
                f"{ready.threads:,}",
            )
