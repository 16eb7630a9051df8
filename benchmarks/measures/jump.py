"""Launch lengths when the cost of an item jumps a hundredfold."""

import math
from pathlib import Path

from harness.figures import Figure
from harness.timing import Trial, run_in_turn

from .slicing import lengths

WORKLOAD = Path(__file__).parents[1] / "workloads" / "jumping.py"
JUMPS = 16


def measure(bench):
    stop = 2 ** max(16, round(math.log2(bench.sized(2**36))))
    periods = {"once": stop, "often": stop // JUMPS}
    timings = run_in_turn(
        {
            name: Trial(bench, WORKLOAD, {"stop": stop, "period": n}, launch="5ms")
            for name, n in periods.items()
        }
    )
    yield from lengths("one jump", timings["once"])
    # The overrun depends on how late in a launch the jump comes, so a single one may be lucky.
    yield Figure(
        f"{JUMPS} jumps, longest launch", 1000 * float(timings["often"].launches.max()), "ms", most=10
    )
