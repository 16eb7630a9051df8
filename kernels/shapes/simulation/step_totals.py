"""A simulation's step totals, which stay on the device for later passes to read.

They are counted as the campaign's are, but in a ledger of their own among the words of control. After a pass
that adds to them, one thread turns each into a number.
"""

from typing import Any

import numpy as np

from ...compiler.diagnostics import misuse
from ...compiler.primitives import atomic_max, bits_of, float_of, fresh_load, lane, warp_max
from ...compiler.target import Target
from ...device import reductions
from ...device.context import in_turn
from ...device.reductions import ALL, DIGIT, DIGIT_MASK, SIGN, ZERO, Step
from ...device.result_buffer import DIGIT_BITS, FLOAT_DIGITS, INFINITIES, INTEGER_DIGITS, NANS, Layout, Place
from ...language import outputs
from ...language.arithmetic import leading_zeros
from ...language.outputs import local_array
from ...language.totals import Extremum, Min, Sum

i64, u64 = np.int64, np.uint64

BLOCK_COUNTERS = 2048
CARRIED_DIGITS = FLOAT_DIGITS + 3
OVERFLOWED = 0  # This ledger has no use for a header, so the values are kept there, after this flag.


def install(target: Target, layout: Layout) -> None:
    def choose(*given: Any) -> Any:
        handle = getattr(given[0], "instance_class", None) if len(given) == 1 else None
        if not getattr(handle, "of_step", False):
            raise misuse("Write total_of(out.NAME), where NAME is one of the workload's step_totals.")
        return _reader(handle.place, 1 + list(layout.places).index(handle.name))  # pyright: ignore

    target.replace_by_type(outputs.total_of, choose)


def words(layout: Layout) -> int:
    return layout.words(blocks=1)


def settle(layout: Layout, names: set[str]) -> Step:
    """For whole warps, after a tile: from registers to the block's counters."""
    places = [place for name, place in layout.places.items() if name in names]
    return in_turn(
        [reductions.settler(p) if isinstance(p.total, Sum) else _offerer(layout, p) for p in places]
    )


def deposit(layout: Layout) -> Step:
    """For the whole block, after its part of a pass: from there to the ledger."""
    return in_turn([reductions.depositor(place) for place in layout.places.values() if place.copies])


def evaluate(layout: Layout) -> Step:
    """For one thread, once the whole pass has ended: `step(ledger, mask)`, with a bit for each total to do."""

    def if_chosen(bit: Any, evaluator: Step) -> Step:
        def step(ledger: Any, mask: Any) -> None:
            if mask & bit:
                evaluator(ledger, 0)

        return step

    places = enumerate(layout.places.values())
    return in_turn([if_chosen(u64(1 << n), _evaluator(layout, place, 1 + n)) for n, place in places])


def _offerer(layout: Layout, place: Place) -> Step:
    cell, word = place.cell + 1, layout.podiums_at + place.first

    def offer(frame: Any, _: Any) -> None:
        best = warp_max(frame.cells[cell])
        if lane() == 0 and best != ZERO:
            atomic_max(frame.ledger, word, best)

    return offer


def _evaluator(layout: Layout, place: Place, word: int) -> Step:
    first, podium = place.first, layout.podiums_at + place.first

    def extremum(ledger: Any, _: Any) -> None:
        ledger[word] = fresh_load(ledger, podium)

    def integer(ledger: Any, _: Any) -> None:
        low, high = ZERO, ZERO
        for index in range(INTEGER_DIGITS - 1, -1, -1):
            digit = fresh_load(ledger, first + index)
            high, low = high << DIGIT | low >> u64(64) - DIGIT, (low << DIGIT) + digit
            high += u64(low < digit)
        ledger[word] = low
        ledger[OVERFLOWED] |= u64(high != (ALL if low & SIGN else ZERO))

    def real(ledger: Any, _: Any) -> None:
        ledger[word] = bits_of(_rounded(ledger, first))

    return extremum if isinstance(place.total, Extremum) else integer if place.total == Sum(int) else real


def _rounded(ledger: Any, first: Any) -> float:
    """`Sum._value` for a device: the exact sum of the digits, rounded once."""
    above, below = ledger[first + INFINITIES], ledger[first + INFINITIES + 1]
    if ledger[first + NANS] | above | below:
        return np.nan if ledger[first + NANS] or (above and below) else np.inf if above else -np.inf
    digits, sign = local_array(CARRIED_DIGITS, i64), 1
    for index in range(FLOAT_DIGITS):
        digits[index] = i64(ledger[first + index] - ledger[first + FLOAT_DIGITS + index])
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


def _reader(place: Place, word: int) -> Any:
    """The inverse of `accumulate._key`. Before any value is offered it gives the one that any would beat."""
    total = place.total
    is_sum, flip = isinstance(total, Sum), ALL if isinstance(total, Min) else ZERO
    none, offset = np.inf if isinstance(total, Min) else -np.inf, ZERO if is_sum else SIGN

    def real(total: Any) -> float:
        key = total.frame.ledger[word]
        if is_sum:
            return float_of(key)
        bits = key ^ flip
        return (
            none if key == ZERO else np.nan if key == ALL else float_of(bits ^ (SIGN if bits & SIGN else ALL))
        )

    def signed(total: Any) -> Any:
        return i64(total.frame.ledger[word] ^ flip ^ offset)

    def unsigned(total: Any) -> Any:
        return total.frame.ledger[word] ^ flip

    return {float: real, int: signed}.get(getattr(total, "type", None), unsigned)  # pyright: ignore
