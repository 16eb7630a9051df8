"""The kinds of total, and their arithmetic on the host.

A total over some of the items is a *part*: a list of Python integers. Parts merge exactly, in any
order and any grouping, which is why no way of slicing a campaign can change a bit of it.
"""

import math
import operator
import struct
from collections.abc import Mapping
from dataclasses import KW_ONLY, dataclass
from typing import Any

import numpy as np

from ..errors import WorkloadError

Part = list[int]
Parts = dict[str, Part]

MOST_BINS = 65_536
MOST_RANKED = 10_000
UNITS_IN_ONE = 2**1074  # Every finite float64 is a whole number of the smallest one.
SIGN_BIT = 2**63
NAN_KEY = 2**64 - 1


class uint128:
    """The type of a `Min` or `Max` whose values are given as `(high, low)`, two uint64."""


@dataclass(frozen=True)
class Sum:
    """A sum of `int`, which never wraps, or of `float` or `complex`, which is exact and rounded once.

    Its part is `[sum]`, or for floats `[sum in units of 2**-1074, NaNs, +infs, -infs]`. That of a complex
    sum is two of those in a row.

    Args:
        shape: Makes it a map: an array of sums, added to with `add(out.NAME, index, value)`.
        resolution: A map of floats rounds each value to a multiple of this, and so is the same in any order.
    """

    type: Any
    _: KW_ONLY
    shape: Any = ()
    resolution: float | None = None

    def __post_init__(self) -> None:
        if self.type not in (int, float, complex):
            raise WorkloadError(f"Write Sum(int), Sum(float) or Sum(complex), not Sum({_name(self.type)}).")
        extents = self.shape if isinstance(self.shape, tuple | list) else (self.shape,)
        if not all(isinstance(n, int | np.integer) and n >= 1 for n in extents):
            raise WorkloadError(f"The `shape` of a Sum is positive integers, not {self.shape!r:.80}.")
        object.__setattr__(self, "shape", tuple(map(int, extents)))
        if self.shape and self.type is complex:
            raise WorkloadError(
                "A Sum(complex) has no `shape`. Declare a Sum(float) with a last axis of 2, and add the real part "
                "at 0 and the imaginary part at 1."
            )
        if self.shape and self.type is float:
            if (
                not isinstance(self.resolution, int | float | np.number)
                or not 1e-300 < self.resolution < 1e300
            ):
                raise WorkloadError(
                    "A Sum(float) with a `shape` needs a positive `resolution`, such as 1e-9. Each value is rounded "
                    "to a multiple of it, and a cell holds up to 9.2e18 times it."
                )
            object.__setattr__(self, "resolution", float(self.resolution))
        elif self.resolution is not None:
            raise WorkloadError("Only a Sum(float) with a `shape` has a `resolution`. The others are exact.")

    def __repr__(self) -> str:
        options = [f", {name}={value}" for name in ("shape", "resolution") if (value := getattr(self, name))]
        return f"Sum({_name(self.type)}{''.join(options)})"

    def _empty(self) -> Part:
        return [0] * {int: 1, float: 4, complex: 8}[self.type]

    def _merge(self, a: Part, b: Part) -> Part:
        return list(map(operator.add, a, b))

    def _value(self, part: Part) -> int | float | complex:
        if self.type is int:
            return part[0]
        if self.type is complex:
            return complex(Sum(float)._value(part[:4]), Sum(float)._value(part[4:]))
        units, nans, above, below = part
        if nans or (above and below):
            return math.nan
        if above or below:
            return math.inf if above else -math.inf
        try:
            return units / UNITS_IN_ONE  # Python rounds the quotient of two integers correctly.
        except OverflowError:
            return math.inf if units > 0 else -math.inf


@dataclass(frozen=True)
class Histogram:
    """Counts in the bins 0 to `bins - 1`. Its part is those counts."""

    bins: int

    def __post_init__(self) -> None:
        if not isinstance(self.bins, int | np.integer) or not 1 <= self.bins <= MOST_BINS:
            raise WorkloadError(f"A Histogram has from 1 to {MOST_BINS:,} bins, not {self.bins!r}.")

    def __repr__(self) -> str:
        return f"Histogram({self.bins})"

    def _empty(self) -> Part:
        return [0] * self.bins

    def _merge(self, a: Part, b: Part) -> Part:
        return list(map(operator.add, a, b))

    def _value(self, part: Part) -> list[int]:
        return part


@dataclass(frozen=True, repr=False)
class Extremum:
    """What `Min` and `Max` share.

    A value becomes an unsigned *key* that is greater the better the value is. The part is
    `[key, -index of the item]`, so the greatest part wins, or `[]` before any value was offered.
    That of a top list is such pairs in a row, the best first.
    """

    type: Any
    _: KW_ONLY
    top: int | None = None

    def __post_init__(self) -> None:
        if self.type not in (int, float, np.uint64, uint128):
            raise WorkloadError(f"{self!r} is not possible: use int, float, np.uint64 or uint128.")
        if self.top is not None and not (
            isinstance(self.top, int | np.integer) and 1 <= self.top <= MOST_RANKED
        ):
            raise WorkloadError(f"A top list has from 1 to {MOST_RANKED:,} places, not {self.top!r}.")
        if self.top and self.type is uint128:
            raise WorkloadError("A top list ranks int, float or np.uint64, and not uint128.")

    def __repr__(self) -> str:
        return f"{type(self).__name__}({_name(self.type)}{f', top={self.top}' if self.top else ''})"

    def _empty(self) -> Part:
        return []

    def _merge(self, a: Part, b: Part) -> Part:
        if not (self.top and a and b):
            return max(a, b)
        best = {item: key for key, item in sorted([*entries(a), *entries(b)])}
        ranked = sorted(((key, item) for item, key in best.items()), reverse=True)
        return [word for entry in ranked[: self.top] for word in entry]

    def _value(self, part: Part) -> int | float:
        key = part[0]
        if self.type is float and key == NAN_KEY:
            return math.nan
        if isinstance(self, Min):
            key ^= 2 ** (128 if self.type is uint128 else 64) - 1
        if self.type is float:
            bits = key ^ (SIGN_BIT if key & SIGN_BIT else NAN_KEY)
            return struct.unpack("<d", bits.to_bytes(8, "little"))[0]
        return key - SIGN_BIT if self.type is int else key


class Min(Extremum):
    """The least value and its item, or the `top` items by theirs. The lowest item wins a tie, and NaN wins."""


class Max(Extremum):
    """The greatest value and its item, or the `top` items by theirs. Ties and NaN go as for `Min`."""


Total = Sum | Histogram | Extremum


def entries(part: Part) -> list[Part]:
    """A top list's part, as the parts that a plain `Min` or `Max` would have."""
    return [part[n : n + 2] for n in range(0, len(part), 2)]


def top_lists(totals: Mapping[str, Total]) -> dict[str, Extremum]:
    return {name: total for name, total in totals.items() if isinstance(total, Extremum) and total.top}


def empty_parts(totals: Mapping[str, Total]) -> Parts:
    return {name: total._empty() for name, total in totals.items()}


def merge_parts(totals: Mapping[str, Total], a: Parts, b: Parts) -> Parts:
    return {name: total._merge(a[name], b[name]) for name, total in totals.items()}


def _name(kind: Any) -> str:
    return getattr(kind, "__name__", repr(kind))
