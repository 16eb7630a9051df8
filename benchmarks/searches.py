"""A CUDA C search as a sweep, a call of C from Python, and indices that outlast a launch. It needs a GPU of its own."""

import argparse
import time
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path

import numpy as np
from harness.figures import Figure, Report, add_report_arguments, find_device
from harness.launch_loop import sliced
from slicewise.kernels.declaration.workload import bind
from slicewise.kernels.launching.backends.cuda import driver
from slicewise.kernels.launching.backends.selection import compile_for, load_libraries, open_backend
from slicewise.kernels.launching.pausable.long_items import PausingLauncher
from slicewise.kernels.loading.finding import Location, load
from slicewise.kernels.ptx.toolchain import compile_to_ptx

EXAMPLE, SEARCHING = (
    Path(__file__).parents[1] / "examples/wieferich",
    Path(__file__).parent / "workloads/searching.py",
)
STOP, SPAN = 2**32, 2**28
BUDGET = 0.005
JOBS = {
    "search": (f"{EXAMPLE}.py", {"stop": STOP, "span": SPAN}, False),
    "call": (f"{SEARCHING}:primes", {}, False),
    "hash": (f"{SEARCHING}:hashes", {}, False),
    "whole": (f"{SEARCHING}:n_body", {}, False),
    "pausing": (f"{SEARCHING}:n_body", {}, True),
}
COUNT = """
extern "C" __global__ void count(uint64_t first, uint64_t, int, unsigned long long *primes, Miss *, unsigned *) {
    uint64_t i = blockIdx.x * (uint64_t)blockDim.x + threadIdx.x;
    if (TEST(first + i)) atomicAdd(&primes[i % 256], 1);
}"""


def bound_of(job):
    return bind(load(Location.of(JOBS[job][0])), JOBS[job][1], {})


def compiled(gpu, job):
    load_libraries(gpu)
    return compile_for(gpu, bound_of(job), JOBS[job][2])


def milliseconds(batches):
    return [(end - start) / 1e6 for batch in batches for start, end in batch.launches]


def host_loop(machine, architecture, kernel, test):
    """As in the example's `main`, with the driver's own build of its kernels. Returns the seconds and the count."""
    source = EXAMPLE.with_suffix(".cu").read_text().partition("int main")[0].replace("#include", "//")
    types = "typedef unsigned uint32_t; typedef int int32_t; typedef unsigned long uint64_t; typedef long int64_t;"
    ptx = compile_to_ptx(
        types
        + source.replace("__global__", 'extern "C" __global__')
        + SEARCHING.with_name("hashing.cuh").read_text()
        + COUNT.replace("TEST", test),
        "native.cu",
        architecture,
    )
    module, (primes, misses, found) = (
        machine.load(ptx, ptx.encode() + b"\0"),
        map(machine.allocate, (2048, 2**20, 4)),
    )
    began = time.perf_counter()
    for first in range(0, STOP, SPAN):
        values = (
            np.uint64(first),
            np.uint64(SPAN),
            np.int32(10),
            *np.array([primes, misses, found], np.uint64),
        )
        machine.launch(module, kernel, (SPAN // 256, 1, 1), (256, 1, 1), 0, [one.tobytes() for one in values])
        driver.call(driver.api.cuCtxSynchronize)
    seconds = time.perf_counter() - began
    return seconds, int(machine.read(primes, 2048).view(np.uint64).sum())


def searches(gpu, programs, architecture):
    backends = {job: open_backend(gpu, programs[job], {}) for job in ("search", "call", "hash")}
    machine = backends["search"]
    for job, kernel, test, name in (
        ("search", "search", "is_prime", "a CUDA C search as a sweep"),
        ("call", "count", "is_prime", "a call of C: primes"),
        ("hash", "count", "is_rare", "a call of C: hashes"),
    ):
        native, count = host_loop(machine, architecture, kernel, test)
        launcher = programs[job].launcher(backends[job], lambda job=job: bound_of(job))
        sliced(launcher, range(2**20), BUDGET)
        seconds, batches = sliced(launcher, range(STOP), BUDGET)
        assert sum(part[0] for batch in batches for part in batch.totals.values()) == count
        basis = f"{seconds:.3f} s, against {native:.3f} s"
        yield name, Figure("against CUDA C", native / seconds, least=0.97, basis=basis)
        yield name, Figure("p99 launch", np.percentile(milliseconds(batches), 99), "ms", most=5.5)
    machine.close()


def long_indices(gpu, programs):
    found, bound = {}, bound_of("whole")
    for job, budget in (("whole", 2.0), ("pausing", BUDGET)):
        backend = open_backend(gpu, programs[job], {})
        launcher = (PausingLauncher if job == "pausing" else programs[job].launcher)(backend, lambda: bound)
        sliced(launcher, range(2), budget)
        backend.memory.clear()
        seconds, batches = sliced(launcher, range(bound.length), budget)
        backend.memory.read(0, state := np.empty(programs[job].kernel.state_bytes, np.uint8))
        found[job] = seconds, state.tobytes()
    (whole, expected), (paused, state) = found.values()
    assert state == expected, "the pauses changed the bits"
    yield (
        "N-body",
        Figure("against unsliced", whole / paused, least=0.9, basis=f"{paused:.3f} s, against {whole:.3f} s"),
    )
    yield "N-body", Figure("longest launch", max(milliseconds(batches)), "ms", most=6)


def main():
    add_report_arguments(parser := argparse.ArgumentParser(description=__doc__))
    options = parser.parse_args()
    report = Report(options.json, find_device("cuda:0"), options.commit)
    gpu, device = next(iter(driver.devices().items()))
    major, minor = driver.capability(device)
    with ProcessPoolExecutor(mp_context=get_context("spawn")) as pool:
        programs = dict(zip(JOBS, pool.map(compiled, [gpu] * len(JOBS), JOBS), strict=True))
    for name, figure in searches(gpu, programs, 10 * major + minor):
        report.add(name, figure)
    for name, figure in long_indices(gpu, programs):
        report.add(name, figure)


if __name__ == "__main__":
    main()
