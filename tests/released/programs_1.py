"""A workload of each shape, as written against the first release. Never edit these: stores depend on them."""

import numpy as np
from slicewise.kernels import (
    Chains,
    Histogram,
    Max,
    Min,
    Pass,
    Simulation,
    Sum,
    Sweep,
    add,
    below,
    emit,
    keep_max,
    keep_min,
    local_array,
    random_stream,
    tally,
    total_of,
    uniform,
)


def visit(n, p, out):
    stream = random_stream(1, n)
    x = below(stream, 10**6)
    add(out.uniforms, uniform(stream))
    add(out.cells, (x % 3, x % 4), 0.25)
    keep_max(out.best, x)
    tally(out.digits, x % 10)
    if x < 100:
        emit(out, n, x)


sweep = Sweep(
    visit,
    items=range(10**6),
    totals={
        "uniforms": Sum(float),
        "cells": Sum(float, shape=(3, 4), resolution=2**-10),
        "best": Max(int, top=3),
        "digits": Histogram(10),
    },
    records={"n": int, "x": np.int16},
)


def start(lane, s, p, out):
    s.x = lane


def step(lane, n, s, p, out):
    s.x += below(random_stream(2, out), 3) - 1
    keep_min(out.lowest, s.x)
    if n % 10_000 == 0:
        emit(out, lane, s.x)


chains = Chains(
    start,
    step,
    lanes=5,
    steps=10**5,
    state={"x": int},
    totals={"lowest": Min(int)},
    records={"lane": int, "x": int},
)


def roll(lane, p, out):
    stream, faces = random_stream(3, lane), local_array(6, np.int32)
    for game in range(4):
        while faces[0] < 4000 * (game + 1):
            faces[below(stream, 6)] += 1
            yield
        emit(out, lane, faces[5])
        yield


generator = Chains(roll, lanes=5, records={"lane": int, "sixes": int})


def shuffle(i, step, s, p, out):
    s.u[i] = (s.u[i] * 3 + below(random_stream(4, out), 7)) % 1009
    add(out.mass, s.u[i])


def weigh(i, step, s, p, out):
    emit(out, step, total_of(out.mass))


simulation = Simulation(
    [Pass(shuffle, over=(4, 5)), Pass(weigh, over=1, every=1000)],
    steps=20_000,
    state={"u": (np.int32, (4, 5))},
    step_totals={"mass": Sum(int)},
    records={"step": int, "mass": int},
    frames=["u"],
    frame_every=3000,
)
