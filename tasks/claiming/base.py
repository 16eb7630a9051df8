"""What the slice loop leaves to the way in which a campaign's work is divided."""

import logging
import uuid
from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial

from ...kernels.errors import ItemError
from ...storage import Damaged
from ...storage.arrays import state
from ...storage.commit import midsteps
from ...storage.commit.base import Slice, joined
from ...storage.schema import lane_groups
from ...storage.schema.entries import Failure, Midstep
from ...storage.schema.spans import Span
from ...storage.text import runs
from ..context import RunContext
from ..errors import Cause
from ..lease import Lease, Reservation
from ..replay.audit import Auditor, Recompute
from ..workers.handle import SliceResult, WorkerHandle
from ..workers.manager import WorkerManager
from ..workers.messages import Job, Load

SHORTEST_REPLAY = 5.0  # Seconds, where one step may take days.

log = logging.getLogger("slicewise")


@dataclass
class Pace:
    seconds: float  # The length of the next slice.
    rate: float = 0.0  # Work a second, or 0 before the first slice.
    took: float = 0.0  # How long the last slice took.


class Claimer(ABC):
    """Divides a campaign's work for one device. The loop calls it in this order:

    if the worker is idle:  reservation, start
    for each slice:         validate, start_next, save, reservation
    """

    slow_advice: str  # What to do about work that outlasts the launch budget.
    # What has been produced since the last whole checkpoint, if a later one is not whole.
    _held: Slice | None = None
    _said_unaudited = False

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

    def _take_up(self, worker: WorkerHandle, lanes: Span, within: Span) -> Job | None:
        """Load the latest sound checkpoint within the first of these items or steps. Returns the job that goes on."""
        lease, files, forms = self._lease, self._plan.store.files, ("", worker.ready().form)

        def load(midstep: Midstep) -> None:
            self._held = midsteps.read_held(files, midstep)
            worker.load(Load(lanes, [(midstep.saved, lanes)], is_midstep=True))

        for midstep in lease.head.midsteps:
            if (midstep.saved.lanes, midstep.work.start) != (
                lanes,
                within.start,
            ) or midstep.work.stop > within.stop:
                continue
            if midstep.form not in forms:
                message = f"Work that was paused by {midstep.form} cannot go on here, so it begins again."
                lease.note("change", message, lambda head: head.without_midsteps(lanes, midstep.work))  # noqa: B023
                break
            try:
                lease.retrying(partial(load, midstep))
                return self._going_on(range(midstep.saved.step, midstep.work.stop), lanes)
            except Damaged as damage:
                log.warning("%s %s, so an earlier state is taken up.", damage.key, damage.problem)
                lease.change(partial(lane_groups.without_damaged, damage))
                worker.forget_state()
        return None

    def _going_on(self, work: range, lanes: Span) -> Job:
        return Job(
            work, self._pace.seconds, self._workers.budget, range(*lanes), True, may_pause=True, goes_on=True
        )

    def _with_held(self, result: SliceResult) -> SliceResult:
        """A saved slice, joined to any that it went on from."""
        done = result.slice
        if self._held and result.went_on:
            done = joined(self._plan.manifest, self._plan.reducer, [self._held, done])
        self._held = replace(done, text=()) if done.paused else None  # Its text is in the store by then.
        return replace(result, slice=done)

    def _new_key(self) -> str:
        return f"{state.SAVES}/{self._lease.token}-{uuid.uuid4().hex[:8]}"

    def _is_whole(self, result: SliceResult) -> bool:
        """For an audit. Where threads pause depends on their timing, so only whole steps and items can be compared."""
        if is_cut := bool(result.went_on or result.slice.paused):
            self._say_unaudited(
                f"Slices that begin or end within one {self._plan.bound.shape.index_name} are not audited, so --audit "
                "may cover less than its share. A --slice that is many times as long as one leaves few of those."
            )
        return not is_cut

    def _say_unaudited(self, message: str) -> None:
        if not self._said_unaudited:
            self._said_unaudited = True
            self._lease.note("not audited", message)

    def _failure(self, culprit: range, error: ItemError, lanes: Span | None = None) -> Failure:
        what = self._plan.describe(culprit, "the range of ")
        if error.lane is not None:
            lanes, what = Span(error.lane, error.lane + 1), f"lane {error.lane} at {what}"
        return Failure(
            Span(culprit.start, culprit.stop), f"{what[0].upper()}{what[1:]} {error.reason}", lanes
        )

    def _with_text(self, failure: Failure, worker: WorkerHandle | None) -> Failure:
        """What the worker's last job printed before it failed may say why."""
        before, blocks = self._lease.head.printed, worker.text if worker else []
        append = partial(runs.append, self._plan.store.files, before, uuid.uuid4().hex, blocks)
        return replace(failure, printed=self._lease.retrying(append))

    def _audit(self, done: Slice, recompute: Recompute) -> None:
        if note := self._auditor.check(done, recompute):
            self._lease.note(Cause.MISMATCH.value, note)

    def close(self) -> None:
        self._auditor.close()
        self._workers.close()
