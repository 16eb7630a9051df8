"""The Mandelbrot set, by a kernel that was written in CUDA C. It needs a GPU and CuPy.

    slicewise run examples/cuda_c.py mandelbrot.zarr -p steps=1e4

The kernel once looped until each point escaped. Now its loop is bounded, and it keeps z in the state, so that each
step is one short launch that goes on from the last.
"""

from dataclasses import dataclass

import cupy
import numpy as np
from slicewise.kernels import HostPass, Simulation

THREADS = 256
SOURCE = """
extern "C" __global__ void iterate(double2 *z, long long *counts, int size, int rounds) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i >= size * size) return;
    double cx = 3.0 * (i % size) / size - 2.0, cy = 3.0 * (i / size) / size - 1.5;
    double x = z[i].x, y = z[i].y;
    int n = 0;
    for (; n < rounds && x * x + y * y <= 4.0; n++) {
        double next = x * x - y * y + cx;
        y = 2.0 * x * y + cy;
        x = next;
    }
    z[i] = make_double2(x, y);
    counts[i] += n;
}
"""


@dataclass(frozen=True)
class Params:
    size: int = 1024
    rounds: int = 1000  # in one launch. Lower it if Slicewise warns that a step outlasts the budget.
    steps: int = 100


def iterate(step, s, p, stream):
    # CuPy compiles it once. Without fused products, it gives the same counts as NumPy.
    kernel = cupy.RawKernel(SOURCE, "iterate", options=("--fmad=false",))
    with cupy.cuda.Stream.from_external(stream):
        arguments = cupy.asarray(s.z), cupy.asarray(s.counts), np.int32(p.size), np.int32(p.rounds)
        kernel((-(-(p.size**2) // THREADS),), (THREADS,), arguments)


workload = Simulation(
    [HostPass(iterate)],
    params=Params,
    state=lambda p: {"z": (np.float64, (p.size, p.size, 2)), "counts": (np.int64, (p.size, p.size))},
    steps=lambda p: p.steps,
    extend="steps",
)
