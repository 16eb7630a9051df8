"""Workloads whose stores fill every field of format 1. Never edit these: stores depend on them.

They use every public name of the kernels, and their results are the same on any device.
"""

from dataclasses import dataclass, field
from typing import Literal

import neighbour_1_fields as neighbour
import numpy as np
from neighbour_1_fields import bits_of, throws_until
from numpy.typing import NDArray
from slicewise.kernels import (
    Chains,
    Histogram,
    HostPass,
    Max,
    Min,
    Pass,
    Simulation,
    Sum,
    Sweep,
    WorkloadError,
    add,
    below,
    emit,
    finish,
    isqrt,
    keep_max,
    keep_min,
    local_array,
    mul_mod,
    normal,
    pow_mod,
    random_bits,
    random_stream,
    split_device,
    tally,
    total_of,
    uint128,
    uniform,
)


@dataclass(frozen=True)
class SearchParams:
    weights: NDArray[np.int32]
    rows: int
    seed: np.uint64 = np.uint64(2**63 + 5)  # noqa: RUF009
    scale: float = 0.25
    emits: bool = True
    label: Literal["plain", "fancy"] = "plain"
    modulus: int = field(init=False)

    def __post_init__(self):
        if self.rows < 1:
            raise WorkloadError("expected rows >= 1.")
        object.__setattr__(self, "modulus", 2 * self.rows + 1_000_001)


def look(item, p, out):
    row, column = item
    if row == 90:
        raise ValueError("this lies beyond the hit, so it must not matter")
    stream, digits = random_stream(p.seed, out), local_array(3, np.int64)
    word = neighbour.scrambled(random_bits(stream))
    bits = bits_of(word)
    for place in range(3):
        digits[place] = below(stream, 10) * p.weights[place]
    x = mul_mod(pow_mod(row + 2, column, p.modulus), digits[0] + neighbour.PRIMES[row % 4], p.modulus)
    add(out.words, word)
    add(out.uniforms, uniform(stream))
    add(out.far, normal(stream) > 1)
    add(out.cells, (row % 3, column % 4), digits[1] - bits.zeros)
    add(out.heat, column % 5, digits[2] * p.scale)
    tally(out.ones, bits.ones)
    keep_min(out.least, isqrt(x) - column)
    keep_max(out.widest, (word, np.uint64(x)))
    keep_max(out.best, x)
    keep_min(out.lightest, x * p.scale)
    if p.emits and x % 16 == 0:
        emit(out, row, column, word)
    if row == 80 and column == 31:
        finish(out)


search = Sweep(
    look,
    params=SearchParams,
    items=lambda p: (range(p.rows), range(1, 151, 3)),
    totals={
        "words": Sum(int),
        "uniforms": Sum(float),
        "far": Sum(int),
        "cells": Sum(int, shape=(3, 4)),
        "heat": Sum(float, shape=5, resolution=2**-4),
        "ones": Histogram(65),
        "least": Min(int),
        "widest": Max(uint128),
        "best": Max(int, top=4),
        "lightest": Min(float, top=2),
        "never": Max(np.uint64),
    },
    records={"row": np.int16, "column": np.uint8, "word": np.uint64},
    summary=lambda results, p: {
        "label": p.label,
        "far": results.totals["far"] / results.done,
        "least": results.totals["least"],
        "cells": results.totals["cells"],
    },
    extend="rows",
)


def throw(item, p, out):
    reach = int(item.angle * 4) * item.speed % 97 + item.mass
    add(out.throws, 1)
    keep_max(out.furthest, reach)
    emit(out, reach)


def throw_or_raise(item, p, out):
    if item.angle == 2.5 and item.speed == 14:
        raise ValueError("this is yet to be mended")
    throw(item, p, out)


# Both have one version, so the mended scan may go on with the store of the other.
scanning = {
    "items": {"angle": np.arange(1, 21) / 4, "speed": range(10, 30, 2), "mass": np.array([7, 2, 5])},
    "totals": {"throws": Sum(int), "furthest": Max(int)},
    "records": {"reach": np.int32},
    "until": lambda results, p: results.totals["throws"] >= 400,
    "until_every": 150,
    "version": "2b",
}
broken_scan, scan = Sweep(throw_or_raise, **scanning), Sweep(throw, **scanning)


def play(lane, p, out):
    stream, wins = random_stream(5, out), local_array(2, np.int32)
    last = (0, 0.5)
    for game in range(3 + 5 * (lane % 4)):
        throws = yield from throws_until(game % 6, stream)
        wins[throws % 2] += 1
        add(out.throws, (lane % 2, game % 3), throws)
        keep_max(out.longest, throws)
        emit(out, lane, throws + last[0], wins[0])
        last = (throws, last[1] + 0.25)
        yield


generator = Chains(
    play,
    lanes=12,
    steps=60,
    round=10,
    totals={"throws": Sum(int, shape=(2, 3)), "longest": Max(int, top=3)},
    records={"lane": int, "throws": np.int32, "wins": np.int32},
)


@dataclass(frozen=True)
class WalkParams:
    steps: int = 1000
    bad_lane: int = -1


def start(lane, s, p, out):
    s.x = 3 + 4 * lane


def step(lane, n, s, p, out):
    if lane == p.bad_lane and n == 70:
        raise ValueError("this lane always fails here")
    move = below(random_stream(6, out), 2)
    s.x += 2 * move - 1
    s.moves[move] += 1
    add(out.steps, 1)
    if n % 7 == 0:
        emit(out, lane, s.x)
    if s.x == 0:
        emit(out, lane, -1)
        finish(out)


def has_walked_enough(results, p):
    return results.totals["steps"] >= 1200


chains = Chains(
    start,
    step,
    params=WalkParams,
    lanes=12,
    steps=lambda p: p.steps,
    round=10,
    emits=2,
    state={"x": int, "moves": (np.int32, 2)},
    totals={"steps": Sum(int)},
    records={"lane": int, "x": int},
    check=lambda s, p: s.x >= 0,
    until=has_walked_enough,
    until_every=50,
    extend="steps",
)


def fill(index, step, s, p, out):
    s.u[index] = 10 * index[0] + index[1]


def stir(index, step, s, p, out):
    s.u[index] = (s.u[index] * 3 + below(random_stream(7, out), 7)) % 1009
    add(out.mass, s.u[index])
    add(out.visits, s.u[index] % 6, 1)


def weigh(index, step, s, p, out):
    s.mass[0] = total_of(out.mass)
    keep_max(out.heaviest, s.mass[0])
    emit(out, step, s.mass[0])


def on_the_host(step, s, p, stream):
    if step < 0:  # Never: it needs a GPU, and is here for the fingerprint.
        split_device(1)


simulation = Simulation(
    [Pass(stir, over=(4, 5)), Pass(weigh, every=3), HostPass(on_the_host, every=20)],
    start=[Pass(fill, over=(4, 5))],
    steps=1000,
    state={"u": (np.int32, (4, 5)), "mass": (int, 1)},
    step_totals={"mass": Sum(int)},
    totals={"visits": Sum(int, shape=6), "heaviest": Max(int)},
    records={"step": int, "mass": int},
    frames=["u", "mass"],
    frame_every=15,
    until=lambda results, p: results.records.rows >= 40,
    until_every=50,
)
