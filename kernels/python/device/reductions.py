"""Totals on the device: what the output functions do for each item, and how a block adds its totals to the launch's."""

from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np
from numba import types

from ...language import outputs
from ...language.totals import NAN_KEY, SIGN_BIT, Extremum, Histogram, Max, Min, Sum, uint128
from ..compiler.diagnostics import misuse
from ..compiler.intrinsics import fitting_range
from ..compiler.primitives import (
    atomic_add,
    barrier,
    bits_of,
    block_add,
    block_max,
    compute_here,
    float_of,
    never_copied,
    rounded_add,
    thread,
    threads,
    warp_lane,
    warp_max,
)
from ..compiler.target import Target
from . import maps, top_lists
from .context import OWNER, DeviceFunction, in_sequence
from .result_buffer import (
    BEST_WORDS,
    DIGIT_BITS,
    FLOAT_DIGITS,
    INFINITIES,
    INTEGER_DIGITS,
    NANS,
    ResultLayout,
    TotalPlace,
)

u32, u64 = np.uint32, np.uint64
ZERO, ONE, ALL, SIGN = u64(0), u64(1), u64(NAN_KEY), u64(SIGN_BIT)
DIGIT, DIGIT_MASK = u64(DIGIT_BITS), u64(2**DIGIT_BITS - 1)
FRACTION_BITS, FRACTION_MASK, EXPONENT_MASK = u64(52), u64(2**52 - 1), 2047

_INTEGER = (types.Integer, types.Boolean)


def install(target: Target) -> None:
    for output, total_class, build in (
        (outputs.add, Sum, _adder),
        (outputs.tally, Histogram, _tallier),
        (outputs.keep_max, Max, _extremum_updater),
        (outputs.keep_min, Min, _extremum_updater),
    ):
        target.replace_by_type(output, _chooser(output.__name__, total_class, build))


def flush(layout: ResultLayout) -> DeviceFunction:
    """`step(ctx, bests)`, for the whole block: from registers to its own memory, and on to the result buffer."""
    places = layout.places.values()
    settle = in_sequence([settler(place) for place in places if isinstance(place.total, Sum)])
    deposit = in_sequence([depositor(place) for place in places if place.copies])
    reduce_block = in_sequence(
        [
            _block_reducer(place)
            for place in places
            if isinstance(place.total, Extremum) and not place.is_ranked
        ]
    )

    def step(ctx: Any, bests: Any) -> None:
        settle(ctx, bests)
        reduce_block(ctx, bests)
        barrier()
        deposit(ctx, bests)

    return step


def _chooser(
    output: str, total_class: type, build: Callable[[TotalPlace, Any], DeviceFunction]
) -> Callable[..., Any]:
    def choose(*given: Any) -> Any:
        handle = getattr(given[0], "instance_class", None) if given else None
        if handle is None or not hasattr(handle, "place"):
            raise misuse(f"Write {output}(out.NAME, value), where NAME is one of the workload's totals.")
        if not isinstance(handle.place.total, total_class):
            raise misuse(
                f"{output}() is for a {total_class.__name__}, but out.{handle.name} is a {handle.place.total}."
            )
        if isinstance(handle.place, maps.MapPlace):
            return maps.adder(handle.name, handle.place, given[1:])
        if isinstance(handle.place, maps.StepMapPlace):
            return handle.uses.adder(handle.name, given[1:])
        if len(given) != 2:
            raise misuse(
                f"Write {output}(out.{handle.name}, value). Only a Sum with a `shape` also takes an index."
            )
        wanted = getattr(handle.place.total, "type", int)
        if not _suits(wanted, given[1]):
            takes = {float: "a number", complex: "a number", uint128: "(high, low), two integers"}.get(
                wanted, "an integer"
            )
            value = types.unliteral(given[1])
            takes = "a real number" if wanted is float and isinstance(value, types.Complex) else takes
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
    if wanted is complex:
        return isinstance(value, types.Complex) or _suits(float, value)
    return isinstance(value, (*_INTEGER, types.Float) if wanted is float else _INTEGER)


@cache
def _counter(place: TotalPlace) -> Callable[[Any, Any, Any], None]:
    """`count(ctx, index, amount)`, for an amount of at most one digit."""
    first, in_block, copies = place.first, place.in_block, place.copies

    def count_in_block(ctx: Any, index: Any, amount: Any) -> None:
        before = block_add(
            ctx.counters, u32(in_block + index * copies + (warp_lane() & copies - 1)), u32(amount)
        )
        if u32(before + u32(amount)) < before:
            atomic_add(ctx.results, first + index, 2**32)

    def count_in_results(ctx: Any, index: Any, amount: Any) -> None:
        atomic_add(ctx.results, first + index, amount)

    return count_in_block if copies else count_in_results


@cache
def depositor(place: TotalPlace) -> DeviceFunction:
    first, size, in_block, copies = place.first, place.size, place.in_block, place.copies

    def deposit(ctx: Any, _: Any) -> None:
        index = np.int64(thread())
        while index < size:
            amount = ZERO
            for copy in range(copies):
                never_copied()  # Unrolled, this could set the registers of the whole kernel.
                amount += ctx.counters[u32(in_block + index * copies + copy)]
            if amount != ZERO:
                atomic_add(ctx.results, first + index, amount)
            index += threads()

    return deposit


