"""The host's CPU time while the device computes, over one whole slice with its task and its commit."""

import time

from harness import usage
from harness.figures import Figure
from harness.timing import Trial, prepared
from slicewise.flows.server import some_server

SLICE = "3s"


class Watched(Trial):
    def __init__(self, bench, budget):
        super().__init__(bench, "collatz", {"stop": 10**18}, self._sample, launch=budget, slice=SLICE)
        self.samples = []

    def _sample(self):
        self.samples.append((time.monotonic(), usage.cpu_seconds()))
        if len(self.samples) == 3:
            self.session.stop()


def measure(bench):
    trials = {budget: Watched(bench, budget) for budget in ("100ms", "5ms")}
    with prepared(trials), some_server():  # Otherwise the server would start during the first.
        for budget, trial in trials.items():
            trial.run()
            (began, before), (ended, after) = trial.samples[1:3]  # The first ones warm caches up.
            basis = f"{after - before:.2f} s of CPU in {ended - began:.2f} s"
            yield Figure(
                f"at {budget}", 100 * (after - before) / (ended - began), "% of a core", most=10, basis=basis
            )
