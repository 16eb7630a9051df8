"""The loop in which each thread of a warp visits its items of one tile."""

import math
from typing import Any, NamedTuple

import numpy as np

from ...language.randomness import NUMBER, POSITION
from ...language.totals import Sum
from ...python.compiler.indexing import Indexer
from ...python.compiler.primitives import atomic_max, warp_lane, wide_add
from ...python.device import top_lists
from ...python.device.context import EMITS, begin_call
from ...python.device.result_buffer import RAISED
from ...python.device.user_calls import UserCalls

u32, u64 = np.uint32, np.uint64
ZERO, ONE = u64(0), u64(1)

# A tile is kept short in case later items cost far more than the last. Without a loop they cannot.
LONGER_WITHOUT_LOOPS = 16


class TileLoop(NamedTuple):
    visit_tile: Any  # Of `launch`, `ctx`, this thread's first index, and the end of the tile.
    longest_tile: int


def tile_loop(calls: UserCalls) -> TileLoop:
    bound, target = calls.bound, calls.target
    indexer = calls.indexer(bound.items, may_grow=True)
    visit = _visitor(calls, indexer)
    has_loops = calls.code.longest_run(bound.functions[0]) == math.inf
    # A minimum or maximum needs each item's index, which a loop by rows would have to work out.
    by_rows = bound.items.nested or not (has_loops or calls.layout.best_words)
    if by_rows and not has_loops:
        for place in calls.layout.places.values():
            visit = _with_own_sum(visit, place.cell) if place.total == Sum(int) else visit
    return TileLoop(
        (_by_rows if by_rows else _by_index)(visit, indexer, u64(target.warp_size)),
        target.longest_tile * (LONGER_WITHOUT_LOOPS if by_rows and not (has_loops or calls.row_words) else 1),
    )


def _visitor(calls: UserCalls, indexer: Indexer) -> Any:
    bound = calls.bound
    call = calls.of(bound.functions[0], [indexer.item_type], within=[bound.furthest_items])
    flush = top_lists.flush(calls.layout, calls.row_words)
    emits_once = bool(bound.items.names and bound.columns)

    def visit(launch: Any, ctx: Any, index: Any, item: Any) -> None:
        ctx.own[NUMBER], ctx.own[POSITION] = index, ZERO
        begin_call(ctx, index, index)
        raised = call((item,), ctx, ctx, launch.inputs)
        if raised or (emits_once and ctx.own[EMITS] != ONE):
            atomic_max(ctx.results, RAISED, ~index)
        flush(ctx, 0)

    return visit


def _with_own_sum(visit: Any, low: int) -> Any:
    """Starts an integer sum at 0 for each item, so that a cheap item which adds nothing does not pay for the carry."""
    high = low + 1

    def visit_and_add(launch: Any, ctx: Any, index: Any, item: Any) -> None:
        cells = ctx.cells
        before = cells[low], cells[high]
        cells[low] = cells[high] = ZERO
        visit(launch, ctx, index, item)
        cells[low], cells[high] = (
            wide_add(before[0], before[1], cells[low], cells[high]) if cells[low] | cells[high] else before
        )

    return visit_and_add


def _by_index(visit: Any, indexer: Indexer, warp_size: Any) -> Any:
    item_at = indexer.item_at

    def visit_tile(launch: Any, ctx: Any, index: Any, end: Any) -> None:
        while index < end:
            visit(launch, ctx, index, item_at(index, launch.inputs))
            index += warp_size

    return visit_tile


def _by_rows(visit: Any, indexer: Indexer, warp_size: Any) -> Any:
    item_after, row_length = indexer.item_after, u64(indexer.row_length)

    def visit_tile(launch: Any, ctx: Any, index: Any, end: Any) -> None:
        while index < end:
            reach = end - index
            if row_length:
                # The threads stay together: for as long as all are in one row, or else for one item.
                left = row_length - (index - u64(warp_lane())) % row_length
                reach = min(reach, max(left - left % warp_size, ONE))
            offset, turns = ZERO, u32((reach - ONE) // warp_size + ONE)
            first, index = index, index + u64(turns) * warp_size
            while True:
                visit(launch, ctx, first + offset, item_after(first, offset, launch.inputs))
                offset, turns = offset + warp_size, u32(turns - u32(1))
                if not turns:
                    break

    return visit_tile
