"""From an index to its item, in compiled code.

That takes a division for each axis. But neighbouring items differ only in their innermost axes, which make a *row*.
So a loop can divide once, and go on along the row with an offset of 32 bits.
"""

import math
from collections.abc import Mapping
from typing import Any

from llvmlite import ir
from numba import from_dtype, types
from numpy.typing import NDArray

from ...declaration.items import Items, length
from .intrinsics import I64, WORD, WORDS
from .target import Target

I32 = ir.IntType(32)


class Indexer:
    """`item_at(index, inputs)` is `items[index]`.

    `item_after(index, offset, inputs)` is `items[index + offset]`, in the same row and less than 2**31 further on.
    """

    def __init__(
        self,
        target: Target,
        items: Items,
        tables: Mapping[int, tuple[int, NDArray[Any]]],
        may_grow: bool,
        shortest_row: int,
    ) -> None:
        """`tables` has the coordinates of each axis that lists them, after their place among the inputs."""
        self._items, self._tables = items, tables
        self._lengths = [max(1, length(axis)) for axis in items.axes]
        depths = range(len(items.axes))
        if may_grow:  # The same code must serve if the campaign is extended.
            self._lengths[0] = 2**63
        self._row_axis = max((n for n in depths[1:] if self._count_from(n) >= shortest_row), default=0)
        self.row_length = self._count_from(self._row_axis) if self._row_axis else 0  # 0 if all is one row.
        self._members = [from_dtype(tables[n][1].dtype) if n in tables else types.int64 for n in depths]
        self.item_type: Any = (
            types.BaseTuple.from_types(self._members, items.point if items.names else None)
            if items.nested
            else self._members[0]
        )
        self.item_at = target.intrinsic(
            lambda typing, index, inputs: (self.item_type(WORD, WORDS), self._emit_at)
        )
        self.item_after = target.intrinsic(
            lambda typing, index, offset, inputs: (
                self.item_type(WORD, WORD, WORDS),
                self._emit_after,
            )
        )

    def _count_from(self, depth: int) -> int:
        return math.prod(self._lengths[depth:])

    def _emit_at(self, context: Any, builder: Any, signature: Any, values: Any) -> Any:
        index, inputs = values
        positions = positions_of(builder, index, self._lengths)
        return self.item_of(context, builder, positions, inputs)

    def _emit_after(self, context: Any, builder: Any, signature: Any, values: Any) -> Any:
        """What depends on `index` alone is written so that the optimiser can take it out of a loop."""
        (index, offset, inputs), split = values, self._row_axis + 1
        *outer, within = positions_of(builder, index, [*self._lengths[:split], self._count_from(split)])
        within = builder.add(within, offset)
        if self._lengths[split:]:
            within = builder.trunc(within, I32)
        carry, *inner = positions_of(builder, within, [2**63, *self._lengths[split:]])
        outer[-1] = builder.add(outer[-1], carry)
        return self.item_of(context, builder, [*outer, *inner], inputs)

    def item_of(self, context: Any, builder: Any, positions: list[Any], inputs: Any) -> Any:
        """Emits the item at these positions along its axes."""
        found = []
        for depth, (axis, position) in enumerate(zip(self._items.axes, positions, strict=True)):
            value = builder.add(I64(axis.start % 2**64), builder.mul(position, I64(axis.step % 2**64)))
            if depth in self._tables:
                table = builder.gep(inputs, [I64(self._tables[depth][0] // 8)])
                coordinate = builder.load(builder.gep(table, [value]))
                value = builder.bitcast(coordinate, context.get_value_type(self._members[depth]))
            found.append(value)
        return context.make_tuple(builder, self.item_type, found) if self._items.nested else found[0]


def positions_of(builder: Any, index: Any, lengths: list[int]) -> list[Any]:
    """The position along each axis, in 64 bits. Divisions are in 32 bits where that is enough."""
    found = []
    for depth in reversed(range(len(lengths))):
        if math.prod(lengths[: depth + 1]) < 2**32:
            index = builder.trunc(index, I32)
        count = index.type(lengths[depth] if depth else 1)
        found.insert(0, builder.zext(builder.urem(index, count) if depth else index, I64))
        index = builder.udiv(index, count)
    return found
