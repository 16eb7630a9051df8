"""Random numbers that depend only on a seed, a stream's number and a position in that stream.

The generator is Philox4x32-10 (Salmon, Moraes, Dror and Shaw, SC11). The layout and the
distributions are part of the store's format (docs/format.md): changing either would splice two
different campaigns together at a resume.
"""

import math
import sys
from contextvars import ContextVar
from typing import Any, NamedTuple

import numpy as np

from .arithmetic import mul_high

u32, u64 = np.uint32, np.uint64

MULTIPLIERS = (u32(0xD2511F53), u32(0xCD9E8D57))
KEY_STEPS = (u64(0x9E3779B9), u64(0xBB67AE85))
ROUNDS = 10
HALF, LOW = u64(32), u64(0xFFFFFFFF)
ONE = u64(1)

SEED, NUMBER, POSITION, SPARE = range(4)

# While a workload is checked, the `StreamWatcher` that is told of each new stream.
stream_watcher: ContextVar[Any] = ContextVar("stream_watcher", default=None)


class RandomStream(NamedTuple):
    words: Any


def random_stream(seed: Any, number: Any) -> RandomStream:
    """Stream `number` of `seed`, from its beginning. Pass it down to helpers; never return it.

    Given `out` for `number`, it is the caller's own stream, which never repeats itself: a lane's goes on
    from step to step, and a pass has a new one for each index at each step.
    """
    if (words := getattr(number, "_stream", None)) is not None:
        words[SEED] = int(seed) % 2**64
        words[POSITION] += words[POSITION] & ONE  # The spare half of a block is not kept between steps.
        return RandomStream(words)
    seed, number = int(seed) % 2**64, int(number) % 2**64
    if watcher := stream_watcher.get():
        watcher.begin(seed, number, sys._getframe(1))
    return RandomStream(np.array([seed, number, 0, 0], np.uint64))


def own_stream(out: Any) -> RandomStream:
    """The caller's own stream, just as it was left. Compiled generators take it up again with this."""
    return RandomStream(out._stream)


def wide_product(a: Any, b: Any) -> np.uint64:
    """Of two uint32."""
    return u64(a) * u64(b)


def philox(counter: Any, key: Any) -> tuple[Any, Any, Any, Any]:
    """Four random 32-bit words from a counter of four and a key of two."""
    a, b, c, d = u32(counter[0]), u32(counter[1]), u32(counter[2]), u32(counter[3])
    first, second = u32(key[0]), u32(key[1])
    for _ in range(ROUNDS):
        left, right = wide_product(MULTIPLIERS[0], a), wide_product(MULTIPLIERS[1], c)
        a, b = u32(u32(right >> HALF) ^ b ^ first), u32(right & LOW)
        c, d = u32(u32(left >> HALF) ^ d ^ second), u32(left & LOW)
        first, second = u32((first + KEY_STEPS[0]) & LOW), u32((second + KEY_STEPS[1]) & LOW)
    return a, b, c, d


def random_bits(stream: RandomStream) -> np.uint64:
    """The next 64 random bits."""
    words = stream.words
    seed, number, position = words[SEED], words[NUMBER], words[POSITION]
    words[POSITION] = position + ONE
    if position & ONE:
        return words[SPARE]
    block = position >> ONE
    a, b, c, d = philox(
        (block & LOW, block >> HALF, number & LOW, number >> HALF), (seed & LOW, seed >> HALF)
    )
    words[SPARE] = u64(d) << HALF | u64(c)
    return u64(b) << HALF | u64(a)


def uniform(stream: RandomStream) -> float:
    """A float64 strictly between 0 and 1, so that its logarithm is always finite."""
    return (float(random_bits(stream) >> u64(12)) + 0.5) * 2.0**-52


def normal(stream: RandomStream) -> float:
    """A standard normal float64, by Box and Muller's method."""
    radius = math.sqrt(-2.0 * math.log(uniform(stream)))
    return radius * math.cos(2.0 * math.pi * uniform(stream))


def below(stream: RandomStream, bound: Any) -> int:
    """An integer from 0 to `bound - 1`, exactly uniform, by Lemire's method."""
    if not 0 < bound <= 0x7FFFFFFFFFFFFFFF:
        raise ValueError("the bound must be from 1 to 2**63 - 1")
    span = u64(bound)
    while True:
        bits = random_bits(stream)
        fraction = bits * span
        if fraction >= span or fraction >= (~span + ONE) % span:
            return int(np.int64(mul_high(bits, span)))
