"""Totals on the device: what the verbs do for each item, and how a block hands its totals in."""

from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np
from numba import types

from ..compiler.diagnostics import misuse
from ..compiler.primitives import (
    atomic_add,
    barrier,
    bits_of,
    block_add,
    block_max,
    float_of,
    lane,
    rounded_add,
    thread,
    threads,
    warp_max,
)
from ..compiler.target import Target
from ..language import outputs
from ..language.totals import NAN_KEY, SIGN_BIT, Extremum, Histogram, Max, Min, Sum, uint128
from . import maps, top_lists
from .context import OWNER, fitting_range, in_turn
from .result_buffer import DIGIT_BITS, FLOAT_DIGITS, INFINITIES, INTEGER_DIGITS, NANS, PODIUM, Layout, Place

u32, u64 = np.uint32, np.uint64
ZERO, ONE, ALL, SIGN = u64(0), u64(1), u64(NAN_KEY), u64(SIGN_BIT)
DIGIT, DIGIT_MASK = u64(DIGIT_BITS), u64(2**DIGIT_BITS - 1)
FRACTION_BITS, FRACTION_MASK, EXPONENT_MASK = u64(52), u64(2**52 - 1), 2047

Step = Callable[[Any, Any], None]
_INTEGER = (types.Integer, types.Boolean)


def install(target: Target) -> None:
    for verb, kind, build in (
        (outputs.add, Sum, _adder),
        (outputs.tally, Histogram, _tallier),
        (outputs.keep_max, Max, _keeper),
        (outputs.keep_min, Min, _keeper),
    ):
        target.replace_by_type(verb, _chooser(verb.__name__, kind, build))


def hand_in(layout: Layout) -> Step:
    """`step(frame, podiums)`, for the whole block: from registers to its own memory, and on to the ledger."""
    places = layout.places.values()
    settle = in_turn([settler(place) for place in places if isinstance(place.total, Sum)])
    deposit = in_turn([depositor(place) for place in places if place.copies])
    compete = in_turn(
        [_competitor(place) for place in places if isinstance(place.total, Extremum) and not place.is_ranked]
    )

    def step(frame: Any, podiums: Any) -> None:
        settle(frame, podiums)
        compete(frame, podiums)
        barrier()
        deposit(frame, podiums)

    return step


def _chooser(verb: str, kind: type, build: Callable[[Place, Any], Step]) -> Callable[..., Any]:
    def choose(*given: Any) -> Any:
        handle = getattr(given[0], "instance_class", None) if given else None
        if handle is None or not hasattr(handle, "place"):
            raise misuse(f"Write {verb}(out.NAME, value), where NAME is one of the workload's totals.")
        if not isinstance(handle.place.total, kind):
            raise misuse(
                f"{verb}() is for a {kind.__name__}, but out.{handle.name} is a {handle.place.total}."
            )
        if isinstance(handle.place, maps.MapPlace):
            return maps.adder(handle.name, handle.place, given[1:])
        if len(given) != 2:
            raise misuse(
                f"Write {verb}(out.{handle.name}, value). Only a Sum with a `shape` also takes an index."
            )
        wanted = getattr(handle.place.total, "type", int)
        if not _suits(wanted, given[1]):
            takes = {float: "a number", uint128: "(high, low), two integers"}.get(wanted, "an integer")
            value = types.unliteral(given[1])
            raise misuse(f"out.{handle.name} is a {handle.place.total}, and takes {takes}, not {value}.")
        return build(handle.place, given[1])

    return choose


def _suits(wanted: Any, value: Any) -> bool:
    if wanted is uint128:
        return (
            isinstance(value, types.BaseTuple)
            and len(value) == 2
            and all(_suits(int, v) for v in value.types)
        )
    return isinstance(value, (*_INTEGER, types.Float) if wanted is float else _INTEGER)


@cache
def _counter(place: Place) -> Callable[[Any, Any, Any], None]:
    """`count(frame, index, amount)`, for an amount of at most one digit."""
    first, in_block, copies = place.first, place.in_block, place.copies

    def count_in_block(frame: Any, index: Any, amount: Any) -> None:
        before = block_add(
            frame.counters, u32(in_block + index * copies + (lane() & copies - 1)), u32(amount)
        )
        if u32(before + u32(amount)) < before:
            atomic_add(frame.ledger, first + index, 2**32)

    def count_in_ledger(frame: Any, index: Any, amount: Any) -> None:
        atomic_add(frame.ledger, first + index, amount)

    return count_in_block if copies else count_in_ledger


@cache
def depositor(place: Place) -> Step:
    first, size, in_block, copies = place.first, place.size, place.in_block, place.copies

    def deposit(frame: Any, _: Any) -> None:
        index = np.int64(thread())
        while index < size:
            amount = ZERO
            for copy in range(copies):
                amount += frame.counters[u32(in_block + index * copies + copy)]
            if amount != ZERO:
                atomic_add(frame.ledger, first + index, amount)
            index += threads()

    return deposit


def _tallier(place: Place, _: Any) -> Step:
    count, bins = _counter(place), u64(place.size)

    def tally(total: Any, index: Any) -> None:
        if u64(index) >= bins:
            raise IndexError
        count(total.frame, np.int64(index), 1)

    return tally


