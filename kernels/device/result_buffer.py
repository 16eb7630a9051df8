"""The ledger: the block of 64-bit words in which one launch reports all that it did.

To undo a launch is to ignore its ledger, which holds all its totals. Maps alone are
elsewhere. After the header come the *bars* of the top lists, which the host sets, the *counters* of the sums and
histograms, and for each block the *podium* of each extremum.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..language.totals import Extremum, Histogram, Part, Parts, Sum, Total, top_lists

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
HIT = 80  # The lowest item that called `finish`, inverted, or 0.
OVERFLOWED = 81  # Which map has, counting from 1, or 0.
HEADER = 96

# A sum is counted in digits, and a counter has room for 2^40 of them in one launch.
DIGIT_BITS = 24
INTEGER_DIGITS = 6  # of a 128-bit two's complement number
FLOAT_DIGITS = 89  # of a magnitude, in units of 2^-1074
NANS, INFINITIES = 2 * FLOAT_DIGITS, 2 * FLOAT_DIGITS + 1  # After the digits of each sign.

PODIUM = 3  # A key's high and low words, and the item's index inverted.
BAR = 2  # The key and the inverted index that an item must beat to enter a top list.
MOST_COPIED = 1024  # A total has a copy of its counters for each lane, as far as this allows.


@dataclass(frozen=True)
class Place:
    """Where one total lives."""

    total: Total
    cell: int  # The first of its words in each thread's registers.
    first: int  # Its first counter in the ledger, or its offset within a block's podiums.
    size: int
    in_block: int  # Where its counters are in the block's own memory,
    copies: int  # and how many times over: 0 if they do not fit.

    @property
    def is_ranked(self) -> bool:
        return isinstance(self.total, Extremum) and bool(self.total.top)


@dataclass(frozen=True)
class Layout:
    places: dict[str, Place]
    cells: int
    block_counters: int
    podiums_at: int
    podium_words: int  # for each block

    @classmethod
    def of(cls, totals: Mapping[str, Total], lanes: int, room: int) -> "Layout":
        places, cells, counter, in_block, podium = {}, 0, HEADER, 0, 0
        for name, total in top_lists(totals).items():
            places[name] = Place(total, cells, counter, BAR, 0, 0)
            cells, counter = cells + PODIUM, counter + BAR
        for name, total in totals.items():
            if name in places:
                continue
            if isinstance(total, Extremum):
                places[name] = Place(total, cells, podium, PODIUM, 0, 0)
                cells, podium = cells + PODIUM, podium + PODIUM
                continue
            size = _counters(total)
            copies = lanes
            while copies > 1 and size * copies > MOST_COPIED:
                copies //= 2
            if in_block + size * copies > room:
                copies = 0
            places[name] = Place(total, cells, counter, size, in_block, copies)
            cells += 2 * isinstance(total, Sum)
            counter, in_block = counter + size, in_block + size * copies
        return cls(places, cells, in_block, counter, podium)

    def words(self, blocks: int) -> int:
        return self.podiums_at + blocks * self.podium_words

    def read(self, ledgers: Sequence[NDArray[np.uint64]]) -> Parts:
        """The totals over a few launches: so few that adding their counters cannot wrap."""
        stacked = np.stack(ledgers)
        counters, parts = stacked[:, : self.podiums_at].sum(axis=0), {}
        for name, place in self.places.items():
            span = slice(place.first, place.first + place.size)
            if place.is_ranked:
                parts[name] = []
            elif isinstance(place.total, Extremum):
                parts[name] = _winner(stacked[:, self.podiums_at :].reshape(-1, self.podium_words)[:, span])
            else:
                parts[name] = _additive(place.total, counters[span].tolist())
        return parts


def _counters(total: Sum | Histogram) -> int:
    if isinstance(total, Histogram):
        return int(total.bins)
    return INTEGER_DIGITS if total.type is int else INFINITIES + 2


def _additive(total: Sum | Histogram, counters: list[int]) -> Part:
    if isinstance(total, Histogram):
        return counters
    if total.type is int:
        return [(_number(counters) + 2**127) % 2**128 - 2**127]
    return [_number(counters[:FLOAT_DIGITS]) - _number(counters[FLOAT_DIGITS:NANS]), *counters[NANS:]]


def _number(digits: list[int]) -> int:
    return sum(digit << DIGIT_BITS * position for position, digit in enumerate(digits) if digit)


def _winner(podiums: NDArray[Any]) -> Part:
    for word in range(PODIUM):
        podiums = podiums[podiums[:, word] == podiums[:, word].max()]
    high, low, inverted = podiums[0].tolist()
    return [high << 64 | low, inverted - (2**64 - 1)] if inverted else []
