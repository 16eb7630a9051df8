"""What it costs to look for races in a checkpoint."""

import time
from itertools import accumulate
from pathlib import Path

from harness.figures import Figure
from harness.timing import Trial, prepared
from slicewise.tasks import policy
from slicewise.tasks.checking import checkpoints

EXAMPLES = Path(__file__).parents[2] / "examples"
DEFAULT_SLICE = 60.0


def measure(bench):
    slices = accumulate(
        range(policy.FIRST_CHECKED - 1),
        lambda last, _: policy.next_slice(last, DEFAULT_SLICE),
        initial=policy.next_slice(None, DEFAULT_SLICE),
    )
    before = sum(slices)  # The first check comes after so long, and later ones more seldom.
    cases = {
        "ising": ("ising", {"size": 128 * bench.sized(256), "sweeps": 100}),
        "liquid": (EXAMPLES / "lennard_jones.py", {"side": 12 + bench.sized(52), "steps": 100}),
        "plasma": (EXAMPLES / "landau_damping.py", {"places": 4 * bench.sized(64), "steps": 100}),
    }
    with prepared({name: Trial(bench, *case) for name, case in cases.items()}) as trials:
        for name, trial in trials.items():
            seconds = _longest_check(trial)
            basis = f"{seconds:.1f} s, beside the device, after {before:.0f} s of default slices"
            yield Figure(f"{name}: share of the time", 100 * seconds / before, "%", most=1, basis=basis)


def _longest_check(trial):
    faults_at, took = checkpoints.faults_at, []

    def timed(*arguments):
        began = time.monotonic()
        found = faults_at(*arguments)
        took.append(time.monotonic() - began)
        return found

    checkpoints.faults_at = timed
    try:
        trial.run()
    finally:
        checkpoints.faults_at = faults_at
    return max(took)
