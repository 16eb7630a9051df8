"""Maps on the device.

A campaign's map holds only what the present job has added, and all threads add to it directly.

A step total's map is among a simulation's words of control. An add to it does not wait to see its cell, since an atomic
that returns nothing is faster. Instead the map has a `Sum(int)` of the magnitudes that it was given. While that fits in
an int64 no cell can have wrapped, and unlike a cell's running value it does not depend on the order of the adds.
"""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numba import types

from ...declaration.workload import Bound
from ...language.maps import CELL_BYTES, MOST_UNITS
from ...language.randomness import wide_product
from ...language.totals import Sum
from ..compiler.diagnostics import misuse
from ..compiler.intrinsics import fitting_range
from ..compiler.primitives import (
    atomic_add,
    atomic_max,
    blind_add,
    block_add,
    rounded_add,
    thread,
    threads,
    warp_lane,
    words_at,
)
from .context import MAPS, DeviceFunction, in_sequence
from .result_buffer import MOST_COPIED, OVERFLOWED
from .spec import MapPlace, StepMapPlace

i64, u32, u64 = np.int64, np.uint32, np.uint64
ZERO, HALF = u64(0), u64(32)
_INTEGER = (types.Integer, types.Boolean)


@dataclass(frozen=True)
class BlockCopy:
    """A block's own copies of a map, among its counters. A GPU adds only 32 bits at once there, so cells are halved."""

    lows: int
    highs: int
    copies: int  # The threads of a warp take them in turn, and so meet less often.


@dataclass
class MapUses:
    """What one pass does with the maps. It is filled in as the pass is compiled, from the calls that Numba types."""

    places: Mapping[str, StepMapPlace]
    room: range  # The block's counters that are still free. They hold zeros between passes.
    warp_size: int
    added: dict[str, BlockCopy | None] = field(default_factory=dict)
    read: set[str] = field(default_factory=set)

    def note_read(self, name: str) -> None:
        self.read.add(name)
        self._refuse_both(name)

    def adder(self, name: str, given: tuple[Any, ...]) -> Callable[[Any, Any, Any], None]:
        """`add(total, index, value)`, where `given` has the Numba types of the last two."""
        place = self.places[name]
        cell_at, units_of = _converters(name, place.total, given)
        if name not in self.added:
            self.added[name] = self._allocate(place.size)
        self._refuse_both(name)
        copy, low, high = self.added[name], place.magnitudes.cell, place.magnitudes.cell + 1
        put = _block_adder(copy, self.warp_size) if copy else _direct_adder(place.first)

        def add(total: Any, index: Any, value: Any) -> None:
            ctx, (cell, is_within), (units, fits) = total.ctx, cell_at(index), units_of(value)
            if not is_within & fits:
                raise IndexError
            put(ctx, cell, units)
            magnitude = ZERO - units if i64(units) < 0 else units
            ctx.cells[low] += magnitude
            ctx.cells[high] += u64(ctx.cells[low] < magnitude)

        return add

    def deposit(self) -> DeviceFunction:
        """For the whole block, after its part of the pass: empties its copies into the maps."""
        return in_sequence([_depositor(self.places[name], copy) for name, copy in self.added.items() if copy])

    def _allocate(self, size: int) -> BlockCopy | None:
        copies = self.warp_size
        while copies > 1 and size * copies > MOST_COPIED:
            copies //= 2
        if 2 * size * copies > len(self.room):
            return None
        lows, self.room = self.room.start, self.room[2 * size * copies :]
        return BlockCopy(lows, lows + size * copies, copies)

    def _refuse_both(self, name: str) -> None:
        if name in self.read and name in self.added:
            raise misuse(
                f"This pass both adds to the map out.{name} and reads it, so what it read would depend on the timing "
                "of its indices. Read it in a later pass, or add to a second map."
            )


def places_of(bound: Bound) -> dict[str, MapPlace]:
    offsets, _ = bound.map_offsets()
    return {
        name: MapPlace(total, n, offsets[name]) for n, (name, total) in enumerate(bound.maps.items(), start=1)
    }


def adder(name: str, place: MapPlace, given: tuple[Any, ...]) -> Callable[[Any, Any, Any], None]:
    """`add(total, index, value)`, where `given` has the Numba types of the last two."""
    first, number = place.offset // CELL_BYTES, place.number
    cell_at, units_of = _converters(name, place.total, given)

    def add(total: Any, index: Any, value: Any) -> None:
        """One test covers the index and the value, since a branch for each costs more than their arithmetic."""
        ctx, (cell, is_within), (units, fits) = total.ctx, cell_at(index), units_of(value)
        if not is_within & fits:
            raise IndexError
        before = atomic_add(words_at(ctx.own[MAPS] + wide_product(cell, u32(CELL_BYTES))), first, units)
        if i64((before ^ before + units) & (units ^ before + units)) < 0:
            atomic_max(ctx.results, OVERFLOWED, number)

    return add


