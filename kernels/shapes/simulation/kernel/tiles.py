"""Shares out a pass among the blocks, in tiles. These functions are for one thread of a block.

A tile of n *steps* has n units for each thread. A block's first tile is its own, so a small pass needs no counter.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np

from ....python.compiler.primitives import atomic_add, clock, fresh_load, threads
from ....python.compiler.target import Target
from ....python.device.result_buffer import EMITTED, TAKEN
from ....python.device.wrapper import next_steps
from ..bound import PASSES_PER_STEP, BoundSimulation, next_due_pass
from .passes import CompiledPass
from .words import (
    FOLLOWING,
    GAP,
    HAS_MORE,
    OWN_UNITS,
    PACE,
    PASS_WORDS,
    PER_PASS,
    PRESENT,
    SHARED,
    SIZE,
    STALE,
    TILE_BEGAN,
    TILE_END,
    TILE_FIRST,
    TILE_STEPS,
    TO_CLEAR,
    UNITS,
)

i64, u32, u64 = np.int64, np.uint32, np.uint64
ZERO, ONE, TWO = u64(0), u64(1), u64(2)

# For each thread, in the tile of a light stencil and of another. With fewer it would spend too long on the counter.
FEW_LIGHT_INDICES, FEW_INDICES = 8, 2
MOST_OWN_INDICES = 16  # For each thread. A pass without loops and with no more needs no look at the clock.


def turn_words(passes: Sequence[CompiledPass]) -> int:
    return PER_PASS + PASS_WORDS * len(passes)


def number_of(pass_index: Any) -> Any:
    """The number of a pass within its step."""
    return i64(u64(pass_index) % u64(PASSES_PER_STEP))


def table_filler(target: Target, bound: BoundSimulation, passes: Sequence[CompiledPass]) -> Any:
    """`fill_table(launch, turn)` sets the words of each pass, at the start of a launch."""
    sizes, gaps = tuple(u64(one.size) for one in passes), _gaps([one.every for one in bound.passes])
    most = tuple(
        u64(1 if one.has_loops or one.emits else MOST_OWN_INDICES // one.indices_in_unit) for one in passes
    )
    warp_size = u64(target.warp_size)

    def fill_table(launch: Any, turn: Any) -> None:
        grid = launch.blocks * u64(threads())
        for k in range(len(sizes)):
            own, row = u64(threads()), PER_PASS + PASS_WORDS * k
            if sizes[k] <= most[k] * grid:  # Each block gets an equal share, in whole warps.
                own = (u64(u32(max(sizes[k], ONE) - ONE) // u32(launch.blocks)) | warp_size - ONE) + ONE
            turn[row + UNITS], turn[row + OWN_UNITS], turn[row + GAP] = sizes[k], own, gaps[k]

    return fill_table


def _gaps(every: list[int]) -> tuple[int, ...]:
    repeating = [k for k, period in enumerate(every) if period]
    following = dict(zip(repeating, [*repeating[1:], repeating[0] + PASSES_PER_STEP], strict=True))
    return tuple(
        following[k] - k if period and every[following[k] % PASSES_PER_STEP] == 1 else 0
        for k, period in enumerate(every)
    )


def first_tile_taker(bound: BoundSimulation, maps_used: tuple[Any, ...]) -> Any:
    """`first_tile(launch, turn, pass_index, offset)` begins a turn, at a pass of which `offset` units are done."""
    every, has_maps = tuple(one.every for one in bound.passes), any(maps_used)

    def first_tile(launch: Any, turn: Any, pass_index: Any, offset: Any) -> None:
        k = number_of(pass_index)
        row = PER_PASS + PASS_WORDS * k
        size, length, gap = turn[row + UNITS], turn[row + OWN_UNITS], i64(turn[row + GAP])
        following = pass_index + gap if gap else next_due_pass(pass_index + 1, every)
        if has_maps:
            stale = turn[TO_CLEAR] = fresh_load(launch.control, STALE)
            if stale & maps_used[k]:  # The pass must wait for all blocks, so this turn only clears.
                size, following = ZERO, pass_index
        first, shared = offset + launch.block * length, offset + launch.blocks * length
        turn[PRESENT], turn[FOLLOWING], turn[SIZE], turn[SHARED] = pass_index, following, size, shared
        turn[TILE_FIRST], turn[TILE_END], turn[HAS_MORE] = first, min(first + length, size), shared < size
        if shared < size:
            turn[TILE_STEPS], turn[TILE_BEGAN] = ONE, clock()

    return first_tile


def next_tile_taker(target: Target, bound: BoundSimulation, passes: Sequence[CompiledPass]) -> Any:
    """`next_tile(launch, ctx, turn)` takes an empty one if none is left, or the launch must end."""
    emitting = tuple(u64(one.emits) for one in passes)
    brief_steps = tuple(
        u64(max(1, FEW_LIGHT_INDICES // one.indices_in_unit) if one.is_light else FEW_INDICES)
        for one in passes
    )
    emits, longest_tile = u64(bound.emits), u64(target.longest_tile)
    # A stencil reads the rows of other blocks too, so what all touch in one tile must fit in the cache that they share.
    is_stencil = [one.is_grid and not one.has_loops and target.warp_size > 1 for one in passes]
    brief = u64(sum(1 << k for k, found in enumerate(is_stencil) if found))

    def next_steps_of(launch: Any, ctx: Any, turn: Any, k: Any, elapsed: Any) -> Any:
        """A short tile at the end of a pass does not lower the pace."""
        steps, word, grid = turn[TILE_STEPS], PER_PASS + PASS_WORDS * k + PACE, launch.blocks * u64(threads())
        pace = next_steps(steps, elapsed, launch.tile_time, longest_tile)
        turn[word] = pace = max(pace, turn[word]) if elapsed <= launch.tile_time else pace
        if turn[TILE_END] + u64(4) * grid * pace <= turn[SIZE]:
            return pace
        # Tiles shrink toward the end of the pass, so that the blocks end it together.
        left = max(0, i64(turn[SIZE] - turn[SHARED] - fresh_load(ctx.results, TAKEN)))
        return min(pace, max(u64(np.float32(left) / np.float32(TWO * grid)), pace >> u64(4), ONE))

    def next_tile(launch: Any, ctx: Any, turn: Any) -> None:
        now, k, grid = clock(), number_of(turn[PRESENT]), launch.blocks * u64(threads())
        size, shared = turn[SIZE], turn[SHARED]
        steps = (
            brief_steps[k]
            if brief >> u64(k) & ONE
            else next_steps_of(launch, ctx, turn, k, now - turn[TILE_BEGAN])
        )
        first, has_room = size, True
        if emitting[k]:
            steps = min(steps, (ctx.capacity >> ONE) // (grid * emits))
            has_room = fresh_load(ctx.results, EMITTED) <= ctx.capacity >> ONE
        if has_room and now < launch.deadline[0]:
            first = shared + atomic_add(ctx.results, TAKEN, steps * u64(threads()))
        end = min(first + steps * u64(threads()), size)
        turn[TILE_FIRST], turn[TILE_END], turn[HAS_MORE] = first, end, end < size
        turn[TILE_STEPS], turn[TILE_BEGAN] = steps, now

    return next_tile
