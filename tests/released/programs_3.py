"""A workload of each shape, as written for format 3. Never edit these: stores depend on them."""

from dataclasses import dataclass

import numpy as np
from slicewise.kernels import (
    Chains,
    Pass,
    Simulation,
    Sum,
    Sweep,
    add,
    below,
    emit,
    finish,
    local_array,
    random_stream,
)


@dataclass(frozen=True)
class Params:
    seed: int = 1


def visit(n, p, out):
    half = local_array(1, np.int64)
    half[0] = below(random_stream(p.seed, n), 10**6) / 2
    add(out.halves, half[0])
    if half[0] < 50:
        emit(out, n)


sweep = Sweep(
    visit,
    params=Params,
    items=range(10**6),
    totals={"halves": Sum(int)},
    records={"n": int},
    allow=["lost fraction"],
)


def start(lane, s, p, out):
    s.x = lane


def step(lane, n, s, p, out):
    s.x += below(random_stream(p.seed, out), 3) - 1
    if n % 100_000 == 0:
        emit(out, lane, s.x)
    if n == 10 and lane == 2:
        finish(out)


chains = Chains(
    start, step, params=Params, lanes=5, steps=10**6, state={"x": int}, records={"lane": int, "x": int}
)


def roll(lane, p, out):
    total = 0
    for n in range(100 + 500_000 * lane):
        total += below(random_stream(p.seed, out), 6)
        if n % 200_000 == 0:
            emit(out, lane, total)
        yield


generator = Chains(roll, params=Params, lanes=5, steps=1000, records={"lane": int, "total": int})


def push(i, step, s, p, out):
    s.x[i] += below(random_stream(p.seed, i), 9) + step % 3


def report(i, step, s, p, out):
    emit(out, step, s.x[0])


simulation = Simulation(
    [Pass(push, over=20), Pass(report, every=1000)],
    params=Params,
    steps=20_000,
    state={"x": (int, 20)},
    records={"step": int, "x": int},
    frames=["x"],
    frame_every=3000,
    allow=["same draws"],
)


def count(i, step, s, p, out):
    s.clock[0] += 1


def collide(i, step, s, p, out):
    if s.clock[0] > 9_999.5:
        s.winner[0] = i


racy = Simulation(
    [Pass(count), Pass(collide, over=2)], steps=10_000, state={"clock": (int, 1), "winner": (int, 1)}
)
