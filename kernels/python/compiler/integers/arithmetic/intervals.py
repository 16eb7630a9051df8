"""Arithmetic on intervals of Python's unbounded integers. Each result holds every value that Python could give."""

import operator
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

# Any larger count or exponent takes a value as far outside 64 bits as this one does.
FAR = 130


class Interval(NamedTuple):
    """Both ends belong to it."""

    low: int
    high: int

    @property
    def constant(self) -> int | None:
        return self.low if self.low == self.high else None

    def within(self, other: "Interval") -> bool:
        return other.low <= self.low and self.high <= other.high

    def meet(self, other: "Interval") -> "Interval | None":
        low, high = max(self.low, other.low), min(self.high, other.high)
        return Interval(low, high) if low <= high else None

    def hull(self, other: "Interval") -> "Interval":
        return Interval(min(self.low, other.low), max(self.high, other.high))


def exactly(value: int) -> Interval:
    return Interval(value, value)


def spanning(*values: int) -> Interval:
    return Interval(min(values), max(values))


def of_bits(count: int, signed: bool) -> Interval:
    return Interval(-(2 ** (count - 1)), 2 ** (count - 1) - 1) if signed else Interval(0, 2**count - 1)


ZERO, TRUTH = exactly(0), Interval(0, 1)
INT32, UINT32, INT64, UINT64 = of_bits(32, True), of_bits(32, False), of_bits(64, True), of_bits(64, False)
EXACT = Interval(-(2**53), 2**53)  # A float64 holds each of these.
ANY = Interval(-(2**FAR), 2**FAR)
POSITIVE, NEGATIVE = Interval(1, ANY.high), Interval(ANY.low, -1)
NOT_NEGATIVE = POSITIVE.hull(ZERO)


def add(a: Interval, b: Interval) -> Interval:
    return Interval(a.low + b.low, a.high + b.high)


def subtract(a: Interval, b: Interval) -> Interval:
    return Interval(a.low - b.high, a.high - b.low)


def multiply(a: Interval, b: Interval) -> Interval:
    return _corners(operator.mul, a, b)


def factors_within(room: Interval, factor: int) -> Interval:
    """The numbers whose product with `factor` lies in `room`."""
    low, high = room if factor > 0 else room[::-1]
    return Interval(-(-low // factor), high // factor)


def absolute(a: Interval) -> Interval:
    return Interval(max(a.low, -a.high, 0), max(-a.low, a.high))


def quotient(a: Interval, b: Interval) -> Interval:
    parts = [_corners(operator.floordiv, a, part) for sign in (POSITIVE, NEGATIVE) if (part := b.meet(sign))]
    return parts[0].hull(parts[-1]) if parts else ZERO


def remainder(a: Interval, b: Interval) -> Interval:
    if a.low >= 0 and a.high < b.low:
        return a
    if b.constant and a.constant is not None:
        return exactly(a.constant % b.constant)
    high = max(0, b.high - 1)
    return Interval(min(0, b.low + 1), min(high, a.high) if a.low >= 0 else high)


def truncated_remainder(a: Interval, b: Interval) -> Interval:
    """It has the sign of `a`, as in C."""
    most = max(0, absolute(b).high - 1)
    return Interval(max(min(a.low, 0), -most), min(max(a.high, 0), most))


def divisors(a: Interval, b: Interval) -> Interval:
    """Holds the greatest common one."""
    return Interval(0, absolute(a.hull(b)).high)


def power(base: Interval, exponent: Interval) -> Interval:
    exponent = _count(exponent)
    if exponent.constant is not None and exponent.constant < FAR:
        return _corners(operator.pow, base if exponent.constant % 2 else absolute(base), exponent)
    most = max(1, absolute(base).high ** exponent.high)
    return Interval(base.low**exponent.low if base.low > 0 else 0 if base.low == 0 else -most, most)


def shift_left(a: Interval, count: Interval) -> Interval:
    return _corners(operator.lshift, a, _count(count))


def shift_right(a: Interval, count: Interval) -> Interval:
    return _corners(operator.rshift, a, _count(count))


def _bitwise(operation: Any) -> Callable[[Interval, Interval], Interval]:
    def result(a: Interval, b: Interval) -> Interval:
        if a.constant is not None and b.constant is not None:
            return exactly(operation(a.constant, b.constant))
        if operation is operator.and_ and (masks := [one.high for one in (a, b) if one.low >= 0]):
            return Interval(0, min(masks))
        limit = 2 ** max(max(end, ~end) for end in (*a, *b)).bit_length()
        return Interval(-limit if min(a.low, b.low) < 0 else 0, limit - 1)

    return result


def _count(count: Interval) -> Interval:
    """A negative one fails."""
    return Interval(*(min(max(end, 0), FAR) for end in count))


def _corners(operation: Any, a: Interval, b: Interval) -> Interval:
    return spanning(*(operation(x, y) for x in a for y in b))


OPERATIONS: dict[Any, Callable[..., Interval]] = {
    operator.add: add,
    operator.sub: subtract,
    operator.mul: multiply,
    operator.floordiv: quotient,
    operator.mod: remainder,
    np.fmod: truncated_remainder,
    operator.pow: power,
    operator.lshift: shift_left,
    operator.rshift: shift_right,
    **{one: _bitwise(one) for one in (operator.and_, operator.or_, operator.xor)},
    operator.neg: lambda a: subtract(ZERO, a),
    operator.pos: lambda a: a,
    operator.invert: lambda a: subtract(exactly(-1), a),
    abs: absolute,
    min: lambda *given: Interval(*map(min, zip(*given, strict=True))),
    max: lambda *given: Interval(*map(max, zip(*given, strict=True))),
}

# Where `a - b` lies if a comparison of a with b is true. `!=` has no one interval.
COMPARISONS = {
    operator.lt: NEGATIVE,
    operator.le: NEGATIVE.hull(ZERO),
    operator.gt: POSITIVE,
    operator.ge: NOT_NEGATIVE,
    operator.eq: ZERO,
    operator.ne: None,
}
OPPOSITES = {operator.lt: operator.ge, operator.le: operator.gt, operator.eq: operator.ne}
OPPOSITES |= {opposite: one for one, opposite in OPPOSITES.items()}


def satisfying(comparison: Any, a: Interval, b: Interval) -> tuple[Interval, Interval] | None:
    """What is left of each side where the comparison is true, or None if it never is."""
    if difference := COMPARISONS[comparison]:
        left, right = a.meet(add(b, difference)), b.meet(subtract(a, difference))
    else:
        left, right = _without(a, b.constant), _without(b, a.constant)
    return (left, right) if left and right else None


def _without(a: Interval, value: int | None) -> Interval | None:
    return a.meet(Interval(a.low + (a.low == value), a.high - (a.high == value)))
