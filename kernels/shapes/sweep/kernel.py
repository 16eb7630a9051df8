"""The kernel of a sweep: one launch, on either back end.

    each warp, until the deadline:
        take the next tile of items from a counter, and finish it

So what a launch has done is always an exact prefix of what was left. The last block to end moves the
cursor, which stays on the device: the next launch can be queued before this one has begun.
"""

from typing import Any

import numpy as np

from ...compiler.primitives import atomic_add, atomic_max, broadcast, clock, fresh_load, lane
from ...compiler.target import Target
from ...declaration.workload import Bound
from ...device import top_lists
from ...device.context import EMITS, OWNER, aim
from ...device.result_buffer import (
    EMITTED,
    HIT,
    RAISED,
    SLOW_COUNT,
    SLOW_START,
    SLOW_TIME,
    START,
    STOP,
    TAKEN,
)
from ...device.user_calls import Calls
from ...device.wrapper import Kernel, assemble, grid_thread, next_steps
from ...language.randomness import NUMBER, POSITION

u64 = np.uint64
ZERO, ONE = u64(0), u64(1)

# The words of control: the cursor, then the size of each warp's last tile.
CURSOR, PACES = 0, 1


def build(target: Target, bound: Bound) -> tuple[Any, Kernel]:
    calls = Calls(target, bound)
    calls.on_finish(_hit if bound.has_hits else _ignore)
    item_at, item_type = calls.indexer(bound.items)
    visit = calls.of(bound.functions[0], [item_type])
    lanes, most_steps, has_records = u64(target.lanes), u64(target.most_steps), bool(calls.row_words)
    hand_in, has_hits = top_lists.hand_in(calls.layout, calls.row_words), bound.has_hits
    emits_once = bool(bound.items.names and bound.columns)

    def work(launch: Any, frame: Any) -> None:
        ledger, (start, room) = frame.ledger, _allowed(launch)
        pace = PACES + np.int64(u64(grid_thread(launch)) // lanes)
        steps, now, must_work = max(launch.control[pace], ONE), clock(), launch.block == ZERO
        while True:
            first, size = room, steps * lanes
            if lane() == 0 and (now < launch.deadline[0] or must_work):
                has_room = not has_records or fresh_load(ledger, EMITTED) <= frame.capacity >> ONE
                if has_room and not (has_hits and fresh_load(ledger, HIT)):
                    first = atomic_add(ledger, TAKEN, size)
            first, must_work = broadcast(first), False
            if first >= room:
                break
            index, end = start + first + u64(lane()), start + min(first + size, room)
            while index < end:
                frame.own[NUMBER], frame.own[POSITION] = index, ZERO
                aim(frame, index, index)
                raised = visit((item_at(index, launch.inputs),), frame, frame, launch.inputs)
                if raised or (emits_once and frame.own[EMITS] != ONE):
                    atomic_max(ledger, RAISED, ~index)
                hand_in(frame, 0)
                index += lanes
            whole = broadcast(end - start - first) == size  # The warp is together again from here.
            before, now = now, clock()
            elapsed = now - before
            if elapsed > launch.budget and lane() == 0 and atomic_max(ledger, SLOW_TIME, elapsed) < elapsed:
                ledger[SLOW_START], ledger[SLOW_COUNT] = start + first, end - start - first
            steps = broadcast(next_steps(steps, elapsed, launch.tile_time, most_steps if whole else steps))
        if lane() == 0:
            launch.control[pace] = steps

    return assemble(calls, work, _close, control_words=PACES, thread_words=1)


def _hit(out: Any) -> None:
    atomic_max(out[-1].ledger, HIT, ~out[-1].own[OWNER])


def _ignore(out: Any) -> None:
    pass


def _allowed(launch: Any) -> tuple[Any, Any]:
    """The first index, and how many items this launch may take."""
    start = launch.control[CURSOR]
    return start, min(launch.stop - start, launch.guide) if start < launch.stop else ZERO


def _close(launch: Any, frame: Any) -> None:
    ledger, (start, room) = frame.ledger, _allowed(launch)
    stop = start + min(fresh_load(ledger, TAKEN), room)
    ledger[START], ledger[STOP] = start, stop
    # A spoilt launch leaves the cursor alone, so the one queued behind it starts over from the same item.
    is_sound = fresh_load(ledger, EMITTED) <= frame.capacity and fresh_load(ledger, RAISED) == ZERO
    if is_sound and stop - ONE <= ~fresh_load(ledger, HIT):
        launch.control[CURSOR] = stop
