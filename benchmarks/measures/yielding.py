"""What `yield` costs: a generator at 5 ms launches, against the same loop without its yields as one launch."""

from pathlib import Path

import numpy as np
from harness.figures import Figure
from harness.subprocess_proxy import SubprocessProxy
from harness.timing import Trial, prepared

LOOPS, QUEENS = (
    Path(__file__).parents[1] / "workloads" / "loops.py",
    Path(__file__).parents[2] / "examples" / "queens.py",
)


def measure(bench):
    cases = {
        "Lorenz, 96 lanes": (f"{LOOPS}:lorenz", {"lanes": 96, "steps": bench.sized(2e7)}, 0.96),
        "Lorenz, a million lanes": (f"{LOOPS}:lorenz", {"lanes": 10**6, "steps": bench.sized(4e5)}, 0.95),
        "the search for 17 queens": (str(QUEENS), {"n": 17, "rows": 5}, 0.95),
        "three operations, a million lanes": (
            f"{LOOPS}:tiny",
            {"lanes": 10**6, "steps": bench.sized(2e6)},
            0.9,
        ),
    }
    trials = {
        name: Trial(bench, workload, params, launch="5ms", slice="60s")
        for name, (workload, params, _) in cases.items()
    }
    rivals = {
        (name,): SubprocessProxy("baselines.stepped:without_yields", *case[:2])
        for name, case in cases.items()
    }
    with prepared(trials | rivals):
        for name, (_, _, least) in cases.items():
            timing, (seconds, total) = trials[name].run(), rivals[name,].run()
            np.testing.assert_allclose(
                *timing.results.totals.values(), total, rtol=0.2 if "Lorenz" in name else 1e-9
            )
            basis = f"{timing.seconds:.4f} s in {timing.checkpoints} checkpoints, against {seconds:.4f} s"
            yield Figure(name, seconds / timing.seconds, least=least, basis=basis)
