"""Spreads `wieferich.cu`, as it is, over any number of GPUs.

    slicewise run examples/wieferich.py --store runs/wieferich.zarr -p stop=1e9
    slicewise resume runs/wieferich.zarr --extend -p stop=4e9

There are 50,847,534 primes below 10^9 (OEIS A006880), and only 1093 and 3511 are Wieferich primes (A001220).
"""

from dataclasses import dataclass

import numpy as np
from slicewise.kernels import SpanKernel, Sum, Sweep


@dataclass(frozen=True)
class Params:
    stop: int = 10**9
    near: int = 10
    span: int = 2**26

    def __post_init__(self):
        if self.stop > 2**32:
            raise ValueError("the kernel computes with 32 bits, so stop is at most 2**32")


MISS = np.dtype([("p", np.uint32), ("a", np.int32)])

workload = Sweep(
    SpanKernel(
        "wieferich.cu:search",
        block=256,
        span=lambda p: p.span,
        args=lambda span, s, p: (span.start, len(span), p.near, s.primes, s.misses, s.found),
        buffers={"primes": (np.uint64, 256), "misses": (MISS, 4096), "found": (np.uint32, 1)},
        counter="found",
    ),
    items=lambda p: range(p.stop),
    params=Params,
    totals={"primes": Sum(int)},
    records={"p": np.uint32, "a": np.int32},
    extend="stop",
)
