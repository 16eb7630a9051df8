"""Measures Slicewise's speed, each figure beside its baseline. See docs/internals/benchmarks.md."""

import argparse
import importlib
import os
import sys
import tempfile
import time
import traceback
from pathlib import Path

from harness.figures import Report, add_report_arguments, find_device
from slicewise.tasks.errors import BadInput

# A measure is a function in measures/ that takes a `timing.Bench` and yields `figures.Figure`s.
GPU = {
    "collatz": "slicing:collatz",
    "pseudoprimes": "slicing:pseudoprimes",
    "photon-slab": "slicing:photon_slab",
    "npb-ep": "slicing:npb_ep",
    "jump": "jump:measure",
    "records": "records:measure",
    "host-cpu": "host_cpu:measure",
    "lorenz": "stepping:lorenz",
    "ising": "stepping:ising",
    "long-pass": "stepping:long_pass",
    "large-state": "large_state:measure",
    "checking": "checking:measure",
    "yield": "yielding:measure",
    "map": "totals:dose_map",
    "top": "totals:top_list",
    "share": "sharing:share",
    "resident": "sharing:resident",
    "profile": "profiling:measure",
    "estimate": "profiling:estimate",
}
CPU = {
    "prange": "prange:measure",
    "start": "starting:first_launch",
    "quick": "starting:quick_commands",
}
MEASURES = GPU | CPU
GROUPS = {"gpu": GPU, "cpu": CPU}


def parse():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help=f"any of: {', '.join(GROUPS | MEASURES)} (default: all)")
    parser.add_argument(
        "--device",
        choices=["cuda:0", "cpu"],
        help="default: cuda:0, unless all the measures are of the cpu group",
    )
    parser.add_argument(
        "--scale", type=float, default=1.0, help="multiplies the work, which is sized for an H100"
    )
    add_report_arguments(parser)
    arguments = parser.parse_args()
    if unknown := [name for name in arguments.names if name not in GROUPS | MEASURES]:
        parser.error(f"there is no measure {unknown[0]}. Choose from: {', '.join(GROUPS | MEASURES)}")
    names = [each for name in arguments.names or MEASURES for each in GROUPS.get(name, [name])]
    try:
        device = find_device(arguments.device or ("cpu" if set(names) <= set(CPU) else "cuda:0"))
    except BadInput as error:
        parser.error(f"{error} The group `cpu` needs none.")
    return arguments, dict.fromkeys(names), device


def main():
    os.environ["PREFECT_LOGGING_HANDLERS_CONSOLE_LEVEL"] = "CRITICAL"
    from harness.timing import Bench  # It imports Prefect, which the baselines' processes do not need.

    arguments, names, device = parse()
    report = Report(arguments.json, device, arguments.commit)
    for name in names:
        began = time.monotonic()
        module, _, function = MEASURES[name].partition(":")
        with tempfile.TemporaryDirectory(prefix="slicewise-speed-", dir=arguments.folder) as folder:
            try:
                measure = getattr(importlib.import_module(f"measures.{module}"), function)
                for figure in measure(Bench(device, Path(folder), arguments.scale)):
                    report.add(name, figure)
            except Exception:
                report.fail(name, traceback.format_exc())
        print(f"{name}: measured in {time.monotonic() - began:.0f} s", file=sys.stderr, flush=True)
    return int(report.failed)


if __name__ == "__main__":
    sys.exit(main())
