"""Nothing but a scatter: each particle adds its weight to its cell, and a second pass reads the cells."""

from dataclasses import dataclass

import numpy as np
from slicewise.kernels import Pass, Simulation, Sum, add, below, random_stream, total_of, uniform


@dataclass(frozen=True)
class Params:
    particles: int
    cells: int
    steps: int


def place(i, step, s, p, out):
    stream = random_stream(0, i)
    s.cell[i], s.weight[i] = below(stream, p.cells), uniform(stream)


def deposit(i, step, s, p, out):
    add(out.sums, s.cell[i], s.weight[i])


def keep(cell, step, s, p, out):
    s.grid[cell] = total_of(out.sums)[cell]


workload = Simulation(
    [Pass(deposit, over=lambda p: p.particles), Pass(keep, over=lambda p: p.cells)],
    start=[Pass(place, over=lambda p: p.particles)],
    params=Params,
    state=lambda p: {
        "cell": (np.uint32, p.particles),
        "weight": (np.float32, p.particles),
        "grid": (float, p.cells),
    },
    steps=lambda p: p.steps,
    step_totals=lambda p: {"sums": Sum(float, shape=p.cells, resolution=2.0**-32)},
)
