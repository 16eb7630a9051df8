"""What programs_1_fields.py imports from its own folder. Never edit this: stores depend on it."""

from typing import NamedTuple

import numpy as np
from slicewise import kernels
from slicewise.kernels import below, mul_high

ODD = np.uint64(0x9E3779B97F4A7C15)
PRIMES = np.array([101, 103, 107, 109])


class Bits(NamedTuple):
    ones: int
    zeros: int


def scrambled(word):
    return mul_high(word, ODD) ^ word


def bits_of(word):
    return Bits(kernels.popcount(word), kernels.leading_zeros(word) + kernels.trailing_zeros(word))


def throws_until(face, stream):
    throws = 1
    while below(stream, 6) != face:
        throws += 1
        yield
    return throws
