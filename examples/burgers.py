"""A wave steepens into a shock and decays, with a time step that the device chooses: python examples/burgers.py

It was a PyCUDA script. The kernels and the loop are as they were, and `Kernel` takes the place of `SourceModule`.
The picture burgers.png follows the checkpoints. Stop it when you like, and run it again.
"""

import math
from dataclasses import dataclass

import numpy as np
from slicewise.kernels import Kernel, Simulation, emit

SOURCE = """
// The bits of floats that are not negative are in the order of their values.
__global__ void fastest(const double* u, int n, double* top) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < n) atomicMax((unsigned long long*)top, __double_as_longlong(fabs(u[i])));
}

// Godunov's flux of u^2 / 2 between two cells.
__device__ double flux(double left, double right) {
    double speed = fmax(fmax(left, 0.0), -fmin(right, 0.0));
    return speed * speed / 2;
}

__global__ void advance(const double* u, double* next, int n, double dt) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < n) next[i] = u[i] - dt * n * (flux(u[i], u[(i + 1) % n]) - flux(u[(i + n - 1) % n], u[i]));
}
"""
fastest, advance = Kernel("fastest", source=SOURCE), Kernel("advance", source=SOURCE)
BLOCK, COURANT = 64, 0.9


@dataclass(frozen=True)
class Params:
    cells: int = 2**18
    interval: float = 0.01  # The time that one step of the campaign covers.
    steps: int = 100


def state(p):
    x = (np.arange(p.cells) + 0.5) / p.cells
    return {"u": np.sin(2 * np.pi * x), "spare": (float, p.cells), "top": (float, 1)}


def step(n, s, p, out):
    shape = {"block": (BLOCK, 1, 1), "grid": (math.ceil(p.cells / BLOCK), 1)}
    u, spare, left, count = s.u, s.spare, p.interval, 0
    while left > 0:
        s.top.fill(0)
        fastest(u, np.int32(p.cells), s.top, **shape)
        dt = min(left, COURANT / (p.cells * s.top.get()[0]))
        advance(u, spare, np.int32(p.cells), np.float64(dt), **shape)
        u, spare, left, count = spare, u, left - dt, count + 1
    s.u[:] = u
    emit(out, (n + 1) * p.interval, s.top[0], count)


workload = Simulation(
    step,
    params=Params,
    state=state,
    steps=lambda p: p.steps,
    records={"time": float, "speed": float, "time_steps": int},
    extend="steps",
)


def plot(results, file):
    from matplotlib.figure import Figure

    wave, counts = (figure := Figure(figsize=(9, 3.5), layout="constrained")).subplots(1, 2)
    u = results.state["u"]
    wave.plot((np.arange(len(u)) + 0.5) / len(u), u)
    wave.set(xlabel="x", ylabel="u", ylim=(-1.1, 1.1), title=f"after {results.done} of {results.total} steps")
    counts.plot(results.records["time"], results.records["time_steps"])
    counts.set(xlabel="time", ylabel="time steps in an interval")
    figure.savefig(file)


if __name__ == "__main__":
    from slicewise.storage import read_results
    from slicewise.tasks import checkpoints

    for status in checkpoints(workload, "burgers.zarr", slice="2s"):
        plot(read_results("burgers.zarr"), "burgers.png")
        print(f"{status.done} of {status.total} steps")
