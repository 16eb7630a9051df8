"""Maps on the device. Each holds only what the present job has added, and all threads add to it directly."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from numba import types
from numpy.typing import NDArray

from ..compiler.diagnostics import misuse
from ..compiler.primitives import atomic_add, atomic_max, words_at
from ..declaration.workload import Bound
from ..language.maps import CELL_BYTES, MOST_UNITS, overflowed
from ..language.randomness import wide_product
from ..language.totals import Sum
from .context import MAPS, fitting_range
from .result_buffer import OVERFLOWED

i64, u32, u64 = np.int64, np.uint32, np.uint64
_INTEGER = (types.Integer, types.Boolean)


@dataclass(frozen=True)
class MapPlace:
    total: Sum
    number: int  # Counting from 1.
    offset: int  # In bytes.


def places_of(bound: Bound) -> dict[str, MapPlace]:
    offsets, _ = bound.map_offsets()
    return {
        name: MapPlace(total, n, offsets[name]) for n, (name, total) in enumerate(bound.maps.items(), start=1)
    }


def check(places: dict[str, MapPlace], results: NDArray[np.uint64]) -> None:
    for name, place in places.items():
        if results[OVERFLOWED] == place.number:
            raise overflowed(name, place.total)


def adder(name: str, place: MapPlace, given: tuple[Any, ...]) -> Callable[[Any, Any, Any], None]:
    """`add(total, index, value)`, where `given` has the Numba types of the last two."""
    total, first, number = place.total, place.offset // CELL_BYTES, place.number
    axes = (given[0].types if isinstance(given[0], types.BaseTuple) else given[:1]) if given else ()
    if len(given) != 2 or len(axes) != len(total.shape) or not all(isinstance(a, _INTEGER) for a in axes):
        index = "an integer" if len(total.shape) == 1 else f"a tuple of {len(total.shape)} integers"
        raise misuse(
            f"out.{name} has the shape {total.shape}. Write add(out.{name}, index, value), with {index}."
        )
    if not isinstance(given[1], (*_INTEGER, types.Float) if total.resolution else _INTEGER):
        takes = "a number" if total.resolution else "an integer"
        raise misuse(f"out.{name} is a {total}, and takes {takes}, not {types.unliteral(given[1])}.")
    cell_at = _cell_finder(total.shape) if isinstance(given[0], types.BaseTuple) else _within(total.shape[0])
    units_of = _rounder(1 / total.resolution) if total.resolution else _fitter(given[1])

    def add(total: Any, index: Any, value: Any) -> None:
        """One test covers the index and the value, since a branch for each costs more than their arithmetic."""
        ctx, (cell, is_within), (units, fits) = total.ctx, cell_at(index), units_of(value)
        if not is_within & fits:
            raise IndexError
        before = atomic_add(words_at(ctx.own[MAPS] + wide_product(cell, u32(CELL_BYTES))), first, units)
        if i64((before ^ before + units) & (units ^ before + units)) < 0:
            atomic_max(ctx.results, OVERFLOWED, number)

    return add


def _within(extent: int) -> Callable[[Any], Any]:
    limit = u64(extent)
    return lambda index: (u32(index), u64(index) < limit)


def _cell_finder(shape: tuple[int, ...], axis: int = 0) -> Callable[[Any], Any]:
    """Unrolled, since the members of an index may differ in type."""
    within, stride = _within(shape[axis]), u32(math.prod(shape[axis + 1 :]))
    if axis == len(shape) - 1:
        return lambda index: within(index[axis])
    rest = _cell_finder(shape, axis + 1)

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
