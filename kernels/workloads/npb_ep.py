"""The EP kernel of the NAS Parallel Benchmarks: Gaussian pairs by Marsaglia's polar method."""

import math
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from .. import Histogram, Sum, Sweep, add, tally

u64 = np.uint64
LOG2_PAIRS = {"S": 24, "W": 25, "A": 28, "B": 30, "C": 32, "D": 36, "E": 40}
PAIRS_PER_ITEM = 128

# The benchmark's generator is x -> 5^13 x mod 2^46. Holding x in the top 46 bits of a word makes
# the modulus free.
MULTIPLIER, MODULUS = 5**13, 2**46
SEED = u64(271828183 << 18)
STEP, TOP_BIT = u64(MULTIPLIER), u64(2**63)
# JUMPS[place, digit] moves the generator on by digit * 256^place items.
JUMPS = np.array(
    [
        [pow(MULTIPLIER, 2 * PAIRS_PER_ITEM * digit << 8 * place, MODULUS) for digit in range(256)]
        for place in range(5)
    ],
    np.uint64,
)


@dataclass(frozen=True)
class Params:
    size: Literal["S", "W", "A", "B", "C", "D", "E"] = "S"


def centred(x: Any) -> float:
    """2r - 1 for the uniform r that x stands for, exactly."""
    return float(np.int64(x ^ TOP_BIT)) * 2.0**-63


def visit(item: int, p: Params, out: Any) -> None:
    x = SEED
    for place in range(5):
        x *= JUMPS[place, item >> 8 * place & 255]
    sx = sy = 0.0
    left = np.int32(PAIRS_PER_ITEM)
    while left:
        first, left = x * STEP, np.int32(left - 1)
        x = first * STEP
        u, v = centred(first), centred(x)
        t = u * u + v * v
        if t <= 1.0:
            scale = math.sqrt(-2.0 * math.log(t) / t)
            gx, gy = u * scale, v * scale
            sx += gx
            sy += gy
            # No pair of any class is near the last annulus. With `min`, `tally` need not test for that.
            tally(out.annuli, min(max(abs(np.int32(gx)), abs(np.int32(gy))), 9))
    add(out.sx, sx)
    add(out.sy, sy)


workload = Sweep(
    visit,
    params=Params,
    items=lambda p: range(2 ** LOG2_PAIRS[p.size] // PAIRS_PER_ITEM),
    totals={"sx": Sum(float), "sy": Sum(float), "annuli": Histogram(10)},
    summary=lambda results, p: {"pairs": results.totals["annuli"].sum()},
    version=1,
)
