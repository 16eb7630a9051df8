"""The CPU back end against hand-written `prange` loops."""

from dataclasses import replace

from baselines import answers
from harness.figures import Figure
from harness.subprocess_proxy import SubprocessProxy
from harness.timing import Trial, prepared
from slicewise.tasks.devices import discovery

RANGES = {"collatz": (1, 12e6), "pseudoprimes": (10**12, 15e6)}  # The start, and the numbers for each core.
REPEATS = 2


def measure(bench):
    bench = replace(bench, device=discovery.cpu())
    for workload, (start, each) in RANGES.items():
        params = {"start": start, "stop": start + bench.sized(each * bench.device.processors)}
        trials = {repeat: Trial(bench, workload, params) for repeat in range(REPEATS)}
        loop, ours, theirs = SubprocessProxy("baselines.cpu:in_prange", workload, params), [], []
        with prepared({**trials, "loop": loop}):
            for trial in trials.values():
                timing, (seconds, answer) = trial.run(), loop.run()
                answers.check("The prange loop", answer, timing.results)
                ours.append(timing.seconds)
                theirs.append(seconds)
        basis = f"{min(ours):.3f} s against {min(theirs):.3f} s on {bench.device.processors} cores"
        yield Figure(f"{workload} against prange", min(theirs) / min(ours), basis=basis)
