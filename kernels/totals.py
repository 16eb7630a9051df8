"""The kinds of total, and their arithmetic on the host.

A total over some of the items is a *part*: a list of Python integers. Parts merge exactly, in any
order and any grouping, which is why no way of slicing a campaign can change a bit of it.
"""

import math
import operator
import struct
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from .errors import WorkloadError

Part = list[int]
Parts = dict[str, Part]

MOST_BINS = 65_536
UNITS_IN_ONE = 2**1074  # Every finite float64 is a whole number of the smallest one.
SIGN_BIT = 2**63
NAN_KEY = 2**64 - 1


class uint128:
    """The type of a `Min` or `Max` whose values are given as `(high, low)`, two uint64."""


@dataclass(frozen=True)
class Sum:
    """A sum of `int`, which never wraps, or of `float`, which is exact and rounded once.

    Its part is `[sum]`, or for floats `[sum in units of 2**-1074, NaNs, +infs, -infs]`.
    """

    type: Any

    def __post_init__(self) -> None:
        if self.type not in (int, float):
            raise WorkloadError(f"Write Sum(int) or Sum(float), not Sum({_name(self.type)}).")

    def __repr__(self) -> str:
        return f"Sum({_name(self.type)})"

    def _empty(self) -> Part:
        return [0] if self.type is int else [0, 0, 0, 0]

    def _merge(self, a: Part, b: Part) -> Part:
        return list(map(operator.add, a, b))

    def _value(self, part: Part) -> int | float:
        if self.type is int:
            return part[0]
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
    """

    type: Any

    def __post_init__(self) -> None:
        if self.type not in (int, float, np.uint64, uint128):
            raise WorkloadError(f"{self!r} is not possible: use int, float, np.uint64 or uint128.")

    def __repr__(self) -> str:
        return f"{type(self).__name__}({_name(self.type)})"

    def _empty(self) -> Part:
        return []

    def _merge(self, a: Part, b: Part) -> Part:
        return max(a, b)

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
    """The least value and its item. The lowest item wins a tie, and NaN beats any number."""


class Max(Extremum):
    """The greatest value and its item. The lowest item wins a tie, and NaN beats any number."""


Total = Sum | Histogram | Extremum


def empty_parts(totals: Mapping[str, Total]) -> Parts:
    return {name: total._empty() for name, total in totals.items()}


def merge_parts(totals: Mapping[str, Total], a: Parts, b: Parts) -> Parts:
    return {name: total._merge(a[name], b[name]) for name, total in totals.items()}


def _name(kind: Any) -> str:
    return getattr(kind, "__name__", repr(kind))
