"""A sweep's items: one range or nested ranges, numbered from 0 in the order of the loops."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

from .errors import WorkloadError

MOST_ITEMS = 2**63

Item = int | tuple[int, ...]


def length(axis: range) -> int:
    """`len(axis)`, which itself stops short of 2**63."""
    return (axis[-1] - axis[0]) // axis.step + 1 if axis else 0


@dataclass(frozen=True)
class Items:
    axes: tuple[range, ...]
    nested: bool

    @classmethod
    def of(cls, declared: object) -> Self:
        axes: Any = declared if isinstance(declared, tuple) else (declared,)
        if not axes or not all(isinstance(axis, range) for axis in axes):
            raise WorkloadError(f"`items` must give a range or a tuple of ranges, not {declared!r:.80}.")
        for axis in axes:
            if axis and not (min(axis[0], axis[-1]) >= -(2**63) and max(axis[0], axis[-1]) < 2**63):
                raise WorkloadError(f"Items are 64-bit integers, from -2**63 to 2**63 - 1, but got {axis}.")
        items = cls(axes, nested=isinstance(declared, tuple))
        if items.count > MOST_ITEMS:
            raise WorkloadError(f"That is {items.count:,} items. A sweep has at most 2**63.")
        return items

    @property
    def count(self) -> int:
        return math.prod(map(length, self.axes))

    def __getitem__(self, index: int) -> Item:
        values = []
        for axis in reversed(self.axes):
            index, position = divmod(index, length(axis))
            values.append(axis[position])
        return tuple(reversed(values)) if self.nested else values[0]

    def index(self, values: Sequence[int]) -> int:
        """The index of the item with these values. Raises ValueError if there is none."""
        index = 0
        for axis, value in zip(self.axes, values, strict=True):
            index = index * length(axis) + axis.index(value)
        return index
