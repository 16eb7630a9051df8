"""The speed of chains and of simulations."""

from pathlib import Path

import numpy as np
from harness.figures import Figure
from harness.subprocess_proxy import SubprocessProxy
from harness.timing import Trial, prepared, run_in_turn

from .slicing import lengths

ARRAYS = Path(__file__).parents[1] / "workloads" / "arrays.py"


def lorenz(bench):
    sizes = {96: bench.sized(22e6), 10**6: bench.sized(5e5)}
    trials = {
        lanes: Trial(bench, "lorenz", {"lanes": lanes, "steps": n}, launch="5ms", slice="60s")
        for lanes, n in sizes.items()
    }
    rivals = {
        -lanes: SubprocessProxy("baselines.stepped:lorenz_in_one_launch", lanes, n)
        for lanes, n in sizes.items()
    }
    with prepared(trials | rivals):
        for lanes, trial in trials.items():
            timing, (seconds, exponent) = trial.run(), rivals[-lanes].run()
            np.testing.assert_allclose(timing.results.summary["exponent"], exponent, atol=0.01)
            basis = f"{timing.seconds:.4f} s in {timing.checkpoints} checkpoints, against {seconds:.4f} s"
            yield Figure(
                f"{lanes:,} lanes at 5ms against one launch",
                seconds / timing.seconds,
                least=0.98 if lanes == 96 else 0.97,
                basis=basis,
            )
            yield from lengths(f"{lanes:,} lanes", timing)


def ising(bench):
    large, small = (
        {"size": 65536, "sweeps": bench.sized(1800), "measure_every": 100},
        {"size": 256, "sweeps": bench.sized(2e5)},
    )
    trials = {
        "large": Trial(bench, "ising", large, slice="60s"),
        "small": Trial(bench, "ising", small),
        "loop": SubprocessProxy("baselines.stepped:ising_in_a_python_loop", 256, small["sweeps"] // 10),
    }
    found = run_in_turn(trials)
    rate = large["size"] ** 2 * large["sweeps"] / found["large"].seconds / 1e9
    magnetisation = found["large"].results.summary["magnetisation"]
    basis = f"magnetisation {magnetisation:.5f}, {found['large'].checkpoints} checkpoints"
    yield Figure("65536 x 65536", rate, "flips/ns", least=1900, basis=basis)
    ours, theirs = 1e6 * found["small"].seconds / small["sweeps"], 1e7 * found["loop"] / small["sweeps"]
    basis = f"{ours:.1f} us a sweep against {theirs:.1f} us"
    yield Figure("256 x 256 against a Python loop of launches", theirs / ours, "times", least=5, basis=basis)


def long_pass(bench):
    params = {"words": 2**20, "spread": bench.sized(2**10), "rounds": 350, "steps": 8}
    timing = run_in_turn({"pass": Trial(bench, ARRAYS, params, launch="5ms", slice="60s")})["pass"]
    yield from lengths(f"a pass of {1000 * timing.seconds / params['steps']:.0f} ms", timing)
