"""Claims the work of a simulation with kernel passes, one of whose steps may take days."""

from collections.abc import Iterator
from dataclasses import replace

from ...kernels.errors import ItemError
from ...storage.commit.base import Slice
from ...storage.schema import lane_groups
from ...storage.schema.entries import ONLY_LANE, Failure, LaneGroup
from ...storage.schema.spans import Span
from ..workers.handle import WorkerHandle
from ..workers.messages import Load
from .base import SHORTEST_REPLAY
from .stepped import SteppedClaimer


class KernelPassClaimer(SteppedClaimer):
    _worker: WorkerHandle | None = None  # The last to have gone on from the last checkpoint.

    def start(self) -> None:
        self._worker = self._workers.ready()
        super().start()

    def replay(self, work: range) -> Iterator[Slice]:
        """For no longer than a slice that could have failed."""
        worker = self._worker = self._workers.ready()
        self._lanes, step, paused = ONLY_LANE, lane_groups.step_of(self._lease.head, 0), None
        if work.stop <= step:
            worker.load(Load(ONLY_LANE, []))
            step = 0
        elif paused := self._take_up(worker, ONLY_LANE, Span(step, self._plan.manifest.extent.steps)):
            step = paused.work.start
        else:
            self._positioned(LaneGroup(ONLY_LANE, step))
        job = self._job(range(step, work.stop), max(SHORTEST_REPLAY, 2 * self._pace.seconds))
        yield worker.run(replace(job, goes_on=bool(paused))).slice
        worker.forget_state()

    def failure(self, culprit: range, error: ItemError) -> Failure:
        """With no span, `debug` is not offered."""
        return self._with_text(replace(self._failure(culprit, error), span=Span(0, 0)), self._worker)
