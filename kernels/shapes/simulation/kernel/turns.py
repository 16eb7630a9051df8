"""The kernel of a simulation: one launch, on either back end.

    until the deadline:
        each block takes tiles of the present pass, until none is left or the deadline comes
        the blocks synchronise, and agree whether to go on

So a long pass is cut after an exact prefix of its work, and thousands of short ones share a launch. Only one
thread of a block decides each thing. If every warp did, that would take longer than a short pass.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np

from ....python.compiler.primitives import (
    barrier,
    block_counters,
    block_words,
    fresh_load,
    thread,
    threads,
    words_after,
)
from ....python.compiler.target import Target
from ....python.device.context import ThreadContext, in_sequence
from ....python.device.maps import MapUses
from ....python.device.result_buffer import HIT, START, STOP
from ....python.device.spec import KernelSpec
from ....python.device.user_calls import UserCalls
from ....python.device.wrapper import assemble, clear, grid_thread
from ..bound import BoundSimulation
from . import step_totals, tiles
from .barriers import grid_syncer, quick_passes, vote
from .passes import CompiledPass, Tile, compile_pass
from .words import (
    END,
    FIRST_KEY,
    FOLLOWING,
    GO_ON,
    HAS_MORE,
    OFFSET,
    PASS_INDEX,
    PRESENT,
    QUICK_SYNCS,
    SHARED,
    SIZE,
    STEP_RESULTS,
    TILE_END,
    TILE_FIRST,
    TO_CLEAR,
    VOTE,
)

i64, u64 = np.int64, np.uint64
ZERO, ONE = u64(0), u64(1)

BLOCK = 256
LONE_BLOCK = 512  # Passes that fit in one block need not synchronise in device memory, which is slow.
# Light passes of up to so many indices take less time than the barrier after them, which is quicker for fewer blocks.
WIDE_BLOCK, MOST_IN_WIDE_BLOCKS = 1024, 2**21
# Left to itself, the assembler saves registers by making the loads of a light pass wait for each other.
LIGHT_REGISTERS = (40, 32), (48, 32), (64, 32)
# And it keeps those of one pass through all others. Spilling them costs less than a loop would lose for want of warps.
LOOPS_REGISTERS = (48, 32), (64, 512)


def build(target: Target, bound: BoundSimulation) -> tuple[Any, KernelSpec]:
    layout = step_totals.layout_of(bound, target)
    calls, maps = UserCalls(target, bound, layout), step_totals.map_places(bound, layout)
    step_totals.install(target, layout, maps)
    calls.on_finish(_hit if (has_hits := bound.has_hits) else _ignore)
    counter_count = max(1, layout.block_counters)
    room = range(counter_count, counter_count + target.block_counters - calls.layout.block_counters)
    uses = [MapUses(maps, room, target.warp_size) for _ in bound.passes]
    passes = [compile_pass(calls, bound, layout, k, one) for k, one in enumerate(uses)]
    maps_used = tuple(step_totals.mask_of(layout, {*one.added, *one.read}) for one in uses)

    work_tile = in_sequence([one.work for one in passes if one.work])
    fill_table, first_tile = (
        tiles.table_filler(target, bound, passes),
        tiles.first_tile_taker(bound, maps_used),
    )
    next_tile = tiles.next_tile_taker(target, bound, passes)
    grid_sync = grid_syncer(bound, passes, layout, maps, maps_used)
    deposit, deposit_maps = step_totals.deposit(layout), step_totals.deposit_maps(uses)
    clear_maps, has_maps = step_totals.clear_maps(layout, maps, STEP_RESULTS), bool(maps)
    summing = u64(sum(1 << k for k, one in enumerate(passes) if one.summed))
    quick = quick_passes(bound, passes, has_maps)
    turn_words, all_counters = tiles.turn_words(passes), max(one.room.start for one in uses)

    def first_turn(launch: Any, turn: Any) -> None:
        pass_index, offset = i64(launch.control[PASS_INDEX]), launch.control[OFFSET]
        if pass_index < i64(launch.shape_argument):
            pass_index, offset = i64(launch.shape_argument), ZERO
        has_ended = has_hits and ZERO < launch.control[END] <= u64(pass_index)  # Queued before the host knew.
        fill_table(launch, turn)
        begin_turn(launch, turn, pass_index, offset)
        turn[GO_ON] = not has_ended

    def begin_turn(launch: Any, turn: Any, pass_index: Any, offset: Any) -> None:
        first_tile(launch, turn, pass_index, offset)
        is_quick = quick >> u64(tiles.number_of(pass_index)) & u64(turn[SHARED] >= turn[SIZE])
        turn[QUICK_SYNCS] += is_quick
        turn[VOTE] = turn[QUICK_SYNCS] * is_quick

    def next_turn(launch: Any, ctx: Any, turn: Any, vote_number: Any) -> None:
        """In the quick form, one warp prepares it while another waits for the other blocks."""
        if thread() == 0:
            turn[GO_ON] = (
                vote(launch, ctx, turn, vote_number) if vote_number else grid_sync(launch, ctx, turn)
            )
        if thread() == (threads() - 1 if vote_number else 0):
            turn[FIRST_KEY] += turn[SIZE]
            begin_turn(launch, turn, i64(turn[FOLLOWING]), ZERO)

    def work(launch: Any, ctx: Any) -> None:
        turn, counters = block_words(turn_words), block_counters(all_counters)
        sums = ThreadContext(
            ctx.own, ctx.cells, counters, words_after(launch.control, STEP_RESULTS), ZERO, ZERO
        )
        clear(turn, turn_words)
        if has_maps:
            clear(counters, all_counters)
        barrier()
        if thread() == 0:
            first_turn(launch, turn)
        barrier()
        vote_number = ZERO
        while (turn[GO_ON] != ZERO) & (turn[PRESENT] < launch.stop):
            pass_index, vote_number = i64(turn[PRESENT]), turn[VOTE]
            k = tiles.number_of(pass_index)
            if has_maps:
                clear_maps(launch, turn[TO_CLEAR])
            is_summing = summing >> u64(k) & ONE != ZERO
            if is_summing:
                clear(counters, counter_count)
                barrier()
            while True:
                first, end, has_more = turn[TILE_FIRST], turn[TILE_END], turn[HAS_MORE]
                work_tile(
                    ctx,
                    Tile(pass_index, k, first, end, turn[FIRST_KEY], sums, launch.inputs, launch.state, turn),
                )
                barrier()
                if not has_more:
                    break
                if thread() == 0:
                    next_tile(launch, ctx, turn)
                barrier()
            if is_summing:
                deposit(sums, 0)
                deposit_maps(sums, k)
                barrier()
            next_turn(launch, ctx, turn, vote_number)
            barrier()
        if vote_number and grid_thread(launch) == 0:  # A full barrier moves the cursor itself.
            launch.control[PASS_INDEX], launch.control[OFFSET] = turn[PRESENT], ZERO

    widest = max([1, *(one.indices.count for one in bound.passes if one.indices)])
    block_size = _block_size(widest, passes, has_maps)
    step_words = max([step_totals.words(layout), *(place.first + place.size for place in maps.values())])
    return assemble(
        calls,
        work,
        _close_with_end if has_hits else _close,
        control_words=STEP_RESULTS + step_words,
        step_maps=maps,
        width=max([1, *(one.size for one in passes)]),
        has_host_passes=not all(one.indices for one in bound.passes),
        block_size=block_size,
        register_limits=_register_limits(block_size, passes),
        whole_grid=True,
    )


def _block_size(widest: int, passes: Sequence[CompiledPass], has_maps: bool) -> int:
    if widest <= LONE_BLOCK:
        return LONE_BLOCK
    is_light = not has_maps and all(one.is_light for one in passes)
    return WIDE_BLOCK if is_light and widest <= MOST_IN_WIDE_BLOCKS else BLOCK


def _register_limits(block_size: int, passes: Sequence[CompiledPass]) -> tuple[tuple[int, int], ...]:
    if block_size != LONE_BLOCK and any(one.has_loops for one in passes):
        return LOOPS_REGISTERS
    is_light = block_size == WIDE_BLOCK or any(one.indices_in_unit > 1 for one in passes)
    return LIGHT_REGISTERS if is_light else ()


def _close(launch: Any, ctx: Any) -> None:
    control = launch.control
    ctx.results[START], ctx.results[STOP] = fresh_load(control, OFFSET), fresh_load(control, PASS_INDEX)


def _close_with_end(launch: Any, ctx: Any) -> None:
    _close(launch, ctx)
    ctx.results[HIT] = fresh_load(launch.control, END)


def _hit(out: Any) -> None:
    out[-1].results[HIT] = ONE


def _ignore(out: Any) -> None:
    """A profile measures steps beyond the last."""
