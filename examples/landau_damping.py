"""A wave in a plasma, which dies away without collisions: particle-in-cell, in one dimension.

    slicewise run examples/landau_damping.py landau.zarr -p speeds=4096

Lengths are in Debye lengths, and times in inverse plasma frequencies. At a wavenumber of 0.5, the root of Landau's
dispersion relation gives the field a frequency of 1.4157 and a damping rate of 0.1534.
"""

import math
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
from slicewise.kernels import Pass, Simulation, Sum, add, emit, total_of

FASTEST = 6.0  # In thermal speeds.
LINEAR = (3.0, 20.0)  # The times by which faster modes have died, and until which few electrons are trapped.


@dataclass(frozen=True)
class Params:
    cells: int = 128
    places: int = 4  # Where electrons start, in each cell.
    speeds: int = 256  # Electrons at each place.
    steps: int = 400
    dt: float = 0.05
    wavenumber: float = 0.5
    amplitude: float = 0.005


def cell_width(p):
    return math.tau / p.wavenumber / p.cells


def neighbours(x, p):
    """The two grid points around `x`, which is in cells, and the share of the second."""
    left = min(int(x), p.cells - 1)
    return left, left + 1 if left + 1 < p.cells else 0, x - left


def deposit(x, weight, p, out):
    left, right, share = neighbours(x, p)
    add(out.density, left, weight * (1 - share))
    add(out.density, right, weight * share)


def load(i, step, s, p, out):
    """Electrons cover phase space evenly and carry the distribution as weights, which is far quieter than chance."""
    x, v = (i // p.speeds + 0.5) / p.places, FASTEST * (2 * (i % p.speeds + 0.5) / p.speeds - 1)
    share = math.exp(-v * v / 2) / math.sqrt(math.tau) * 2 * FASTEST / (p.speeds * p.places)
    s.x[i], s.v[i], s.weight[i] = x, v, share * (1 + p.amplitude * math.cos(math.tau * x / p.cells))
    deposit(s.x[i], s.weight[i], p, out)


def push(i, step, s, p, out):
    """The leapfrog, whose first kick is half a step long."""
    left, right, share = neighbours(s.x[i], p)
    v = s.v[i] - (s.field[left] * (1 - share) + s.field[right] * share) * (p.dt if step else p.dt / 2)
    x = s.x[i] + v * (p.dt / cell_width(p))
    x -= p.cells * math.floor(x * (1 / p.cells))
    s.x[i], s.v[i] = x, v
    deposit(x, s.weight[i], p, out)


def tabulate(j, step, s, p, out):
    s.sine[j] = math.sin(math.tau * j / p.cells)


def solve(j, step, s, p, out):
    """In a periodic box, the field of a sheet of electrons among uniform ions is a sawtooth."""
    density, field = total_of(out.density), 0.0
    for distance in range(1, p.cells):
        field += density[j - distance] * (distance * (1 / p.cells) - 0.5)
    s.field[j] = field * cell_width(p)


def record(_, step, s, p, out):
    """The amplitude of the standing wave."""
    amplitude = 0.0
    for j in range(p.cells):
        amplitude += s.field[j] * s.sine[j]
    emit(out, (step + 1) * p.dt, amplitude * 2 / p.cells)


def summary(results, p):
    """From the times at which the wave passes through zero, and its peaks between them."""
    time, field = results.records["time"][:], results.records["field"][:]
    zeros = np.flatnonzero((field[:-1] * field[1:] < 0) & (LINEAR[0] < time[1:]) & (time[1:] < LINEAR[1]))
    if len(zeros) < 3:
        return {}
    peaks = [first + abs(field[first:end]).argmax() for first, end in pairwise(zeros)]
    crossings = time[zeros] + p.dt * field[zeros] / (field[zeros] - field[zeros + 1])
    return {
        "damping_rate": -np.polyfit(time[peaks], np.log(abs(field[peaks])), 1)[0],
        "frequency": math.pi / np.diff(crossings).mean(),
    }


def particles(p):
    return p.cells * p.places * p.speeds


def cells(p):
    return p.cells


workload = Simulation(
    [Pass(push, over=particles), Pass(solve, over=cells), Pass(record)],
    start=[Pass(load, over=particles), Pass(solve, over=cells), Pass(tabulate, over=cells)],
    params=Params,
    state=lambda p: (
        dict.fromkeys(("x", "v", "weight"), (float, particles(p)))
        | dict.fromkeys(("field", "sine"), (float, p.cells))
    ),
    steps=lambda p: p.steps,
    step_totals=lambda p: {"density": Sum(float, shape=p.cells, resolution=2.0**-44)},
    records={"time": float, "field": float},
    summary=summary,
    extend="steps",
)
