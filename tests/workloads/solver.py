"""A simulation that ends itself, and a model of it that shares no code. Cells lose a quarter until all are small."""

from dataclasses import dataclass

import numpy as np
from slicewise.kernels import HostPass, Max, Pass, Simulation, Sum, add, emit, finish, keep_max, total_of


@dataclass(frozen=True)
class Params:
    cells: int = 2000
    tolerance: int = 1000
    steps: int = 0  # With 0 there is no limit.


def fill(i, step, s, p, out):
    s.u[i] = (i + 1) << 30
    if p.tolerance < 0:
        finish(out)


def relax(i, step, s, p, out):
    s.u[i] -= s.u[i] // 4
    keep_max(out.residual, s.u[i])
    add(out.mass, s.u[i])


def judge(i, step, s, p, out):
    if i % 700 == 3 and total_of(out.residual) < p.tolerance:
        finish(out)


def wait(step, s, p, stream):
    pass


def record(_, step, s, p, out):
    emit(out, step, total_of(out.residual))


def cells(p):
    return p.cells


shared = {
    "start": [Pass(fill, over=cells)],
    "params": Params,
    "steps": lambda p: p.steps or None,
    "state": lambda p: {"u": (int, p.cells)},
    "step_totals": {"residual": Max(int)},
    "totals": {"mass": Sum(int)},
    "records": {"step": int, "residual": int},
    "frames": ["u"],
    "frame_every": 5,
    "extend": "steps",
    "allow": ["old parameter"],  # The start only tests the tolerance.
}
workload = Simulation([Pass(relax, over=cells), Pass(judge, over=cells), Pass(record)], **shared)
with_host_passes = Simulation(
    [HostPass(wait), Pass(relax, over=cells), Pass(judge, over=cells), HostPass(wait), Pass(record)], **shared
)


def model(p):
    """The state, the total, the records and the frames."""
    u, mass, rows, frames = (np.arange(p.cells) + 1) << 30, 0, [], []
    while not rows or (0 < p.tolerance <= rows[-1][1] and len(rows) != p.steps):
        u = u - u // 4
        mass += int(u.sum())
        rows.append((len(rows), int(u.max())))
        frames += [u] * (len(rows) % 5 == 0)
    return u, mass, rows, frames
