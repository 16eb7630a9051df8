"""Hand-written GPU kernels for the built-in workloads: one launch, no clock, no checkpoints.

The Numba kernels call the workloads' own arithmetic, so that they differ from Slicewise only in what
surrounds it. The CUDA C ones share nothing with it. Each is timed on several grids, and the best counts.
"""

import time
from pathlib import Path

import numpy as np
from numba import cuda
from slicewise.kernels import random_stream
from slicewise.kernels.native import intrinsics
from slicewise.kernels.native.cuda_target import CudaTarget
from slicewise.kernels.workloads import collatz, photon_slab, pseudoprimes

u64 = np.uint64
GRIDS = [(16, 128), (32, 256), (128, 256)]  # Blocks for each multiprocessor, and threads in a block.
BINS = collatz.BINS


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


def in_numba(kernel):
    target = CudaTarget(cuda.get_current_device().compute_capability)
    intrinsics.install(target)
    compiled = cuda.jit(target.clone(kernel))
    return lambda blocks, threads, arguments: compiled[blocks, threads](*arguments)


def in_cuda_c(name):
    import cupy

    source = Path(__file__).with_name("baselines.cu").read_text()
    compiled = cupy.RawKernel(source, name, options=("--device-int128",))
    return lambda blocks, threads, arguments: compiled(
        (blocks,), (threads,), (*arguments[:2], *map(cupy.asarray, arguments[2:]))
    )


def best_time(launch, start, count, dtype=np.uint64):
    """The least seconds over the grids, and the kernel's first array of results."""
    times = []
    for each, threads in GRIDS:
        blocks = each * cuda.get_current_device().MULTIPROCESSOR_COUNT
        for items in (1000, count):  # The first one warms up.
            totals, rest = cuda.to_device(np.zeros(BINS, dtype)), cuda.device_array(5 * blocks * threads, u64)
            cuda.synchronize()
            began = time.perf_counter()
            launch(blocks, threads, (u64(start), u64(items), totals, rest))
            cuda.synchronize()
        times.append(time.perf_counter() - began)
    return min(times), totals.copy_to_host()
