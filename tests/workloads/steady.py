"""Every kind of result, at a cost that a test can set, with answers that NumPy can check."""

from dataclasses import dataclass

import numpy as np
from slicewise.kernels import Histogram, Max, Sum, Sweep, add, emit, keep_max, tally


@dataclass(frozen=True)
class Params:
    stop: int
    rounds: int = 1  # Each takes a nanosecond or two on a CPU.
    every: int = 7


def scramble(n, rounds):
    x = np.uint64(n)
    for _ in range(rounds):
        x = (x ^ x >> np.uint64(29)) * np.uint64(0x9E3779B97F4A7C15) + np.uint64(1)
    return x


def visit(n, p, out):
    x = scramble(n, p.rounds)
    add(out.count, 1)
    add(out.words, x)
    add(out.inverses, 1.0 / (n + 1))
    keep_max(out.greatest, x)
    tally(out.residues, n % 5)
    if n % p.every == 0:
        emit(out, n, x)


workload = Sweep(
    visit,
    params=Params,
    items=lambda p: range(p.stop),
    totals={
        "count": Sum(int),
        "words": Sum(int),
        "inverses": Sum(float),
        "greatest": Max(np.uint64),
        "residues": Histogram(5),
    },
    records={"n": np.int64, "x": np.uint64},
    summary=lambda results, p: {"mean": results.totals["inverses"] / results.done},
    extend="stop",
)
