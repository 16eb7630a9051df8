"""The kernel of a simulation: one launch, on either back end.

    until the deadline:
        each block takes tiles of the present pass, until none is left or the deadline comes
        the blocks synchronise; the last to arrive moves the cursor, and says whether to go on

So a long pass is cut after an exact prefix of its indices, and thousands of short ones share a launch.
"""

from functools import reduce
from operator import or_
from typing import Any

import numpy as np

from ...compiler.primitives import (
    atomic_add,
    atomic_max,
    barrier,
    block_counters,
    block_words,
    clock,
    fence,
    fresh_load,
    relax,
    thread,
    threads,
    words_after,
)
from ...compiler.target import Target
from ...device.context import ThreadContext, in_sequence
from ...device.maps import MapUses, StepMapPlace
from ...device.result_buffer import (
    ARRIVED,
    EMITTED,
    OVERFLOWED,
    RAISED,
    RELEASED,
    START,
    STOP,
    TAKEN,
    ResultLayout,
)
from ...device.spec import KernelSpec
from ...device.user_calls import UserCalls
from ...device.wrapper import assemble, clear, next_steps
from ...language.outputs import emit
from ...source.references import reaches
from . import step_totals
from .bound import PASSES_PER_STEP, BoundSimulation, next_due_pass
from .passes import Tile, summed_by, tile_worker

i64, u64 = np.int64, np.uint64
ZERO, ONE, TWO = u64(0), u64(1), u64(2)

# The words of control: the index of the pass under way, how many of its indices are done, whether this step has added
# to its totals, which maps hold its values, which are stale, and then the step totals' result buffer and maps.
PASS_INDEX, OFFSET, SUMMED, FILLED, STALE, STEP_RESULTS = 0, 1, 2, 3, 4, 16

# The words of a block: its next tile, when that began, whether to go on, and each pass's steps in a tile.
TILE_FIRST, TILE_STEPS, TILE_BEGAN, GO_ON, PACES = range(5)

# Passes that fit in one block need not synchronise in device memory, which is slow.
BLOCK, LONE_BLOCK = (256, 512)


