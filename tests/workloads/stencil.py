"""A stencil of integers in two or three dimensions, whose light passes are taken in strips."""

from dataclasses import dataclass

import numpy as np
from slicewise.kernels import Pass, Simulation, Sum, add, emit, total_of


@dataclass(frozen=True)
class Params:
    rows: int
    columns: int
    depth: int = 0  # The length of an outer axis, if there is one.
    steps: int = 4
    failing: int = -1  # A step.


def shape(p):
    return max(1, p.depth), p.rows, p.columns


def inside(p):
    return (*([range(p.depth)] if p.depth else []), range(1, p.rows - 1), range(3, p.columns - 1))


def fill(at, step, s, p, out):
    s.u[at] = (at[0] * 31 + at[1] * 7 + at[2] * at[2]) % 251


def spread(at, step, s, p, out):
    k, i, j = at[0] if p.depth else 0, at[-2], at[-1]
    if p.failing >= 0 and step == p.failing and i == 7 and j == 9:
        raise ValueError
    s.v[k, i, j] += s.u[k, i - 1, j] + 2 * s.u[k, i + 1, j] + s.u[k, i, j - 1] - s.u[k, i, j + 1]


def wrap(at, step, s, p, out):
    k, i, j = at[0] if p.depth else 0, at[-2], at[-1]
    s.v[k, i, j] &= 255
    s.u[k, i, j] = s.v[k, i, j]


def measure(at, step, s, p, out):
    add(out.sum, s.u[at[0] if p.depth else 0, at[-2], at[-1]])


def note(_, step, s, p, out):
    emit(out, total_of(out.sum))


workload = Simulation(
    [
        Pass(spread, over=inside),
        Pass(wrap, over=inside),
        Pass(measure, over=inside, every=2),
        Pass(note, every=2),
    ],
    start=[Pass(fill, over=shape)],
    params=Params,
    state=lambda p: dict.fromkeys("uv", (np.int32, shape(p))),
    steps=lambda p: p.steps,
    step_totals={"sum": Sum(int)},
    records={"sum": int},
)


def model(p):
    """The last grid, and the sums."""
    k, i, j = np.indices(shape(p))
    u, v, sums = (k * 31 + i * 7 + j * j) % 251, 0, []
    for step in range(p.steps):
        v = (v + u[:, :-2, 3:-1] + 2 * u[:, 2:, 3:-1] + u[:, 1:-1, 2:-2] - u[:, 1:-1, 4:]) & 255
        u[:, 1:-1, 3:-1] = v
        sums += [v.sum()] if step % 2 else []
    return u, sums
