"""The last hundredth of each period's items cost a hundred times as much as the others."""

from dataclasses import dataclass

import numpy as np
from slicewise.kernels import Sum, Sweep, add

u64 = np.uint64
ROUNDS, JUMP = 16, 100


@dataclass(frozen=True)
class Params:
    stop: int
    period: int  # A power of two.


def visit(n, p, out):
    is_dear = n & (p.period - 1) >= p.period - p.period // JUMP
    x = u64(n)
    for _ in range(ROUNDS * JUMP if is_dear else ROUNDS):
        x = (x ^ x >> u64(29)) * u64(0x9E3779B97F4A7C15)
    add(out.bits, x >> u64(63))


workload = Sweep(visit, params=Params, items=lambda p: range(p.stop), totals={"bits": Sum(int)})
