"""The 64-bit integer operations that searches need.

These bodies state the meaning, and run in plain Python. `device/arithmetic.py` compiles the same.
"""

import math
from typing import Any

import numpy as np

_MASK = 2**64 - 1


def mul_high(a: Any, b: Any) -> np.uint64:
    """The upper 64 bits of the 128-bit product of two unsigned integers."""
    return np.uint64((int(a) & _MASK) * (int(b) & _MASK) >> 64)


def mul_mod(a: Any, b: Any, modulus: Any) -> Any:
    """`a * b % modulus` without overflow, in the type of `modulus`. No argument may be negative."""
    _check(a, b, modulus)
    return type(modulus)(int(a) * int(b) % int(modulus))


def pow_mod(base: Any, exponent: Any, modulus: Any) -> Any:
    """`pow(base, exponent, modulus)`, in the type of `modulus`. No argument may be negative."""
    _check(base, exponent, modulus)
    return type(modulus)(pow(int(base), int(exponent), int(modulus)))


def isqrt(x: Any) -> int:
    """The largest integer whose square is at most `x`."""
    return math.isqrt(int(x))


def popcount(x: Any) -> int:
    """How many of the 64 bits of `x` are set."""
    return (int(x) & _MASK).bit_count()


def leading_zeros(x: Any) -> int:
    """How many zero bits lie above the highest set bit of 64."""
    return 64 - (int(x) & _MASK).bit_length()


def trailing_zeros(x: Any) -> int:
    """How many zero bits lie below the lowest set bit: 64 for zero."""
    return popcount((int(x) & -int(x)) - 1)


def _check(a: Any, b: Any, modulus: Any) -> None:
    if a < 0 or b < 0 or modulus <= 0:
        raise ValueError(f"expected two integers >= 0 and a modulus >= 1, not {a}, {b} and {modulus}")
