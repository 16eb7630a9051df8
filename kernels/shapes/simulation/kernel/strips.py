"""Lets a thread take a *strip* of a large grid: the cells of one column in a few neighbouring rows.

A light pass, such as a stencil, waits for memory. With one cell at a time, too few loads are under way to keep that
busy. In a strip, all the cells' loads begin before the first store, and those that they share come from the nearest
cache. Which strip holds a cell depends on the grid alone, so each cell is always computed by the same instructions.
"""

import math
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numba import types

from ....declaration.items import Items, length
from ....python.compiler.indexing import I32, Indexer, positions_of
from ....python.compiler.intrinsics import I64, WORD, WORDS
from ....python.compiler.primitives import begin_strip, end_strip, next_index
from ....python.compiler.target import Target
from ....python.device.context import in_sequence

u64 = np.uint64

FEWEST_CELLS = 2**19  # A smaller grid has about a thread for each cell.
MOST_CELLS = 2**31
SHORTEST_AXIS = 64
# A pass with so few operations has too few loads in a usual strip. Longer ones need more cells to fill the device.
LIGHTEST, FEWEST_IN_LONG_STRIPS = 16, 2**22


@dataclass(frozen=True)
class Strips:
    """They are numbered like the cells of a grid whose `axis` is `rows` times shorter, and whose lines are padded."""

    lengths: tuple[int, ...]  # Of the pass's own axes.
    axis: int
    rows: int
    lead: int  # The idle threads before a line, so that each warp's cells begin on a cache line.
    line: int  # The innermost length, with those and the ones after it.

    @classmethod
    def of(cls, items: Items, target: Target, operations: float) -> Self | None:
        *outer, inner = lengths = tuple(map(length, items.axes))
        long_axes = [n for n, count in enumerate(outer) if count >= SHORTEST_AXIS]
        is_large = FEWEST_CELLS <= items.count <= MOST_CELLS and inner >= SHORTEST_AXIS
        if not (is_large and long_axes and target.strip_rows > 1):
            return None
        lead = items.axes[-1].start % target.warp_size if items.axes[-1].step == 1 else 0
        line = -(-(lead + inner) // target.warp_size) * target.warp_size
        rows = target.strip_rows * (
            2 if operations <= LIGHTEST and items.count >= FEWEST_IN_LONG_STRIPS else 1
        )
        return cls(lengths, long_axes[0], rows, lead, line)

    @property
    def shape(self) -> list[int]:
        outer = [
            -(-count // self.rows) if n == self.axis else count for n, count in enumerate(self.lengths[:-1])
        ]
        return [*outer, self.line]

    @property
    def count(self) -> int:
        return math.prod(self.shape)

    def visitor(self, target: Target, indexer: Indexer, visit: Any) -> Any:
        """`visit_strip(ctx, sums, tile, strip)` does `visit(ctx, sums, tile, index, item)` for each cell."""
        place_of, cell_of = self._place_finder(target), self._cell_finder(target, indexer)
        whole_rows = u64(self.lengths[self.axis] // self.rows * self.rows)
        rest = self.lengths[self.axis] % self.rows
        columns = u64(self.lengths[-1])

        def in_row(row: Any) -> Any:
            def visit_cell(given: Any, strip: Any) -> None:
                ctx, sums, tile = given
                if row:
                    next_index()
                index, item = cell_of(strip, row, tile.inputs)
                visit(ctx, sums, tile, index, item)

            return visit_cell

        cells = [in_row(u64(row)) for row in range(self.rows)]
        visit_whole, visit_rest = in_sequence(cells), in_sequence(cells[:rest])

        def visit_strip(ctx: Any, sums: Any, tile: Any, strip: Any) -> None:
            top, column = place_of(strip)
            if column < columns:
                if not rest or top < whole_rows:
                    begin_strip()
                    visit_whole((ctx, sums, tile), strip)
                    end_strip()
                else:
                    visit_rest((ctx, sums, tile), strip)

        return visit_strip

    def _place_finder(self, target: Target) -> Any:
        """`top, column = place_of(strip)`. Before the first column, it wraps round to a large number."""
        both = types.UniTuple(WORD, 2)

        def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
            positions = self._first_cell(builder, values[0])
            return context.make_tuple(builder, both, [positions[self.axis], positions[-1]])

        return target.intrinsic(lambda typing, strip: (both(WORD), emit))

    def _cell_finder(self, target: Target, indexer: Indexer) -> Any:
        """`index, item = cell_of(strip, row, inputs)`."""
        both = types.Tuple([WORD, indexer.item_type])

        def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
            strip, row, inputs = values
            positions, index = self._first_cell(builder, strip), I64(0)
            positions[self.axis] = builder.add(positions[self.axis], row)
            for position, count in zip(positions, self.lengths, strict=True):
                index = builder.add(builder.mul(index, I64(count)), position)
            return context.make_tuple(
                builder, both, [index, indexer.item_of(context, builder, positions, inputs)]
            )

        return target.intrinsic(lambda typing, strip, row, inputs: (both(WORD, WORD, WORDS), emit))

    def _first_cell(self, builder: Any, strip: Any) -> list[Any]:
        positions = positions_of(builder, builder.trunc(strip, I32), self.shape)
        positions[self.axis] = builder.mul(positions[self.axis], I64(self.rows))
        positions[-1] = builder.zext(builder.sub(builder.trunc(positions[-1], I32), I32(self.lead)), I64)
        return positions