def build(target: Target, bound: BoundSimulation) -> tuple[Any, KernelSpec]:
    layout = step_totals.layout_of(bound, target)
    calls, maps = UserCalls(target, bound, layout), step_totals.map_places(bound, layout)
    step_totals.install(target, layout, maps)
    counter_count = max(1, layout.block_counters)
    room = range(counter_count, counter_count + target.block_counters - calls.layout.block_counters)
    uses = [MapUses(maps, room, target.warp_size) for _ in bound.passes]
    work_tile = in_sequence(
        [tile_worker(calls, bound, layout, k, uses[k]) for k, one in enumerate(bound.passes) if one.indices]
    )
    next_tile, grid_sync = _tile_taker(target, bound), _grid_sync(bound, layout, maps, uses)
    deposit, deposit_maps = step_totals.deposit(layout), step_totals.deposit_maps(uses)
    clear_maps, using = step_totals.clear_maps(layout, maps, STEP_RESULTS), _maps_used(layout, uses)
    every, sizes, has_maps = tuple(one.every for one in bound.passes), _sizes(bound), bool(maps)
    summing = tuple(u64(len(summed_by(bound, *pair))) for pair in zip(bound.passes, uses, strict=True))
    shared_words, all_counters = PACES + len(every), max(one.room.start for one in uses)

    def work(launch: Any, ctx: Any) -> None:
        block_state, counters = block_words(shared_words), block_counters(all_counters)
        step_results = words_after(launch.control, STEP_RESULTS)
        sums = ThreadContext(ctx.own, ctx.cells, counters, step_results, ZERO, ZERO)
        pass_index, offset = i64(launch.control[PASS_INDEX]), launch.control[OFFSET]
        if pass_index < i64(launch.shape_argument):
            pass_index, offset = i64(launch.shape_argument), ZERO
        syncs, key, width = ZERO, ZERO, u64(threads())
        clear(block_state, shared_words)
        if has_maps:
            clear(counters, all_counters)
        barrier()
        while pass_index < i64(launch.stop):
            k, following = pass_index % PASSES_PER_STEP, next_due_pass(pass_index + 1, every)
            # A block's first tile is its own, so a pass no larger than the grid needs no counter.
            size, first, steps, shared = (
                sizes[k],
                offset + launch.block * width,
                ONE,
                offset + launch.blocks * width,
            )
            if has_maps:
                stale = fresh_load(launch.control, STALE)
                clear_maps(launch, stale)
                if stale & using[k]:  # The pass must wait for all blocks, so this turn does nothing else.
                    size, shared, following = ZERO, ZERO, pass_index
            if summing[k]:
                clear(counters, counter_count)
                barrier()
            if shared < size and thread() == 0:
                block_state[TILE_BEGAN] = clock()
            while first < size:
                end = min(first + steps * width, size)
                work_tile(ctx, Tile(pass_index, first, end, key, sums, launch.inputs, launch.state))
                if shared >= size:
                    break
                barrier()
                if thread() == 0:
                    next_tile(launch, ctx, block_state, k, shared, size, steps)
                barrier()
                first, steps = block_state[TILE_FIRST], block_state[TILE_STEPS]
            barrier()
            if summing[k]:
                deposit(sums, 0)
                deposit_maps(sums, k)
                barrier()
            syncs += ONE
            if thread() == 0:
                block_state[GO_ON] = grid_sync(launch, ctx, pass_index, following, shared, syncs)
            barrier()
            if not block_state[GO_ON]:
                break
            pass_index, offset, key = following, ZERO, key + size

    widest = max(1, *map(int, sizes))
    step_words = max([step_totals.words(layout), *(place.first + place.size for place in maps.values())])
    return assemble(
        calls,
        work,
        _close,
        control_words=STEP_RESULTS + step_words,
        step_maps=maps,
        width=widest,
        has_host_passes=not all(one.indices for one in bound.passes),
        block_size=LONE_BLOCK if widest <= LONE_BLOCK else BLOCK,
        whole_grid=True,
    )


def _sizes(bound: BoundSimulation) -> tuple[Any, ...]:
    return tuple(u64(one.indices.count if one.indices else 0) for one in bound.passes)


def _maps_used(layout: ResultLayout, uses: list[MapUses]) -> tuple[Any, ...]:
    """For each pass, a mask of the maps that it adds to or reads."""
    return tuple(step_totals.mask_of(layout, {*one.added, *one.read}) for one in uses)


