"""What a map costs against float atomics, and a top list against a plain maximum."""

from pathlib import Path

import numpy as np
from harness.figures import Figure
from harness.subprocess_proxy import SubprocessProxy
from harness.timing import Trial, run_in_turn

DOSE = Path(__file__).parents[2] / "examples" / "dose.py"
RANKED = Path(__file__).parents[1] / "workloads" / "ranked.py"


def dose_map(bench):
    params = {"photons": bench.sized(1e9)}
    rivals = {
        kind: SubprocessProxy("baselines.dose_map:with_float_atomics", str(DOSE), params, kind)
        for kind in ("float64", "float32")
    }
    found = run_in_turn({"map": Trial(bench, DOSE, params, slice="60s"), **rivals})
    timing = found["map"]
    for kind in rivals:
        seconds, absorbed = found[kind]
        error = absorbed / timing.results.totals["dose"].sum() - 1
        if kind == "float64":
            np.testing.assert_allclose(error, 0, atol=1e-6)
        basis = (
            f"{timing.seconds:.4f} s in {timing.checkpoints} checkpoints, against {seconds:.4f} s; "
            f"its sum differs by {error:.1e}"
        )
        yield Figure(
            f"against {kind} atomics in one launch", seconds / timing.seconds, least=0.9, basis=basis
        )


def top_list(bench):
    cases = {"delays": (bench.sized(12e9), 0.95), "hashes": (bench.sized(1e12), None)}
    found = run_in_turn(
        {
            (name, top): Trial(bench, f"{RANKED}:{name}", {"stop": stop, "top": top}, slice="60s")
            for name, (stop, _) in cases.items()
            for top in (0, 100)
        }
    )
    for name, (_, least) in cases.items():
        plain, ranked = found[name, 0], found[name, 100]
        np.testing.assert_equal(ranked.results.totals["best"][0], plain.results.totals["best"])
        basis = f"{ranked.seconds:.4f} s against {plain.seconds:.4f} s"
        yield Figure(
            f"the top 100 {name} against the best", plain.seconds / ranked.seconds, least=least, basis=basis
        )
