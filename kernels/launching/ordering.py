"""Puts the records of one launch in order, which bounds the rate of a workload that emits many."""

from collections.abc import Mapping
from functools import cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .batch import ORDER

u64 = np.uint64

MANY_ROWS = 2**15  # From here on it pays to compile a radix sort.


def in_order(
    rows: NDArray[np.uint64], start: int, stop: int, columns: Mapping[str, np.dtype[Any]], keyed: bool = False
) -> dict[str, NDArray[Any]]:
    """The rows as columns, by their keys from `start` to `stop`. Those of one key are in order already."""
    dtypes = ({ORDER: np.dtype(u64)} if keyed else {}) | dict(columns)
    wanted = range(int(not keyed), 1 + len(columns))
    if len(rows) < MANY_ROWS:
        order = np.argsort(rows[:, 0], kind="stable")
        words = [rows[order, n] for n in wanted]
    else:
        words = _radix_sorted(rows.T, start, stop, wanted)
    with np.errstate(over="ignore"):  # Too large for float32 is inf, as on the device.
        return {
            name: column.view(np.float64 if dtype.kind == "f" else u64).astype(dtype, copy=False)
            for (name, dtype), column in zip(dtypes.items(), words, strict=True)
        }


def _radix_sorted(columns: NDArray[np.uint64], start: int, stop: int, wanted: range) -> NDArray[np.uint64]:
    """Column 0 has the keys. A digit has about as many values as there are keys, so dense keys take one pass."""
    count, bits = columns.shape[1], max(1, (stop - start - 1).bit_length())
    passes = -(-bits // (count.bit_length() + 1))
    width = -(-bits // passes)
    for shift in range(0, bits, width):
        before = columns[wanted.start if shift + width >= bits else 0 : wanted.stop]
        keys, columns = columns[0], np.empty(before.shape, u64)
        _compiled()(keys, start, shift, before, columns, np.zeros(2**width, np.uint32))
    return columns


@cache
def _compiled() -> Any:
    import numba

    keys, columns = (numba.types.Array(numba.u8, axes, "A", readonly=True) for axes in (1, 2))
    signature = keys, numba.u8, numba.u8, columns, numba.u8[:, ::1], numba.u4[::1]
    return numba.njit(signature, nogil=True)(_counting_sort)


def _counting_sort(keys: Any, start: Any, shift: Any, columns: Any, ordered: Any, places: Any) -> None:
    """By the digit of `keys - start` at `shift`. `places` starts as a zero for each possible digit."""
    mask, goals = u64(len(places) - 1), np.empty(len(keys), np.uint32)
    for n in range(len(keys)):
        goals[n] = (keys[n] - start) >> shift & mask
    for digit in goals:
        places[digit] += 1
    place = 0
    for digit in range(len(places)):
        places[digit], place = place, place + places[digit]
    for n in range(len(goals)):
        digit = goals[n]
        goals[n] = places[digit]
        places[digit] += 1
    for column in range(len(columns)):
        for n in range(len(goals)):
            ordered[column, goals[n]] = columns[column, n]
