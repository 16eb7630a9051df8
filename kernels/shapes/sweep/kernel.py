"""The kernel of a sweep: one launch, on either back end.

    each warp, until the deadline:
        take the next tile of items from a counter, and finish it

So what a launch has done is always an exact prefix of what was left. The last block to end moves the
cursor, which stays on the device: the next launch can be queued before this one has begun.
"""

from typing import Any

import numpy as np

from ...declaration.workload import Bound
from ...python.compiler.primitives import atomic_add, atomic_max, broadcast, clock, fresh_load, warp_lane
from ...python.compiler.target import Target
from ...python.device.context import OWNER
from ...python.device.result_buffer import (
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
from ...python.device.spec import KernelSpec
from ...python.device.user_calls import UserCalls
from ...python.device.wrapper import assemble, grid_thread, next_steps
from .tiles import tile_loop

u64 = np.uint64
ZERO, ONE = u64(0), u64(1)

# A warp's *pace* is how many items each thread takes in a tile, in 64ths. Unless items are light, it grows by a 64th
# with each quick tile. So a tile is long only after a far longer stretch of cheap items, and seldom meets dear ones.
FRACTION_BITS = u64(6)
SLOWEST = ONE << FRACTION_BITS

# The words of control: the cursor, then each warp's pace.
CURSOR, PACES = 0, 1


def build(target: Target, bound: Bound) -> tuple[Any, KernelSpec]:
    calls = UserCalls(target, bound)
    calls.on_finish(_hit if bound.has_hits else _ignore)
    loop = tile_loop(calls)
    visit_tile, fastest = loop.visit_tile, u64(loop.longest_tile) << FRACTION_BITS
    growth = ZERO if loop.is_steady else FRACTION_BITS
    warp_size, has_records, has_hits = u64(target.warp_size), bool(calls.row_words), bound.has_hits

    def work(launch: Any, ctx: Any) -> None:
        results, (start, room) = ctx.results, _allowed(launch)
        own = PACES + np.int64(u64(grid_thread(launch)) // warp_size)
        pace, now, must_work = max(launch.control[own], SLOWEST), clock(), launch.block == ZERO
        while True:
            first, size = room, (pace >> FRACTION_BITS) * warp_size
            if warp_lane() == 0 and (now < launch.deadline[0] or must_work):
                has_room = not has_records or fresh_load(results, EMITTED) <= ctx.capacity >> ONE
                if has_room and not (has_hits and fresh_load(results, HIT)):
                    first = atomic_add(results, TAKEN, size)
            first, must_work = broadcast(first), False
            if first >= room:
                break
            end = start + min(first + size, room)
            visit_tile(launch, ctx, start + first, end)
            whole = broadcast(end - start - first) == size  # The warp is together again from here.
            before, now = now, clock()
            elapsed = now - before
            if (
                elapsed > launch.budget
                and warp_lane() == 0
                and atomic_max(results, SLOW_TIME, elapsed) < elapsed
            ):
                results[SLOW_START], results[SLOW_COUNT] = start + first, end - start - first
            most = min(pace + (pace >> growth), fastest) if whole else pace
            pace = broadcast(max(next_steps(pace, elapsed, launch.tile_time, most), SLOWEST))
        if warp_lane() == 0:
            launch.control[own] = pace

    return assemble(calls, work, _close, width=bound.length, control_words=PACES, thread_words=1)


def _hit(out: Any) -> None:
    atomic_max(out[-1].results, HIT, ~out[-1].own[OWNER])


def _ignore(out: Any) -> None:
    pass


def _allowed(launch: Any) -> tuple[Any, Any]:
    """The first index, and how many items this launch may take."""
    start = launch.control[CURSOR]
    return start, min(launch.stop - start, launch.shape_argument) if start < launch.stop else ZERO


def _close(launch: Any, ctx: Any) -> None:
    results, (start, room) = ctx.results, _allowed(launch)
    stop = start + min(fresh_load(results, TAKEN), room)
    results[START], results[STOP] = start, stop
    # A launch that failed or overflowed leaves the cursor alone, so the next starts from the same item.
    is_sound = fresh_load(results, EMITTED) <= ctx.capacity and fresh_load(results, RAISED) == ZERO
    if is_sound and stop - ONE <= ~fresh_load(results, HIT):
        launch.control[CURSOR] = stop
