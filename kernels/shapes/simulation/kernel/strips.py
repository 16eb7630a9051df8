"""Lets a thread take a *strip* of a large grid: the cells of one column in a few neighbouring rows.

A light pass, such as a stencil, waits for memory. With one cell at a time, too few loads are under way to keep that
busy. In a strip, all the cells' loads begin before the first store, and those that they share come from the nearest
cache. Which strip holds a cell depends on the grid alone, so each cell is always computed by the same instructions.

The strips of the *interior* can have code of their own. There the ranges of the indices decide a stencil's tests for
the edges, so a strip's cells share the loads that they have in common.
"""

import math
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from numba import types
from numba.core import cgutils

from ....declaration.items import Items, length
from ....python.compiler.indexing import I32, Indexer, positions_of
from ....python.compiler.intrinsics import I64, WORD, WORDS
from ....python.compiler.primitives import begin_strip, end_strip, never_copied, next_index
from ....python.compiler.target import Target
from ....python.device.context import in_sequence

u64 = np.uint64

FEWEST_CELLS = 2**19  # A smaller grid has about a thread for each cell.
MOST_CELLS = 2**31
SHORTEST_AXIS = 64
MARGIN = 4  # The cells around the interior, at least. Few stencils reach further.
LEAST_INTERIOR = 0.5  # As a share of the grid.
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
    warp_size: int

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
        return cls(lengths, long_axes[0], rows, lead, line, target.warp_size)

    @property
    def shape(self) -> list[int]:
        outer = [
            -(-count // self.rows) if n == self.axis else count for n, count in enumerate(self.lengths[:-1])
        ]
        return [*outer, self.line]

    @property
    def count(self) -> int:
        return math.prod(self.shape)

    @property
    def _interior(self) -> list[range]:
        """The positions along each axis. It has only whole strips and whole warps."""
        found = []
        for n, count in enumerate(self.lengths):
            is_inner = n == len(self.lengths) - 1
            unit, lead = (self.warp_size, self.lead) if is_inner else (self.rows if n == self.axis else 1, 0)
            margin = MARGIN if count >= SHORTEST_AXIS else 0
            first, end = -(-(lead + margin) // unit) * unit, (lead + count - margin) // unit * unit
            found.append(range(first - lead, max(first, end) - lead))
        return found

    def interior_of(self, items: Items) -> Items | None:
        axes = (axis[one.start : one.stop] for axis, one in zip(items.axes, self._interior, strict=True))
        interior = replace(items, axes=tuple(axes))
        return interior if interior.count >= LEAST_INTERIOR * items.count else None

    def visitor(
        self, target: Target, indexer: Indexer, visit: Any, visit_interior: Any, is_light: bool
    ) -> Any:
        """`visit_strip(ctx, sums, tile, strip)` does `visit(ctx, sums, tile, index, item)` for each cell.

        Any `visit_interior` takes its place there. Unless `visit` `is_light`, a loop takes its cells in turn.
        """
        place_of, cell_of = self._place_finder(target), self._cell_finder(target, indexer)
        rows, height, columns = u64(self.rows), u64(self.lengths[self.axis]), u64(self.lengths[-1])
        whole_rows, rest = height // rows * rows, int(height % rows)
        has_interior = bool(visit_interior)

        def in_row(visit: Any, row: Any) -> Any:
            def visit_cell(given: Any, strip: Any) -> None:
                ctx, sums, tile = given
                if row:
                    next_index()
                index, item = cell_of(strip, row, tile.inputs)
                visit(ctx, sums, tile, index, item)

            return visit_cell

        def together(visit: Any) -> Any:
            visit_cells = in_sequence([in_row(visit, u64(row)) for row in range(self.rows)])

            def visit_together(given: Any, strip: Any) -> None:
                begin_strip()
                visit_cells(given, strip)
                end_strip()

            return visit_together

        visit_whole = together(visit)
        visit_inside = together(visit_interior) if visit_interior else visit_whole
        visit_rest = in_sequence([in_row(visit, u64(row)) for row in range(rest)])

        def at_once(given: Any, strip: Any, top: Any) -> None:
            if not rest or top < whole_rows:
                visit_whole(given, strip)
            else:
                visit_rest(given, strip)

        def in_turn(given: Any, strip: Any, top: Any) -> None:
            (ctx, sums, tile), row = given, u64(0)
            while row < min(rows, height - top):
                never_copied()
                index, item = cell_of(strip, row, tile.inputs)
                visit(ctx, sums, tile, index, item)
                row += u64(1)

        visit_other = at_once if is_light else in_turn

        def visit_strip(ctx: Any, sums: Any, tile: Any, strip: Any) -> None:
            top, column, is_inside = place_of(strip)
            if has_interior and is_inside:
                visit_inside((ctx, sums, tile), strip)
            elif column < columns:
                visit_other((ctx, sums, tile), strip, top)

        return visit_strip

    def _place_finder(self, target: Target) -> Any:
        """`top, column, is_inside = place_of(strip)`. Before the first column, it wraps round to a large number."""
        place = types.Tuple([WORD, WORD, types.boolean])

        def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
            positions, is_inside = self._first_cell(builder, values[0]), cgutils.true_bit
            for position, inside in zip(positions, self._interior, strict=True):
                offset = builder.sub(builder.trunc(position, I32), I32(inside.start))
                is_inside = builder.and_(is_inside, builder.icmp_unsigned("<", offset, I32(len(inside))))
            return context.make_tuple(builder, place, [positions[self.axis], positions[-1], is_inside])

        return target.intrinsic(lambda typing, strip: (place(WORD), emit))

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
