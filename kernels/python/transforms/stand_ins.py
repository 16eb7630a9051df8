"""Plain Python for the library functions that Numba has on only one back end. `substitutes.py` puts them in."""

import math
from collections.abc import Callable
from fractions import Fraction
from typing import Any

import numpy as np

from ...language.arithmetic import leading_zeros, popcount, trailing_zeros

MOST_CUDA_LOCAL_BYTES = 2**19  # CUDA's own limit for a thread.

u64 = np.uint64
ONE = u64(1)


def number_type(dtype: Any) -> np.dtype[Any]:
    """Of one of NumPy's, Python's or Numba's."""
    return np.dtype(getattr(dtype, "name", dtype))


def zeros(shape: Any, dtype: Any) -> Any:
    """`np.zeros` of a constant shape. On a GPU it is a local_array."""
    return np.zeros(shape, dtype)


def cuda_local_array(shape: Any, dtype: Any, alignment: Any = None) -> Any:
    """A local_array on both back ends, and so zeroed on both."""
    return np.zeros(shape, number_type(dtype))


def filled(array: Any, value: Any) -> Any:
    for index in np.ndindex(array.shape):
        array[index] = value
    return array


def swap_if(array: Any, index: Any, expected: Any, value: Any) -> bool:
    """Atomically, store `value` if the cell still has the bits of `expected`. Plain Python has one thread."""
    array[index] = value
    return True


def _atomic(name: str, combine: Callable[[Any, Any], Any]) -> Callable[..., Any]:
    def update(array: Any, index: Any, value: Any) -> Any:
        while True:
            old = array[index]
            if swap_if(array, index, old, combine(old, array.dtype.type(value))):
                return old

    update.__name__ = f"atomic.{name}"
    return update


def atomic_cas(array: Any, index: Any, expected: Any, value: Any) -> Any:
    while True:
        old = array[index]
        if old != array.dtype.type(expected) or swap_if(array, index, old, value):
            return old


def atomic_compare_and_swap(array: Any, expected: Any, value: Any) -> Any:
    return atomic_cas(array, 0, expected, value)


# As numba-cuda has them: a NaN that is offered is never taken, and only the `nan` forms replace one.
_UPDATES = {
    "add": lambda old, x: old + x,
    "sub": lambda old, x: old - x,
    "and_": lambda old, x: old & x,
    "or_": lambda old, x: old | x,
    "xor": lambda old, x: old ^ x,
    "exch": lambda old, x: x,
    "max": lambda old, x: x if x > old else old,
    "min": lambda old, x: x if x < old else old,
    "nanmax": lambda old, x: x if x > old or old != old else old,
    "nanmin": lambda old, x: x if x < old or old != old else old,
    "inc": lambda old, x: type(x)(0) if old >= x else type(x)(old + ONE),
    "dec": lambda old, x: x if old == 0 or old > x else type(x)(old - ONE),
}
atomic_cas.__name__, atomic_compare_and_swap.__name__ = "atomic.cas", "atomic.compare_and_swap"
ATOMICS = {name: _atomic(name, combine) for name, combine in _UPDATES.items()}
ATOMICS |= {"cas": atomic_cas, "compare_and_swap": atomic_compare_and_swap}


def _width(x: Any) -> int:
    return np.iinfo(type(x)).bits


def _unsigned(x: Any) -> Any:
    return u64(x) if x >= 0 else ~u64(~x) & (~u64(0) >> u64(64 - _width(x)))


def popc(x: Any) -> Any:
    return type(x)(popcount(_unsigned(x)))


def clz(x: Any) -> Any:
    return type(x)(leading_zeros(_unsigned(x)) - 64 + _width(x))


def ffs(x: Any) -> Any:
    return np.uint32(trailing_zeros(x) + 1 if x else 0)


def brev(x: Any) -> Any:
    """Of an unsigned integer, as in CUDA."""
    bits, reverse = _unsigned(x), u64(0)
    for _ in range(_width(x)):
        bits, reverse = bits >> ONE, reverse << ONE | bits & ONE
    return type(x)(reverse)


def fma(a: Any, b: Any, c: Any) -> Any:
    rounded = a * b + c
    if not math.isfinite(rounded):
        return rounded
    return type(rounded)(Fraction(float(a)) * Fraction(float(b)) + Fraction(float(c)))


def selp(condition: Any, a: Any, b: Any) -> Any:
    return a if condition else b


def same(x: Any) -> Any:
    return x


def widened(kind: Any, x: Any) -> Any:
    """A conversion that the user did not write. Unlike a cast, it is no licence to wrap."""
    return kind(x)


def plain(x: Any, low: int, high: int) -> Any:
    """Marks a uint64 or a float that may hold one of Python's integers, from `low` to `high`, and so needs checks."""
    return x


def gcd(a: Any, b: Any) -> Any:
    a, b = abs(a), abs(b)
    while b:
        a, b = b, a % b
    return a


def _rounding(function: Any) -> Callable[[Any], Any]:
    def rounded(x: Any) -> Any:
        return function(x)

    rounded.__name__ = function.__name__
    return rounded


# NumPy's, on a GPU. There `math.floor` gives a float too, but one that stands for Python's integer.
ROUNDINGS = {one.__name__: _rounding(one) for one in (math.floor, math.ceil, math.trunc)}


def math_fmod(a: Any, b: Any) -> Any:
    """On the CPU. This and the next keep the two functions apart, since only NumPy's gives an integer for integers."""
    return np.fmod(a, b)


def numpy_fmod(a: Any, b: Any) -> Any:
    """On a GPU."""
    return math.fmod(a, b)


def sign(x: Any) -> Any:
    return x if x != x else type(x)((x > 0) - (x < 0))


def square(x: Any) -> Any:
    return type(x)(x * x)
