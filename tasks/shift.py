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

from ..kernels.errors import ItemError
from ..storage import claims
from ..storage.errors import Fenced
from ..storage.head import Failure, Head, Span
from . import policy
from .audit import Auditor
from .devices import Device
from .diagnosis import narrow
from .errors import Cause, Fault, Stopped, Unfit
from .messages import Job
from .options import span_text
from .station import Station
from .supervisor import Computed

if TYPE_CHECKING:
    from .session import Session

IDLE_SECONDS = 0.2

log = logging.getLogger("slicewise")


@dataclass(frozen=True)
class Checkpoint:
    device: Device
    span: Span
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
        self.under_way = 0  # Items computed and not yet committed.
        self.set_aside = False
        self._auditor = Auditor(self._settings.audit, session.plan, lambda: session.peer_of(self))
        self._seconds = policy.next_slice(None, self._settings.slice)
        self._rate = self._took = 0.0
        self._auditing = self._warned_slow = False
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

    def run_slice(self) -> None:
        station = self.station
        if self._is_offender():
            raise Unfit("it keeps failing audits")
        try:
            worker = station.worker()
            if len(self._faults) >= policy.FAULTS_BEFORE_DIAGNOSIS:
                self._diagnose()
                worker = station.worker()
            if not worker.job and not (self._has_work() and self._submit(station.seat.spans)):
                return
            self._finish(worker.collect(self._show))
        except Fault as fault:
            self._lose(fault)
            raise
        except ItemError as error:
            self._blame(range(error.index, error.index + 1), error.reason)
        except Fenced:
            station.close()
            self.under_way = 0
            station.seat.join()
            station.seat.note("fenced", "its claim had lapsed, so its slice was dropped.")
        except Stopped:
            station.close()

    def _wait_for_work(self) -> bool:
        while not self.station.job and not self._has_work():
            head = self.station.seat.head
            if head.finished or head.failure or self._stop.wait(IDLE_SECONDS):
                return False
        return True

    def _has_work(self) -> bool:
        seat = self.station.seat
        if self._stop.is_set() or seat.head.failure:
            return False
        try:
            if not seat.spans:
                seat.reserve(self._size, self._rate)
            return bool(seat.spans) and not seat.head.failure
        except Fenced:
            seat.join()
            return self._has_work()

    def _size(self, head: Head) -> int:
        # A slice that overran was as short as this workload allows, and fewer items would only idle the device.
        return policy.claim_size(head, self.station.seat.token, self._rate, max(self._seconds, self._took))

    def _submit(self, spans: tuple[Span, ...] | list[Span]) -> Span | None:
        if not spans or self._stop.is_set() or self.station.seat.head.failure:
            return None
        size = min(spans[0].size, self._size(self.station.seat.head))
        audit = self._auditor.size(size)
        span, self._auditing = Span(spans[0].start, spans[0].start + (audit or size)), audit > 0
        self.station.start().submit(Job(range(*span), self._seconds, self.station.budget))
        return span

    def _finish(self, computed: Computed) -> None:
        station, done = self.station, computed.slice
        if self._auditing:
            self._auditor.check(done, station, self._session.offences)
        self._auditor.count(done.span.size, self._auditing)
        self._rate = policy.next_rate(self._rate, done.span.size, computed.took, self._seconds)
        self._seconds, self._took = policy.next_slice(self._seconds, self._settings.slice), computed.took
        self._session.note_kind(station)
        following = self._submit(claims.subtract(station.seat.spans, [done.span]))
        station.seat.commit(computed, following, self._size, self._rate)
        self.slices, self.under_way, self._rests = self.slices + 1, 0, 0
        if self._faults or self.set_aside:
            self._faults, self.set_aside = [], False
            station.seat.note("recovered", "working again.")
        self._session.checkpointed(Checkpoint(station.device, done.span, computed.launches))
        if computed.slow and not self._warned_slow:
            self._warned_slow = True
            log.warning(
                "%s: %s took %s, and the launch budget is %s. A launch cannot end within an item, so unless the "
                "device was busy with other work, split such items with an inner range.",
                station.device.name,
                self._session.plan.describe(computed.slow.indices, "one of "),
                span_text(computed.slow.seconds),
                span_text(station.budget),
            )

    def _show(self, items: int) -> None:
        self.under_way = items

    def _lose(self, fault: Fault) -> None:
        self.under_way = 0
        self._faults.append(fault)
        self._seconds = policy.slice_after_fault(self._seconds)
        self.station.recover(fault)
        self.station.seat.join()  # Frees its work for the other devices.

    def _diagnose(self) -> None:
        faults, station = self._faults[-policy.FAULTS_BEFORE_DIAGNOSIS :], self.station
        if not all(fault.suspect for fault in faults) or not faults[-1].suspect:
            return
        log.warning("%s: looking for the items that cause this.", station.device.name)
        self._faults = faults[-1:]
        culprit = narrow(faults[-1].suspect, station.fails)
        if not culprit:
            return
        if station.seat.head.frontier > 0 and station.fails(range(1)):
            raise Unfit("it fails even on work that was finished before")
        hint = " If it is only slow, raise --hang-after." if faults[-1].cause == Cause.HANG else ""
        self._blame(culprit, f"fails each time: {faults[-1]}.{hint}")

    def _blame(self, culprit: range, reason: str) -> None:
        what = self._session.plan.describe(culprit, "the range of ")
        self.station.seat.fail(
            Failure(Span(culprit.start, culprit.stop), f"{what[0].upper()}{what[1:]} {reason}")
        )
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
