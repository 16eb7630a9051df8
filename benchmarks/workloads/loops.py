"""Loops written with `yield`: the Lorenz system, and a body of only a few operations."""

from dataclasses import dataclass

import numpy as np
from slicewise.kernels import Chains, Sum, add
from slicewise.kernels.workloads.lorenz import runge_kutta


@dataclass(frozen=True)
class Params:
    lanes: int
    steps: int


def orbit(lane, p, out):
    q = (1.0 + lane / p.lanes, 1.0, 24.0, 1.0, 0.0, 0.0)
    for _ in range(p.steps // 1000):
        for _ in range(1000):
            q = runge_kutta(q, 0.01)
            yield
        growth = abs(q[3]) + abs(q[4]) + abs(q[5])
        q = q[0], q[1], q[2], q[3] / growth, q[4] / growth, q[5] / growth
    add(out.sum, q[2] + q[3])


def scramble(lane, p, out):
    x = np.uint64(lane + 1)
    for _ in range(p.steps):
        x = (x ^ x >> np.uint64(29)) * np.uint64(0x9E3779B97F4A7C15)
        yield
    add(out.sum, float(x))


declared = {
    "params": Params,
    "lanes": lambda p: p.lanes,
    "steps": lambda p: p.steps,
    "totals": {"sum": Sum(float)},
}
lorenz, tiny = Chains(orbit, **declared), Chains(scramble, **declared)