def _adder(place: Place, _: Any) -> Step:
    """A thread holds a sum in two words: 128 bits of integer, or two floats whose sum is exact."""
    low, high, spill = place.cell, place.cell + 1, _spiller(place)

    def add_integer(total: Any, value: Any) -> None:
        cells = total.frame.cells
        cells[low] += u64(value)
        cells[high] += u64(cells[low] < u64(value)) - u64(value < 0)

    def add_float(total: Any, value: Any) -> None:
        cells = total.frame.cells
        large, error = _two_sum(float_of(cells[high]), np.float64(value))
        small, lost = _two_sum(float_of(cells[low]), error)
        if lost != 0.0:
            if not abs(lost) < np.inf:  # The value is not finite, or the running sum would not be.
                large, small, lost = float_of(cells[high]), float_of(cells[low]), np.float64(value)
            spill(total.frame, lost)
        cells[high], cells[low] = bits_of(large), bits_of(small)

    return add_integer if place.total == Sum(int) else add_float


def _two_sum(a: Any, b: Any) -> tuple[float, float]:
    """Knuth's TwoSum: the rounded sum, and exactly what the rounding lost."""
    rounded = rounded_add(a, b)
    from_b = rounded_add(rounded, -a)
    return rounded, rounded_add(a, from_b - rounded) + rounded_add(b, -from_b)


@cache
def _spiller(place: Place) -> Step:
    """`spill(frame, value)` adds a float to the sum's digits, exactly."""
    count = _counter(place)

    def spill(frame: Any, value: Any) -> None:
        bits = bits_of(value)
        negative = np.int64(bits >= SIGN)
        exponent, fraction = np.int64(bits >> FRACTION_BITS) & EXPONENT_MASK, bits & FRACTION_MASK
        if exponent == EXPONENT_MASK:
            index, digit, rest = NANS if fraction else INFINITIES + negative, ONE, ZERO
        else:
            if exponent:
                exponent, fraction = exponent - 1, fraction | ONE << FRACTION_BITS
            shift = u64(exponent) % DIGIT
            index = negative * FLOAT_DIGITS + np.int64(u64(exponent) // DIGIT)
            digit, rest = fraction << shift & DIGIT_MASK, fraction >> DIGIT - shift
        while digit | rest:
            count(frame, index, digit)
            index, digit, rest = index + 1, rest & DIGIT_MASK, rest >> DIGIT

    return spill


@cache
def settler(place: Place) -> Step:
    low, high, count, spill = place.cell, place.cell + 1, _counter(place), _spiller(place)

    def settle_integer(frame: Any, _: Any) -> None:
        below, above = frame.cells[low], frame.cells[high]
        for index in range(INTEGER_DIGITS):
            if below & DIGIT_MASK:
                count(frame, index, below & DIGIT_MASK)
            below, above = below >> DIGIT | above << u64(64) - DIGIT, above >> DIGIT

    def settle_float(frame: Any, _: Any) -> None:
        spill(frame, float_of(frame.cells[low]))
        spill(frame, float_of(frame.cells[high]))

    return settle_integer if place.total == Sum(int) else settle_float


def _keeper(place: Place, given: Any) -> Step:
    key_of, cell = _key(place.total, given), place.cell

    def keep(total: Any, value: Any) -> None:
        cells, (high, low) = total.frame.cells, key_of(value)
        # A thread meets its items in rising order, so an equal value never wins, unless it is the first.
        if (high > cells[cell]) | (high == cells[cell]) & (low > cells[cell + 1]) | (cells[cell + 2] == ZERO):
            cells[cell], cells[cell + 1], cells[cell + 2] = high, low, ~total.frame.own[OWNER]

    return top_lists.keeper(place, key_of) if place.is_ranked else keep


def _key(total: Any, given: Any) -> Callable[[Any], tuple[Any, Any]]:
    """The mapping of values to keys that `Extremum._value` undoes."""
    flip = ALL if isinstance(total, Min) else ZERO

    def of_float(value: Any) -> tuple[Any, Any]:
        bits = ZERO if value == 0 else bits_of(value)  # -0.0 ties with 0.0.
        return ZERO, ALL if value != value else bits ^ (ALL if bits & SIGN else SIGN) ^ flip

    def of_pair(value: Any) -> tuple[Any, Any]:
        if value[0] < 0 or value[1] < 0:
            raise OverflowError
        return u64(value[0]) ^ flip, u64(value[1]) ^ flip

    if total.type in (float, uint128):
        return of_float if total.type is float else of_pair
    least, greatest = fitting_range(given, np.dtype(total.type))
    offset = SIGN if total.type is int else ZERO

    def of_integer(value: Any) -> tuple[Any, Any]:
        if not least <= value <= greatest:
            raise OverflowError
        return ZERO, u64(value) ^ offset ^ flip

    return of_integer


def _competitor(place: Place) -> Step:
    cell, first = place.cell, place.first

    def compete(frame: Any, podiums: Any) -> None:
        """Word by word, the threads that hold the block's greatest stay in the race."""
        racing = True
        words = frame.cells[cell], frame.cells[cell + 1], frame.cells[cell + 2]
        for word in range(PODIUM):
            mine = words[0] if word == 0 else words[1] if word == 1 else words[2]
            best = warp_max(mine if racing else ZERO)
            if lane() == 0 and best != ZERO:
                block_max(podiums, first + word, best)
            barrier()
            racing &= mine == podiums[first + word]

    return compete
