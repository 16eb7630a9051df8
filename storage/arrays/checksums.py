"""The CRC-32C of two runs of bytes together, from that of each. zlib's crc32_combine does the same for its CRC."""

from functools import lru_cache

import google_crc32c

# A CRC is a polynomial over GF(2), whose lowest term is in the highest bit.
POLYNOMIAL, ONE, INVERTED = 0x82F63B78, 0x80000000, 0xFFFFFFFF


def combine(first: int, second: int, second_bytes: int) -> int:
    """It is `first` times x to the power of the second run's bits, plus `second`."""
    power = _power_of_x(second_bytes)
    for term in range(32):
        if power & ONE >> term:
            second ^= first
        first = first >> 1 ^ (POLYNOMIAL if first & 1 else 0)
    return second


@lru_cache
def _power_of_x(size: int) -> int:
    """Each zero bit multiplies a CRC by x, once the inversions at its start and its end are undone."""
    return google_crc32c.extend(ONE ^ INVERTED, bytes(size)) ^ INVERTED
