"""The kernel of a sweep: one launch, on either back end.

    each warp, until the deadline:
        take the next tile of items from a counter, and finish it

So what a launch has done is always an exact prefix of what was left. The last block to end moves the
cursor, which stays on the device: the next launch can be queued before this one has begun.
"""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from ..sweep import BoundSweep
from ..verbs import local_array
from . import accumulate, arithmetic, intrinsics, records
from .frame import Frame
from .ledger import (
    BEGAN,
    EMITTED,
    ENDED,
    FINISHED,
    RAISED,
    SLOW_COUNT,
    SLOW_START,
    SLOW_TIME,
    START,
    STOP,
    TAKEN,
    Layout,
)
from .machine import (
    atomic_add,
    atomic_max,
    atomic_set_if_zero,
    barrier,
    block_counters,
    block_words,
    broadcast,
    clock,
    fence,
    fresh_load,
    lane,
    thread,
    threads,
    words_at,
)
from .target import Target
from .visitor import build_visitor

u64 = np.uint64
ZERO, ONE = u64(0), u64(1)

# The words that outlive a launch: the cursor, then the size of each warp's last tile.
CURSOR, PACES = 0, 1


class Orders(NamedTuple):
    """A launch's arguments, after the addresses of its memory."""

    stop: int  # The index not to reach.
    quota: int  # The most items to take.
    budget: int  # In nanoseconds, as is the next.
    tile_time: int
    capacity: int  # of the buffer, in records


@dataclass(frozen=True)
class Kernel:
    """`launch` takes the block's number, the number of blocks, four addresses and the `Orders`."""

    launch: Any
    layout: Layout
    uses_floats: bool


def build(target: Target, bound: BoundSweep) -> Kernel:
    layout = Layout.of(bound.totals, target.lanes, target.block_counters)
    intrinsics.install(target)
    arithmetic.install(target)
    accumulate.install(target)
    records.install(target, bound.columns)
    visit, uses_floats = build_visitor(target, bound, layout)
    hand_in = accumulate.hand_in(layout)

    lanes, most_steps, has_records = u64(target.lanes), u64(target.most_steps), bool(bound.columns)
    cell_count, counter_count = max(1, layout.cells), max(1, layout.block_counters)
    podiums_at, podium_words = layout.podiums_at, layout.podium_words
    deadline, board_words = podium_words, podium_words + 1  # The block's podiums, then the deadline.

    def launch(
        block: Any,
        blocks: Any,
        ledger_at: Any,
        rows: Any,
        state_at: Any,
        inputs_at: Any,
        stop: Any,
        quota: Any,
        budget: Any,
        tile_time: Any,
        capacity: Any,
    ) -> None:
        ledger, state, inputs = words_at(ledger_at), words_at(state_at), words_at(inputs_at)
        cells, counters, board = (
            local_array(cell_count, u64),
            block_counters(counter_count),
            block_words(board_words),
        )
        _clear(counters, counter_count)
        _clear(board, podium_words)
        if thread() == 0:
            # All blocks share the first one's start, in case they do not all fit on the device at once.
            now = clock()
            board[deadline] = (atomic_set_if_zero(ledger, BEGAN, now) or now) + budget
        barrier()

        start = state[CURSOR]
        room = min(stop - start, quota) if start < stop else ZERO
        pace = PACES + np.int64((block * u64(threads()) + u64(thread())) // lanes)
        steps, now, must_work = max(state[pace], ONE), clock(), block == ZERO
        while True:
            first, size = room, steps * lanes
            if lane() == 0 and (now < board[deadline] or must_work):  # noqa: SIM102
                if not has_records or fresh_load(ledger, EMITTED) <= capacity >> ONE:
                    first = atomic_add(ledger, TAKEN, size)
            first, must_work = broadcast(first), False
            if first >= room:
                break
            index, end = start + first + u64(lane()), start + min(first + size, room)
            while index < end:
                if visit(Frame(index, cells, counters, ledger, rows, capacity), inputs):
                    atomic_max(ledger, RAISED, ~index)
                index += lanes
            whole = broadcast(end - start - first) == size  # The warp is together again from here.
            before, now = now, clock()
            elapsed = now - before
            if elapsed > budget and lane() == 0 and atomic_max(ledger, SLOW_TIME, elapsed) < elapsed:
                ledger[SLOW_START], ledger[SLOW_COUNT] = start + first, end - start - first
            steps = broadcast(_next_steps(steps, elapsed, tile_time, most_steps if whole else steps))
        if lane() == 0:
            state[pace] = steps

        hand_in(Frame(ZERO, cells, counters, ledger, rows, capacity), board)
        fence()
        barrier()
        if thread() == 0:
            for word in range(podium_words):
                ledger[podiums_at + np.int64(block) * podium_words + word] = board[word]
            if atomic_add(ledger, FINISHED, ONE) == blocks - ONE:
                _close(ledger, state, start, room, capacity)

    return Kernel(launch, layout, uses_floats)


def _clear(words: Any, count: Any) -> None:
    index = np.int64(thread())
    while index < count:
        words[index] = 0
        index += threads()


def _next_steps(steps: Any, elapsed: Any, tile_time: Any, most: Any) -> Any:
    """Each warp sizes its own tiles by how long its last one took."""
    if elapsed <= tile_time >> ONE:
        return min(steps + steps, most)
    while elapsed > tile_time and steps > ONE:
        steps, elapsed = steps >> ONE, elapsed >> ONE
    return steps


def _close(ledger: Any, state: Any, start: Any, room: Any, capacity: Any) -> None:
    fence()
    stop = start + min(fresh_load(ledger, TAKEN), room)
    ledger[START], ledger[STOP], ledger[ENDED] = start, stop, clock()
    # A spoilt launch leaves the cursor alone, so the one queued behind it starts over from the same item.
    if fresh_load(ledger, EMITTED) <= capacity and fresh_load(ledger, RAISED) == ZERO:
        state[CURSOR] = stop
