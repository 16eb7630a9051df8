"""Times step totals that are maps against float atomics, and the examples of particles against hand-written kernels."""

import argparse
import os
import sys
import tempfile
import traceback
from pathlib import Path

import numpy as np
from harness.figures import Figure, Report, add_report_arguments, find_device
from harness.subprocess_proxy import SubprocessProxy
from slicewise.tasks.errors import BadInput

SCATTERING = Path(__file__).parent / "workloads" / "scattering.py"
EXAMPLES = Path(__file__).parents[1] / "examples"
PLASMA = {"cells": 128, "places": 4, "dt": 0.05, "wavenumber": 0.5, "amplitude": 0.005}
LIQUID = {"density": 0.776, "temperature": 0.85, "dt": 0.005, "friction": 2.0}

# On an H100 a step outlasts the baseline's launches from Python, and a timing takes under a second.
SIZES = {
    "small-map": {"particles": 2**26, "cells": 2**10, "steps": 1000},
    "large-map": {"particles": 2**26, "cells": 2**20, "steps": 500},
    "plasma": PLASMA | {"speeds": 2**15, "steps": 1000},
    "liquid": LIQUID | {"side": 100, "steps": 200},
}
TOY_SIZES = {
    "small-map": {"particles": 2**14, "cells": 2**4, "steps": 2},
    "large-map": {"particles": 2**14, "cells": 2**16, "steps": 2},
    "plasma": PLASMA | {"cells": 16, "speeds": 16, "steps": 10},
    "liquid": LIQUID | {"side": 8, "steps": 10},
}


def compare_scatter(p, timing, rivals):
    for kind, (seconds, total) in rivals.items():
        np.testing.assert_allclose(
            total, timing.results.state["grid"].sum(), rtol=3 / p["particles"] ** 0.5 + 1e-3
        )
        yield against(f"{p['cells']:,} cells against {kind}", p, timing, seconds, least=0.8)


def compare_plasma(p, timing, rival):
    seconds, amplitudes = rival
    np.testing.assert_allclose(amplitudes[:200], timing.results.records["field"][:200], atol=1e-6)
    yield against(
        f"{p['cells'] * p['places'] * p['speeds']:,} electrons against hand-written kernels",
        p,
        timing,
        seconds,
    )


def compare_liquid(p, timing, rival):
    seconds, energy = rival
    np.testing.assert_allclose(energy, timing.results.records["energy"][:][-1], atol=5 / p["side"] ** 1.5)
    yield against(f"{p['side'] ** 3:,} atoms against hand-written kernels", p, timing, seconds)


def against(what, p, timing, seconds, least=None):
    ours, theirs = (1e6 * each / p["steps"] for each in (timing.seconds, seconds))
    return Figure(what, theirs / ours, least=least, basis=f"{ours:.1f} us a step against {theirs:.1f} us")


# The workload, its rival in baselines/particles.py, and what makes figures of the two.
MEASURES = {
    "small-map": (SCATTERING, "scatter", compare_scatter),
    "large-map": (SCATTERING, "scatter", compare_scatter),
    "plasma": (EXAMPLES / "landau_damping.py", "plasma", compare_plasma),
    "liquid": (EXAMPLES / "lennard_jones.py", "liquid", compare_liquid),
}


def parse():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help=f"any of: {', '.join(MEASURES)} (default: all)")
    parser.add_argument(
        "--device",
        choices=["cuda:0", "cpu"],
        default="cuda:0",
        help="cpu only checks this script: at toy sizes, with the baselines in Numba's simulator",
    )
    add_report_arguments(parser)
    arguments = parser.parse_args()
    if unknown := [name for name in arguments.names if name not in MEASURES]:
        parser.error(f"there is no measure {unknown[0]}. Choose from: {', '.join(MEASURES)}")
    try:
        return arguments, dict.fromkeys(arguments.names or MEASURES), find_device(arguments.device)
    except BadInput as error:
        parser.error(str(error))


def main():
    arguments, names, device = parse()
    os.environ["PREFECT_LOGGING_HANDLERS_CONSOLE_LEVEL"] = "CRITICAL"
    os.environ["NUMBA_CUDA_LOW_OCCUPANCY_WARNINGS"] = "0"
    os.environ["NUMBA_ENABLE_CUDASIM"] = "0" if device.is_gpu else "1"
    # These import Prefect, which the baselines' processes do not need.
    from harness.timing import Bench, Trial, prepared
    from slicewise.flows.server import some_server

    report, sizes = Report(arguments.json, device, arguments.commit), SIZES if device.is_gpu else TOY_SIZES
    with tempfile.TemporaryDirectory(prefix="slicewise-scatter-", dir=arguments.folder) as folder:
        bench, trials = Bench(device, Path(folder), 1.0), {}
        for name in names:
            workload, rival, _ = MEASURES[name]
            trials[name] = Trial(bench, workload, sizes[name], slice="60s")
            trials[name, "rival"] = SubprocessProxy(f"baselines.particles:{rival}", sizes[name])
        with prepared(trials), some_server():
            for name in names:
                try:
                    timing, rival, compare = (
                        trials[name].run(),
                        trials[name, "rival"].run(),
                        MEASURES[name][2],
                    )
                    for figure in compare(sizes[name], timing, rival):
                        report.add(name, figure)
                except Exception:
                    report.fail(name, traceback.format_exc())
    return int(report.failed)


if __name__ == "__main__":
    sys.exit(main())
