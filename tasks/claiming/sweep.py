"""Claims the work of a sweep: a claim is any spans of items, sized by the device's rate."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

from ...kernels.errors import ItemError
from ...storage.commit.base import Slice
from ...storage.schema import claims
from ...storage.schema.entries import ONLY_LANE, Failure
from ...storage.schema.head import Head
from ...storage.schema.spans import Span, round_up, subtract
from .. import policy
from ..replay.span import replay
from ..workers.handle import SliceResult
from ..workers.messages import Job
from .base import Claimer


@dataclass(frozen=True)
class ItemReservation:
    rate: float
    seconds: float
    granule: int = 1
    neighbours: frozenset[str] = frozenset()  # The other devices that are at work in this run.

    def size(self, head: Head, token: str) -> int:
        return policy.claim_size(head, token, self.rate, self.seconds)

    def applied(self, head: Head, token: str, keep: Span | None, expires: float) -> Head:
        # The campaign has just ended, so the job under way is of no use.
        keep = None if head.reason else keep
        return claims.reserved(
            head, token, keep, self.size(head, token), self.rate, expires, self.granule, self.neighbours
        )


class SweepClaimer(Claimer):
    slow_advice = (
        "On the CPU a launch cannot end within an item, and neither can a checkpoint. If that matters, split such "
        "items with an inner range, or give their loop a `yield` and run it as Chains."
    )
    _is_auditing = False

    def reservation(self) -> ItemReservation:
        # A slice that overran was as short as this workload allows, and fewer items would only idle the device.
        seconds = max(self._pace.seconds, self._pace.took)
        working = {name for name, status in list(self._context.devices.items()) if not status.is_set_aside}
        neighbours = frozenset(working - {self._workers.device.id})
        return ItemReservation(self._pace.rate, seconds, self._plan.bound.granule, neighbours)

    def start(self) -> None:
        worker, available = self._workers.ready(), self._lease.spans[0]
        if job := self._take_up(worker, ONLY_LANE, available):
            worker.submit(job)
        else:
            self._submit(available)

    def validate(self, result: SliceResult) -> SliceResult:
        self._is_auditing = self._is_auditing and self._is_whole(result)
        if self._is_auditing:
            result = self.save(result)
            self._audit(result.slice, lambda workers: replay(workers, range(*result.slice.span)))
        self._auditor.count(result.slice.work, self._is_auditing)
        return result

    def start_next(self, result: SliceResult) -> Span | None:
        done, worker = result.slice, self._workers.start()
        span = Span(
            self._held.span.start if self._held and result.went_on else done.span.start, done.span.stop
        )
        rest = subtract(self._lease.spans, [span])
        # After a fault, a crash of the next job must not keep taking this one's maps with it.
        is_at_risk = self._plan.manifest.maps and self._workers.is_recovering
        if done.paused and not self._workers.is_recovering:
            worker.submit(self._going_on(range(span.stop, done.goal), ONLY_LANE))
            return Span(span.start, done.goal)
        # Paused work is loaded only once this slice has been saved.
        is_next_paused = any(
            one.work.start in (part.start for part in rest[:1]) for one in self._lease.head.midsteps
        )
        is_last = done.reason or done.paused or is_at_risk or is_next_paused
        return self._submit(rest[0]) if rest and not is_last else None

    def save(self, result: SliceResult) -> SliceResult:
        key = self._new_key() if result.slice.paused else ""
        return self._with_held(self._lease.retrying(lambda: self._workers.start().save(result, key)))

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
        head = self._lease.head
        edges = (
            *head.cuts,
            *(one.work.start for one in head.midsteps),
            self._plan.manifest.next_until(available.start),
        )
        end = min(edge for edge in (available.stop, *edges) if edge > available.start)
        size = min(end - available.start, self.reservation().size(head, self._lease.token))
        audit = self._auditor.size(size)
        stop = min(end, round_up(available.start + (audit or size), self._plan.bound.granule))
        span, self._is_auditing = Span(available.start, stop), audit > 0
        job = Job(range(*span), self._pace.seconds, self._workers.budget, copy=True, may_pause=True)
        self._workers.start().submit(job)
        return span
