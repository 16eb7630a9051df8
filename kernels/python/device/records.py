"""Records: how the device writes them, in any order.

A row is its key, which gives its place in the order, then one word for each column.
"""

from collections.abc import Mapping
from typing import Any

import numpy as np
from numba import types

from ...language import outputs
from ..compiler.diagnostics import misuse
from ..compiler.intrinsics import fitting_range
from ..compiler.primitives import atomic_add, bits_of, words_at
from ..compiler.target import Target
from .context import EMITS, FULL, KEY, in_sequence, is_out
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
