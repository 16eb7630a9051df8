"""A simulation whose step totals are maps, and a model of it that shares no code.

Between them the maps are small enough for a block's own memory and too large for it, are added to by one pass and by
two, and are cleared both during a pass that does not use them and just before one that does.
"""

from dataclasses import dataclass

import numpy as np
from slicewise.kernels import Pass, Simulation, Sum, add, emit, total_of

PRIME, LARGE, RESOLUTION = 1_000_003, 40_001, 1e-7


@dataclass(frozen=True)
class Params:
    count: int = 700
    steps: int = 9


def spread(i, s, out):
    add(out.grid, (s.a[i] % 3, np.uint8(i % 5)), (s.a[i] - 500_000) * 1_000_003)


def fill(i, step, s, p, out):
    s.a[i] = i * i % PRIME
    spread(i, s, out)


def deposit(i, step, s, p, out):
    spread(i, s, out)
    add(out.wide, s.a[i] % LARGE, (s.a[i] - 500_000) / 7)
    add(out.count, 1)


def sample(i, step, s, p, out):
    add(out.rare, i % 2, total_of(out.grid)[i % 3, 0] % 1000)


def deposit_again(i, step, s, p, out):
    spread(i, s, out)


def look_up(cells, j):
    return cells[j] + cells[j - 1]


def gather(i, step, s, p, out):
    wide = total_of(out.wide)
    s.b[i] = look_up(wide, s.a[i] % len(wide))
    s.a[i] = (s.a[i] + total_of(out.grid)[i % 3, -1] + total_of(out.rare)[1] + i) % PRIME


def report(_, step, s, p, out):
    emit(out, total_of(out.grid)[2, 1], total_of(out.count))


def count(p):
    return p.count


workload = Simulation(
    [
        Pass(deposit, over=count),
        Pass(sample, over=count, every=3),
        Pass(deposit_again, over=count, every=2),
        Pass(gather, over=count),
        Pass(report),
    ],
    start=[Pass(fill, over=count)],
    params=Params,
    steps=lambda p: p.steps,
    state=lambda p: {"a": (int, p.count), "b": (float, p.count)},
    step_totals={
        "grid": Sum(int, shape=(3, 5)),
        "count": Sum(int),
        "wide": Sum(float, shape=LARGE, resolution=RESOLUTION),
        "rare": Sum(int, shape=2),
    },
    records={"cell": int, "count": int},
)


def model(p):
    i = np.arange(p.count)
    a, rows = i * i % PRIME, []
    for step in range(p.steps):
        grid, wide = np.zeros((3, 5), int), np.zeros(LARGE, int)
        np.add.at(grid, (a % 3, i % 5), (a - 500_000) * 1_000_003)
        np.add.at(wide, a % LARGE, np.rint((a - 500_000) / 7 * (1 / RESOLUTION)).astype(int))
        rare = (grid[i[1::2] % 3, 0] % 1000).sum() if step % 3 == 2 else 0
        grid *= 1 + step % 2
        b = wide[a % LARGE] * RESOLUTION + wide[a % LARGE - 1] * RESOLUTION
        a = (a + grid[i % 3, -1] + rare + i) % PRIME
        rows.append((grid[2, 1], p.count))
    return {"a": a, "b": b}, rows
