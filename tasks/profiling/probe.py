"""Runs pieces of a workload of any shape, and times them by the device's own clock."""

import time
from dataclasses import dataclass, replace

from ...kernels.declaration.workload import Bound
from ...kernels.launching.backends.selection import compile_for, open_backend


@dataclass(frozen=True)
class Timing:
    size: int  # Items or steps that were done.
    busy: float  # Seconds within launches.
    elapsed: float  # Seconds from the first launch to the end of the last.
    hertz: float
    finished_lanes: int


class Probe:
    def __init__(self, bound: Bound, device: str, sms: int | None) -> None:
        bound = replace(bound, has_hits=False)  # A piece that ended early would say nothing of the cost.
        compiled = compile_for(device, bound)
        self.bound, self.kernel = bound, compiled.kernel
        self.backend = open_backend(device, compiled, bound.inputs, sms)
        self.grant = self.backend.confine(sms)
        self.launcher = compiled.launcher(self.backend, lambda: bound)
        self.length = bound.length
        self.typical = self.length // 2 if bound.shape.has_independent_items else 0  # Where to take a sample.

    def run(
        self, work: range, budget: float, seconds: float = float("inf"), lanes: range = range(1), lap: int = 1
    ) -> Timing:
        """Items or steps, for about `seconds` at most. Steps from 0 begin afresh, and others follow the last piece."""
        if self.bound.state and not work.start:
            self.backend.memory.clear()
            self.launcher.first_lap = lap
        began, launches, reached, hertz, finished = time.perf_counter(), [], work.start, 0.0, 0

        def enough() -> bool:
            return time.perf_counter() - began > seconds

        for batch in self.launcher.run(work, budget, enough, lanes, min(1, seconds)):
            launches += batch.launches
            reached, hertz, finished = batch.done.stop, batch.hertz or hertz, finished + batch.finished_lanes
        if self.kernel.has_host_passes:  # Their kernels leave no times.
            busy = elapsed = time.perf_counter() - began
        else:
            busy, elapsed = (
                sum(end - start for start, end in launches) / 1e9,
                (launches[-1][1] - launches[0][0]) / 1e9,
            )
        return Timing(reached - work.start, busy, elapsed, hertz, finished)
