"""Bounds on floats, for the integers that are made of them, such as `int(p.length / p.cutoff)`."""

import itertools
import math
import operator
from dataclasses import dataclass
from typing import Any

from .....language.randomness import uniform
from .intervals import Interval

# No device's float32 is further than this from the true result of an operation here, whether it is fused or not.
RELATIVE_ERROR, LEAST_ERROR = 1e-5, 1e-30
LARGEST = 1e30

ROUNDINGS = (int, round, math.floor, math.ceil, math.trunc)
_MONOTONIC = {one: one for one in (operator.add, operator.sub, operator.mul, operator.truediv, operator.neg)}
_MONOTONIC |= {operator.pow: math.pow, math.sqrt: math.sqrt, float: float, min: min, max: max}


@dataclass(frozen=True)
class Real:
    """A float that is finite."""

    low: float
    high: float

    def rounded(self, rounding: Any) -> Interval:
        return Interval(rounding(self.low), rounding(self.high))


def real(*values: float) -> Real | None:
    """One that holds all of `values`, or what a device computes for them."""
    if not all(abs(one) < LARGEST for one in values):
        return None
    error = RELATIVE_ERROR * max(map(abs, values)) + LEAST_ERROR
    return Real(min(values) - error, max(values) + error)


def result(function: Any, operands: list[Real | None]) -> Real | None:
    """Of a function that gives a float."""
    if function is uniform:
        return Real(0, 1)
    if function not in _MONOTONIC or not all(operands):
        return None
    ends = [(one.low, one.high) for one in operands if one]
    if function is operator.truediv and ends[1][0] <= 0 <= ends[1][1]:
        return None
    if function in (operator.pow, math.sqrt) and ends[0][0] <= 0:
        return None
    try:
        return real(*(_MONOTONIC[function](*corner) for corner in itertools.product(*ends)))
    except OverflowError:
        return None
