"""Step totals that are maps. Their cells are among a simulation's words of control, after its other step totals.

An add does not wait to see its cell, since an atomic that returns nothing is faster. Instead each map has a `Sum(int)`
of the magnitudes that it was given. While that fits in an int64 no cell can have wrapped, and unlike a cell's running
value it does not depend on the order of the adds.
"""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..compiler.diagnostics import misuse
from ..compiler.primitives import blind_add, block_add, thread, threads, warp_lane
from ..language.maps import step_overflowed
from ..language.totals import Sum
from . import maps
from .context import DeviceFunction, in_sequence
from .result_buffer import MOST_COPIED, OVERFLOWED, TotalPlace

i64, u32, u64 = np.int64, np.uint32, np.uint64
ZERO, HALF = u64(0), u64(32)


@dataclass(frozen=True)
class StepMapPlace:
    total: Sum
    number: int  # Counting on from the campaign's maps.
    first: int  # Its first cell, in words from the step totals' result buffer.
    magnitudes: TotalPlace

    @property
    def size(self) -> int:
        return math.prod(self.total.shape)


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
        cell_at, units_of = maps.converters(name, place.total, given)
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


def check(places: Mapping[str, StepMapPlace], results: NDArray[np.uint64]) -> None:
    for name, place in places.items():
        if results[OVERFLOWED] == place.number:
            raise step_overflowed(name, place.total)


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
                slot = cell * copies + (cell + turn & copies - 1)  # Neighbours start in different banks.
                low, high = u32(lows + slot), u32(highs + slot)
                units += u64(ctx.counters[high]) << HALF | u64(ctx.counters[low])
                ctx.counters[low] = ctx.counters[high] = 0
            if units != ZERO:
                blind_add(ctx.results, first + cell, units)
            cell += threads()

    return deposit
