"""Kernels that were rewritten to pause, against the native ones in one launch. It needs a GPU of its own."""

import argparse
import math
import time
from pathlib import Path
from typing import NamedTuple

import numpy as np
from harness.figures import Figure, Report, add_report_arguments, find_device
from slicewise.kernels.backends.cuda import driver
from slicewise.kernels.backends.cuda.ptx_machine import ADDRESS, GpuMachine
from slicewise.kernels.ptx.pausing.launching import MOST_BLOCKS, PausableLaunch, is_finished
from slicewise.kernels.ptx.pausing.rewrite import make_pausable
from slicewise.kernels.ptx.toolchain import assemble, compile_to_ptx

SOURCE = Path(__file__).parent / "workloads" / "unmodified.cu"
OUT_BYTES, MEMORY_BYTES = 2**24, 2**31
LAUNCH = ADDRESS + 2 * OUT_BYTES


class Job(NamedTuple):
    kernel: str
    blocks: int
    threads: int
    n: int
    target: float


# Each takes about half a second on an H100.
JOBS = {
    "lorenz": Job("lorenz", 2112, 128, 1_500_000, 0.95),
    "lorenz, 96 threads": Job("lorenz", 6, 16, 10_000_000, 0.95),
    "collatz": Job("collatz", 1056, 256, 10_000, 0.95),
    "n-body": Job("n_body", 1056, 256, 3_000_000, 0.95),
    "four nested loops": Job("nested", 1056, 256, 56, 0.95),
    "backtracking": Job("queens", 17**5 // 128, 128, 17, 0.95),
    "three operations": Job("logistic", 2112, 128, 20_000_000, 0.9),
    "three operations, 96 threads": Job("logistic", 6, 16, 100_000_000, 0.9),
    "two barriers": Job("ring", 1056, 256, 3_000_000, 0.8),
    "a million short blocks": Job("short_blocks", 10**6, 256, 10_000, 0.95),
    "no loop": Job("no_loop", 10**8, 256, 0, 0.95),
}


def measure(machine, ptx, architecture, job, budgets):
    grid, block = (job.blocks, 1, 1), (job.threads, 1, 1)
    arguments = np.uint64(ADDRESS).tobytes(), np.int32(job.n).tobytes()

    def timed(action):
        machine.clear()
        machine.read(ADDRESS, 8)
        began = time.perf_counter()
        action()
        machine.read(ADDRESS, 8)
        return time.perf_counter() - began

    machine.load(assemble(ptx, architecture))
    native = min(timed(lambda: machine.launch(job.kernel, grid, block, 0, arguments)) for _ in range(2))
    expected = machine.read(ADDRESS, OUT_BYTES)
    pausable = make_pausable(
        ptx, job.kernel, architecture=architecture, grid=grid, block=block, variables_at=ADDRESS + OUT_BYTES
    )
    machine.load(assemble(pausable.ptx, architecture))
    resident = min(job.blocks, machine.resident(job.kernel, job.threads, 0))
    launch = PausableLaunch(pausable, LAUNCH, resident)

    def one_by_one(budget, sizes, lengths):
        """Finds how many blocks each launch should have, and how long the launches are."""
        launch.start(machine)
        blocks, control = resident, launch.progress(machine)
        while not is_finished(control):
            began, before = time.perf_counter(), int(control["started"])
            launch.enqueue(machine, arguments, budget, blocks, resident)
            control = launch.progress(machine)
            sizes.append(blocks)
            lengths.append(time.perf_counter() - began)
            rate = (int(control["started"]) - before) / lengths[-1]
            blocks = min(
                MOST_BLOCKS, job.blocks, resident + math.ceil(rate * budget * (1.1 if pausable.places else 1))
            )

    def queued(budget, sizes):
        launch.start(machine)
        for blocks in sizes[:-2]:
            launch.enqueue(machine, arguments, budget, blocks, resident)
        while not is_finished(launch.progress(machine)):
            launch.enqueue(machine, arguments, budget, max(sizes), resident)

    for budget in budgets:
        sizes, lengths = [], []
        timed(lambda: one_by_one(budget, sizes, lengths))  # noqa: B023
        seconds = timed(lambda: queued(budget, sizes))  # noqa: B023
        assert machine.read(ADDRESS, OUT_BYTES) == expected, f"{job.kernel} differs from its native build"
        is_short, at = budget < 0.01, f"at {1000 * budget:g} ms"
        basis = f"{seconds:.3f} s in {len(sizes)} launches, against {native:.3f} s"
        yield Figure(
            f"against the native kernel, {at}",
            native / seconds,
            "",
            least=job.target if is_short else None,
            basis=basis,
        )
        if is_short:
            yield Figure(f"p99 launch {at}", 1000 * np.percentile(lengths, 99), "ms", most=5.5)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("jobs", nargs="*", metavar="JOB", help=f"of: {'; '.join(JOBS)}")
    add_report_arguments(parser)
    options = parser.parse_args()
    report, device = (
        Report(options.json, find_device("cuda:0"), options.commit),
        next(iter(driver.devices().values())),
    )
    major, minor = driver.capability(device)
    architecture, machine = 10 * major + minor, GpuMachine(device, MEMORY_BYTES)
    ptx = compile_to_ptx(SOURCE.read_text(), SOURCE.name, architecture)
    for name in options.jobs or JOBS:
        for figure in measure(machine, ptx, architecture, JOBS[name], (0.005, 0.1)):
            report.add(name, figure)


if __name__ == "__main__":
    main()
