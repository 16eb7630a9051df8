"""What is known of the result of each operator and function, from what is known of its operands."""

import math
import operator
from dataclasses import replace
from functools import reduce
from typing import Any

import numpy as np
from numba import types

from ....language.arithmetic import isqrt, leading_zeros, mul_mod, popcount, pow_mod, trailing_zeros
from ....language.outputs import local_array
from ....language.randomness import below
from ...transforms.stand_ins import cuda_local_array, gcd, plain, zeros
from .arithmetic import intervals, reals
from .arithmetic.intervals import EXACT, INT64, OPERATIONS, OPPOSITES, TRUTH, ZERO, Interval, exactly
from .ir_internals import Step
from .promotion import is_inexact, limits
from .values import (
    Iteration,
    KnownArray,
    Mixed,
    Number,
    Value,
    bounds_of,
    constant,
    either,
    of_type,
    with_token,
)

GCDS = (math.gcd, np.gcd, gcd)  # The last stands in on a GPU.
_ROUNDED = (operator.add, operator.sub, operator.mul, operator.floordiv, operator.mod, operator.pow)


def are_plain(operands: tuple[Value, ...]) -> bool:
    return all(one.is_plain for one in operands if isinstance(one, Number))


def of_arithmetic(function: Any, operands: tuple[Number, ...]) -> Number:
    a, b = operands[0], operands[-1]
    found = Number(OPERATIONS[function](*(one.range for one in operands)), are_plain(operands))
    if function is operator.mul and a.distance(b) == ZERO:
        return replace(found, range=intervals.power(a.range, exactly(2)))
    if function is operator.add:
        offsets = _moved(b, a.range) | _moved(a, b.range)
    elif function is operator.sub:
        offsets, found = _moved(a, intervals.subtract(ZERO, b.range)), replace(found, range=a.distance(b))
    else:
        return found
    return replace(found, offsets=with_token(offsets))


def _moved(number: Number, amount: Interval) -> dict[object, Interval]:
    return {token: intervals.add(one, amount) for token, one in number.offsets.items()}


def of_comparison(function: Any, a: Number, b: Number) -> Number:
    true, false = (intervals.satisfying(one, a.range, b.range) for one in (function, OPPOSITES[function]))
    if not (true and false):
        return constant(bool(true))
    return Number(TRUTH, if_true=((a, true[0]), (b, true[1])), if_false=((a, false[0]), (b, false[1])))


def _truth(number: Number) -> Number:
    return number if number.if_true or number.if_false else of_comparison(operator.ne, number, constant(0))


