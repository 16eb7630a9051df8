"""Base-2 Fermat pseudoprimes: the odd composite n with 2^(n-1) = 1 (mod n), up to 2^63.

Residues are in Montgomery form, x * 2^64 mod n, in which a product needs no division.
"""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from .. import Sum, Sweep, add, emit, leading_zeros, mul_high, trailing_zeros

i32, u64 = np.int32, np.uint64  # Counters are cast to 32 bits, the width of a GPU's registers.
ZERO, ONE, TWO = u64(0), u64(1), u64(2)
SMALLEST = 341


@dataclass(frozen=True, kw_only=True)
class Params:
    start: int = 1
    stop: int

    def __post_init__(self) -> None:
        if not 0 <= self.start <= self.stop:
            raise ValueError(f"expected 0 <= start <= stop, not start={self.start} and stop={self.stop}.")


class Ring(NamedTuple):
    n: Any
    inverse: Any  # of n, modulo 2^64
    one: Any


def ring_of(n: Any) -> Ring:
    inverse = (u64(3) * n) ^ TWO  # Right to 5 bits, and each of Newton's steps doubles that.
    for _ in range(4):
        inverse *= TWO - n * inverse
    return Ring(n, inverse, (ZERO - n) % n)


def minus(a: Any, b: Any, ring: Ring) -> Any:
    difference = a - b
    return difference + ring.n if np.int64(difference) < 0 else difference


def plus(a: Any, b: Any, ring: Ring) -> Any:
    return minus(a + b, ring.n, ring)


def times(a: Any, b: Any, ring: Ring) -> Any:
    return minus(mul_high(a, b), mul_high(a * b * ring.inverse, ring.n), ring)


def fermat(ring: Ring) -> tuple[bool, bool]:
    """Whether n passes Fermat's test to base 2, and whether it passes the strong one."""
    twos = i32(trailing_zeros(ring.n - ONE))
    exponent, minus_one = ring.n - ONE, ring.n - ring.one
    x, strong = ring.one, False
    # One loop for both halves of the test keeps neighbouring n in step on a GPU.
    bit = i32(63 - leading_zeros(exponent))
    while bit > 0:
        doubled = plus(x, x, ring)  # Below 2^63, x + x cannot wrap.
        x = times(x, doubled if exponent >> u64(bit) & ONE else x, ring)
        if bit <= twos:
            strong |= x == minus_one or (bit == twos and x == ring.one)
        bit = i32(bit - 1)
    return times(x, x, ring) == ring.one, strong


def jacobi(top: Any, n: Any) -> Any:
    """The Jacobi symbol (top / n), for odd n."""
    flips = i32(0)  # Only the bit of value 2 counts.
    while top != ZERO:
        twos = trailing_zeros(top)
        top >>= u64(twos)
        flips = i32(flips ^ (2 * twos & i32(n ^ n >> ONE)) ^ i32(top & n))
        top, n = n % top, top
    return 1 - (flips & 2) if n == ONE else 0


def lucas(ring: Ring) -> bool:
    """The extra strong Lucas test, with Q = 1 and the least P for which (P^2 - 4 / n) = -1."""
    two = plus(ring.one, ring.one, ring)
    number, p = u64(3), plus(two, ring.one, ring)
    while True:
        symbol = jacobi(number * number - u64(4), ring.n)
        if symbol == 0:
            return False
        if symbol == -1:
            break
        number, p = number + ONE, plus(p, ring.one, ring)
    twos = trailing_zeros(ring.n + ONE)
    odd = (ring.n + ONE) >> u64(twos)
    v, following = two, p  # V(k) and V(k + 1), as k takes on the bits of `odd` from the top.
    bit = i32(64 - leading_zeros(odd))
    while bit > 0:
        bit = i32(bit - 1)
        is_set = odd >> u64(bit) & ONE
        chosen = following if is_set else v
        mixed, squared = (
            minus(times(v, following, ring), p, ring),
            minus(times(chosen, chosen, ring), two, ring),
        )
        v, following = (mixed, squared) if is_set else (squared, mixed)
    if (v == two and following == p) or (v == ring.n - two and following == ring.n - p):
        return True
    for _ in range(twos - 1):
        if v == ZERO:
            return True
        v = minus(times(v, v, ring), two, ring)
    return False


def visit(n: int, p: Params, out: Any) -> None:
    if n < SMALLEST:  # Also keeps n clear of the small P that `lucas` tries.
        return
    ring = ring_of(u64(n))
    passes, strong = fermat(ring)
    # No composite below 2^64 passes both the strong test and this Lucas test (Baillie-PSW), as checked
    # against the full list of base-2 pseudoprimes in github.com/libtom/libtommath/pull/541.
    if passes and not (strong and lucas(ring)):
        add(out.count, 1)
        emit(out, n)


workload = Sweep(
    visit,
    params=Params,
    items=lambda p: range(p.start | 1, p.stop, 2),
    totals={"count": Sum(int)},
    records={"n": np.uint64},
    extend="stop",
    version=1,
)