def _tile_taker(target: Target, bound: BoundSimulation) -> Any:
    emitting = tuple(u64(reaches(one.function, emit)) for one in bound.passes)
    emits, longest_tile = u64(bound.emits), u64(target.longest_tile)

    def next_tile(
        launch: Any, ctx: Any, block_state: Any, k: Any, shared: Any, size: Any, steps: Any
    ) -> None:
        """For one thread of the block, after a tile of `steps`. The counter hands out indices from `shared` on."""
        now, grid = clock(), launch.blocks * u64(threads())
        elapsed, block_state[TILE_BEGAN] = now - block_state[TILE_BEGAN], now
        pace = next_steps(steps, elapsed, launch.tile_time, longest_tile)
        pace = block_state[PACES + k] = (
            pace if elapsed > launch.tile_time else max(pace, block_state[PACES + k])
        )
        # Tiles shrink toward the end of the pass, so that the blocks end it together.
        left = max(0, i64(size - shared - fresh_load(ctx.results, TAKEN)))
        steps = min(pace, max(u64(np.float32(left) / np.float32(TWO * grid)), pace >> u64(4), ONE))
        has_room = True
        if emitting[k]:
            steps = min(steps, (ctx.capacity >> ONE) // (grid * emits))
            has_room = fresh_load(ctx.results, EMITTED) <= ctx.capacity >> ONE
        block_state[TILE_FIRST], block_state[TILE_STEPS] = ~ZERO, steps
        if has_room and now < launch.deadline[0]:
            block_state[TILE_FIRST] = shared + atomic_add(ctx.results, TAKEN, steps * u64(threads()))

    return next_tile


def _grid_sync(
    bound: BoundSimulation, layout: ResultLayout, maps: dict[str, StepMapPlace], uses: list[MapUses]
) -> Any:
    sizes, evaluate, result_words = (
        _sizes(bound),
        step_totals.evaluate(layout, maps),
        step_totals.words(layout),
    )
    masks = tuple(
        step_totals.mask_of(layout, summed_by(bound, *pair)) for pair in zip(bound.passes, uses, strict=True)
    )
    using, all_maps, has_maps = _maps_used(layout, uses), step_totals.mask_of(layout, maps), bool(maps)
    used_later = tuple(reduce(or_, using[k + 1 :], ZERO) for k in range(len(using)))
    on_device = tuple(one.every if one.indices else 2**62 for one in bound.passes)
    has_records, has_step_totals = bool(bound.columns), bool(bound.step_totals)

    def decide(launch: Any, ctx: Any, pass_index: Any, following: Any, done: Any) -> Any:
        results, control, k = ctx.results, launch.control, pass_index % PASSES_PER_STEP
        if has_maps:
            control[STALE] = ZERO
            if following == pass_index:  # The turn only cleared maps.
                return ONE
        if done < sizes[k]:
            done += fresh_load(results, TAKEN)
            results[TAKEN] = ZERO
        if done < sizes[k]:
            control[PASS_INDEX], control[OFFSET] = pass_index, done
            return ZERO
        control[PASS_INDEX], control[OFFSET], sums = following, ZERO, words_after(control, STEP_RESULTS)
        if has_step_totals and masks[k] | control[SUMMED]:
            evaluate(sums, masks[k])
            if sums[step_totals.OVERFLOWED]:
                atomic_max(results, RAISED, ~u64(pass_index))
                if has_maps:
                    atomic_max(results, OVERFLOWED, sums[step_totals.OVERFLOWED_MAP])
            next_step = pass_index - k + PASSES_PER_STEP
            control[SUMMED] = is_needed = next_due_pass(pass_index + 1, on_device, next_step) < next_step
            if has_maps:
                filled, kept = control[FILLED] | masks[k] & all_maps, used_later[k] if is_needed else ZERO
                control[FILLED], control[STALE] = filled & kept, filled & ~kept
            for word in range(0 if is_needed else result_words):
                sums[word] = ZERO
        has_room = not has_records or fresh_load(results, EMITTED) <= ctx.capacity >> ONE
        return u64(has_room & (fresh_load(results, RAISED) == ZERO) & (clock() < launch.deadline[0]))

    def grid_sync(launch: Any, ctx: Any, pass_index: Any, following: Any, shared: Any, number: Any) -> Any:
        """For one thread of each block. The fences pass on what the blocks wrote, in both directions."""
        results, is_alone = ctx.results, launch.blocks == ONE
        if not is_alone:
            fence()
            is_last = atomic_add(results, ARRIVED, ONE) + ONE == number * launch.blocks
            verdict = ZERO
            while not is_last and verdict >> ONE < number:
                relax()
                verdict = fresh_load(results, RELEASED)
            fence()
            if not is_last:
                return verdict & ONE
        go_on = decide(launch, ctx, pass_index, following, shared)
        if not is_alone:
            fence()
            atomic_max(results, RELEASED, number << ONE | go_on)
        return go_on

    return grid_sync


def _close(launch: Any, ctx: Any) -> None:
    control = launch.control
    ctx.results[START], ctx.results[STOP] = fresh_load(control, OFFSET), fresh_load(control, PASS_INDEX)
