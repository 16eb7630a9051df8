"""Stencils, sweeps and an N-body sum, against the same written by hand. It needs CuPy, and a GPU of its own."""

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
from slicewise.kernels.launching.pausable.long_items import PausingLauncher
from slicewise.kernels.loading.finding import Location, load

WORKLOADS = Path(__file__).parent / "workloads"
BUDGETS = (0.005, 0.1)


class Job(NamedTuple):
    workload: str
    n: int
    steps: int
    target: float
    is_beyond_caches: bool = False
    file: str = "ordinary.py"


# On an H100 each baseline takes 0.1 to 1 s.
JOBS = {
    "heat, 8192": Job("heat", 8192, 800, 0.9, is_beyond_caches=True),
    "heat, 1024": Job("heat", 1024, 20_000, 0.7),
    "heat, 256": Job("heat", 256, 40_000, 0.7),
    "heat, 400 cubed": Job("heat_3d", 400, 600, 0.9, is_beyond_caches=True),
    "lattice Boltzmann": Job("lattice_boltzmann", 4096, 400, 0.97, is_beyond_caches=True),
    "nested ranges": Job("nested", 10_007, 10_000, 0.9),
    "one range": Job("one_range", 10**9, 1000, 0.9),
    "four ranges": Job("four_ranges", 900, 1, 0.9),
    "Mandelbrot": Job("mandelbrot", 16_000, 10_000, 0.95),
    "Mandelbrot, 32,000": Job("mandelbrot", 32_000, 10_000, 0.95),
    "Mandelbrot, 300,000 turns": Job("mandelbrot", 8000, 300_000, 0.95),
    "FDTD": Job("fdtd", 6000, 400, 0.92, file="stencils.py"),
    "waves": Job("wave", 6000, 400, 0.92, file="stencils.py"),
    "Gray-Scott": Job("gray_scott", 5000, 400, 0.92, file="stencils.py"),
    "Life": Job("life", 10_000, 200, 0.92, file="stencils.py"),
    "insulated cube": Job("insulated", 360, 200, 0.92, file="stencils.py"),
    "red-black": Job("red_black", 6000, 400, 0.92, file="stencils.py"),
    "blur": Job("blur", 6000, 200, 0.92, file="stencils.py"),
    "upwind": Job("upwind", 6000, 400, 0.92, file="stencils.py"),
    "N-body": Job("n_body", 100_000, 20, 0.92, file="stencils.py"),
    # The compiler has not been tuned on these.
    "phase field": Job("phase_field", 5000, 300, 0.92, file="stencils.py"),
    "Perona-Malik": Job("edges", 6000, 300, 0.92, file="stencils.py"),
    "27 points": Job("box_filter", 350, 200, 0.92, file="stencils.py"),
    "shallow water": Job("shallow_water", 6000, 300, 0.92, file="stencils.py"),
}


def bound_of(job):
    return bind(
        load(Location.of(f"{WORKLOADS / job.file}:{job.workload}")), {"n": job.n, "steps": job.steps}, {}
    )


def compiled(gpu, job):
    load_libraries(gpu)
    return compile_for(gpu, bound := bound_of(job), bound.shape.has_long_calls(bound))


def against(baseline, theirs, budget, ours, target):
    basis = f"{ours:.3f} s, against {theirs:.3f} s"
    return Figure(f"against {baseline}, at {1000 * budget:g} ms", theirs / ours, least=target, basis=basis)


def measure_sweep(launcher, job):
    from baselines import ordinary as baselines

    given, length = (job.workload, job.n, job.steps), bound_of(job).length
    rivals = {"CUDA C": baselines.sweep_in_cuda_c(*given)}
    if job.workload in ("one_range", "nested"):
        rivals["@cuda.jit"] = baselines.sweep_in_numba(*given)
    sliced(launcher, range(2**20), BUDGETS[0])
    for budget in BUDGETS:
        seconds, batches = sliced(launcher, range(length), budget)
        found = sum(batch.totals["found"][0] for batch in batches)
        for name, (theirs, expected) in rivals.items():
            # Two compilers need not fuse the same products and sums, which moves a few points of the set's edge.
            assert abs(found - expected) <= (1e-5 * expected if job.workload == "mandelbrot" else 0)
            yield against(name, theirs, budget, seconds, job.target if name == "CUDA C" else 0.97)
        if job.workload == "mandelbrot" and budget == BUDGETS[0]:
            lengths = [(end - start) / 1e6 for batch in batches for start, end in batch.launches]
            yield Figure("p99 launch at 5 ms", float(np.percentile(lengths, 99)), "ms", most=5.5)
            yield Figure("longest launch at 5 ms", max(lengths), "ms", most=10)


def measure_simulation(backend, launcher, job):
    """The first step, which fills the grids, is not timed."""
    from baselines import ordinary as baselines

    kernel = backend.compiled.kernel

    def grid(name):
        cells = np.empty(kernel.state[name].shape, kernel.state[name].dtype)
        backend.memory.read(kernel.offsets[name], cells.reshape(-1).view(np.uint8))
        return cells

    sliced(launcher, range(1), BUDGETS[0])
    start = [grid(name) for name in kernel.state]
    if job.workload in baselines.PASSES:
        rivals = {"plain CUDA C": baselines.plain_passes(job.workload, job.n, job.steps, start)}
    else:
        rivals = {"CUDA C under a graph": baselines.stencil(job.workload, job.n, job.steps, start)}
    if job.workload == "lattice_boltzmann":
        rivals["@cuda.jit"] = baselines.lattice_in_numba(job.n, job.steps, start)
    for budget in BUDGETS:
        backend.memory.clear()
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
    backend, bound = open_backend(gpu, program, {}), bound_of(job)
    launcher = (PausingLauncher if program.pausable else program.launcher)(backend, lambda: bound)
    yield from measure_simulation(backend, launcher, job) if bound.state else measure_sweep(launcher, job)
    if program.pausable:  # The next needs its addresses.
        backend.close()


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
