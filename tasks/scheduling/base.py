"""What the slice loop leaves to the way in which a campaign's work is divided."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass

from ...kernels.errors import ItemError
from ...storage.commit.base import Slice
from ...storage.schema.entries import Failure
from ...storage.schema.spans import Span
from ..context import RunContext
from ..errors import Cause
from ..lease import Lease, Reservation
from ..replay.audit import Auditor, Recompute
from ..workers.handle import SliceResult
from ..workers.manager import WorkerManager


@dataclass
class Pace:
    seconds: float  # The length of the next slice.
    rate: float = 0.0  # Work a second, or 0 before the first slice.
    took: float = 0.0  # How long the last slice took.


class Scheduler(ABC):
    """Divides a campaign's work for one device. The loop calls it in this order:

    if the worker is idle:  reservation, start
    for each slice:         validate, start_next, save, reservation
    """

    slow_advice: str  # What to do about work that outlasts the launch budget.

    def __init__(self, context: RunContext, lease: Lease, workers: WorkerManager, pace: Pace) -> None:
        self._context, self._plan = context, context.plan
        self._lease, self._workers, self._pace = lease, workers, pace
        self._auditor = Auditor(context, workers)

    @abstractmethod
    def reservation(self) -> Reservation:
        """The work that this device would claim now."""

    @abstractmethod
    def start(self) -> None:
        """Give the idle worker a job within the claim."""

    @abstractmethod
    def validate(self, result: SliceResult) -> SliceResult:
        """Raises `Fault` if a finished slice must not be committed. No job is running meanwhile."""

    @abstractmethod
    def start_next(self, result: SliceResult) -> Span | None:
        """Give the worker the job after this one, if it can have it now. Returns what that must keep claimed."""

    @abstractmethod
    def save(self, result: SliceResult) -> SliceResult:
        """Fetch or write all that the commit will refer to, while the next job runs."""

    @abstractmethod
    def replay(self, work: range) -> Iterator[Slice]:
        """Compute `work` again, to see whether it fails."""

    @abstractmethod
    def failure(self, culprit: range, error: ItemError) -> Failure | None:
        """What to record of work that cannot be computed. Nothing, if the campaign may yet end before it."""

    def _failure(self, culprit: range, error: ItemError, lanes: Span | None = None) -> Failure:
        what = self._plan.describe(culprit, "the range of ")
        if error.lane is not None:
            lanes, what = Span(error.lane, error.lane + 1), f"lane {error.lane} at {what}"
        return Failure(
            Span(culprit.start, culprit.stop), f"{what[0].upper()}{what[1:]} {error.reason}", lanes
        )

    def _audit(self, done: Slice, recompute: Recompute) -> None:
        if note := self._auditor.check(done, recompute):
            self._lease.note(Cause.MISMATCH.value, note)

    def close(self) -> None:
        self._auditor.close()
        self._workers.close()
