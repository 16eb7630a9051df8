"""What the slice loop leaves to the workload's shape: which work to claim, and how a slice of it begins and ends."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

from ...kernels.errors import ItemError
from ...storage.schema import claims
from ...storage.schema.head import Failure, Head, Span
from .. import policy
from ..replay.audit import Auditor
from ..workers.handle import Computed
from ..workers.manager import Station
from ..workers.messages import Job

if TYPE_CHECKING:
    from ..loop.session import Session


@dataclass
class Pace:
    seconds: float  # The length of the next slice.
    rate: float = 0.0
    took: float = 0.0  # How long the last one did.


class Course(ABC):
    slow_advice: str

    def __init__(self, session: "Session", station: Station, pace: Pace) -> None:
        self._session, self._plan, self._station, self._pace = session, session.plan, station, pace

    @abstractmethod
    def reserved(self, head: Head, keep: Span | None, expires: float) -> Head:
        """The head with this device's claim renewed. It covers `keep`, the work under way, and what is to follow."""

    @abstractmethod
    def begin(self) -> None:
        """Give the idle worker a job within the claim."""

    @abstractmethod
    def follow(self, computed: Computed) -> Span | None:
        """Give the worker the job after this one, if it can have it now, and return what that must keep."""

    @abstractmethod
    def examine(self, computed: Computed) -> Computed:
        """Before the next job. Raises `Fault` if the slice must not be committed."""

    @abstractmethod
    def secure(self, computed: Computed) -> Computed:
        """After the next job has begun: fetch, or make durable, all that the commit will refer to."""

    @abstractmethod
    def probe(self, work: range) -> None:
        """Compute `work`, and keep nothing."""

    @abstractmethod
    def failure(self, culprit: range, error: ItemError) -> Failure | None:
        """What to record of work that cannot be computed. Nothing, if the campaign may yet end before it."""


class SweepCourse(Course):
    slow_advice = (
        "A launch cannot end within an item, so unless the device was busy with other work, split such items "
        "with an inner range, or give their loop a `yield` and run it as Chains."
    )

    def __init__(self, session: "Session", station: Station, pace: Pace) -> None:
        super().__init__(session, station, pace)
        self._auditor = Auditor(session.settings.audit, session.plan, lambda: session.peer_of(station))
        self._auditing = self._is_secured = False

    def reserved(self, head: Head, keep: Span | None, expires: float) -> Head:
        return claims.reserved(
            head, self._station.seat.token, keep, self._size(head), self._pace.rate, expires
        )

    def begin(self) -> None:
        self._submit(self._station.seat.spans[0])

    def follow(self, computed: Computed) -> Span | None:
        rest = claims.subtract(self._station.seat.spans, [computed.slice.span])
        # After a fault, a crash of the next job must not keep taking this one's maps with it.
        is_at_risk = self._plan.manifest.maps and self._station.is_recovering
        return self._submit(rest[0]) if rest and not (computed.slice.reason or is_at_risk) else None

    def examine(self, computed: Computed) -> Computed:
        self._is_secured = False
        if self._auditing:
            computed = self.secure(computed)
            self._auditor.check(computed.slice, self._station, self._session.offences)
        self._auditor.count(computed.slice.work, self._auditing)
        return computed

    def secure(self, computed: Computed) -> Computed:
        if self._is_secured:
            return computed
        self._is_secured = True
        return replace(computed, slice=self._station.start().with_maps(computed.slice))

    def probe(self, work: range) -> None:
        self._station.compute(work)

    def failure(self, culprit: range, error: ItemError) -> Failure | None:
        seat, bound = self._station.seat, self._plan.bound
        if bound.has_hits or bound.until_every:
            seat.change(lambda head: replace(head, horizon=min(head.end, culprit.start)))
            if seat.head.frontier < culprit.start:
                seat.join()
                return None
        what = self._plan.describe(culprit, "the range of ")
        return Failure(Span(culprit.start, culprit.stop), f"{what[0].upper()}{what[1:]} {error.reason}")

    def _size(self, head: Head) -> int:
        # A slice that overran was as short as this workload allows, and fewer items would only idle the device.
        pace = self._pace
        return policy.claim_size(head, self._station.seat.token, pace.rate, max(pace.seconds, pace.took))

    def _submit(self, available: Span) -> Span:
        size = min(available.stop, self._plan.manifest.next_count(available.start)) - available.start
        size = min(size, self._size(self._station.seat.head))
        audit = self._auditor.size(size)
        span, self._auditing = Span(available.start, available.start + (audit or size)), audit > 0
        self._station.start().submit(Job(range(*span), self._pace.seconds, self._station.budget, copy=True))
        return span
