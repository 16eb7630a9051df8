"""A simulation's step totals, which stay on the device for later passes to read.

They are counted as the campaign's are, but in a result buffer of their own among the words of control. After a pass
that adds to them, one thread turns each into a number. The cells of the maps follow that buffer. Once a step has no
more use for a map it is *stale*, and the whole grid clears it at the start of the next pass.
"""

import math
from collections.abc import Callable, Collection, Sequence
from functools import partial
from typing import Any

import numpy as np

from ....declaration.workload import Bound
from ....language import outputs
from ....language.arithmetic import leading_zeros
from ....language.maps import maps_among
from ....language.outputs import local_array
from ....language.totals import Extremum, Min, Sum
from ....python.compiler.diagnostics import misuse
from ....python.compiler.primitives import (
    atomic_max,
    bits_of,
    float_of,
    fresh_load,
    never_copied,
    threads,
    warp_lane,
    warp_max,
    words_after,
)
from ....python.compiler.target import Target
from ....python.compiler.views import ViewType, view_maker
from ....python.device import maps, reductions
from ....python.device.context import DeviceFunction, in_sequence
from ....python.device.maps import MapUses
from ....python.device.reductions import ALL, DIGIT, DIGIT_MASK, SIGN, ZERO
from ....python.device.result_buffer import (
    DIGIT_BITS,
    FLOAT_DIGITS,
    INFINITIES,
    INTEGER_DIGITS,
    NANS,
    ResultLayout,
    TotalPlace,
)
from ....python.device.spec import StepMapPlace
from ....python.device.wrapper import grid_thread

i64, u64 = np.int64, np.uint64

BLOCK_COUNTERS = 2048
CARRIES = 3  # The digits that a counter can carry into.
CARRIED_DIGITS = FLOAT_DIGITS + CARRIES
OVERFLOWED = 0  # This result buffer has no use for a header, so the values are kept there, after this flag.
OVERFLOWED_MAP = 81  # The number of the map that set it, if one did.
LINE_WORDS = 16  # A map starts on a cache line of its own.


def layout_of(bound: Bound, target: Target) -> ResultLayout:
    """Under the name of a map, it has the sum of the magnitudes that were added to it."""
    magnitudes = dict.fromkeys(maps_among(bound.step_totals), Sum(int))
    return ResultLayout.of(bound.step_totals | magnitudes, target.warp_size, BLOCK_COUNTERS)