def reader(name: str, total: Sum, given: Any) -> Callable[[Any, Any], Any]:
    """`read(words, index)`, for an index of the Numba type `given`. A negative one counts from the end."""
    if not _is_index(total, given):
        raise misuse(
            f"total_of(out.{name}) has the shape {total.shape}. Read one cell at a time, with {_an_index(total)}."
        )
    cell_at, resolution = _locator(total.shape, given, _within_from_either_end), total.resolution

    def integer(words: Any, index: Any) -> Any:
        cell, is_within = cell_at(index)
        if not is_within:
            raise IndexError
        return i64(words[cell])

    def real(words: Any, index: Any) -> float:
        """Adding zero keeps a GPU from fusing the product with the caller's next sum."""
        return rounded_add(integer(words, index) * resolution, 0.0)

    return real if resolution else integer


def _direct_adder(first: int) -> Callable[[Any, Any, Any], None]:
    def put(ctx: Any, cell: Any, units: Any) -> None:
        blind_add(ctx.results, first + i64(cell), units)

    return put


def _block_adder(copy: BlockCopy, warp_size: int) -> Callable[[Any, Any, Any], None]:
    lows, highs, copies = copy.lows, copy.highs, copy.copies
    is_plain = warp_size == 1  # A CPU's add is not atomic here, and costs less than a branch around it.

    def put(ctx: Any, cell: Any, units: Any) -> None:
        slot, low = u32(cell * copies + (warp_lane() & copies - 1)), u32(units)
        before = block_add(ctx.counters, u32(lows + slot), low)
        high = u32((units >> HALF) + u64(u32(before + low) < low))
        if is_plain or high:
            block_add(ctx.counters, u32(highs + slot), high)

    return put


def _depositor(place: StepMapPlace, copy: BlockCopy) -> DeviceFunction:
    first, size, lows, highs, copies = place.first, place.size, copy.lows, copy.highs, copy.copies

    def deposit(ctx: Any, _: Any) -> None:
        cell = i64(thread())
        while cell < size:
            units = ZERO
            for turn in range(copies):
                # Neighbours start in different banks. With a sum for the XOR, LLVM 22 vectorises past the wrap.
                slot = cell * copies + ((cell ^ turn) & copies - 1)
                low, high = u32(lows + slot), u32(highs + slot)
                units += u64(ctx.counters[high]) << HALF | u64(ctx.counters[low])
                ctx.counters[low] = ctx.counters[high] = 0
            if units != ZERO:
                blind_add(ctx.results, first + cell, units)
            cell += threads()

    return deposit


def _converters(name: str, total: Sum, given: tuple[Any, ...]) -> tuple[Any, Any]:
    """`cell, is_within = cell_at(index)` and `units, fits = units_of(value)`, for the Numba types `given`."""
    if len(given) != 2 or not _is_index(total, given[0]):
        raise misuse(
            f"out.{name} has the shape {total.shape}. Write add(out.{name}, index, value), with {_an_index(total)}."
        )
    if not isinstance(given[1], (*_INTEGER, types.Float) if total.resolution else _INTEGER):
        takes = "a number" if total.resolution else "an integer"
        raise misuse(f"out.{name} is a {total}, and takes {takes}, not {types.unliteral(given[1])}.")
    units_of = _rounder(1 / total.resolution) if total.resolution else _fitter(given[1])
    return _locator(total.shape, given[0], _within), units_of


def _is_index(total: Sum, given: Any) -> bool:
    axes = given.types if isinstance(given, types.BaseTuple) else (given,)
    return len(axes) == len(total.shape) and all(isinstance(axis, _INTEGER) for axis in axes)


def _an_index(total: Sum) -> str:
    return "an integer" if len(total.shape) == 1 else f"a tuple of {len(total.shape)} integers"


def _locator(shape: tuple[int, ...], given: Any, along: Callable[[int], Any]) -> Callable[[Any], Any]:
    return _cell_finder(shape, along) if isinstance(given, types.BaseTuple) else along(shape[0])


def _within(extent: int) -> Callable[[Any], Any]:
    limit = u64(extent)
    return lambda index: (u32(index), u64(index) < limit)


def _within_from_either_end(extent: int) -> Callable[[Any], Any]:
    within = _within(extent)
    return lambda index: within(i64(index) + extent if index < 0 else i64(index))


def _cell_finder(shape: tuple[int, ...], along: Callable[[int], Any], axis: int = 0) -> Callable[[Any], Any]:
    """Unrolled, since the members of an index may differ in type."""
    within, stride = along(shape[axis]), u32(math.prod(shape[axis + 1 :]))
    if axis == len(shape) - 1:
        return lambda index: within(index[axis])
    rest = _cell_finder(shape, along, axis + 1)

    def cell_at(index: Any) -> Any:
        (position, is_within), (cell, rest_is_within) = within(index[axis]), rest(index)
        return u32(position * stride + cell), is_within & rest_is_within

    return cell_at


def _rounder(scale: float) -> Callable[[Any], Any]:
    def rounded(value: Any) -> Any:
        units = np.float64(value) * scale
        return u64(round(units)), abs(units) < MOST_UNITS

    return rounded


def _fitter(given: Any) -> Callable[[Any], Any]:
    least, greatest = fitting_range(given, np.dtype(np.int64))
    return lambda value: (u64(value), (least <= value) & (value <= greatest))
