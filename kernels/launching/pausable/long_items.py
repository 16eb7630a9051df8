"""Lets the job of any shape end within a long launch, and go on with it later."""

import math
import time
from collections.abc import Callable, Iterator
from dataclasses import replace

from ..backends.base import Backend
from ..base import Enough, Launcher, Snapshot, Source
from ..batch import Batch
from .long_launch import Cut, PausingBackend

# Seconds for which a job that is to end may go on, since a checkpoint between items is worth more.
GRACE = 2.0


class PausingLauncher(Launcher):
    """`alive` is called after each short launch."""

    def __init__(self, backend: Backend, source: Source, alive: Callable[[], object] = lambda: None) -> None:
        self._pausing, self._alive = PausingBackend(backend), alive
        super().__init__(self._pausing, source)  # pyright: ignore[reportArgumentType]
        self._inner: Launcher = backend.compiled.launcher(self._pausing, source)
        self.threads = self._pausing.threads

    def run(
        self, work: range, budget: float, enough: Enough, lanes: range, seconds: float
    ) -> Iterator[Batch]:
        backend, inner, cut_at = self._pausing, self._inner, math.inf

        def on_launch() -> bool:
            nonlocal cut_at
            self._alive()
            if cut_at == math.inf and enough():
                cut_at = time.monotonic() + min(GRACE, seconds)
                backend.wind_up()
            return self.may_pause and time.monotonic() >= cut_at

        backend.on_launch = on_launch
        if resumed := backend.under_way:
            inner.go_on(resumed)
        try:
            # What was cut counts only once a job has ended between launches, so that is done as soon as can be.
            for batch in inner.run(work, budget, lambda: bool(resumed) or enough(), lanes, seconds):
                yield self._with_launches(batch)
        except Cut:
            batch = self._with_launches(inner.last_batch())
            yield replace(batch, paused={"step": batch.done.stop, **backend.place()})

    def snapshot(self) -> Snapshot:
        return self._inner.snapshot() | (self._pausing.snapshot() if self._pausing.under_way else {})

    def restore(self, snapshot: Snapshot) -> None:
        self._pausing.restore(snapshot)
        self._inner.restore(snapshot)

    def explain(self, index: int) -> str:
        return self._inner.explain(index)

    def _with_launches(self, batch: Batch) -> Batch:
        backend = self._pausing
        batch = replace(batch, launches=backend.launches or batch.launches, drain=backend.longest_drain)
        backend.launches, backend.longest_drain = [], 0.0
        return batch
