"""A simulation's step totals, which stay on the device for later passes to read.

They are counted as the campaign's are, but in a result buffer of their own among the words of control. After a pass
that adds to them, one thread turns each into a number.
"""

from typing import Any

import numpy as np

from ...compiler.diagnostics import misuse
from ...compiler.primitives import atomic_max, bits_of, float_of, fresh_load, warp_lane, warp_max
from ...compiler.target import Target
from ...device import reductions
from ...device.context import DeviceFunction, in_sequence
from ...device.reductions import ALL, DIGIT, DIGIT_MASK, SIGN, ZERO
from ...device.result_buffer import (
    DIGIT_BITS,
    FLOAT_DIGITS,
    INFINITIES,
    INTEGER_DIGITS,
    NANS,
    ResultLayout,
    TotalPlace,
)
from ...language import outputs
from ...language.arithmetic import leading_zeros
from ...language.outputs import local_array
from ...language.totals import Extremum, Min, Sum

i64, u64 = np.int64, np.uint64

BLOCK_COUNTERS = 2048
CARRIED_DIGITS = FLOAT_DIGITS + 3
OVERFLOWED = 0  # This result buffer has no use for a header, so the values are kept there, after this flag.


def install(target: Target, layout: ResultLayout) -> None:
    def choose(*given: Any) -> Any:
        handle = getattr(given[0], "instance_class", None) if len(given) == 1 else None
        if not getattr(handle, "of_step", False):
            raise misuse("Write total_of(out.NAME), where NAME is one of the workload's step_totals.")
        return _reader(handle.place, 1 + list(layout.places).index(handle.name))  # pyright: ignore

    target.replace_by_type(outputs.total_of, choose)


def words(layout: ResultLayout) -> int:
    return layout.words(blocks=1)


def settle(layout: ResultLayout, names: set[str]) -> DeviceFunction:
    """For whole warps, after a tile: from registers to the block's counters."""
    places = [place for name, place in layout.places.items() if name in names]
    return in_sequence(
        [reductions.settler(p) if isinstance(p.total, Sum) else _offerer(layout, p) for p in places]
    )


def deposit(layout: ResultLayout) -> DeviceFunction:
    """For the whole block, after its part of a pass: from there to the result buffer."""
    return in_sequence([reductions.depositor(place) for place in layout.places.values() if place.copies])


def evaluate(layout: ResultLayout) -> DeviceFunction:
    """For one thread, once the whole pass has ended: `step(results, mask)`, with a bit for each total to do."""

    def if_chosen(bit: Any, evaluator: DeviceFunction) -> DeviceFunction:
        def step(results: Any, mask: Any) -> None:
            if mask & bit:
                evaluator(results, 0)

        return step

    places = enumerate(layout.places.values())
    return in_sequence([if_chosen(u64(1 << n), _evaluator(layout, place, 1 + n)) for n, place in places])


def _offerer(layout: ResultLayout, place: TotalPlace) -> DeviceFunction:
    cell, word = place.cell + 1, layout.bests_at + place.first

    def offer(ctx: Any, _: Any) -> None:
        best = warp_max(ctx.cells[cell])
        if warp_lane() == 0 and best != ZERO:
            atomic_max(ctx.results, word, best)

    return offer


def _evaluator(layout: ResultLayout, place: TotalPlace, word: int) -> DeviceFunction:
    first, best_at = place.first, layout.bests_at + place.first

    def extremum(results: Any, _: Any) -> None:
        results[word] = fresh_load(results, best_at)

    def integer(results: Any, _: Any) -> None:
        low, high = ZERO, ZERO
        for index in range(INTEGER_DIGITS - 1, -1, -1):
            digit = fresh_load(results, first + index)
            high, low = high << DIGIT | low >> u64(64) - DIGIT, (low << DIGIT) + digit
            high += u64(low < digit)
        results[word] = low
        results[OVERFLOWED] |= u64(high != (ALL if low & SIGN else ZERO))

    def real(results: Any, _: Any) -> None:
        results[word] = bits_of(_rounded(results, first))

    return extremum if isinstance(place.total, Extremum) else integer if place.total == Sum(int) else real


def _rounded(results: Any, first: Any) -> float:
    """`Sum._value` for a device: the exact sum of the digits, rounded once."""
    above, below = results[first + INFINITIES], results[first + INFINITIES + 1]
    if results[first + NANS] | above | below:
        return np.nan if results[first + NANS] or (above and below) else np.inf if above else -np.inf
    digits, sign = local_array(CARRIED_DIGITS, i64), 1
    for index in range(FLOAT_DIGITS):
        digits[index] = i64(results[first + index] - results[first + FLOAT_DIGITS + index])
    if _carry(digits, 1) < 0:
        sign = -1
        _carry(digits, -1)
    top = CARRIED_DIGITS - 1
    while top > 0 and digits[top] == 0:
        top -= 1
    # Gather 63 bits. Whatever is below them only breaks a tie, so it is folded into the lowest.
    bits, scale, rest = ZERO, DIGIT_BITS * (top + 1), ZERO
    for index in range(top, -1, -1):
        room = u64(min(DIGIT_BITS, leading_zeros(bits) - 1))
        bits, scale = bits << room | u64(digits[index]) >> DIGIT - room, scale - i64(room)
        rest |= u64(digits[index]) & DIGIT_MASK >> room
    half = (scale - 1074) >> 1  # In two halves, since the whole power of two may not be a float.
    return sign * float(bits | u64(rest != ZERO)) * _power(half) * _power(scale - 1074 - half)


def _carry(digits: Any, sign: Any) -> Any:
    """Multiply by `sign`, and bring each digit into its range. Returns what is carried out at the top."""
    carry = 0
    for index in range(CARRIED_DIGITS):
        carry += sign * digits[index]
        digits[index], carry = carry & i64(DIGIT_MASK), carry >> DIGIT_BITS
    return carry


def _power(exponent: Any) -> float:
    return float_of(u64(exponent + 1023) << u64(52))


def _reader(place: TotalPlace, word: int) -> Any:
    """The inverse of `accumulate._key`. Before any value is offered it gives the one that any would beat."""
    total = place.total
    is_sum, flip = isinstance(total, Sum), ALL if isinstance(total, Min) else ZERO
    none, offset = np.inf if isinstance(total, Min) else -np.inf, ZERO if is_sum else SIGN

    def real(total: Any) -> float:
        key = total.ctx.results[word]
        if is_sum:
            return float_of(key)
        bits = key ^ flip
        return (
            none if key == ZERO else np.nan if key == ALL else float_of(bits ^ (SIGN if bits & SIGN else ALL))
        )

    def signed(total: Any) -> Any:
        return i64(total.ctx.results[word] ^ flip ^ offset)

    def unsigned(total: Any) -> Any:
        return total.ctx.results[word] ^ flip

    return {float: real, int: signed}.get(getattr(total, "type", None), unsigned)  # pyright: ignore
