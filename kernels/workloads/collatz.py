"""Collatz trajectories: how many steps each n takes to reach 1 (its delay), and how high it goes."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from .. import Histogram, Max, Sweep, keep_max, mul_high, tally, trailing_zeros, uint128

i32, u64 = np.int32, np.uint64
ZERO, ONE, THREE = u64(0), u64(1), u64(3)
LARGEST_TO_TRIPLE = u64((2**64 - 2) // 3)
BINS = 2560  # The longest published delay below 2^63 is 2389.


@dataclass(frozen=True, kw_only=True)
class Params:
    start: int = 1
    stop: int

    def __post_init__(self) -> None:
        if not 1 <= self.start <= self.stop:
            raise ValueError(f"expected 1 <= start <= stop, not start={self.start} and stop={self.stop}.")


def trajectory(n: Any) -> tuple[Any, Any, Any]:
    """The delay of n, and the high and low words of its peak."""
    delay, peak = i32(trailing_zeros(n)), n
    x = n >> u64(delay)
    while ONE < x <= LARGEST_TO_TRIPLE:
        x = THREE * x + ONE
        peak = max(peak, x)
        halvings = trailing_zeros(x)
        x >>= u64(halvings)
        delay = i32(delay + 1 + halvings)  # Numba would widen it, and a GPU's registers have 32 bits.
    return (delay, ZERO, peak) if x == ONE else wide_trajectory(n)


def wide_trajectory(n: Any) -> tuple[Any, Any, Any]:
    """The same in two words. The first n whose peak needs a third is above 2^65."""
    delay, high, low = i32(0), ZERO, n
    peak_high, peak_low = high, low
    while high != ZERO or low != ONE:
        if low & ONE:
            high, low = THREE * high + mul_high(THREE, low), THREE * low + ONE
            high += u64(low == ZERO)
            if high > peak_high or (high == peak_high and low > peak_low):
                peak_high, peak_low = high, low
        else:
            high, low = high >> ONE, low >> ONE | high << u64(63)
        delay = i32(delay + 1)
    return delay, peak_high, peak_low


def visit(n: int, p: Params, out: Any) -> None:
    delay, high, low = trajectory(u64(n))
    tally(out.delays, delay)
    keep_max(out.longest, delay)
    keep_max(out.highest, (high, low))


def summary(results: Any, p: Params) -> dict[str, int]:
    longest, highest = results.totals["longest"], results.totals["highest"]
    return {
        "longest_n": longest.item,
        "longest_delay": longest.value,
        "peak_n": highest.item,
        "peak": highest.value,
    }


workload = Sweep(
    visit,
    params=Params,
    items=lambda p: range(p.start, p.stop),
    totals={"delays": Histogram(BINS), "longest": Max(int), "highest": Max(uint128)},
    summary=summary,
    extend="stop",
    version=1,
)
