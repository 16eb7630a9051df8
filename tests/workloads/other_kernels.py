"""Kernel passes from Numba, and from source in a string."""

from dataclasses import dataclass

import numpy as np
from numba import cuda
from slicewise.kernels import KernelPass, Simulation

RANDOM = """
#include <curand_kernel.h>
#define ME (blockIdx.x * blockDim.x + threadIdx.x)
extern "C" __global__ void seed(curandState* states) { curand_init(7, ME, 0, &states[ME]); }
extern "C" __global__ void draw(curandState* states, float* sums, int rounds) {
    curandState state = states[ME];
    for (int i = 0; i < rounds; i++) sums[ME] += curand_normal(&state) * curand_uniform(&state);
    states[ME] = state;
}"""


@dataclass(frozen=True)
class Params:
    rounds: int


@cuda.jit
def triple(grid, rounds, fraction):
    x, y = cuda.grid(2)
    value = grid[x, y]
    for _ in range(rounds):
        value = (value * 3 & 2**31 - 1) + (value * 3 >> 31)
    grid[x, y] = value - (2**31 - 1) * (value >= 2**31 - 1)
    print("cell", x, y, "has", grid[x, y], fraction)


jitted = Simulation(
    [KernelPass(triple, grid=(1, 2), block=(2, 1), args=lambda s, p: (s.grid, p.rounds, np.float32(0.5)))],
    params=Params,
    state={"grid": np.array([[1, 3], [2, 4]])},
    steps=1,
)

random = Simulation(
    [KernelPass("draw", source=RANDOM, grid=4, block=128, args=lambda s, p: (s.states, s.sums, p.rounds))],
    start=[KernelPass("seed", source=RANDOM, grid=4, block=128, args=lambda s, p: s.states)],
    params=Params,
    state={"states": ("curandState", 512), "sums": (np.float32, 512)},
    steps=2,
)

RACING = "__global__ void race(int* order) { order[1 + atomicAdd(order, 1) % 4] = threadIdx.x; }"
racing = Simulation(
    [KernelPass("race", source=RACING, grid=1, block=4, args=lambda s, p: s.order)],
    params=Params,
    state={"order": (np.int32, 5)},
    steps=lambda p: p.rounds,
    extend="rounds",
)
