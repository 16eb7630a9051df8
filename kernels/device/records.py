"""Records: how the device writes them in any order, and how the host puts them right.

A row is its key, which gives its place in the order, then one word for each column.
"""

from collections.abc import Mapping
from typing import Any

import numpy as np
from numba import types
from numpy.typing import NDArray

from ..batch import ORDER
from ..compiler.diagnostics import misuse
from ..compiler.primitives import atomic_add, bits_of, words_at
from ..compiler.target import Target
from ..language import outputs
from .context import EMITS, FULL, KEY, fitting_range, in_sequence, is_out
from .result_buffer import EMITTED

u64 = np.uint64

Columns = Mapping[str, np.dtype[Any]]


def install(target: Target, columns: Columns, row_words: int) -> None:
    width = u64(row_words)

    def choose(*given: Any) -> Any:
        if not given or not is_out(given[0]):
            raise misuse("Write emit(out, value, ...), with a value for each record column.")
        if not columns or len(given) != 1 + len(columns):
            declared = ", ".join(columns) or "none"
            raise misuse(
                f"emit() was given {len(given) - 1} values, but the workload's record columns are: {declared}."
            )
        write = in_sequence(
            [_writer(n, *column, given[n]) for n, column in enumerate(columns.items(), start=1)]
        )

        def emit(*arguments: Any) -> None:
            ctx = arguments[0][-1]
            slot = atomic_add(ctx.results, EMITTED, 1)
            ctx.own[EMITS] += u64(1)
            ctx.own[FULL] |= u64(slot >= ctx.capacity >> u64(1))
            if slot < ctx.capacity:
                row = words_at(ctx.rows + u64(8) * width * slot)
                row[0] = ctx.own[KEY]
                write(row, arguments)

        return emit

    target.replace_by_type(outputs.emit, choose)


def _writer(position: int, name: str, dtype: np.dtype[Any], given: Any) -> Any:
    def write_float(row: Any, values: Any) -> None:
        row[position] = bits_of(values[position])

    if dtype.kind == "f" and isinstance(given, types.Integer | types.Boolean | types.Float):
        return write_float
    if not isinstance(given, types.Integer | types.Boolean):
        raise misuse(f"The record column {name} is {dtype}, but was given {types.unliteral(given)}.")
    least, greatest = fitting_range(given, dtype)

    def write_integer(row: Any, values: Any) -> None:
        if not least <= values[position] <= greatest:
            raise OverflowError
        row[position] = u64(values[position])

    return write_integer


def in_order(
    rows: NDArray[np.uint64], start: int, stop: int, columns: Columns, keyed: bool = False
) -> dict[str, NDArray[Any]]:
    """One launch's rows as columns, by their keys from `start` to `stop`. Those of one key are in order already."""
    slot_bits = len(rows).bit_length()
    if (stop - start).bit_length() + slot_bits <= 64:
        # NumPy sorts plain words with vector instructions, several times faster than a stable argsort.
        keys = (rows[:, 0] - u64(start)) << u64(slot_bits)
        keys |= np.arange(len(rows), dtype=u64)
        keys.sort()
        keys &= u64(2**slot_bits - 1)
        order = keys.view(np.int64)
    else:
        order = np.argsort(rows[:, 0], kind="stable")
    with np.errstate(over="ignore"):  # Too large for float32 is inf, as on the device.
        return ({ORDER: rows[:, 0][order]} if keyed else {}) | {
            name: rows[:, n][order].view(np.float64 if dtype.kind == "f" else u64).astype(dtype, copy=False)
            for n, (name, dtype) in enumerate(columns.items(), start=1)
        }
