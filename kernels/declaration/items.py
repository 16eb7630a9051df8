"""A sweep's items: one range, nested ranges or named axes, numbered from 0 in the order of the loops."""

import math
from collections import namedtuple
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Self

import numpy as np

from ..errors import WorkloadError

MOST_ITEMS = 2**63
MOST_COORDINATES = 65_536  # They are kept in the store's head.

Item = int | tuple[Any, ...]


def length(axis: range) -> int:
    """`len(axis)`, which itself stops short of 2**63."""
    return (axis[-1] - axis[0]) // axis.step + 1 if axis else 0


@dataclass(frozen=True)
class Items:
    axes: tuple[range, ...]
    nested: bool
    names: tuple[str, ...] = ()
    coordinates: dict[int, list[Any]] = field(default_factory=dict)  # By axis. Such an axis counts positions.

    @classmethod
    def of(cls, declared: object) -> Self:
        axes: Any = declared if isinstance(declared, tuple) else (declared,)
        if not axes or not all(isinstance(axis, range) for axis in axes):
            hint = f" To count from 0, write range({declared})." if isinstance(declared, int) else ""
            raise WorkloadError(
                f"`items` must give a range, a tuple of ranges or a dict of axes, not {declared!r:.80}.{hint}"
            )
        for axis in axes:
            if axis and not (min(axis[0], axis[-1]) >= -(2**63) and max(axis[0], axis[-1]) < 2**63):
                raise WorkloadError(f"Items are 64-bit integers, from -2**63 to 2**63 - 1, but got {axis}.")
        items = cls(axes, nested=isinstance(declared, tuple))
        if items.count > MOST_ITEMS:
            raise WorkloadError(f"That is {items.count:,} items. A sweep has at most 2**63.")
        return items

    @classmethod
    def named(cls, declared: Mapping[str, Any]) -> "Items":
        listed = {
            n: coordinates_of(name, axis)
            for n, (name, axis) in enumerate(declared.items())
            if not isinstance(axis, range)
        }
        axes = tuple(
            range(len(listed[n])) if n in listed else axis for n, axis in enumerate(declared.values())
        )
        return cls(cls.of(axes).axes, True, tuple(declared), listed)

    @property
    def count(self) -> int:
        return math.prod(map(length, self.axes))

    @cached_property
    def point(self) -> Any:
        """The class of an item of named axes."""
        return namedtuple("Point", self.names)  # pyright: ignore[reportGeneralTypeIssues]

    def values(self, axis: int) -> Sequence[Any]:
        return self.coordinates.get(axis, self.axes[axis])

    def __getitem__(self, index: int) -> Item:
        values = []
        for axis in reversed(range(len(self.axes))):
            index, position = divmod(index, length(self.axes[axis]))
            values.insert(0, self.values(axis)[position])
        return self.point(*values) if self.names else tuple(values) if self.nested else values[0]

    def index(self, values: Sequence[Any]) -> int:
        """The index of the item with these values. Raises ValueError if there is none."""
        index = 0
        for n, (axis, value) in enumerate(zip(self.axes, values, strict=True)):
            index = index * length(axis) + self.values(n).index(value)
        return index


def coordinates_of(name: str, declared: Any) -> list[Any]:
    try:
        values = np.asarray(declared)
        if values.ndim == 1 and len(values) > MOST_COORDINATES:
            raise WorkloadError(
                f"The axis {name} has {len(values):,} coordinates, and the limit is {MOST_COORDINATES:,}. "
                "Give a range, and compute the value from it."
            )
        if values.ndim == 1 and values.dtype.kind in "biuf" and not np.isnan(values).any():
            listed = values.astype(float).tolist() if values.dtype.kind == "f" else list(map(int, values))
            return np.array(listed, float if values.dtype.kind == "f" else np.int64).tolist()
    except WorkloadError:
        raise
    except (ValueError, OverflowError):
        pass
    raise WorkloadError(
        f"The axis {name} must be a range, or a list or flat array of numbers, not {declared!r:.80}."
    )