def map_places(bound: Bound, layout: ResultLayout) -> dict[str, StepMapPlace]:
    places, end = {}, words(layout)
    for number, (name, total) in enumerate(maps_among(bound.step_totals).items(), start=len(bound.maps) + 1):
        first = -(-end // LINE_WORDS) * LINE_WORDS
        places[name] = StepMapPlace(total, number, first, layout.places[name])
        end = first + math.prod(total.shape)
    return places


def install(target: Target, layout: ResultLayout, places: dict[str, StepMapPlace]) -> None:
    viewers = {name: _viewer(target, name, place) for name, place in places.items()}

    def choose(*given: Any) -> Any:
        handle: Any = getattr(given[0], "instance_class", None) if len(given) == 1 else None
        if not getattr(handle, "of_step", False):
            raise misuse("Write total_of(out.NAME), where NAME is one of the workload's step_totals.")
        if handle.name in viewers:
            handle.uses.note_read(handle.name)
            return viewers[handle.name]
        word = 1 + list(layout.places).index(handle.name)
        if imaginary := _imaginary_words(layout).get(handle.name):
            return lambda total: complex(
                float_of(total.ctx.results[word]), float_of(total.ctx.results[imaginary])
            )
        return _reader(handle.place, word)

    target.replace_by_type(outputs.total_of, choose)


def words(layout: ResultLayout) -> int:
    return layout.words(blocks=1) + len(_imaginary_words(layout))


def _imaginary_words(layout: ResultLayout) -> dict[str, int]:
    """The header has room for one word of each value, so the second of a complex one follows the buffer."""
    names = [name for name, place in layout.places.items() if place.total == Sum(complex)]
    return {name: word for word, name in enumerate(names, start=layout.words(blocks=1))}


def settle(layout: ResultLayout, names: set[str]) -> DeviceFunction:
    """For whole warps, after a tile: from registers to the block's counters."""
    places = [place for name, place in layout.places.items() if name in names]
    return in_sequence(
        [reductions.settler(p) if isinstance(p.total, Sum) else _offerer(layout, p) for p in places]
    )


def deposit(layout: ResultLayout) -> DeviceFunction:
    """For the whole block, after its part of a pass: from there to the result buffer."""
    return in_sequence([reductions.depositor(place) for place in layout.places.values() if place.copies])


def deposit_maps(uses: Sequence[MapUses]) -> DeviceFunction:
    """The same for the block's copies of maps: `step(ctx, k)`, after pass `k`."""

    def after(own: int, deposit: DeviceFunction) -> DeviceFunction:
        def step(ctx: Any, k: Any) -> None:
            if k == own:
                deposit(ctx, 0)

        return step

    return in_sequence([after(k, one.deposit()) for k, one in enumerate(uses) if any(one.added.values())])


def clear_maps(layout: ResultLayout, places: dict[str, StepMapPlace], results_at: int) -> DeviceFunction:
    """For the whole grid: `step(launch, mask)`, with a bit for each total to do."""

    def clearer(bit: Any, first: int, end: int) -> DeviceFunction:
        def step(launch: Any, mask: Any) -> None:
            if mask & bit:
                word = first + grid_thread(launch)
                while word < end:
                    launch.control[word] = ZERO
                    word += i64(launch.blocks) * threads()

        return step

    spans = {
        name: (results_at + one.first, results_at + one.first + one.size) for name, one in places.items()
    }
    return in_sequence([clearer(mask_of(layout, {name}), *span) for name, span in spans.items()])


def mask_of(layout: ResultLayout, names: Collection[str]) -> Any:
    return u64(sum(1 << n for n, name in enumerate(layout.places) if name in names))


def evaluate(layout: ResultLayout, places: dict[str, StepMapPlace]) -> DeviceFunction:
    """For one thread, once the whole pass has ended: `step(results, mask)`, with a bit for each total to do."""

    def if_chosen(bit: Any, evaluator: DeviceFunction) -> DeviceFunction:
        def step(results: Any, mask: Any) -> None:
            if mask & bit:
                evaluator(results, 0)

        return step

    steps = []
    for n, (name, place) in enumerate(layout.places.items()):
        pairs = zip(place.components(), (1 + n, _imaginary_words(layout).get(name, 0)), strict=False)
        evaluator = in_sequence([_evaluator(layout, one, word) for one, word in pairs])
        steps.append(
            if_chosen(u64(1 << n), _naming(places[name], evaluator) if name in places else evaluator)
        )
    return in_sequence(steps)


def _naming(place: StepMapPlace, evaluator: DeviceFunction) -> DeviceFunction:
    number = u64(place.number)

    def step(results: Any, _: Any) -> None:
        before = results[OVERFLOWED]
        evaluator(results, 0)
        if results[OVERFLOWED] != before:
            results[OVERFLOWED_MAP] = number

    return step


def _viewer(target: Target, name: str, place: StepMapPlace) -> Callable[[Any], Any]:
    reader, first = partial(maps.reader, name, place.total), place.first
    make = view_maker(ViewType(target, f"total_of(out.{name})", place.total.shape[0], reader))
    return lambda total: make(words_after(total.ctx.results, first))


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
    # Unrolled, the loops below would take all of a GPU's registers, and so set those of every pass.
    low, top = FLOAT_DIGITS, 0
    for index in range(FLOAT_DIGITS):
        never_copied()
        if results[first + index] != results[first + FLOAT_DIGITS + index]:
            low, top = min(low, index), index + CARRIES
    if low > top:
        return 0.0
    digits, sign = local_array(CARRIED_DIGITS, i64), 1
    for index in range(low, top - CARRIES + 1):
        never_copied()
        digits[index] = i64(results[first + index] - results[first + FLOAT_DIGITS + index])
    if _carry(digits, low, top, 1) < 0:
        sign = -1
        _carry(digits, low, top, -1)
    while top > 0 and digits[top] == 0:
        top -= 1
    # Gather 63 bits. Whatever is below them only breaks a tie, so it is folded into the lowest.
    bits, scale, rest = ZERO, DIGIT_BITS * (top + 1), ZERO
    for index in range(top, -1, -1):
        never_copied()
        room = u64(min(DIGIT_BITS, leading_zeros(bits) - 1))
        bits, scale = bits << room | u64(digits[index]) >> DIGIT - room, scale - i64(room)
        rest |= u64(digits[index]) & DIGIT_MASK >> room
    half = (scale - 1074) >> 1  # In two halves, since the whole power of two may not be a float.
    return sign * float(bits | u64(rest != ZERO)) * _power(half) * _power(scale - 1074 - half)


def _carry(digits: Any, low: Any, top: Any, sign: Any) -> Any:
    """Multiply by `sign`, and bring each digit into its range. Returns what is carried out at the top."""
    carry = 0
    for index in range(low, top + 1):
        never_copied()
        carry += sign * digits[index]
        digits[index], carry = carry & i64(DIGIT_MASK), carry >> DIGIT_BITS
    return carry


def _power(exponent: Any) -> float:
    return float_of(u64(exponent + 1023) << u64(52))


def _reader(place: TotalPlace, word: int) -> Any:
    """The inverse of `reductions._key`. Before any value is offered it gives the one that any would beat."""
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
