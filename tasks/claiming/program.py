"""Claims a whole program, which is one piece of work, and goes on only from an image of itself."""

from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

from ...kernels.errors import ItemError
from ...storage.commit.base import Slice
from ...storage.schema import claims
from ...storage.schema.entries import ONLY_LANE, Failure
from ...storage.schema.head import Head
from ...storage.schema.spans import Span
from ..workers.handle import SliceResult, WorkerHandle
from ..workers.messages import Job, Load
from .base import SHORTEST_REPLAY, Claimer

WHOLE = range(1)


class ProgramReservation(NamedTuple):
    rate: float

    def applied(self, head: Head, token: str, keep: Span | None, expires: float) -> Head:
        claim = claims.held(head, token, keep)
        is_taken = head.finished or any(other.spans for other in claims.left(head, token).claims)
        spans = () if is_taken else (ONLY_LANE,)
        return claims.with_claim(head, replace(claim, spans=spans, rate=self.rate, expires=expires))


class ProgramClaimer(Claimer):
    slow_advice = ""
    _worker: WorkerHandle | None = None  # The last to have gone on from the last checkpoint.

    def reservation(self) -> ProgramReservation:
        return ProgramReservation(self._pace.rate)

    def start(self) -> None:
        self._worker = self._workers.ready()
        self._worker.submit(self._loaded(self._worker))

    def validate(self, result: SliceResult) -> SliceResult:
        if self._auditor.size(1):
            self._say_unaudited(
                "--audit does nothing here: a program changes its files, so no part of it is run twice."
            )
        return result

    def start_next(self, result: SliceResult) -> Span | None:
        # After a fault, a crash of the next job must not keep taking this one's image with it.
        if not result.slice.paused or self._workers.is_recovering:
            return None
        self._workers.start().submit(self._going_on(WHOLE, ONLY_LANE))
        return ONLY_LANE

    def save(self, result: SliceResult) -> SliceResult:
        key = self._new_key()
        return self._with_held(self._lease.retrying(lambda: self._workers.start().save(result, key)))

    def replay(self, work: range) -> Iterator[Slice]:
        """For no longer than a slice that could have failed."""
        worker = self._worker = self._workers.ready()
        seconds = max(SHORTEST_REPLAY, 2 * self._pace.seconds)
        yield worker.run(replace(self._loaded(worker), seconds=seconds, copy=False, may_pause=False)).slice

    def failure(self, culprit: range, error: ItemError) -> Failure:
        message = error.reason if error.reason[:1].isupper() else f"The program {error.reason}"
        return self._with_text(Failure(Span(0, 0), message), self._worker)

    def _loaded(self, worker: WorkerHandle) -> Job:
        """Resume or start the program. Returns the job that runs it."""
        if job := self._take_up(worker, ONLY_LANE, ONLY_LANE):
            return job
        worker.load(Load(ONLY_LANE, []))
        return replace(self._going_on(WHOLE, ONLY_LANE), goes_on=False)
