"""Every kind of total, and records, from random numbers: whatever a crash could spoil shows in the results."""

from dataclasses import dataclass

import numpy as np
from slicewise.kernels import (
    Histogram,
    Max,
    Sum,
    Sweep,
    add,
    below,
    emit,
    keep_max,
    random_stream,
    tally,
    uniform,
)


@dataclass(frozen=True)
class Params:
    stop: int
    every: int  # About one item in this many emits.


def visit(n, p, out):
    stream = random_stream(1, n)
    walk = 0.0
    for _ in range(below(stream, 64)):
        walk += uniform(stream) - 0.5
    add(out.items, n)
    add(out.walks, walk)
    keep_max(out.farthest, walk)
    tally(out.ends, int(abs(walk)))
    if below(stream, p.every) == 0:
        emit(out, n, walk)


workload = Sweep(
    visit,
    params=Params,
    items=lambda p: range(p.stop),
    totals={"items": Sum(int), "walks": Sum(float), "farthest": Max(float), "ends": Histogram(32)},
    records={"n": np.int64, "walk": np.float64},
)
