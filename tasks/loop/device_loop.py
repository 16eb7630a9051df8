"""The slice loop of one device.

    until the campaign is done, has failed, or is asked to stop:
        slice (retried in a new worker after a fault):
            wait for the worker's job  ->  start the next  ->  commit the one that ended

The next job starts before the commit, so the device never waits for the disk. If that job is lost,
nothing but itself is.
"""

import logging
from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING

from ...kernels.errors import ItemError, ResultError
from ...storage.errors import Fenced
from ...storage.schema.head import Failure, Span
from .. import policy
from ..devices.discovery import Device
from ..errors import Cause, Fault, Stopped, Unfit
from ..options import span_text
from ..replay.isolate import narrow
from ..scheduling.base import Pace, SweepCourse
from ..scheduling.stepped import SteppedCourse
from ..workers.handle import Computed
from ..workers.manager import Station

if TYPE_CHECKING:
    from .session import Session

HASTY_COUNTS = 50

log = logging.getLogger("slicewise")


@dataclass(frozen=True)
class Checkpoint:
    device: Device
    launches: list[tuple[int, int]]


def retry_plainly(shift: "Shift") -> None:
    """What Prefect does for a slice's task, for those who run without it."""
    for retries_left in range(policy.RETRIES, -1, -1):
        try:
            return shift.run_slice()
        except Fault:
            if not retries_left:
                raise
    return None


