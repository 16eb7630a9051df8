"""Workloads with a bug at one item."""

from dataclasses import dataclass

import numpy as np
from slicewise.kernels import Histogram, Sum, Sweep, add, tally

BAD = 1234


@dataclass(frozen=True)
class Params:
    table: np.ndarray
    rounds: int = 0


def bin_of(n):
    return 10 if n == BAD else n % 10


def visit_raising(n, p, out):
    tally(out.bins, bin_of(n))


def visit_straying(n, p, out):
    add(out.sum, p.table[(n == BAD) << 44])


def visit_slow(n, p, out):
    """It ends by itself, after `rounds` steps."""
    x = np.uint64(n)
    for _ in range(p.rounds if n == BAD else 1):
        x = (x ^ x >> np.uint64(29)) * np.uint64(0x9E3779B97F4A7C15) + np.uint64(1)
    add(out.sum, x)


raising = Sweep(visit_raising, items=range(1000, 10**6), totals={"bins": Histogram(10)})
straying = Sweep(
    visit_straying, params=Params, items=range(1000, 10**6), totals={"sum": Sum(int)}, unchecked=True
)
slow = Sweep(visit_slow, params=Params, items=range(BAD - 5, 10**6), totals={"sum": Sum(int)})
