"""A simulation with every kind of pass and result, and a model of it that shares no code.

Cells on a ring mix with their neighbours, and then with a total over the whole ring.
"""

import math
from dataclasses import dataclass

import numpy as np
from slicewise.kernels import Max, Min, Pass, Simulation, Sum, add, emit, keep_max, keep_min, total_of

PRIME = 1_000_003


@dataclass(frozen=True)
class Params:
    cells: int
    steps: int
    every: int = 3
    frame_every: int = 4
    bad: int = -2  # The step at which a cell raises,
    spoilt: int = -2  # and the one from which the check fails.


def fill(i, step, s, p, out):
    s.a[i] = i * i % PRIME


def mix(i, step, s, p, out):
    if step == p.bad and i == 7:
        raise ValueError("cell 7 is bad")
    s.b[i] = value = (s.a[i - 1] * 3 + s.a[(i + 1) % p.cells] + step) % PRIME
    add(out.mass, value)
    add(out.inverses, 1.0 / (value - 500_000.5))
    keep_min(out.least, value)


def stir(i, step, s, p, out):
    s.a[i] = (s.b[i] + total_of(out.mass) + total_of(out.least)) % PRIME
    add(out.all_mass, s.b[i])
    if i == 0:
        keep_max(out.heaviest, total_of(out.mass))
        s.flag[0] |= step == p.spoilt


def report(i, step, s, p, out):
    if s.a[i] % 4 == 0:
        emit(out, step, i, total_of(out.inverses))


def cells(p):
    return p.cells


workload = Simulation(
    [Pass(mix, over=cells), Pass(stir, over=cells), Pass(report, over=cells, every=lambda p: p.every)],
    start=[Pass(fill, over=cells)],
    params=Params,
    steps=lambda p: p.steps,
    state=lambda p: {"a": (np.int64, p.cells), "b": (np.int32, p.cells), "flag": (bool, 1)},
    step_totals={"mass": Sum(int), "inverses": Sum(float), "least": Min(int)},
    totals={"all_mass": Sum(int), "heaviest": Max(int)},
    records={"step": np.int64, "cell": np.int32, "inverses": np.float64},
    frames=["a"],
    frame_every=lambda p: p.frame_every,
    check=lambda s, p: not s.flag[0],
    extend="steps",
)


def model(p):
    """The state, the totals, the records and the frames."""
    a, rows, frames, masses = np.arange(p.cells) ** 2 % PRIME, [], [], []
    for step in range(p.steps):
        b = (np.roll(a, 1) * 3 + np.roll(a, -1) + step) % PRIME
        masses.append(int(b.sum()))
        a = (b + b.sum() + b.min()) % PRIME
        if (step + 1) % p.every == 0:
            inverses = math.fsum(1.0 / (b - 500_000.5))
            rows += [(step, i, inverses) for i in np.flatnonzero(a % 4 == 0).tolist()]
        frames += [a] * ((step + 1) % p.frame_every == 0)
    totals = {"all_mass": sum(masses), "heaviest": (max(masses), masses.index(max(masses)))}
    return {"a": a, "b": b, "flag": np.zeros(1, bool)}, totals, rows, frames
