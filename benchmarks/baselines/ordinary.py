"""The ordinary jobs by hand, in CUDA C and in `@cuda.jit`. Each function gives the seconds and the answer."""

import time
from pathlib import Path

import cupy
import numpy as np
from numba import cuda
from workloads import ordinary

from baselines.cloning import cloned

HERE = Path(__file__).parent
GRAPH_STEPS = 100
# The kernels of a step, each with the order in which it takes the arrays of the state.
PASSES = {
    "fdtd": [("magnetic", (0, 1, 2)), ("electric", (0, 1, 2))],
    "gray_scott": [("react", (0, 1, 2, 3)), ("react", (2, 3, 0, 1))],
    "red_black": [("red", (0,)), ("black", (0,))],
    "n_body": [("attract", (0, 1)), ("drift", (0, 1))],
    "wave": [("leap", (0, 1)), ("leap", (1, 0))],
    "life": [("live", (0, 1)), ("live", (1, 0))],
    "insulated": [("conduct", (0, 1)), ("conduct", (1, 0))],
    "blur": [("smooth", (0, 1)), ("smooth", (1, 0))],
    "upwind": [("carry", (0, 1)), ("carry", (1, 0))],
    "phase_field": [("separate", (0, 1)), ("separate", (1, 0))],
    "edges": [("denoise", (0, 1)), ("denoise", (1, 0))],
    "box_filter": [("average", (0, 1)), ("average", (1, 0))],
    "shallow_water": [("accelerate", (0, 1, 2)), ("fill_up", (0, 1, 2))],
}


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


def compiled(name, n, rows=1, steps=1, file="ordinary.cu"):
    options = f"-DN={n}", f"-DROWS={rows}", f"-DSTEPS={steps}"
    kernel = cupy.RawKernel((HERE / file).read_text(), name, options=options)
    kernel.compile()
    return kernel


def covering(n, axes):
    """The grid and the block, with a thread for each index."""
    if axes == 1:
        return (-(-n // 256),), (256,)
    return (-(-n // 64), -(-n // 4), n if axes == 3 else 1), (64, 4)


def plain_passes(name, n, steps, start):
    """A launch for each pass, which is long enough to hide the host's time."""
    arrays, shape = [cupy.asarray(one) for one in start], covering(n, start[0].shape.count(n))
    passes = [
        (compiled(kernel, n, file="stencils.cu"), tuple(arrays[k] for k in order))
        for kernel, order in PASSES[name]
    ]
    for kernel, given in passes:  # This loads them.
        kernel(*shape, tuple(map(cupy.copy, given)))
    seconds = timed(lambda: [kernel(*shape, given) for _ in range(steps) for kernel, given in passes])
    return seconds, arrays[0].get()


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
    kernel, found = compiled(name, n, steps=steps), cupy.zeros(1, np.uint64)
    shape = {
        "one_range": ((256, steps), (256,)),
        "nested": ((-(-n // 256), steps), (256,)),
        "four_ranges": covering(n, 3),
        "mandelbrot": covering(n, 2),
    }[name]
    return timed(lambda: kernel(*shape, (found,))), int(found[0])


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
