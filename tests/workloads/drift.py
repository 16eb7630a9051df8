"""Walkers that draw random numbers, as a simulation and as a generator. `push` may change in mid-course."""

from dataclasses import dataclass

import numpy as np
from slicewise.kernels import Chains, Pass, Simulation, Sum, add, below, emit, random_stream

NEVER = 2**62


@dataclass(frozen=True)
class Params:
    steps: int
    walkers: int = 50
    push: int = 0
    offset: int = 0
    stop_at: int = NEVER
    every: int = NEVER


def place(i, step, s, p, out):
    s.x[i] = p.offset + i


def move(i, step, s, p, out):
    jump = np.int64(below(random_stream(3, out), 1000))
    s.x[i] += jump + p.push
    add(out.moves, 1)
    add(out.jumps, jump % 4, 1)
    if i == 0:
        emit(out, step, s.x[0])


shared = {
    "params": Params,
    "totals": {"moves": Sum(int), "jumps": Sum(int, shape=4)},
    "records": {"step": int, "x": int},
    "until": lambda results, p: results.done >= p.stop_at,
    "until_every": lambda p: p.every,
    "summary": lambda results, p: {"moves_in_a_step": results.totals["moves"] / results.done},
}
simulation = Simulation(
    [Pass(move, over=lambda p: p.walkers)],
    start=[Pass(place, over=lambda p: p.walkers)],
    state=lambda p: {"x": (int, p.walkers)},
    steps=lambda p: p.steps,
    frames=["x"],
    frame_every=7,
    extend="steps",
    dims={"x": "walker", "jumps": ["residue"]},
    coords=lambda p: {"walker": np.arange(p.walkers) / 2, "residue": range(4)},
    **shared,
)


def walk(lane, p, out):
    stream, x = random_stream(3, out), p.offset + lane
    for step in range(10 + 2 * lane):
        jump = np.int64(below(stream, 1000))
        x += jump + p.push
        add(out.moves, 1)
        add(out.jumps, jump % 4, 1)
        emit(out, step, x)
        yield


generator = Chains(walk, lanes=lambda p: p.walkers, round=1, **shared)
