"""Whole programs as campaigns, against their native runs. It needs nvcc, and a GPU of its own."""

import argparse
import shlex
import subprocess
import sys
import time
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

from harness.figures import Figure, Report, add_report_arguments, find_device
from slicewise.storage import read_results
from slicewise.storage.store import Store
from slicewise.tasks import checkpoints

SOURCE = Path(__file__).parent / "workloads" / "host_loops.cu"
OPTIONS = {"device": "cuda:0", "launch": "5ms"}


class Loop(NamedTuple):
    name: str  # In the source.
    count: int
    kernel_seconds: float
    target: float


LOOPS = {
    "1 ms launches, with a small copy back": Loop("copy back", 400, 1e-3, 0.97),
    "30 us launches": Loop("launch", 12_000, 30e-6, 0.85),
    "64 MiB up": Loop("up", 20, 0, 0.7),
    "64 MiB down": Loop("down", 20, 0, 0.7),
}


def built(folder, capability):
    executable, architecture = folder / "host_loops", f"-arch=sm_{capability.replace('.', '')}"
    subprocess.run(["nvcc", "-O2", architecture, "-cudart=shared", SOURCE, "-o", executable], check=True)
    subprocess.run(["nvcc", "-O2", architecture, SOURCE, "-o", executable.with_name("native")], check=True)
    return executable


def native_seconds(executable, *arguments):
    return float(subprocess.check_output([executable.with_name("native"), *map(str, arguments)]))


def campaign_seconds(executable, store, *arguments):
    list(checkpoints(executable, store, {"arguments": shlex.join(map(str, arguments))}, **OPTIONS))
    return float(*read_results(store).text)


def resume_seconds(executable, store, turns):
    """From the command to the first launch, with 1 GiB on the device. The store's files may be in the page cache."""
    for _ in checkpoints(executable, store, {"arguments": f"resume {10**9} {turns}"}, **OPTIONS):
        if Store(store).read().amount.done:
            break
    before, began = Store(store).read().timeline.samples[-1], time.time()
    command = sys.executable, "-m", "slicewise.cli", "resume", store, "--device", "cuda:0", "--for", "2s"
    subprocess.run(command, check=True)
    first = next(one for one in Store(store).read().timeline.samples if one.time > before.time)
    assert first.work, "nothing was launched"
    return first.time - first.seconds - began  # This errs late, by the time of one commit.


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    add_report_arguments(parser)
    options = parser.parse_args()
    device = find_device("cuda:0")
    report = Report(options.json, device, options.commit)
    with TemporaryDirectory(dir=options.folder) as name:
        executable = built(folder := Path(name), device.capability)
        turn_seconds = native_seconds(executable, "launch", 20, 100_000) / 100_000
        for number, (title, loop) in enumerate(LOOPS.items()):
            arguments = loop.name, loop.count, round(loop.kernel_seconds / turn_seconds)
            native = native_seconds(executable, *arguments)
            ours = campaign_seconds(executable, folder / f"{number}.zarr", *arguments)
            basis = f"{1e6 * ours:,.1f} us against {1e6 * native:,.1f}"
            report.add(title, Figure("speed against native", native / ours, least=loop.target, basis=basis))
        seconds = resume_seconds(executable, folder / "resumed.zarr", round(1e-3 / turn_seconds))
        report.add("1 GiB of memory", Figure("resuming, to the next launch", seconds, "s", most=5))


if __name__ == "__main__":
    main()
