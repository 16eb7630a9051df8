"""The course of chains and simulations: a claim is a group of lanes, whose state stays on the device."""

import logging
import math
import time
import uuid
from dataclasses import replace
from functools import cached_property

from ...kernels.declaration.stepped import BoundStepped
from ...kernels.errors import ItemError, ResultError
from ...storage import Damaged
from ...storage.arrays import maps, state
from ...storage.commit.stepped import forget
from ...storage.schema import claims, lane_groups
from ...storage.schema.head import Failure, Group, Head, Saved, Span
from ..errors import Cause, Fault, Stopped
from ..options import span_text
from ..workers.handle import Computed, Worker
from ..workers.messages import Job, Load
from . import load_balance
from .base import Course

THREADS_PER_MULTIPROCESSOR = 1024  # A guess, for until a worker has compiled the kernel.

log = logging.getLogger("slicewise")


class SteppedCourse(Course):
    slow_advice = "Slicewise cannot cut a host pass short, so have each of its calls launch less work."
    _lanes = Span(0, 0)  # Those of the last job, and of the last one that ended.
    _ended = Span(0, 0)
    _stop_at = 0
    _said_narrow = _said_held = _said_slow_disk = False

    @cached_property
    def _bound(self) -> BoundStepped:
        assert isinstance(self._plan.bound, BoundStepped)
        return self._plan.bound

    @property
    def _appetite(self) -> load_balance.Appetite:
        device, ready = self._station.device, self._station.ready
        threads = (
            ready.threads
            if ready
            else device.processors * (THREADS_PER_MULTIPROCESSOR if device.is_gpu else 1)
        )
        return load_balance.Appetite(self._station.seat.token, self._pace.rate, threads, self._bound.window)

    def reserved(self, head: Head, keep: Span | None, expires: float) -> Head:
        claim = claims.held(head, self._station.seat.token, keep)
        lanes = keep or load_balance.choose(head, self._appetite)
        spans = (lanes,) if lanes else ()
        return claims.with_claim(head, replace(claim, spans=spans, rate=self._pace.rate, expires=expires))

    def begin(self) -> None:
        seat = self._station.seat
        group = Group(seat.spans[0], lane_groups.step_of(seat.head, seat.spans[0].start))
        self._say_if_narrow()
        self._submit(self._positioned(group), group)

    def examine(self, computed: Computed) -> Computed:
        self._ended = self._lanes
        return computed

    def follow(self, computed: Computed) -> Span | None:
        head, group = self._station.seat.head, Group(self._lanes, computed.slice.span.stop)
        # After a fault, a crash of the next job must not keep taking this one's state with it.
        is_over = group.step >= self._stop_at or self._station.is_recovering
        if is_over or not load_balance.may_go_on(head, group):
            return None
        moved = replace(
            lane_groups.parts_of(head)[1],
            groups=lane_groups.advanced(lane_groups.parts_of(head)[1].groups, group),
        )
        after = replace(head, carried=moved, frontier=head.frontier + computed.slice.work)
        group = Group(load_balance.fair_part(after, self._appetite, group), group.step)
        self._submit(self._station.start(), group)
        return group.lanes

    def secure(self, computed: Computed) -> Computed:
        began, done = time.monotonic(), computed.slice
        key = f"{state.SAVES}/{self._station.seat.token}-{uuid.uuid4().hex[:8]}"
        saved = Saved(self._ended, done.span.stop, key)
        additions = self._save(saved, range(*done.span))
        if (took := time.monotonic() - began) > self._session.settings.slice > 1 and not self._said_slow_disk:
            self._said_slow_disk = True
            log.warning(
                "A checkpoint takes %s to write, so slices will be at least that long.", span_text(took)
            )
        return replace(computed, slice=replace(done, saved=saved, additions=additions))

    def probe(self, work: range) -> None:
        worker = self._positioned(Group(self._lanes, work.start))
        reached = worker.run(self._job(work, math.inf, copy=True)).slice.span.stop
        self._save(Saved(self._lanes, reached, ""), work)

    def failure(self, culprit: range, error: ItemError) -> Failure:
        """First checkpoint the steps before it, so that plain Python has only that one to take."""
        seat, lanes = self._station.seat, self._lanes
        seat.reserve(self.reserved)
        while (
            seat.spans == (lanes,) and (step := lane_groups.step_of(seat.head, lanes.start)) <= culprit.start
        ):
            work = range(step, culprit.start if step < culprit.start else culprit.stop)
            if work == culprit and error.lane is None:
                break
            try:
                computed = self._positioned(Group(lanes, step)).run(self._job(work, math.inf, copy=True))
            except ItemError as earlier:  # The lowest lane of the earliest step is known only now.
                culprit, error = range(earlier.index, earlier.index + 1), earlier
                if work == culprit:
                    break
                continue
            self._ended = lanes
            seat.commit(self.secure(computed), lanes, self.reserved)
        what = self._plan.describe(culprit, "the range of ")
        if error.lane is not None:
            lanes, what = Span(error.lane, error.lane + 1), f"lane {error.lane} at {what}"
        return Failure(
            Span(culprit.start, culprit.stop), f"{what[0].upper()}{what[1:]} {error.reason}", lanes
        )

    def _job(self, work: range, seconds: float, copy: bool = False) -> Job:
        return Job(work, seconds, self._station.budget, range(*self._lanes), copy)

    def _submit(self, worker: Worker, group: Group) -> None:
        head = self._station.seat.head
        stepping, carried = lane_groups.parts_of(head)
        if carried.held.size > load_balance.MOST_HELD_BYTES and group.step < stepping.steps:
            raise ResultError(
                f"{carried.held.size / 2**30:.1f} GiB of records are waiting for earlier lanes to end their round, "
                "and the limit is 1 GiB. Declare a shorter `round`, and start a new store."
            )
        if carried.held.size > load_balance.EASY_HELD_BYTES and not self._said_held:
            self._said_held = True
            log.warning(
                "%d MiB of records are waiting for earlier lanes, and at 1 GiB the campaign cannot go on. "
                "If many more are to come, declare a shorter `round`, and start a new store.",
                carried.held.size // 2**20,
            )
        self._lanes, self._stop_at = group.lanes, load_balance.last_step(head, self._appetite, group)
        worker.submit(self._job(range(group.step, self._stop_at), self._pace.seconds, copy=True))

    def _save(self, saved: Saved, steps: range) -> maps.Additions:
        complaint, additions = self._station.seat.patiently(lambda: self._station.start().save(saved))
        if complaint:
            raise Fault(Cause.BAD_STATE, complaint, steps or None)
        return additions

    def _positioned(self, wanted: Group) -> Worker:
        """The worker, holding that state: from the latest sound saves, and computed on from them if need be."""
        worker, seat, self._lanes = self._station.worker(), self._station.seat, wanted.lanes
        while not (worker.holds and worker.holds.lanes == wanted.lanes and worker.holds.step <= wanted.step):
            sources = lane_groups.sources(lane_groups.parts_of(seat.head)[1].saves, wanted)
            try:
                seat.patiently(lambda: worker.load(Load(wanted.lanes, sources)))  # noqa: B023
            except Damaged as damage:
                log.warning("%s %s, so an earlier state is taken up.", damage.key, damage.problem)
                seat.head = seat.patiently(lambda: forget(self._plan.store, damage))  # noqa: F821
                continue
            is_covered = sum(part.size for _, part in sources) == wanted.lanes.size
            worker.holds = Group(wanted.lanes, min(saved.step for saved, _ in sources) if is_covered else 0)
        while (step := worker.holds.step) < wanted.step:  # pyright: ignore[reportOptionalMemberAccess]
            worker.run(self._job(range(step, wanted.step), self._session.settings.slice))
            if self._session.stopping.is_set():
                raise Stopped
            seat.renew()
        return worker

    def _say_if_narrow(self) -> None:
        device, ready, lanes = self._station.device, self._station.ready, self._bound.lanes
        if self._bound.shape == "chains" and ready and lanes < ready.threads / 4 and not self._said_narrow:
            self._said_narrow = True
            log.warning(
                "%s: %s lanes fill %.2g%% of the %s threads that it runs at once. More would cost little time.",
                device.name,
                f"{lanes:,}",
                100 * lanes / ready.threads,
                f"{ready.threads:,}",
            )
