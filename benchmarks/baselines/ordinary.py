"""The ordinary jobs by hand, in CUDA C and in `@cuda.jit`. Each function gives the seconds and the answer."""

import time
from pathlib import Path

import cupy
import numpy as np
from numba import cuda
from workloads import ordinary

from baselines.cloning import cloned

SOURCE = Path(__file__).with_suffix(".cu").read_text()
GRAPH_STEPS = 100


def timed(action):
    cupy.cuda.runtime.deviceSynchronize()
    began = time.perf_counter()
    action()
    cupy.cuda.runtime.deviceSynchronize()
    return time.perf_counter() - began


def copy_rate():
    """Bytes read and written in a second."""
    a, b = cupy.zeros((2, 2**28), np.float32)
    return (
        100 * a.nbytes / timed(lambda: [b.data.copy_from_device_async(a.data, a.nbytes) for _ in range(50)])
    )


def compiled(name, n, rows=1):
    kernel = cupy.RawKernel(SOURCE, name, options=(f"-DN={n}", f"-DROWS={rows}"))
    kernel.compile()
    return kernel


def stencil(name, n, steps, start):
    """Under a CUDA graph, with the best number of cells for each thread. `start` has the grids u and v."""
    (u, v), stream = map(cupy.asarray, start), cupy.cuda.Stream(non_blocking=True)

    def graph_of(rows):
        kernel, across = compiled(name, n, rows), -(-n // 64)
        grid = (across, n // 4, n // rows) if name == "heat_3d" else (across, n // 4 // rows)
        with stream:
            stream.begin_capture()
            for _ in range(GRAPH_STEPS):
                kernel(grid, (64, 4), (u, v))
                kernel(grid, (64, 4), (v, u))
            graph = stream.end_capture()
        graph.upload(stream)
        return graph

    best = min(map(graph_of, (1, 2, 4, 8)), key=lambda graph: timed(lambda: graph.launch(stream)))
    u.set(start[0])
    v.set(start[1])
    return timed(lambda: [best.launch(stream) for _ in range(steps // GRAPH_STEPS)]), u.get()


def lattice_in_numba(n, steps, start):
    """The workload's own arithmetic, in the best of some shapes of block."""

    def collide(a, b):
        j, i = cuda.grid(2)
        ordinary.collide(a, b, (i, j), n)

    u, v = map(cuda.to_device, start)
    kernel = cuda.jit(cloned(collide, cuda.get_current_device().compute_capability))

    def advance(block, steps):
        launch = kernel[(n // block[0], n // block[1]), block]
        for _ in range(steps):
            launch(u, v)
            launch(v, u)

    advance((64, 4), 1)
    best = min([(64, 4), (128, 1), (256, 1)], key=lambda block: timed(lambda: advance(block, 10)))
    u.copy_to_device(start[0])
    return timed(lambda: advance(best, steps)), u.copy_to_host()


def sweep_in_cuda_c(name, n, steps):
    kernel, found = compiled(name, n), cupy.zeros(1, np.uint64)
    grid = (256 if name == "one_range" else -(-n // 256), steps)
    return timed(lambda: kernel(grid, (256,), (found,))), int(found[0])


def sweep_in_numba(name, n, steps):
    is_wanted = cuda.jit(device=True, forceinline=True)(ordinary.is_wanted)

    def one_range(found):
        for seed in range(cuda.grid(1), n * steps, cuda.gridsize(1)):
            if is_wanted(seed):
                cuda.atomic.add(found, 0, 1)

    def nested(found):
        j, i = cuda.grid(2)
        if j < n:
            for k in range(n):
                if is_wanted(i * 1000003 + j * 1009 + k):
                    cuda.atomic.add(found, 0, 1)

    function, grid = (
        (one_range, 64 * cuda.get_current_device().MULTIPROCESSOR_COUNT)
        if name == "one_range"
        else (nested, (-(-n // 256), steps))
    )
    kernel, found = cuda.jit("void(int64[::1])")(function), cuda.to_device(np.zeros(1, np.int64))
    return timed(lambda: kernel[grid, 256](found)), int(found[0])
