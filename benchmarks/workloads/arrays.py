"""A simulation of one pass, with as much state and as much arithmetic for each index as is asked for."""

from dataclasses import dataclass

import numpy as np
from slicewise.kernels import Pass, Simulation


@dataclass(frozen=True)
class Params:
    words: int
    rounds: int
    steps: int
    spread: int = 1  # Indices for each word.


def scramble(i, step, s, p, out):
    x = np.uint64(i + step)
    for _ in range(p.rounds):
        x = (x ^ x >> np.uint64(29)) * np.uint64(0x9E3779B97F4A7C15)
    if i < p.words or x == np.uint64(
        1
    ):  # The second test keeps the compiler from skipping the other indices.
        s.words[i % p.words] ^= x


workload = Simulation(
    [Pass(scramble, over=lambda p: p.words * p.spread)],
    params=Params,
    state=lambda p: {"words": (np.uint64, p.words)},
    steps=lambda p: p.steps,
)
