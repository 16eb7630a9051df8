"""A simulation of one pass, with as much state and as much arithmetic for each index as is asked for."""

from dataclasses import dataclass

import numpy as np
from slicewise.kernels import Pass, Simulation


@dataclass(frozen=True)
class Params:
    words: int
    rounds: int
    steps: int


def scramble(i, step, s, p, out):
    x = s.words[i] + np.uint64(i)
    for _ in range(p.rounds):
        x = (x ^ x >> np.uint64(29)) * np.uint64(0x9E3779B97F4A7C15)
    s.words[i] = x


workload = Simulation(
    [Pass(scramble, over=lambda p: p.words)],
    params=Params,
    state=lambda p: {"words": (np.uint64, p.words)},
    steps=lambda p: p.steps,
)