def _tallier(place: TotalPlace, _: Any) -> DeviceFunction:
    count, bins = _counter(place), u64(place.size)

    def tally(total: Any, index: Any) -> None:
        if u64(index) >= bins:
            raise IndexError
        count(total.ctx, np.int64(index), 1)

    return tally


def _adder(place: TotalPlace, given: Any) -> DeviceFunction:
    add_real, *others = map(_real_adder, place.components())
    if not isinstance(given, types.Complex):
        return add_real
    (add_imaginary,) = others

    def add_complex(total: Any, value: Any) -> None:
        add_real(total, value.real)
        add_imaginary(total, value.imag)

    return add_complex


def _real_adder(place: TotalPlace) -> DeviceFunction:
    """A thread holds a sum in two words: 128 bits of integer, or two floats whose sum is exact."""
    low, high, spill = place.cell, place.cell + 1, _spiller(place)

    def add_integer(total: Any, value: Any) -> None:
        cells = total.ctx.cells
        cells[low] += u64(value)
        cells[high] += u64(cells[low] < u64(value)) - u64(value < 0)

    def add_float(total: Any, value: Any) -> None:
        cells = total.ctx.cells
        large, error = _two_sum(float_of(cells[high]), np.float64(value))
        small, lost = _two_sum(float_of(cells[low]), error)
        if lost != 0.0:
            if not abs(lost) < np.inf:  # The value is not finite, or the running sum would not be.
                large, small, lost = float_of(cells[high]), float_of(cells[low]), np.float64(value)
            spill(total.ctx, lost)
        cells[high], cells[low] = bits_of(large), bits_of(small)

    return add_integer if place.total == Sum(int) else add_float


def _two_sum(a: Any, b: Any) -> tuple[float, float]:
    """Knuth's TwoSum: the rounded sum, and exactly what the rounding lost."""
    rounded = rounded_add(a, b)
    from_b = rounded_add(rounded, -a)
    return rounded, rounded_add(a, from_b - rounded) + rounded_add(b, -from_b)


@cache
def _spiller(place: TotalPlace) -> DeviceFunction:
    """`spill(ctx, value)` adds a float to the sum's digits, exactly."""
    count = _counter(place)

    def spill(ctx: Any, value: Any) -> None:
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
            count(ctx, index, digit)
            index, digit, rest = index + 1, rest & DIGIT_MASK, rest >> DIGIT

    return spill


@cache
def settler(place: TotalPlace) -> DeviceFunction:
    return in_sequence([_real_settler(one) for one in place.components()])


def _real_settler(place: TotalPlace) -> DeviceFunction:
    low, high, count, spill = place.cell, place.cell + 1, _counter(place), _spiller(place)

    def settle_integer(ctx: Any, _: Any) -> None:
        below, above = ctx.cells[low], ctx.cells[high]
        for index in range(INTEGER_DIGITS):
            if below & DIGIT_MASK:
                count(ctx, index, below & DIGIT_MASK)
            below, above = below >> DIGIT | above << u64(64) - DIGIT, above >> DIGIT

    def settle_float(ctx: Any, _: Any) -> None:
        spill(ctx, float_of(ctx.cells[low]))
        spill(ctx, float_of(ctx.cells[high]))

    return settle_integer if place.total == Sum(int) else settle_float


def _extremum_updater(place: TotalPlace, given: Any) -> DeviceFunction:
    key_of, cell = _key(place.total, given), place.cell

    def keep(total: Any, value: Any) -> None:
        cells, (high, low) = total.ctx.cells, key_of(value)
        if (high < cells[cell]) | (high == cells[cell]) & (low < cells[cell + 1]):
            return
        compute_here(low)  # It keeps the return a branch. Selecting the best for every item costs more.
        # A thread meets its items in rising order, so an equal value never wins, unless it is the first.
        if (high > cells[cell]) | (high == cells[cell]) & (low > cells[cell + 1]) | (cells[cell + 2] == ZERO):
            cells[cell], cells[cell + 1], cells[cell + 2] = high, low, ~total.ctx.own[OWNER]

    return top_lists.updater(place, key_of) if place.is_ranked else keep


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


def _block_reducer(place: TotalPlace) -> DeviceFunction:
    cell, first = place.cell, place.first

    def reduce_block(ctx: Any, bests: Any) -> None:
        """Word by word, the threads that hold the block's greatest stay tied."""
        is_tied = True
        words = ctx.cells[cell], ctx.cells[cell + 1], ctx.cells[cell + 2]
        for word in range(BEST_WORDS):
            mine = words[0] if word == 0 else words[1] if word == 1 else words[2]
            best = warp_max(mine if is_tied else ZERO)
            if warp_lane() == 0 and best != ZERO:
                block_max(bests, first + word, best)
            barrier()
            is_tied &= mine == bests[first + word]

    return reduce_block
