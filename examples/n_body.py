"""Gravity among many bodies, with CUDA kernels that were written before Slicewise. It needs a GPU.

    slicewise run examples/n_body.py cluster.zarr -p bodies=16384 -p steps=1e5

The two kernels are ordinary `@cuda.jit` ones, and one uses shared memory. A `HostPass` launches them.
"""

import math
from dataclasses import dataclass

import numpy as np
from numba import cuda, float32
from slicewise.kernels import HostPass, Pass, Simulation, Sum, add, emit, normal, random_stream, total_of

TILE = 256
SOFTENING = float32(0.01)


@cuda.jit
def kick(x, v, impulse):
    """Each block brings the bodies through shared memory, a tile at a time."""
    tile = cuda.shared.array((TILE, 3), float32)
    i, lane = cuda.grid(1), cuda.threadIdx.x
    ax = ay = az = float32(0)
    for first in range(0, len(x), TILE):
        for k in range(3):
            tile[lane, k] = x[first + lane, k]
        cuda.syncthreads()
        for j in range(TILE):
            dx, dy, dz = tile[j, 0] - x[i, 0], tile[j, 1] - x[i, 1], tile[j, 2] - x[i, 2]
            squared = dx * dx + dy * dy + dz * dz + SOFTENING
            pull = float32(1) / (squared * math.sqrt(squared))
            ax, ay, az = ax + dx * pull, ay + dy * pull, az + dz * pull
        cuda.syncthreads()
    v[i, 0] += ax * impulse
    v[i, 1] += ay * impulse
    v[i, 2] += az * impulse


@cuda.jit
def drift(x, v, dt):
    for k in range(3):
        x[cuda.grid(1), k] += v[cuda.grid(1), k] * dt


@dataclass(frozen=True)
class Params:
    bodies: int = 4096
    steps: int = 1000
    dt: float = 0.001

    def __post_init__(self):
        if self.bodies < 1 or self.bodies % TILE:
            raise ValueError(f"bodies must be a multiple of {TILE}.")


def scatter(i, step, s, p, out):
    stream = random_stream(1, out)
    for k in range(3):
        s.x[i, k] = normal(stream)


def advance(step, s, p, stream):
    kick[p.bodies // TILE, TILE, stream](s.x, s.v, np.float32(p.dt / p.bodies))
    drift[p.bodies // TILE, TILE, stream](s.x, s.v, np.float32(p.dt))


def measure(i, step, s, p, out):
    add(out.kinetic, 0.5 * (s.v[i, 0] ** 2 + s.v[i, 1] ** 2 + s.v[i, 2] ** 2) / p.bodies)


def record(_, step, s, p, out):
    emit(out, step + 1, total_of(out.kinetic))


workload = Simulation(
    [HostPass(advance), Pass(measure, over=lambda p: p.bodies, every=100), Pass(record, every=100)],
    start=[Pass(scatter, over=lambda p: p.bodies)],
    params=Params,
    state=lambda p: dict.fromkeys("xv", (np.float32, (p.bodies, 3))),
    steps=lambda p: p.steps,
    step_totals={"kinetic": Sum(float)},
    records={"step": np.int64, "kinetic": np.float64},
    check=lambda s, p: np.isfinite(s.x).all(),
    extend="steps",
)
