"""Whole programs under the server, against their native runs. It needs nvcc, and a GPU of its own."""

import argparse
import subprocess
import time
from contextlib import closing
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

from harness.figures import Figure, Report, add_report_arguments, find_device
from slicewise.kernels.launching.backends.cuda import driver
from slicewise.kernels.launching.backends.cuda.program_machine import ProgramGpu
from slicewise.kernels.launching.backends.selection import load_libraries
from slicewise.kernels.launching.duty_cycle import DutyCycle
from slicewise.kernels.programs.cuda import CudaServer, runtime_for
from slicewise.kernels.programs.process import Command, Process

SOURCE = Path(__file__).parent / "workloads" / "host_loops.cu"
BUDGET = 0.005


class Loop(NamedTuple):
    name: str  # In the source.
    count: int
    kernel_seconds: float
    target: float


LOOPS = {
    "1 ms launches, with a small copy back": Loop("copy back", 150, 1e-3, 0.97),
    "30 us launches": Loop("launch", 5000, 30e-6, 0.85),
    "64 MiB up": Loop("up", 8, 0, 0.7),
    "64 MiB down": Loop("down", 8, 0, 0.7),
}


def built(folder, capability):
    executable, architecture = folder / "host_loops", "-arch=sm_{}{}".format(*capability)
    subprocess.run(["nvcc", "-O2", architecture, "-cudart=shared", SOURCE, "-o", executable], check=True)
    subprocess.run(["nvcc", "-O2", architecture, SOURCE, "-o", executable.with_name("native")], check=True)
    return executable


def native_seconds(executable, *arguments):
    return float(subprocess.check_output([executable.with_name("native"), *map(str, arguments)]))


def started(executable, folder, *arguments):
    command = Command(executable, list(map(str, arguments)), folder)
    return Process.start(command, runtime_for(executable), folder / "journal")


def served_seconds(machine, executable, *arguments):
    with (
        TemporaryDirectory() as folder,
        started(executable, Path(folder), *arguments) as process,
        closing(CudaServer(process, [machine], bytes)) as server,
    ):
        list(server.run(BUDGET, lambda: False))
        return float(b"".join(text for _, text in process.output()))


def resume_seconds(machine, executable, folder):
    """From a checkpoint in memory, with 1 GiB on the device, until a launch has ended."""
    with (
        started(executable, folder, "resume", 10**9, 1000) as process,
        closing(CudaServer(process, [machine], bytes)) as server,
    ):
        list(server.run(BUDGET, lambda: server.launches > 0))
        began = time.perf_counter()
        image, about, pieces = server.save()
        yield Figure("the device's wait at a checkpoint", time.perf_counter() - began, "s")
        pieces, launches = list(pieces), server.launches
    began = time.perf_counter()
    with (
        Process.restore(image, folder / "journal") as process,
        closing(CudaServer.restore(process, [machine], bytes, about, pieces)) as server,
    ):
        list(server.run(BUDGET, lambda: server.launches > launches))
        yield Figure("resuming", time.perf_counter() - began, "s", most=5)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    add_report_arguments(parser)
    options = parser.parse_args()
    report = Report(options.json, find_device("cuda:0"), options.commit)
    uuid, device = next(iter(driver.devices().items()))
    load_libraries(uuid)
    machine = DutyCycle(ProgramGpu(uuid, is_first=True), lambda: 1)
    with TemporaryDirectory(dir=options.folder) as folder:
        executable = built(Path(folder), driver.capability(device))
        turn_seconds = native_seconds(executable, "launch", 20, 100_000) / 100_000
        for name, loop in LOOPS.items():
            arguments = loop.name, loop.count, round(loop.kernel_seconds / turn_seconds)
            native, served = (
                native_seconds(executable, *arguments),
                served_seconds(machine, executable, *arguments),
            )
            basis = f"{1e6 * served:,.1f} us against {1e6 * native:,.1f}"
            report.add(name, Figure("speed against native", native / served, least=loop.target, basis=basis))
        for figure in resume_seconds(machine, executable, Path(folder)):
            report.add("1 GiB of memory", figure)


if __name__ == "__main__":
    main()
