"""The compiled forms of `language/arithmetic.py` that are built from 64-bit operations."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from ...language import arithmetic
from ...language.arithmetic import leading_zeros, mul_high
from ..compiler.intrinsics import require_integers
from ..compiler.primitives import cast_like
from ..compiler.target import Target

u64 = np.uint64
ZERO, ONE, HALF, LOW = u64(0), u64(1), u64(32), u64(0xFFFFFFFF)


def install(target: Target) -> None:
    for plain, compiled in {
        arithmetic.mul_mod: mul_mod,
        arithmetic.pow_mod: pow_mod,
        arithmetic.isqrt: isqrt,
    }.items():
        target.replace_by_type(plain, _for_integers(compiled))


def _for_integers(compiled: Callable[..., Any]) -> Callable[..., Any]:
    def choose(*given: Any) -> Any:
        require_integers(compiled.__name__, *given)
        return compiled

    return choose


def mul_mod(a: Any, b: Any, modulus: Any) -> Any:
    if a < 0 or b < 0 or modulus <= 0:
        raise ValueError
    return cast_like(modulus, _product_mod(u64(a), u64(b), u64(modulus)))


def pow_mod(base: Any, exponent: Any, modulus: Any) -> Any:
    if base < 0 or exponent < 0 or modulus <= 0:
        raise ValueError
    square, bits, m = u64(base), u64(exponent), u64(modulus)
    result = ONE % m
    while bits != ZERO:
        if bits & ONE:
            result = _product_mod(result, square, m)
        square, bits = _product_mod(square, square, m), bits >> ONE
    return cast_like(modulus, result)


def isqrt(x: Any) -> Any:
    if x < 0:
        raise ValueError
    # Rounding x to a float can carry the root up to the next integer, but never down past one.
    root = min(u64(math.sqrt(float(x))), LOW)
    return np.int64(root - ONE if root * root > u64(x) else root)


def _product_mod(a: Any, b: Any, m: Any) -> Any:
    """Long division in base 2^32 (Knuth's algorithm D), keeping only the remainder."""
    high, low = mul_high(a, b), a * b
    if high == ZERO:
        return low % m
    if high >= m:
        high %= m
    shift = u64(leading_zeros(m))
    m, high, low = m << shift, high << shift | low >> ONE >> (u64(63) - shift), low << shift
    return _bring_down(_bring_down(high, low >> HALF, m), low & LOW, m) >> shift


def _bring_down(remainder: Any, digit: Any, m: Any) -> Any:
    """(remainder * 2^32 + digit) mod m, where the top bit of m is set and remainder < m."""
    top = m >> HALF
    guess = remainder // top
    rest = remainder - guess * top
    while rest <= LOW and (guess > LOW or guess * (m & LOW) > (rest << HALF | digit)):
        guess, rest = guess - ONE, rest + top
    return (remainder << HALF | digit) - guess * m
