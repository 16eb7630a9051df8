"""Schedules a simulation with kernel passes, whose slices may end within a step."""

import logging
import uuid
from collections.abc import Iterator
from dataclasses import replace
from functools import partial

from ...kernels.errors import ItemError
from ...storage import Damaged
from ...storage.arrays.table import Block
from ...storage.commit import midsteps
from ...storage.commit.base import Slice
from ...storage.schema import lane_groups
from ...storage.schema.entries import Failure, LaneGroup
from ...storage.schema.spans import Span
from ...storage.text import runs
from ..workers.handle import SliceResult, WorkerHandle
from ..workers.messages import Load
from .stepped import SteppedScheduler

ONLY_LANE = Span(0, 1)
SHORTEST_REPLAY = 5.0

log = logging.getLogger("slicewise")


class PausingScheduler(SteppedScheduler):
    _held: Slice | None = None  # What has been produced since the last checkpoint between steps.
    _worker: WorkerHandle | None = None  # The last to have gone on from the last checkpoint.

    def start(self) -> None:
        self._submit(*self._at_checkpoint())

    def save(self, result: SliceResult) -> SliceResult:
        done = (result := super().save(result)).slice
        if self._held:
            done = midsteps.joined(self._plan.manifest, self._plan.reducer, self._held, done)
        self._held = replace(done, text=()) if done.paused else None
        return replace(result, slice=done)

    def replay(self, work: range) -> Iterator[Slice]:
        """For no longer than a slice that could have failed, since a step may take days."""
        worker, group = self._at_checkpoint()
        if work.stop <= group.step:
            worker.load(Load(ONLY_LANE, []))
            group = LaneGroup(ONLY_LANE, 0)
        seconds = max(SHORTEST_REPLAY, 2 * self._pace.seconds)
        yield worker.run(self._job(range(group.step, work.stop), seconds)).slice
        worker.forget_state()

    def failure(self, culprit: range, error: ItemError) -> Failure:
        """What it printed before it failed may say why."""
        blocks: list[Block] = self._worker.text if self._worker else []
        append = partial(runs.append, self._plan.store.files, self._lease.head.printed, uuid.uuid4().hex)
        printed = self._lease.retrying(lambda: append(blocks))
        # With no span, `debug` is not offered.
        return replace(self._failure(culprit, error), span=Span(0, 0), printed=printed)

    def _can_audit(self, done: Slice) -> bool:
        """Where threads pause depends on their timing, so only whole steps can be compared."""
        is_whole = super()._can_audit(done) and not (self._held or done.paused)
        if self._held or done.paused:
            self._say_unaudited(
                "Slices that begin or end within a step are not audited, so --audit may cover less than its share. "
                "A --slice that is many steps long leaves few of those."
            )
        return is_whole

    def _at_checkpoint(self) -> tuple[WorkerHandle, LaneGroup]:
        """The worker, holding the latest sound checkpoint, and the whole steps that this has behind it."""
        worker, lease = self._workers.ready(), self._lease
        self._worker, self._lanes, self._held = worker, ONLY_LANE, None
        while lease.head.lane_progress.midsteps:
            try:
                return worker, lease.retrying(partial(self._load_midstep, worker))
            except Damaged as damage:
                log.warning("%s %s, so an earlier state is taken up.", damage.key, damage.problem)
                lease.change(partial(lane_groups.without_damaged, damage))
        if worker.is_midstep:
            worker.forget_state()
        group = LaneGroup(ONLY_LANE, lane_groups.step_of(lease.head, 0))
        return self._positioned(group), group

    def _load_midstep(self, worker: WorkerHandle) -> LaneGroup:
        midstep = self._lease.head.lane_progress.midsteps[0]
        held = midsteps.read_held(self._plan.store.files, midstep)
        worker.load(Load(ONLY_LANE, [(midstep.saved, ONLY_LANE)]))
        self._held, worker.is_midstep = held, True
        return LaneGroup(ONLY_LANE, midstep.saved.step)
