"""The longest Collatz delay, or the best hash, as a plain maximum or as a top list."""

from dataclasses import dataclass

import numpy as np
from slicewise.kernels import Max, Sweep, keep_max
from slicewise.kernels.workloads.collatz import trajectory

ODD = np.uint64(0x9E3779B97F4A7C15)


@dataclass(frozen=True)
class Params:
    stop: int
    top: int = 0


def by_delay(n, p, out):
    keep_max(out.best, trajectory(np.uint64(n))[0])


def by_hash(n, p, out):
    x = np.uint64(n) * ODD
    keep_max(out.best, np.int64((x ^ x >> np.uint64(29)) * ODD))


shared = {
    "params": Params,
    "items": lambda p: range(1, p.stop),
    "totals": lambda p: {"best": Max(int, top=p.top or None)},
}
delays, hashes = Sweep(by_delay, **shared), Sweep(by_hash, **shared)
