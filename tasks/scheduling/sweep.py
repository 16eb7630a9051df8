"""Schedules a sweep: a claim is any spans of items, sized by the device's rate."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

from ...kernels.errors import ItemError
from ...storage.commit.base import Slice
from ...storage.schema import claims
from ...storage.schema.entries import Failure
from ...storage.schema.head import Head
from ...storage.schema.spans import Span, round_up, subtract
from .. import policy
from ..replay.span import replay
from ..workers.handle import SliceResult
from ..workers.messages import Job
from .base import Scheduler


@dataclass(frozen=True)
class ItemReservation:
    rate: float
    seconds: float
    granule: int = 1

    def size(self, head: Head, token: str) -> int:
        return policy.claim_size(head, token, self.rate, self.seconds)

    def applied(self, head: Head, token: str, keep: Span | None, expires: float) -> Head:
        # The campaign has just ended, so the job under way is of no use.
        keep = None if head.reason else keep
        return claims.reserved(head, token, keep, self.size(head, token), self.rate, expires, self.granule)


class SweepScheduler(Scheduler):
    slow_advice = (
        "A launch cannot end within an item, so unless the device was busy with other work, split such items "
        "with an inner range, or give their loop a `yield` and run it as Chains."
    )
    _is_auditing = False

    def reservation(self) -> ItemReservation:
        # A slice that overran was as short as this workload allows, and fewer items would only idle the device.
        seconds = max(self._pace.seconds, self._pace.took)
        return ItemReservation(self._pace.rate, seconds, self._plan.bound.granule)

    def start(self) -> None:
        self._submit(self._lease.spans[0])

    def validate(self, result: SliceResult) -> SliceResult:
        if self._is_auditing:
            result = self.save(result)
            self._audit(result.slice, lambda workers: replay(workers, range(*result.slice.span)))
        self._auditor.count(result.slice.work, self._is_auditing)
        return result

    def start_next(self, result: SliceResult) -> Span | None:
        rest = subtract(self._lease.spans, [result.slice.span])
        # After a fault, a crash of the next job must not keep taking this one's maps with it.
        is_at_risk = self._plan.manifest.maps and self._workers.is_recovering
        return self._submit(rest[0]) if rest and not (result.slice.reason or is_at_risk) else None

    def save(self, result: SliceResult) -> SliceResult:
        return self._workers.start().save(result)

    def replay(self, work: range) -> Iterator[Slice]:
        return replay(self._workers, work)

    def failure(self, culprit: range, error: ItemError) -> Failure | None:
        lease, bound = self._lease, self._plan.bound
        if bound.has_hits or bound.until_every:
            horizon = culprit.start - culprit.start % bound.granule
            lease.change(lambda head: replace(head, horizon=min(head.end, horizon)))
            if lease.head.frontier < horizon:
                lease.join()
                return None
        return self._failure(culprit, error)

    def _submit(self, available: Span) -> Span:
        size = min(available.stop, self._plan.manifest.next_until(available.start)) - available.start
        size = min(size, self.reservation().size(self._lease.head, self._lease.token))
        audit = self._auditor.size(size)
        stop = min(available.stop, round_up(available.start + (audit or size), self._plan.bound.granule))
        span, self._is_auditing = Span(available.start, stop), audit > 0
        self._workers.start().submit(Job(range(*span), self._pace.seconds, self._workers.budget, copy=True))
        return span
