"""How far one paused thread has come."""

from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from functools import cache
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from .counters import OUTSIDE, LoopCounters
from .turns import NO_ANSWER, Count, ThreadLoops, difference
from .values import typed


class Share(NamedTuple):
    """The share done is at least `least`, and at most `doubt` more."""

    least: float
    doubt: float


NOT_KNOWN = Share(0, 1)


def spread(count: int) -> list[int]:
    """Some of the numbers below it: at even steps, and closer near both ends, where a cost may change fast."""
    near = {round(count ** (n / 16)) - 1 for n in range(16)}
    return sorted({*near, *(count - 1 - one for one in near), *(count * n // 16 for n in range(16))})


class ThreadPosition:
    """Of a thread in a loop, from the words that it saved.

    With `began_slowly`, a loop with no count that lies behind it may have been long. Otherwise it was brief.
    """

    def __init__(self, counters: LoopCounters, words: Sequence[int], began_slowly: bool) -> None:
        self._counters, self._place, self._began_slowly = (
            counters,
            counters.places[words[0] - 1],
            began_slowly,
        )
        self._saved = {
            one.value: sum(word << 32 * n for n, word in enumerate(words[one.word :][: -(-one.size // 4)]))
            for one in self._place.saved
        }
        # The values that stay as they are while a loop runs.
        self.constants = {one.value: self._saved[one.value] for one in self._place.saved if one.counter < 0}

    def share(self, thread: ThreadLoops) -> Share:
        around = [self._place.loop]
        while (parent := self._counters.loops[around[0]].parent) != OUTSIDE:
            around.insert(0, parent)
        return self._share(thread, around)

    def _share(self, thread: ThreadLoops, around: Sequence[int]) -> Share:
        """That of the row of loops that has the first of those around the thread."""
        if not around:
            return Share(0, 0) if self._place.is_between_turns else NOT_KNOWN
        loop = self._counters.loops[number := around[0]]
        earlier, own, later = thread.cost_of(loop.earlier), thread.cost(number), thread.cost_of(loop.later)
        if later.is_open or (earlier.is_open and self._began_slowly):
            return NOT_KNOWN
        of_own = [0.0, 1.0]
        if (count := thread.count(number)) and (done := self._turns_done(thread, count, number)) is not None:
            inner = self._share(thread.in_turn(number, done, self.constants), around[1:])
            share_after = _share_by_turns(thread, number, count.turns)
            of_own = [share_after(done + inner.least), share_after(done + inner.least + inner.doubt)]
        if not (whole := earlier.instructions + own.instructions + later.instructions):
            return NOT_KNOWN
        ends = [(earlier.instructions + own.instructions * one) / whole for one in of_own]
        ends += of_own if own.is_open else []  # It may dwarf the others.
        return Share(min(ends), max(ends) - min(ends))

    def _turns_done(self, thread: ThreadLoops, count: Count, loop: int) -> int | None:
        counter = count.test.counter
        for one in (one for one in self._place.saved if one.counter == counter):
            with suppress(*NO_ANSWER):
                kind = thread.kind(one.value)
                first, second = (
                    thread.value(one.value, loop, {counter: count.first + turn * count.step})
                    for turn in (0, 1)
                )
                step = difference(second, first, kind)
                # Counted from the middle, so that a difference of more than half the type's range keeps its sign.
                middle = count.turns // 2
                beyond = difference(self._saved[one.value], typed(first, kind) + middle * step, kind)
                done = middle + round(beyond / step) + one.is_stale
                if -1 <= done <= 1.05 * count.turns + 1:  # Or its bounds were not what they seemed.
                    return min(max(done, 0), count.turns - 1)
        return None


def _share_by_turns(thread: ThreadLoops, number: int, turns: int) -> Callable[[float], float]:
    """The share of a loop's cost that so many turns have. They count the same, unless their cost rises or falls."""

    @cache
    def cost(turn: int) -> float:
        return thread.in_turn(number, turn).cost_inside(number).instructions

    def has_trend(sample: Iterable[int]) -> bool:
        costs = list(map(cost, sample))
        return sum(abs(a - b) for a, b in pairwise(costs)) < 1.5 * np.ptp(costs)

    if not cost(0) == cost(turns // 2) == cost(turns - 1):
        sample, few = spread(turns), ((turns - 1) * n // 4 for n in range(5))
        if len(sample) == turns or (has_trend(few) and has_trend(sample)):
            starts = np.array([*sample, turns], float)
            sums = np.cumsum([0, *sums_between(sample, list(map(cost, sample)))])
            return lambda done: float(np.interp(done, starts, sums / sums[-1]))
    return lambda done: done / turns


def sums_between(sample: Sequence[int], costs: Sequence[float]) -> list[float]:
    """The cost from each number of a `spread` up to the next, if it changes evenly between them."""
    pairs = pairwise(zip(sample, costs, strict=True))
    return [*(a + (n - m - 1) * (a + b) / 2 for (m, a), (n, b) in pairs), *costs[-1:]]