class Shift:
    def __init__(self, session: "Session", station: Station) -> None:
        self._session, self._settings, self._stop = session, session.settings, session.stopping
        self.station = station
        self.slices = 0
        self.under_way = 0  # Work computed and not yet committed.
        self.set_aside = False
        self._pace = Pace(policy.next_slice(None, self._settings.slice))
        self._course = (SteppedCourse if session.plan.manifest.stepping else SweepCourse)(
            session, station, self._pace
        )
        self._warned_slow, self._hasty_counts = False, 0
        self._faults: list[Fault] = []  # Since the last checkpoint.
        self._rests = 0

    def work(self, attempt: Callable[["Shift"], object]) -> None:
        """`attempt` calls `run_slice`, and again after a `Fault`, as often as it will."""
        while True:
            try:
                if not self._wait_for_work():
                    return
                attempt(self)
            except (Fault, Unfit) as reason:
                self._rest(str(reason))
            except ResultError as error:
                self.station.close()
                self._fail(Failure(Span(0, 0), str(error)))

    def run_slice(self) -> None:
        station = self.station
        if self._is_offender():
            raise Unfit("it keeps failing audits")
        try:
            try:
                self._compute()
            except ItemError as error:
                self._blame(range(error.index, error.index + 1), error)
        except Fault as fault:
            self._lose(fault)
            raise
        except Fenced:
            station.close()
            self.under_way = 0
            station.seat.join()
            if not station.seat.head.reason:
                station.seat.note("fenced", "its claim had lapsed, so its slice was dropped.")
        except Stopped:
            station.close()

    def _compute(self) -> None:
        worker = self.station.worker()
        if len(self._faults) >= policy.FAULTS_BEFORE_DIAGNOSIS:
            self._diagnose()
            worker = self.station.worker()
        if not worker.job:
            if not self._has_work():
                return
            self._course.begin()
        self._finish(worker.collect(self._show))

    def _wait_for_work(self) -> bool:
        while not self.station.job and not self._has_work():
            head = self.station.seat.head
            if head.finished or head.failure or self._stop.wait(policy.idle_seconds(len(head.claims))):
                return False
        return True

    def _has_work(self) -> bool:
        seat = self.station.seat
        if self._stop.is_set() or seat.head.failure:
            return False
        try:
            if not seat.spans:
                seat.reserve(self._course.reserved)
            return bool(seat.spans) and not seat.head.failure
        except Fenced:
            seat.join()
            return self._has_work()

    def _finish(self, computed: Computed) -> None:
        station, done, pace = self.station, computed.slice, self._pace
        computed = self._course.examine(computed)
        pace.rate = policy.next_rate(pace.rate, done.work, computed.took, pace.seconds)
        others = len(station.seat.head.claims) - 1
        pace.seconds, pace.took = policy.next_slice(pace.seconds, self._settings.slice, others), computed.took
        station.seat.lease = policy.lease(max(self._settings.slice, pace.took), self._settings.hang_after)
        self._session.note_kind(station)
        following = (
            None if self._stop.is_set() or station.seat.head.failure else self._course.follow(computed)
        )
        station.seat.commit(self._course.secure(computed), following, self._course.reserved)
        if station.seat.head.reason:
            station.close()  # The job that it ran ahead with is of no use.
        station.is_recovering = False
        self.slices, self.under_way, self._rests = self.slices + 1, 0, 0
        if self._faults or self.set_aside:
            self._faults, self.set_aside = [], False
            station.seat.note("recovered", "working again.")
        self._session.checkpointed(Checkpoint(station.device, computed.launches))
        self._advise(computed)

    def _advise(self, computed: Computed) -> None:
        plan, name = self._session.plan, self.station.device.name
        every = plan.manifest.until_every
        if computed.slow and not self._warned_slow:
            self._warned_slow = True
            log.warning(
                "%s: %s took %s, and the launch budget is %s. %s",
                name,
                plan.describe(computed.slow.indices, "one of "),
                span_text(computed.slow.seconds),
                span_text(self.station.budget),
                self._course.slow_advice,
            )
        self._hasty_counts += computed.slice.span.size == every and computed.took < policy.COMMIT_SPACING
        if self._hasty_counts == HASTY_COUNTS:
            self._hasty_counts += 1
            log.warning(
                "%s: `until_every` is %s, which takes only %s, and each count is a checkpoint. "
                "With some seconds of work between them, the campaign would be far faster.",
                name,
                f"{every:,}",
                span_text(computed.took),
            )

    def _show(self, work: int) -> None:
        self.under_way = work

    def _lose(self, fault: Fault) -> None:
        self.under_way = 0
        self._faults.append(fault)
        self._pace.seconds = policy.slice_after_fault(self._pace.seconds)
        self.station.recover(fault)
        self.station.seat.join()  # Frees its work for the other devices.

    def _diagnose(self) -> None:
        faults, station = self._faults[-policy.FAULTS_BEFORE_DIAGNOSIS :], self.station
        if not all(fault.suspect for fault in faults) or not faults[-1].suspect:
            return
        log.warning("%s: looking for the work that causes this.", station.device.name)
        self._faults = faults[-1:]
        culprit = narrow(faults[-1].suspect, self._fails)
        if not culprit:
            return
        if station.seat.head.frontier > 0 < culprit.start and self._fails(range(1)):
            raise Unfit("it fails even on work that was finished before")
        hint = " If it is only slow, raise --hang-after." if faults[-1].cause == Cause.HANG else ""
        self._blame(culprit, ItemError(culprit.start, f"fails each time: {faults[-1]}.{hint}"))

    def _fails(self, work: range) -> bool:
        return self.station.fails(lambda: self._course.probe(work))

    def _blame(self, culprit: range, error: ItemError) -> None:
        if failure := self._course.failure(culprit, error):
            self._fail(failure)

    def _fail(self, failure: Failure) -> None:
        self.station.seat.fail(failure)
        self._stop.set()

    def _is_offender(self) -> bool:
        return self._session.offences[self.station.device.id] >= policy.MISMATCHES_BEFORE_SETTING_ASIDE

    def _rest(self, why: str) -> None:
        """Set the device aside, while the others go on. The next worker's known-answer test is the probe."""
        station = self.station
        seconds = policy.LONGEST_REST if self._is_offender() else policy.rest(self._rests)
        station.close()
        station.seat.join()
        station.seat.note(
            "set aside", f"set aside, since {why}. It will be tried again in {span_text(seconds)}."
        )
        self.set_aside, self._rests, self._faults = True, self._rests + 1, []
        self._session.offences.pop(station.device.id, None)
        self._session.rest(station, seconds)
