"""How exactly a share is kept, and what a split device does for a resident worker."""

import subprocess
import sys
from pathlib import Path

import numpy as np
from harness.figures import Figure
from harness.timing import Trial, prepared

RESIDENT = Path(__file__).parents[2] / "examples" / "resident_worker.py"


def share(bench):
    params = {"stop": 10**15}
    trials = {
        part: Trial(bench, "collatz", params, share=part / 100, duration=3.0) for part in (10, 25, 50, 90)
    }
    with prepared(trials):
        for part, trial in trials.items():
            timing = trial.run()
            starts, ends = timing.starts, timing.starts + timing.launches
            # A run that is asked to stop rests no more, so its last moments are left out.
            busy = [
                100 * (np.clip(ends, at, at + 1) - np.clip(starts, at, at + 1)).sum()
                for at in np.arange(0, timing.seconds - 1.1, 0.05)
            ]
            basis = f"from {min(busy):.1f}% to {max(busy):.1f}%, over {timing.checkpoints} checkpoints"
            worst = max(abs(one - part) for one in busy)
            yield Figure(f"{part}%, the worst second", worst, "points off", most=2, basis=basis)


def resident(bench):
    ended = subprocess.run([sys.executable, RESIDENT], capture_output=True, text=True, timeout=60, check=True)
    for line in ended.stdout.splitlines():
        name, _, basis = line.partition(": ")
        yield Figure(
            f"{name}, the longest request", float(basis.split()[-2].replace(",", "")), "us", basis=basis
        )
