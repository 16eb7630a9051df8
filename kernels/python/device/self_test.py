"""A known-answer test, which a device must pass before it is given work."""

from typing import Any

import numpy as np

from ...errors import DeviceError
from ...language.randomness import philox
from ..compiler.primitives import atomic_add, words_at

# The third Philox4x32-10 vector of Random123's tests/kat_vectors: counter, key, and output.
INPUT = (0x243F6A88, 0x85A308D3, 0x13198A2E, 0x03707344, 0xA4093822, 0x299F31D0)
EXPECTED = (0xD16CFE09, 0x94FDCCEB, 0x5001E420, 0x24126EA1)
QUOTIENT = EXPECTED[0] / EXPECTED[1]
RIGHT = len(INPUT)


def make_input() -> np.ndarray:
    """The input goes through memory, or the compiler would answer it."""
    return np.array([*INPUT, 0], np.uint64)


def kernel(address: Any) -> None:
    words = words_at(address)
    a, b, c, d = philox((words[0], words[1], words[2], words[3]), (words[4], words[5]))
    if (
        (a == EXPECTED[0])
        & (b == EXPECTED[1])
        & (c == EXPECTED[2])
        & (d == EXPECTED[3])
        & (a / b == QUOTIENT)
    ):
        atomic_add(words, RIGHT, 1)


def check(words: np.ndarray, threads: int) -> None:
    if words[RIGHT] != threads:
        raise DeviceError(
            f"it failed the known-answer test: {words[RIGHT]:,} of {threads:,} threads were right"
        )
