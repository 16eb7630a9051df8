"""Named axes, and a simulation that starts from another's last state."""

from dataclasses import dataclass

import numpy as np
from slicewise.kernels import Max, Pass, Simulation, Sweep, emit, keep_max

TEMPERATURES = np.linspace(1, 3, 5)


@dataclass(frozen=True)
class Params:
    silent: int = 0  # Items of this field emit nothing.


def visit(point, p, out):
    keep_max(out.best, point.T * point.field - point.replica)
    if point.field != p.silent:
        emit(out, point.T * point.field + point.replica, point.replica)


scan = Sweep(
    visit,
    params=Params,
    items={"T": TEMPERATURES, "field": [8, -2, 4], "replica": range(10, 18, 2)},
    totals={"best": Max(float)},
    records={"value": float, "replica": np.int8},
)


@dataclass(frozen=True)
class Start:
    first: np.ndarray


def begin(i, step, s, p, out):
    s.u[i] = p.first[i]


def double(i, step, s, p, out):
    s.u[i] *= 2


doubling = Simulation(
    [Pass(double, over=4)], start=[Pass(begin, over=4)], params=Start, state={"u": (int, 4)}, steps=3
)
