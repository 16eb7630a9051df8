"""The result buffer: the 64-bit words in which one launch reports all that it did.

To undo a launch is to ignore its buffer, which holds all its totals but the maps. After the header come the
thresholds of the top lists, which the host sets, the counters of the sums and histograms, and each block's best
value of each `Min` and `Max`.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ...language.totals import Extremum, Histogram, Part, Parts, Sum, Total, top_lists

# The header. The words that every warp uses have a cache line each.
START, STOP = 0, 1  # The work done, in the kernel's own terms.
BEGAN, ENDED = 2, 3  # On the device's clock.
FINISHED = 4  # How many blocks have ended.
RAISED = 5  # The lowest index that raised an exception, inverted, or 0.
SLOW_TIME, SLOW_START, SLOW_COUNT = 6, 7, 8  # The longest tile, if it outlasted the budget.
RAISED_AT = 9  # The lowest lane, or index of a pass, that did, likewise.
FINISHED_LANES, BUSY = 10, 11  # Chains: how many lanes finished, and whether any is in the midst of a lap.
FIRST_CYCLE, FIRST_TIME, LAST_CYCLE, LAST_TIME = range(12, 16)  # One block's clocks, for its frequency.
TAKEN = 16  # Items handed out.
EMITTED = 32  # Records emitted, whether or not they found room.
ARRIVED, RELEASED = 48, 64  # The barrier between a simulation's passes.
VOTES = 49, 65  # Its quick form uses these in turn.
HIT = 80  # The lowest item that called `finish`, inverted, or 0. In a simulation, the pass index of its end.
OVERFLOWED = 81  # Which map has, counting from 1, or 0.
FAILED_CHECK = (
    82  # The low bits of the lowest index or lane that failed a check, inverted, and then the check's number.
)
CHECK_BITS = 20
HEADER = 96

# A sum is counted in digits, and a counter has room for 2^40 of them in one launch.
DIGIT_BITS = 24
INTEGER_DIGITS = 6  # Enough for a 128-bit two's complement number.
FLOAT_DIGITS = 89  # Enough for any magnitude, in units of 2^-1074.
NANS, INFINITIES = 2 * FLOAT_DIGITS, 2 * FLOAT_DIGITS + 1  # After the digits of each sign.

SUM_CELLS = 2  # The words in which a thread holds a sum.
BEST_WORDS = 3  # A key's high and low words, and the item's index inverted.
THRESHOLD_WORDS = 2  # The key and the inverted index that an item must beat to enter a top list.
MOST_COPIED = 1024  # A total has a copy of its counters for each lane, as far as this allows.


@dataclass(frozen=True)
class TotalPlace:
    """Where one total lives."""

    total: Total
    cell: int  # The first of its words in each thread's registers.
    first: int  # Its first counter in the result buffer, or its offset within a block's best values.
    size: int
    in_block: int  # Where its counters are in the block's own memory.
    copies: int  # How many copies of them are there, or 0 if they do not fit.

    @property
    def is_ranked(self) -> bool:
        return isinstance(self.total, Extremum) and bool(self.total.top)

    def components(self) -> tuple["TotalPlace", ...]:
        """A complex sum is two float sums side by side, of its real and its imaginary part."""
        if self.total != Sum(complex):
            return (self,)
        real = replace(self, total=Sum(float), size=self.size // 2)
        in_block = real.in_block + real.size * real.copies
        return real, replace(
            real, cell=real.cell + SUM_CELLS, first=real.first + real.size, in_block=in_block
        )


@dataclass(frozen=True)
class ResultLayout:
    places: dict[str, TotalPlace]
    cells: int
    block_counters: int
    bests_at: int
    best_words: int  # For each block.

    @classmethod
    def of(cls, totals: Mapping[str, Total], warp_size: int, room: int) -> "ResultLayout":
        places, cells, counter, in_block, best_at = {}, 0, HEADER, 0, 0
        for name, total in top_lists(totals).items():
            places[name] = TotalPlace(total, cells, counter, THRESHOLD_WORDS, 0, 0)
            cells, counter = cells + BEST_WORDS, counter + THRESHOLD_WORDS
        for name, total in totals.items():
            if name in places:
                continue
            if isinstance(total, Extremum):
                places[name] = TotalPlace(total, cells, best_at, BEST_WORDS, 0, 0)
                cells, best_at = cells + BEST_WORDS, best_at + BEST_WORDS
                continue
            size = _counters(total)
            copies = warp_size
            while copies > 1 and size * copies > MOST_COPIED:
                copies //= 2
            if in_block + size * copies > room:
                copies = 0
            places[name] = TotalPlace(total, cells, counter, size, in_block, copies)
            cells += SUM_CELLS * len(places[name].components()) if isinstance(total, Sum) else 0
            counter, in_block = counter + size, in_block + size * copies
        return cls(places, cells, in_block, counter, best_at)

    def words(self, blocks: int) -> int:
        return self.bests_at + blocks * self.best_words

    def read(self, buffers: Sequence[NDArray[np.uint64]]) -> Parts:
        """The totals over a few launches: so few that adding their counters cannot wrap."""
        stacked = np.stack(buffers)
        counters, parts = stacked[:, : self.bests_at].sum(axis=0), {}
        for name, place in self.places.items():
            span = slice(place.first, place.first + place.size)
            if place.is_ranked:
                parts[name] = []
            elif isinstance(place.total, Extremum):
                parts[name] = _best_of(stacked[:, self.bests_at :].reshape(-1, self.best_words)[:, span])
            else:
                parts[name] = [
                    word
                    for one in place.components()
                    for word in _additive(one.total, counters[one.first :][: one.size].tolist())
                ]
        return parts


def _counters(total: Sum | Histogram) -> int:
    if isinstance(total, Histogram):
        return int(total.bins)
    return {int: INTEGER_DIGITS, float: INFINITIES + 2, complex: 2 * (INFINITIES + 2)}[total.type]


def _additive(total: Total, counters: list[int]) -> Part:
    if isinstance(total, Histogram):
        return counters
    if total.type is int:
        return [(_number(counters) + 2**127) % 2**128 - 2**127]
    return [_number(counters[:FLOAT_DIGITS]) - _number(counters[FLOAT_DIGITS:NANS]), *counters[NANS:]]


def _number(digits: list[int]) -> int:
    return sum(digit << DIGIT_BITS * position for position, digit in enumerate(digits) if digit)


def _best_of(bests: NDArray[Any]) -> Part:
    for word in range(BEST_WORDS):
        bests = bests[bests[:, word] == bests[:, word].max()]
    high, low, inverted = bests[0].tolist()
    return [high << 64 | low, inverted - (2**64 - 1)] if inverted else []
