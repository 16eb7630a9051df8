"""The kernel of chains: one launch, on either back end.

Lanes advance in *laps*. A lap takes every lane to one step, its target, over as many launches as it needs:

    each thread, until the deadline:
        take a waiting lane from a counter, and step it in registers until the target, or until it finishes

A thread that is cut off by the deadline stores its lane, and takes it up again in the next launch. Between
laps all lanes are at one step, which is where a slice can end.
"""

from typing import Any

import numpy as np
from numba import types

from ...introspection.references import reaches
from ...language import outputs
from ...language.randomness import NUMBER, RandomStream, own_stream
from ...python.compiler.primitives import (
    atomic_add,
    atomic_max,
    barrier,
    block_add,
    block_counters,
    broadcast,
    clock,
    fresh_load,
    is_positive,
    never_copied,
    thread,
    threads,
    warp_max,
)
from ...python.compiler.target import Target
from ...python.device import top_lists
from ...python.device.context import EMITS, FINISHING, FULL, HAS_MORE, HELD, LAST, LATE, LEFT, begin_call
from ...python.device.result_buffer import (
    BEGAN,
    BUSY,
    EMITTED,
    ENDED,
    FINISHED_LANES,
    RAISED,
    RAISED_AT,
    START,
    STOP,
)
from ...python.device.spec import KernelSpec
from ...python.device.user_calls import UserCalls, note_check
from ...python.device.wrapper import assemble, clear, grid_thread, next_steps
from . import countdown
from .bound import DRAWS, FINISHED_BIT, KEPT_WORDS, LAP, PLACE, THREADS, BoundChains
from .lane_state import lane_state

i32, i64, u32, u64 = np.int32, np.int64, np.uint32, np.uint64
ZERO, ONE, FINISHED = u64(0), u64(1), u64(FINISHED_BIT)

# The words of control. The host sets the first three, and clears the next five, for each slice.
FIRST, COUNT, REACHED = 0, 1, 2  # The lanes on the device, and the step that all have reached.
TARGET = 3  # The step at which the lap under way ends, or 0.
ALIVE = 4  # Whether any lane has reached it unfinished.
SPENT, LAP_ROWS = 5, 6  # Its nanoseconds and its records so far.
NEXT = 7  # The next waiting lane.

MOST_STEPS = u64(2**16)  # The most steps between two reads of the clock.
REFILL_STEPS = u64(256)  # The longest that a thread whose lane has finished waits for the rest of its warp.
TAKING_STEPS = u64(4)  # What taking a lane counts as.
# Tiles are longer than a sweep's: a lone warp has no other to hide a read of the clock.
LONGER_TILES = u64(4)
LEAVE = u64(2**32)


