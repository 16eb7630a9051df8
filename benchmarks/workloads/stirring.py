"""A host step for the soak. What it reads decides its next launch, so one wrong bit changes all that follows."""

from dataclasses import dataclass

import numpy as np
from slicewise.kernels import Kernel, Simulation, emit

SOURCE = """
__global__ void stir(unsigned* cells, unsigned* sum, unsigned turns) {
    unsigned at = blockIdx.x * blockDim.x + threadIdx.x, x = cells[at] + at;
    for (unsigned n = 0; n < turns; n++) x = (x ^ x >> 15) * 2654435761u + n;
    cells[at] = x;
    atomicAdd(sum, x);
}"""
BLOCKS, THREADS, ROUNDS = 1024, 128, 20
stir = Kernel("stir", source=SOURCE)


@dataclass(frozen=True)
class Params:
    steps: int


def rounds(step, s, p, out):
    for number in range(ROUNDS):
        last = int(s.sum[0])
        emit(out, step, number, last)
        print("step", step, "round", number, "read", last)
        s.sum[0] = number
        turns = 1 << (last >> 16) % 21  # From microseconds to many budgets.
        stir[BLOCKS, THREADS](s.cells, s.sum, turns)


workload = Simulation(
    rounds,
    params=Params,
    state={"cells": (np.uint32, BLOCKS * THREADS), "sum": (np.uint32, 1)},
    steps=lambda p: p.steps,
    records={"step": int, "round": int, "sum": int},
)
