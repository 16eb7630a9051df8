"""A workload of each shape, as written for format 2. Never edit these: stores depend on them."""

from dataclasses import dataclass

import numba
import numpy as np
from numba import cuda
from slicewise.kernels import (
    Chains,
    Max,
    Pass,
    Simulation,
    Sum,
    Sweep,
    add,
    below,
    emit,
    keep_max,
    local_array,
    random_stream,
)

LIMITS = {"sixes": 10**9}


@dataclass
class Params:
    percent: int = 1
    faces: int = 6

    def __post_init__(self):
        self.percent *= 100


@numba.njit("uint32(uint32)")
def scrambled(x):
    return x * 1664525 + 1013904223


def drawn(stream, *, bound):
    return below(stream, bound)


def visit(n, p, out):
    x = (drawn(random_stream(1, n), bound=10**6) + scrambled(n)) % 10**6
    add(out.cells, x % 3, 1)
    keep_max(out.best, x)
    if x < p.percent:
        emit(out, n, x)


sweep = Sweep(
    visit,
    params=Params,
    items=range(10**6),
    totals={"cells": Sum(int, shape=3), "best": Max(int, top=3)},
    records={"n": int, "x": np.int16},
    until=lambda results, p: results.done > LIMITS["sixes"],
    until_every=10**6,
)


def start(lane, s, p, out):
    s.x = lane


def step(lane, n, s, p, out):
    moves = np.zeros(p.faces // 2, np.int64)
    moves[0], moves[2] = -1, 1
    s.x += moves[below(random_stream(2, out), 3)]
    if n % 10_000 == 0:
        emit(out, lane, s.x)


chains = Chains(
    start, step, params=Params, lanes=5, steps=10**5, state={"x": int}, records={"lane": int, "x": int}
)


def roll(lane, p, out):
    stream, faces = random_stream(3, lane), local_array(p.faces, np.int32)
    if lane % 2:
        bonus = lane
    for game in range(4):
        while faces[0] < 40_000 * (game + 1):
            faces[below(stream, p.faces)] += 1
            yield
        emit(out, lane, faces[5] + (bonus if lane % 2 else 0))
        yield


generator = Chains(roll, params=Params, lanes=5, records={"lane": int, "sixes": int})


def scatter(i, step, s, p, out):
    cuda.atomic.add(s.counts, below(random_stream(4, out), p.faces), 1)


def report(i, step, s, p, out):
    emit(out, step, s.counts[0])


simulation = Simulation(
    [Pass(scatter, over=20), Pass(report, every=1000)],
    params=Params,
    steps=20_000,
    state={"counts": (np.int32, 6)},
    records={"step": int, "ones": int},
    frames=["counts"],
    frame_every=3000,
)
