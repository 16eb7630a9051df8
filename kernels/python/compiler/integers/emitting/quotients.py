"""Device code for `a / b` of integers that a float cannot hold."""

from typing import Any

import numpy as np

from .....language.arithmetic import leading_zeros, mul_high
from ...primitives import float_of

u64 = np.uint64
ZERO, ONE = u64(0), u64(1)


def rounded_quotient(a: Any, b: Any) -> float:
    """`a / b` of two words, rounded once, as Python does."""
    if a == ZERO:
        return 0.0
    a_shift, b_shift = leading_zeros(a), leading_zeros(b)
    a, b = a << u64(a_shift), b << u64(b_shift)
    # The whole part of a * 2^54 / b has 54 or 55 bits. Three roundings take the guess at most 12 from it.
    guess = u64(float(a) / float(b) * 2.0**54) - u64(13)
    low, taken = a << u64(54), guess * b
    high, low = (a >> u64(10)) - mul_high(guess, b) - u64(low < taken), low - taken
    while high != ZERO or low >= b:
        guess, high, low = guess + ONE, high - u64(low < b), low - b
    scale = float_of(u64(1023 + b_shift - a_shift - 55) << u64(52))
    return float(guess << ONE | u64(low != ZERO)) * scale  # The last bit breaks what would be a tie.
