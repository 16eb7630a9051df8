"""Kernel passes, against the native kernels in one launch. It needs a GPU of its own."""

import argparse
import math
import os
import time
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple
from unittest.mock import patch

import numpy as np
from harness.figures import Figure, Report, add_report_arguments, find_device
from slicewise.kernels import KernelPass, Simulation
from slicewise.kernels.cuda_kernels.compiling import compile_kernels
from slicewise.kernels.declaration.workload import bind
from slicewise.kernels.launching.backends.cuda import driver
from slicewise.kernels.launching.backends.selection import compile_for, load_libraries, open_backend
from slicewise.kernels.ptx.toolchain import compile_to_ptx

SOURCE = Path(__file__).parent / "workloads" / "unmodified.cu"
OUT_WORDS = 2**21
BUDGETS = (0.005, 0.1)


class Job(NamedTuple):
    kernel: str
    blocks: int
    threads: int
    n: int
    steps: int = 1


# Each takes about a second on an H100.
JOBS = {
    "lorenz": Job("lorenz", 2112, 128, 4_500_000),
    "lorenz, 96 threads": Job("lorenz", 6, 16, 20_000_000),
    "collatz": Job("collatz", 1056, 256, 30_000),
    "n-body": Job("n_body", 1056, 256, 9_000_000),
    "four nested loops": Job("nested", 1056, 256, 74),
    "backtracking": Job("queens", 17**5 // 128, 128, 17),
    "three operations": Job("logistic", 2112, 128, 60_000_000),
    "three operations, 96 threads": Job("logistic", 6, 16, 100_000_000),
    "two barriers": Job("ring", 1056, 256, 9_000_000),
    "a million short blocks": Job("short_blocks", 10**6, 256, 10_000),
    "no loop": Job("no_loop", 10**8, 256, 0),
    "steps of 300 us": Job("lorenz", 2112, 128, 1000, steps=1500),
    "steps of 30 us": Job("no_loop", 14_000, 256, 0, steps=15_000),
    "steps of 5 us": Job("no_loop", 2000, 256, 0, steps=60_000),
    "a constant loop with barriers": Job("lattice", 2048, 128, 0, steps=2000),
    "short loops of shuffles": Job("scan", 2048, 1024, 32, steps=30_000),
    "a product of matrices": Job("product", 4096, 1024, 8192, steps=100),
    "a reduction": Job("reduction", 1056, 256, 2**27, steps=4000),
    "a walk by votes": Job("walk", 1056, 256, 50_000),
    "bisection": Job("bisection", 10**5, 256, 10**6, steps=500),
    "uneven blocks": Job("uneven", 4 * 10**6, 256, 3000),
    "sines": Job("sines", 4096, 256, 1000, steps=200),
    "counted barriers": Job("sampling", 1056, 256, 3 * 10**7),
    "brief blocks that may be long": Job("escape", 8000, 256, 100, steps=8000),
    "loops in a row": Job("witnesses", 1056, 256, 1000),
    "few threads": Job("bytes", 100, 256, 200_000),
}


def bound_of(job, kernel=None, **options):
    launch = KernelPass(
        kernel or f"{SOURCE}:{job.kernel}",
        grid=job.blocks,
        block=job.threads,
        args=lambda s, p: (s.out, job.n),
        **options,
    )
    return bind(Simulation([launch], state={"out": (np.uint64, OUT_WORDS)}, steps=job.steps), {}, {})


def compiled(gpu, job):
    load_libraries(gpu)
    return compile_for(gpu, bound_of(job))


def measure(gpu, program, ptx, job):
    """The launch loop of a campaign, without its store. Both are timed by the host."""
    bound, backend = bound_of(job), open_backend(gpu, program, {})
    launcher, machine, state = program.launcher(backend, lambda: bound), backend, backend.addresses.state
    native_module, arguments = (
        machine.load(ptx, ptx.encode() + b"\0"),
        [np.uint64(state).tobytes(), np.int32(job.n).tobytes()],
    )

    def timed(action):
        backend.memory.clear()
        backend.memory.read(0, out := np.empty(8 * OUT_WORDS, np.uint8))
        began, found = time.perf_counter(), action()
        backend.memory.read(0, out[:8])
        seconds = time.perf_counter() - began
        backend.memory.read(0, out)
        return seconds, out.tobytes(), found

    def natively():
        for _ in range(job.steps):
            machine.launch(native_module, job.kernel, (job.blocks, 1, 1), (job.threads, 1, 1), 0, arguments)

    def sliced(budget):
        batches = launcher.run(range(job.steps), budget, lambda: False, range(1), math.inf)
        return [(end - start) / 1e6 for batch in batches for start, end in batch.launches]

    machine.launch(native_module, job.kernel, (1, 1, 1), (job.threads, 1, 1), 0, [arguments[0], bytes(4)])
    native, expected, _ = timed(natively)
    for budget in BUDGETS:
        seconds, out, lengths = timed(lambda: sliced(budget))  # noqa: B023
        assert out == expected, f"{job.kernel} differs from its native build"
        at, basis = (
            f"at {1000 * budget:g} ms",
            f"{seconds:.3f} s in {len(lengths)} launches, against {native:.3f} s",
        )
        yield Figure(
            f"against native, {at}",
            native / seconds,
            least=0.95,
            basis=basis,
        )
        if budget < 0.01:
            yield Figure(f"p99 launch {at}", np.percentile(lengths, 99), "ms", most=5.5)
    machine.close()


def rewriting(capability):
    """5,000 lines: a kernel that calls 500 functions, each with a loop, a branch and floats."""
    function = """__device__ float f{0}(float x, int n) {{
        float y = x * {0}.5f;
        for (int i = 0; i < n; i++) {{
            y = y * 0.99f + x;
            if (y > {0}) y -= x * x;
        }}
        return y;
    }}\n\n"""
    calls = "".join(f"x = f{n}(x, n);\n" for n in range(500))
    source = "".join(map(function.format, range(500)))
    source += (
        f"__global__ void every(unsigned long long* out, int n) {{ float x = out[0];\n{calls}out[0] = x; }}"
    )
    kernels = bound_of(Job("every", 1, 32, 10**6), "every", source=source).kernels
    with TemporaryDirectory() as folder, patch.dict(os.environ, SLICEWISE_CACHE=folder):
        for name, will_run, most in (
            ("to check 5,000 lines", False, 100),
            ("the same from the cache", False, 5),
            ("to assemble them for the first run", True, 900),
        ):
            began = time.perf_counter()
            compile_kernels(kernels, capability, will_run=will_run)
            yield Figure(name, time.perf_counter() - began, "s", most=most)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("jobs", nargs="*", metavar="JOB", help=f"of: rewriting; {'; '.join(JOBS)}")
    add_report_arguments(parser)
    options = parser.parse_args()
    names = options.jobs or [*JOBS, "rewriting"]
    report, (gpu, device) = (
        Report(options.json, find_device("cuda:0"), options.commit),
        next(iter(driver.devices().items())),
    )
    major, minor = driver.capability(device)
    jobs, ptx = (
        {name: JOBS[name] for name in names if name in JOBS},
        compile_to_ptx(SOURCE.read_text(), SOURCE.name, 10 * major + minor),
    )
    with ProcessPoolExecutor(mp_context=get_context("spawn")) as pool:
        programs = list(pool.map(compiled, [gpu] * len(jobs), jobs.values()))
    for (name, job), program in zip(jobs.items(), programs, strict=True):
        for figure in measure(gpu, program, ptx, job):
            report.add(name, figure)
    if "rewriting" in names:
        for figure in rewriting((major, minor)):
            report.add("rewriting", figure)


if __name__ == "__main__":
    main()
