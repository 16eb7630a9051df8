"""Maps on the device. Each holds only what the present job has added, and all threads add to it directly."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from numba import types
from numpy.typing import NDArray

from ..compiler.diagnostics import misuse
from ..compiler.primitives import atomic_add, atomic_max, rounded_add, words_at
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
    first, number = place.offset // CELL_BYTES, place.number
    cell_at, units_of = converters(name, place.total, given)

    def add(total: Any, index: Any, value: Any) -> None:
        """One test covers the index and the value, since a branch for each costs more than their arithmetic."""
        ctx, (cell, is_within), (units, fits) = total.ctx, cell_at(index), units_of(value)
        if not is_within & fits:
            raise IndexError
        before = atomic_add(words_at(ctx.own[MAPS] + wide_product(cell, u32(CELL_BYTES))), first, units)
        if i64((before ^ before + units) & (units ^ before + units)) < 0:
            atomic_max(ctx.results, OVERFLOWED, number)

    return add


def converters(name: str, total: Sum, given: tuple[Any, ...]) -> tuple[Any, Any]:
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