def of_range(bounds: tuple[Number, ...], made: Any, allowed: list[Interval]) -> Iteration:
    """`made` is its type. The item has failed unless all its values are `allowed`."""
    start, stop, stride = [*([constant(0)] if len(bounds) == 1 else []), *bounds, constant(1)][:3]
    values = start.range.hull(stop.range)
    if stride.range.low > 0:
        values = Interval(start.range.low, max(start.range.low, stop.range.high - 1))
    elif stride.range.high < 0:
        values = Interval(min(start.range.high, stop.range.low + 1), start.range.high)
    for one in allowed:
        values = values.meet(one) or values
    length = min(intervals.absolute(stop.distance(start)).high, values.high - values.low + 1)
    item = of_type(Number(values, is_plain=True), getattr(made, "iterator_type", made).yield_type)
    return Iteration(item, -(-length // max(1, intervals.absolute(stride.range).low)))


def of_floats(step: Step, operands: tuple[Value, ...]) -> Value:
    function, result = step.detail, step.signature.return_type
    known = list(map(bounds_of, operands))
    if is_inexact(result):
        is_real = result in (types.float32, types.float64)
        bounds = (
            reals.result(float if isinstance(function, types.Float) else function, known) if is_real else None
        )
        integers = _integer_among_floats(function, operands)
        return Mixed(integers, bounds) if integers else bounds
    rounding = int if isinstance(function, types.Integer) else function
    if rounding in reals.ROUNDINGS and len(known) == 1 and known[0] and not isinstance(operands[0], Number):
        return Number(known[0].rounded(rounding))
    return None


def _integer_among_floats(function: Any, operands: tuple[Value, ...]) -> Interval | None:
    """What Python may give as an integer, where compiled code gives a float. It has failed unless that is exact."""
    first = operands[0] if operands else None
    if function in (min, max):
        given = first if isinstance(first, tuple) else operands
        integers = [one.range for one in given if isinstance(one, Number | Mixed)]
        return reduce(Interval.hull, integers) if integers else None
    if function in (round, operator.pos, operator.neg, abs) and isinstance(first, Number | Mixed):
        return OPERATIONS.get(function, lambda same: same)(first.range)
    if function in (math.floor, math.ceil, math.trunc):  # On a GPU.
        return bounds.rounded(function) if (bounds := bounds_of(first)) else INT64
    if function is plain:
        return Interval(operands[1].range.low, operands[2].range.high)
    integers = of_mixed_arithmetic(function, operands)
    return integers and (integers.meet(EXACT) or EXACT)


def of_mixed_arithmetic(function: Any, operands: tuple[Value, ...]) -> Interval | None:
    """Of arithmetic on floats that may be integers in Python, and are then not rounded."""
    kinds = set(map(type, operands))
    if function in _ROUNDED and Mixed in kinds and kinds <= {Mixed, Number}:
        return OPERATIONS[function](operands[0].range, operands[-1].range)
    return None


def of_library(function: Any, operands: tuple[Value, ...]) -> Value:
    match operands:
        case (Number() as number,) if function is int:
            return number
        case (Number() as number,) if isinstance(function, types.Integer):
            return replace(number, is_plain=False)
        case (Number() as number, _, _) if function is plain:
            return replace(number, is_plain=True)
        case (tuple(members),) if function in (min, max) and all(isinstance(one, Number) for one in members):
            return either(*members)
        case (Number() as number,) if function is bool:
            return _truth(number)
        case (Number() as number,) if function is operator.not_:
            test = _truth(number)
            return Number(
                intervals.subtract(exactly(1), test.range), if_true=test.if_false, if_false=test.if_true
            )
        case (Number() as a, Number() as b) if function is operator.and_:
            return Number(intervals.OPERATIONS[function](a.range, b.range), if_true=a.if_true + b.if_true)
        case (Number() as a, Number() as b) if function is operator.or_:
            return Number(TRUTH, if_false=a.if_false + b.if_false)
        case (Number() as a, Number() as b) if function is divmod:
            return tuple(of_arithmetic(one, (a, b)) for one in (operator.floordiv, operator.mod))
        case (tuple(first), tuple(second)) if function is operator.add:
            return first + second
        case (KnownArray((length, *_)),) if function is len:
            return Number(length)
        case (tuple(members),) if function is len:
            return constant(len(members))
        case (shape, _) if function in (local_array, cuda_local_array, zeros):
            lengths = shape if isinstance(shape, tuple) else (shape,)
            return KnownArray(tuple(one.range for one in lengths)) if all(lengths) else None
        case (Number(given),) if function in (popcount, leading_zeros, trailing_zeros):
            return Number(Interval(0, 64 if function is popcount or ZERO.within(given) else 63))
        case (Number(given),) if function is isqrt:
            return Number(Interval(0, math.isqrt(max(0, given.high))))
        case (Number(a), Number(b)) if function in GCDS:
            return Number(intervals.divisors(a, b), is_plain=True)
        case (*_, Number() as bound) if function in (below, mul_mod, pow_mod):
            return Number(Interval(0, max(0, bound.range.high - 1)), bound.is_plain)
        case (values, *start) if function is enumerate:
            inner, first = iteration(values), of_type(start[0], types.int64).range if start else ZERO
            count = Number(intervals.add(first, Interval(0, max(0, inner.most - 1))))
            return Iteration((count, inner.item), inner.most)
        case (_, *_) if function is zip:
            each = [iteration(one) for one in operands]
            return Iteration(tuple(one.item for one in each), min(one.most for one in each))
    return operands if function is tuple and len(operands) > 1 else None


def of_sum(array: KnownArray, cell: Any) -> Interval:
    """Of an array of integers, whose cells are of the type `cell`. Each partial sum lies within it too."""
    return intervals.multiply(array.cells or limits(cell), _size(array).hull(ZERO))


def _size(array: KnownArray) -> Interval:
    return reduce(intervals.multiply, array.shape, exactly(1))


def iteration(value: Value) -> Iteration:
    match value:
        case Iteration():
            return value
        case KnownArray((length, *row), cells):
            return Iteration(KnownArray(tuple(row), cells) if row else cells and Number(cells), length.high)
        case tuple() if value:
            return Iteration(either(*value), len(value))
    return Iteration(None, INT64.high)


def attribute(owner: Value, numba_type: Any, name: str) -> Value:
    if isinstance(owner, tuple) and name in (names := list(getattr(numba_type, "fields", ()))):
        return owner[names.index(name)]
    if isinstance(numba_type, types.RangeType):
        return Number(intervals.ANY, is_plain=True)
    if not isinstance(owner, KnownArray):
        return None
    size, shape = _size(owner), tuple(map(Number, owner.shape))
    views = {"flat": KnownArray((size,)), "T": replace(owner, shape=owner.shape[::-1])}
    return {"shape": shape, "size": Number(size), "sum": owner, **views}.get(name)
