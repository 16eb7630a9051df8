"""What is known of a value at one statement. A tuple is a tuple of these, and None is anything of its type."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import reduce
from typing import Any

import numpy as np
from numba import types

from .arithmetic import intervals
from .arithmetic.intervals import EXACT, Interval, exactly
from .arithmetic.reals import Real, real
from .promotion import bare, is_inexact, is_integer, is_unsigned, limits

Value = Any
Variables = dict[str, Value]
Bounds = tuple[tuple["Number", Interval], ...]

ANY_LENGTH = Interval(0, 2**56)


@dataclass(frozen=True)
class Number:
    """An integer or a truth value."""

    range: Interval
    # A uint64 that holds one of Python's integers, such as a literal above 2**63. It does not wrap.
    is_plain: bool = False
    # How far it lies from other numbers, each named by a token. So a test of `i` also bounds an earlier `i + 1`.
    offsets: Mapping[object, Interval] = field(
        default_factory=lambda: {object(): intervals.ZERO}, compare=False
    )
    if_true: Bounds = field(default=(), compare=False)
    if_false: Bounds = field(default=(), compare=False)

    def distance(self, other: "Number") -> Interval:
        """The range of `self - other`."""
        found = intervals.subtract(self.range, other.range)
        for token in self.offsets.keys() & other.offsets.keys():
            found = found.meet(intervals.subtract(self.offsets[token], other.offsets[token])) or found
        return found


@dataclass(frozen=True)
class Mixed:
    """A float that Python may have as an integer, as `x` is after `x = n if c else 0.5`."""

    range: Interval  # Of that integer.
    bounds: Real | None = None


@dataclass(frozen=True)
class KnownArray:
    shape: tuple[Interval, ...]
    cells: Interval | None = None  # Only of a constant.

    @classmethod
    def of_shape(cls, shape: tuple[int, ...]) -> "KnownArray":
        return cls(tuple(map(exactly, shape)))


@dataclass(frozen=True)
class Iteration:
    item: Value
    most: int  # How many items there can be.


def constant(value: Any) -> Value:
    if isinstance(value, int | np.integer | np.bool_):
        return Number(exactly(int(value)), isinstance(value, int))
    if isinstance(value, float | np.floating):
        return real(float(value))
    if isinstance(value, np.ndarray):
        has_range = value.size and value.dtype.kind in "iu"
        cells = Interval(int(value.min()), int(value.max())) if has_range else None
        return replace(KnownArray.of_shape(value.shape), cells=cells)
    return tuple(map(constant, value)) if isinstance(value, tuple) else None


def of_type(value: Value, numba_type: Any, wraps: bool = True) -> Value:
    """`value` once it has that type. If it does not fit, it either `wraps` or has failed."""
    if isinstance(numba_type, types.IntegerLiteral | types.BooleanLiteral):
        return constant(numba_type.literal_value)
    if is_integer(numba_type):
        room = limits(numba_type)
        if not isinstance(value, Number):
            return Number(room, not is_unsigned(numba_type))
        if not value.range.within(room):
            kept = None if wraps else value.range.meet(room)
            value = replace(value, range=kept) if kept else Number(room, value.is_plain)
        return value if value.is_plain or is_unsigned(numba_type) else replace(value, is_plain=True)
    if isinstance(numba_type, types.BaseTuple) and isinstance(value, tuple) and len(value) == len(numba_type):
        return tuple(
            one and of_type(one, member, wraps) for one, member in zip(value, numba_type.types, strict=True)
        )
    if isinstance(array := bare(numba_type), types.Array):
        known = value if isinstance(value, KnownArray) else KnownArray((ANY_LENGTH,) * array.ndim)
        return replace(known, cells=None) if array.mutable else known
    if is_inexact(numba_type) and isinstance(value, Number):
        kept = value.range if value.range.constant else value.range.meet(EXACT) or EXACT
        return Mixed(kept, bounds_of(value))
    if is_inexact(numba_type):
        return value if isinstance(value, Real | Mixed) else None
    is_kept = isinstance(numba_type, types.Record | types.NumpyFlatType | types.BoundFunction)
    return value if is_kept or isinstance(value, Iteration) else None


def bounds_of(value: Value) -> Real | None:
    """Of any number, as a float."""
    if isinstance(value, Number):
        return real(*value.range)
    return value.bounds if isinstance(value, Mixed) else value if isinstance(value, Real) else None


def each_number(value: Value, change: Callable[[Number], Number]) -> Value:
    if isinstance(value, tuple):
        return tuple(each_number(one, change) for one in value)
    return change(value) if isinstance(value, Number) else value


def unrelated(value: Value) -> Value:
    """With the same ranges, and no tie to any other value."""
    return each_number(value, lambda one: Number(one.range, one.is_plain))


def either(*given: Value) -> Value:
    return reduce(_either, given)


def _either(a: Value, b: Value) -> Value:
    if a is b:
        return a
    match a, b:
        case Number(), Number():
            shared = {
                token: one.hull(b.offsets[token]) for token, one in a.offsets.items() if token in b.offsets
            }
            return Number(a.range.hull(b.range), a.is_plain or b.is_plain, with_token(shared))
        case Real(), Real():
            return Real(min(a.low, b.low), max(a.high, b.high))
        case (Mixed(), _) | (_, Mixed()):
            integers = [one.range for one in (a, b) if isinstance(one, Mixed)]
            return Mixed(integers[0].hull(integers[-1]), _either(bounds_of(a), bounds_of(b)))
        case tuple(), tuple() if len(a) == len(b):
            return tuple(map(_either, a, b))
        case KnownArray(), KnownArray():
            return KnownArray(
                tuple(map(Interval.hull, a.shape, b.shape)), a.cells and b.cells and a.cells.hull(b.cells)
            )
        case Iteration(), Iteration():
            return Iteration(_either(a.item, b.item), max(a.most, b.most))
    return None


def with_token(offsets: Mapping[object, Interval]) -> Mapping[object, Interval]:
    """Every number needs one from which its distance is certain."""
    if any(one.constant is not None for one in offsets.values()):
        return offsets
    return {**offsets, object(): intervals.ZERO}


def merged(a: Variables | None, b: Variables) -> Variables:
    """Where two paths meet."""
    return b if a is None else {name: _either(value, b[name]) for name, value in a.items() if name in b}


def given_that(variables: Variables, bounds: Bounds) -> Variables:
    """The variables, once each of some numbers is known to lie in an interval."""

    def tightened(one: Number) -> Number:
        for number, interval in bounds:
            if not one.offsets.keys().isdisjoint(number.offsets):
                one = replace(
                    one, range=one.range.meet(intervals.add(interval, one.distance(number))) or one.range
                )
        return one

    if all(number.range == interval for number, interval in bounds):
        return dict(variables)
    return {name: each_number(value, tightened) for name, value in variables.items()}
