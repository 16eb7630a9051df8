"""The CRC-32C of runs of bytes together, from that of each. zlib's crc32_combine does the same for its CRC."""

from functools import lru_cache
from typing import Any

import google_crc32c
import numpy as np
from numpy.typing import NDArray

# A CRC is a polynomial over GF(2), whose lowest term is in the highest bit.
POLYNOMIAL, ONE, X = 0x82F63B78, 0x80000000, 0x40000000
PERIOD = 2**31 - 1  # x to this power is 1.


def combine(first: Any, second: Any, second_bytes: int) -> Any:
    """It is `first` times x to the power of the second run's bits, plus `second`. Both may be arrays."""
    return _times(first, _power_of_x(8 * second_bytes)) ^ second


def combine_all(sums: NDArray[np.uint32], size: int) -> int:
    """Of runs that each have `size` bytes."""
    while len(sums) > 1:
        sums = np.pad(sums, (len(sums) % 2, 0))
        sums, size = combine(sums[0::2], sums[1::2], size), 2 * size
    return int(sums.sum())


def without_padding(padded: Any, padding: int) -> Any:
    """Of a run without the zero bytes at its end."""
    return _times(padded ^ google_crc32c.value(bytes(padding)), _power_of_x(-8 * padding))


def _times(factor: Any, other: int) -> Any:
    product = 0
    for term in range(32):
        if other & ONE >> term:
            product = product ^ factor
        factor = factor >> 1 ^ POLYNOMIAL * (factor & 1)
    return product


@lru_cache
def _power_of_x(exponent: int) -> int:
    power = ONE
    for bit in f"{exponent % PERIOD:b}":
        power = _times(power, _times(power, X) if bit == "1" else power)
    return power
