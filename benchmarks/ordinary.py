"""Stencils and cheap sweeps, against the same written by hand. It needs CuPy, and a GPU of its own."""

import argparse
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path
from typing import NamedTuple

import numpy as np
from harness.figures import Figure, Report, add_report_arguments, find_device
from harness.launch_loop import sliced
from slicewise.kernels.declaration.workload import bind
from slicewise.kernels.launching.backends.selection import compile_for, load_libraries, open_backend
from slicewise.kernels.loading.finding import Location, load

WORKLOADS = Path(__file__).parent / "workloads" / "ordinary.py"
BUDGETS = (0.005, 0.1)


class Job(NamedTuple):
    workload: str
    n: int
    steps: int
    target: float
    is_beyond_caches: bool = False


# On an H100 each baseline takes 0.1 to 1 s.
JOBS = {
    "heat, 8192": Job("heat", 8192, 800, 0.9, is_beyond_caches=True),
    "heat, 1024": Job("heat", 1024, 20_000, 0.7),
    "heat, 256": Job("heat", 256, 40_000, 0.7),
    "heat, 400 cubed": Job("heat_3d", 400, 600, 0.9, is_beyond_caches=True),
    "lattice Boltzmann": Job("lattice_boltzmann", 4096, 400, 0.97, is_beyond_caches=True),
    "nested ranges": Job("nested", 10_007, 10_000, 0.9),
    "one range": Job("one_range", 10**9, 1000, 0.97),
}


def bound_of(job):
    return bind(load(Location.of(f"{WORKLOADS}:{job.workload}")), {"n": job.n, "steps": job.steps}, {})


def compiled(gpu, job):
    load_libraries(gpu)
    return compile_for(gpu, bound_of(job))


def against(baseline, theirs, budget, ours, target):
    basis = f"{ours:.3f} s, against {theirs:.3f} s"
    return Figure(f"against {baseline}, at {1000 * budget:g} ms", theirs / ours, least=target, basis=basis)


def measure_sweep(backend, job):
    from baselines import ordinary as baselines

    bound = bound_of(job)
    launcher = backend.compiled.launcher(backend, lambda: bound)
    (in_numba, expected), (in_c, also_expected) = (
        baseline(job.workload, job.n, job.steps)
        for baseline in (baselines.sweep_in_numba, baselines.sweep_in_cuda_c)
    )
    sliced(launcher, range(2**30), BUDGETS[0])
    for budget in BUDGETS:
        seconds, batches = sliced(launcher, range(bound.length), budget)
        assert sum(batch.totals["found"][0] for batch in batches) == expected == also_expected
        yield against("@cuda.jit", in_numba, budget, seconds, job.target)
        yield against("CUDA C", in_c, budget, seconds, None)


def measure_stencil(backend, job):
    """The first step, which fills the grids, is not timed."""
    from baselines import ordinary as baselines

    bound, kernel = bound_of(job), backend.compiled.kernel
    launcher = backend.compiled.launcher(backend, lambda: bound)

    def grid(name):
        cells = np.empty(kernel.state[name].shape, np.float32)
        backend.memory.read(kernel.offsets[name], cells.reshape(-1).view(np.uint8))
        return cells

    sliced(launcher, range(1), BUDGETS[0])
    start = grid("u"), grid("v")
    rivals = {"CUDA C under a graph": baselines.stencil(job.workload, job.n, job.steps, start)}
    if job.workload == "lattice_boltzmann":
        rivals["@cuda.jit"] = baselines.lattice_in_numba(job.n, job.steps, start)
    for budget in BUDGETS:
        sliced(launcher, range(1), budget)
        seconds, _ = sliced(launcher, range(1, job.steps + 1), budget)
        for name, (theirs, expected) in rivals.items():
            assert np.abs(grid("u") - expected).max() < 1e-4, "the grids differ"
            yield against(name, theirs, budget, seconds, job.target)
        if job.is_beyond_caches:
            rate, copying = 4 * start[0].nbytes * job.steps / seconds, baselines.copy_rate()
            basis = f"{rate / 1e12:.2f} TB/s, against {copying / 1e12:.2f} TB/s"
            yield Figure(f"share of the copy rate, at {1000 * budget:g} ms", rate / copying, basis=basis)


def measure(gpu, program, job):
    backend = open_backend(gpu, program, {})
    return (measure_stencil if program.kernel.state else measure_sweep)(backend, job)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("jobs", nargs="*", metavar="JOB", help=f"of: {'; '.join(JOBS)}")
    add_report_arguments(parser)
    options = parser.parse_args()
    device, jobs = find_device("cuda:0"), {name: JOBS[name] for name in options.jobs or JOBS}
    report = Report(options.json, device, options.commit)
    with ProcessPoolExecutor(mp_context=get_context("spawn")) as pool:
        programs = list(pool.map(compiled, [device.id] * len(jobs), jobs.values()))
    for (name, job), program in zip(jobs.items(), programs, strict=True):
        for figure in measure(device.id, program, job):
            report.add(name, figure)


if __name__ == "__main__":
    main()
