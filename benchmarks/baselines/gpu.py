"""Hand-written GPU kernels for the built-in workloads: one launch, no clock, no checkpoints.

The Numba kernels call the workloads' own arithmetic, so that they differ from Slicewise only in what
surrounds it. The CUDA C ones share nothing with it. Each is timed on the grid that suits it best.
"""

import time
from collections import namedtuple
from dataclasses import asdict
from pathlib import Path

import numpy as np
from numba import cuda
from slicewise.kernels import random_stream
from slicewise.kernels.workloads import collatz, photon_slab, pseudoprimes

from baselines.cloning import cloned

u64 = np.uint64
GRIDS = [(16, 128), (32, 256), (128, 256)]  # Blocks for each multiprocessor, and threads in a block.
BINS = collatz.BINS
PROBE = 16  # Grids are tried on this fraction of the work.


def collatz_kernel(start, count, delays, best):
    bins = cuda.shared.array(BINS, np.uint32)
    for i in range(cuda.threadIdx.x, BINS, cuda.blockDim.x):
        bins[i] = 0
    cuda.syncthreads()
    longest, longest_n, top, bottom, highest_n = np.int32(-1), u64(0), u64(0), u64(0), u64(0)
    for i in range(cuda.grid(1), np.int64(count), cuda.gridsize(1)):
        n = start + u64(i)
        delay, high, low = collatz.trajectory(n)
        cuda.atomic.add(bins, u64(delay), 1)
        if delay > longest:
            longest, longest_n = delay, n
        if high > top or (high == top and low > bottom):
            top, bottom, highest_n = high, low, n
    cuda.syncthreads()
    for i in range(cuda.threadIdx.x, BINS, cuda.blockDim.x):
        if bins[i]:
            cuda.atomic.add(delays, i, bins[i])
    mine = best[5 * cuda.grid(1) :]
    mine[0], mine[1], mine[2], mine[3], mine[4] = longest, longest_n, top, bottom, highest_n


def pseudoprimes_kernel(start, count, total, found):
    for i in range(cuda.grid(1), np.int64(count), cuda.gridsize(1)):
        n = start + u64(2 * i)
        if n >= 341:
            ring = pseudoprimes.ring_of(n)
            passes, strong = pseudoprimes.fermat(ring)
            if passes and not (strong and pseudoprimes.lucas(ring)):
                found[cuda.atomic.add(total, 0, 1)] = n


def photon_kernel(p):
    def kernel(start, count, sums, _):
        """With ordinary float sums, which depend on the grid."""
        r = rr = t = tt = 0.0
        for photon in range(cuda.grid(1), np.int64(count), cuda.gridsize(1)):
            reflected, transmitted = photon_slab.follow(p, random_stream(p.seed, photon))
            r, rr, t, tt = (
                r + reflected,
                rr + reflected * reflected,
                t + transmitted,
                tt + transmitted * transmitted,
            )
        for index, value in enumerate((r, rr, t, tt)):
            cuda.atomic.add(sums, index, value)

    return kernel


def numba_kernel(workload, params, capability):
    if workload == "photon-slab":
        values = asdict(photon_slab.Params(**params))
        kernel = photon_kernel(namedtuple("Optics", values)(**values))
    else:
        kernel = {"collatz": collatz_kernel, "pseudoprimes": pseudoprimes_kernel}[workload]
    return cloned(kernel, capability)


def in_numba(workload, params):
    compiled = cuda.jit(numba_kernel(workload, params, cuda.get_current_device().compute_capability))
    return _timer(workload, params, lambda blocks, threads, arguments: compiled[blocks, threads](*arguments))


def in_cuda_c(workload, params):
    import cupy

    source = Path(__file__).with_name("baselines.cu").read_text()
    compiled = cupy.RawKernel(source, workload, options=("--device-int128",))

    def launch(blocks, threads, arguments):
        compiled((blocks,), (threads,), (*arguments[:2], *map(cupy.asarray, arguments[2:])))

    return _timer(workload, params, launch)


def _timer(workload, params, launch):
    """Compiles, and returns a function that gives the seconds of the whole work and its answer."""
    if workload == "photon-slab":
        items, dtype = range(params["photons"]), np.float64
    elif workload == "pseudoprimes":
        items, dtype = range(params["start"] | 1, params["stop"], 2), u64
    else:
        items, dtype = range(params["start"], params["stop"]), u64

    def once(grid, count):
        blocks, threads = grid[0] * cuda.get_current_device().MULTIPROCESSOR_COUNT, grid[1]
        totals, rest = cuda.to_device(np.zeros(BINS, dtype)), cuda.device_array(5 * blocks * threads, u64)
        cuda.synchronize()
        began = time.perf_counter()
        launch(blocks, threads, (u64(items.start), u64(count), totals, rest))
        cuda.synchronize()
        return time.perf_counter() - began, totals, rest

    def timed():
        best = min(GRIDS, key=lambda grid: once(grid, len(items) // PROBE)[0])
        seconds, totals, rest = once(best, len(items))
        return seconds, _answer(workload, totals.copy_to_host(), rest.copy_to_host())

    once(GRIDS[0], 1000)
    return timed


def _answer(workload, totals, rest):
    if workload == "photon-slab":
        names = "reflected", "reflected_squares", "transmitted", "transmitted_squares"
        return dict(zip(names, totals[:4], strict=True))
    if workload == "pseudoprimes":
        return {"count": int(totals[0]), "n": np.sort(rest[: int(totals[0])])}
    longest, _, top, bottom, _ = rest.reshape(-1, 5).T
    highest = int(top.max()) << 64 | int(bottom[top == top.max()].max())
    return {"delays": totals, "longest": int(longest.view(np.int64).max()), "highest": highest}