def build(target: Target, bound: BoundChains) -> tuple[Any, KernelSpec]:
    calls, (numba_type, new_state, load, store) = UserCalls(target, bound), lane_state(target, bound)
    calls.on_finish(end_lane)
    flush = top_lists.flush(calls.layout, calls.row_words)
    target.replace(own_stream, _own_stream)
    offsets, _ = bound.offsets()
    places, draws = offsets[PLACE] // 8, offsets[DRAWS] // 8
    lanes, round_steps, emits = u64(bound.lanes), u64(bound.round), u64(bound.emits)
    refill = REFILL_STEPS if target.warp_size > 1 and reaches(bound.parts[1], outputs.finish) else MOST_STEPS
    kept_count = bound.state[DRAWS].shape[0]
    limit = u64(bound.length) if bound.open_ended else FINISHED
    tests_early = not bound.yields

    def key_at(lane: Any, n: Any) -> Any:
        return n // round_steps * lanes + lane if round_steps else lane

    countdown.install(target, bound, key_at)
    start = calls.of(bound.parts[0], [types.int64, numba_type], within=[bound.items])
    step = calls.of(
        bound.parts[1],
        [types.int64, types.int64, numba_type],
        within=[bound.items, bound.furthest_steps],
        note_late=_note_late if tests_early else None,
    )

    def report_error(ctx: Any, lane: Any, n: Any) -> None:
        atomic_max(ctx.results, RAISED, ~n)
        atomic_max(ctx.results, RAISED_AT, ~lane)
        ctx.own[FINISHING] = ONE

    def load_lane(launch: Any, ctx: Any, s: Any, row: Any, place: Any) -> Any:
        """Load a lane, and start it if it is new. Returns its next step."""
        lane = launch.control[FIRST] + row
        load(s, launch.state, row)
        ctx.own[NUMBER] = lane
        for word in range(kept_count):
            ctx.own[KEPT_WORDS[word]] = launch.state[draws + i64(row) * kept_count + word]
        if place != ZERO:
            return place - ONE
        begin_call(ctx, lane, key_at(lane, ZERO))
        if start((i64(lane), s), ctx, ctx, launch.inputs) or ctx.own[EMITS] > emits:
            report_error(ctx, lane, ZERO)
        return ZERO

    def has_more(own: Any) -> Any:
        return own[HAS_MORE] != ZERO if tests_early else i32(own[LEFT]) > 0

    def advance(launch: Any, ctx: Any, s: Any, first: Any, count: Any) -> Any:
        """The inner loop. Returns how many steps it took.

        It must not be unrolled, or a product that ends one step could be fused with a sum in the next.
        """
        own, lane = ctx.own, ctx.own[NUMBER]
        own[LEFT], own[LAST], own[HELD], own[LATE] = u32(count), first + u64(count) - ONE, ZERO, ZERO
        own[HAS_MORE] = i32(own[LEFT]) > 0
        while has_more(own) & (own[FINISHING] | own[FULL] == ZERO):
            own[LEFT] = u32(own[LEFT] - ONE)
            if tests_early:
                never_copied()
                own[HAS_MORE] = is_positive(i32(own[LEFT]))
            n = own[LAST] - own[LEFT]
            begin_call(ctx, lane, key_at(lane, n))
            if step((i64(lane), i64(n), s), ctx, ctx, launch.inputs) or own[EMITS] > emits:
                report_error(ctx, lane, own[LAST] - own[LEFT])
        if own[LATE]:
            note_check(ctx, own[LATE])
            report_error(ctx, lane, own[LAST] - own[LEFT])
        return u64(count) - own[LEFT]

    def store_lane(launch: Any, ctx: Any, s: Any, row: Any, n: Any) -> None:
        if n == limit and not ctx.own[FINISHING]:
            report_error(ctx, ctx.own[NUMBER], n - ONE)
        flush(ctx, 0)
        store(s, launch.state, row)
        launch.state[places + i64(row)] = n + ONE | (FINISHED if ctx.own[FINISHING] else ZERO)
        for word in range(kept_count):
            launch.state[draws + i64(row) * kept_count + word] = ctx.own[KEPT_WORDS[word]]
        ctx.own[FINISHING] = ZERO

    def work(launch: Any, ctx: Any) -> None:
        control, own, goal = launch.control, ctx.own, _target(launch)
        if goal <= control[REACHED]:
            return
        finished = block_counters(1)
        clear(finished, 1)
        barrier()
        mine, count, s = THREADS + 2 * grid_thread(launch), control[COUNT], new_state()
        held, pace = control[mine], max(control[mine + 1], ONE)
        row, n, credit, then = ZERO, ZERO, pace, clock()
        is_crowded = count > launch.blocks * u64(threads())  # Only then is there a lane to refill with.
        running, waiting, alive = False, True, False
        while True:
            if waiting and not running:
                row, held = held - ONE if held else atomic_add(control, NEXT, ONE), ZERO
                waiting = row < count
                if waiting:
                    place = launch.state[places + i64(row)]
                    running, alive = place <= goal, alive | (goal < place) & (place < FINISHED)
                    if running:
                        n = load_lane(launch, ctx, s, row, place)
            cost = TAKING_STEPS if waiting else ZERO
            if running:
                taken = advance(
                    launch, ctx, s, n, i32(min(credit, goal - n, refill if is_crowded else MOST_STEPS))
                )
                n, cost = n + taken, cost + taken
                if own[FINISHING] or n == goal:
                    if own[FINISHING]:
                        block_add(finished, 0, np.uint32(1))
                    running, alive = False, alive | (own[FINISHING] == ZERO)
                    store_lane(launch, ctx, s, row, n)
            cost = warp_max(LEAVE if own[FULL] else cost)  # The warp is together again from here.
            if cost == ZERO or cost == LEAVE:  # noqa: SIM109
                break
            credit -= min(credit, cost)
            if credit == ZERO:
                before, then = then, broadcast(clock())
                credit = pace = broadcast(
                    next_steps(pace, then - before, launch.tile_time * LONGER_TILES, MOST_STEPS)
                )
                if then >= launch.deadline[0]:
                    break
        if running:
            store_lane(launch, ctx, s, row, n)
            ctx.results[BUSY] = ONE
        control[mine], control[mine + 1] = row + ONE if running else ZERO, pace
        if alive:
            control[ALIVE] = ONE
        barrier()
        if thread() == 0 and finished[0]:
            atomic_add(ctx.results, FINISHED_LANES, finished[0])

    return assemble(
        calls, work, _close, control_words=THREADS, thread_words=2, width=bound.window, block_size=128
    )


def end_lane(out: Any) -> None:
    out[-1].own[FINISHING] = ONE


def _note_late(ctx: Any, number: Any) -> None:
    """Ends the inner loop after this step if a check has failed, by the test that the loop has anyway."""
    ctx.own[LATE] = number
    ctx.own[HAS_MORE] = is_positive(i32(0) if number else i32(ctx.own[LEFT]))


def _own_stream(out: Any) -> RandomStream:
    return RandomStream(out[-1].own)


def _target(launch: Any) -> Any:
    control = launch.control
    return control[TARGET] or min(launch.stop, control[REACHED] + control[LAP] + ONE)


def _close(launch: Any, ctx: Any) -> None:
    control, results, goal = launch.control, ctx.results, _target(launch)
    if goal > control[REACHED]:
        control[TARGET] = goal
        control[SPENT] += results[ENDED] - fresh_load(results, BEGAN)
        control[LAP_ROWS] += fresh_load(results, EMITTED)
        if fresh_load(results, BUSY) == ZERO and fresh_load(control, NEXT) >= control[COUNT]:
            # A slice's records wait in memory, so a lap with many counts as a long one.
            load = max(
                control[SPENT] / launch.shape_argument, control[LAP_ROWS] / (ctx.capacity + ONE), 1 / 8
            )
            steps = goal - control[REACHED]
            if load > 1 or steps > control[LAP]:  # A lap that the slice's end cut short says little.
                control[LAP] = u64(min(steps / load, 2.0**60))
            control[REACHED] = goal if fresh_load(control, ALIVE) else max(goal, launch.stop)
            for word in range(TARGET, LAP):
                control[word] = ZERO
    results[START], results[STOP] = control[TARGET], control[REACHED]
