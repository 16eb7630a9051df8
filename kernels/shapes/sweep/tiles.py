"""The loop in which each thread of a warp visits its items of one tile, row by row."""

from typing import Any, NamedTuple

import numpy as np

from ...language.outputs import local_array
from ...language.randomness import NUMBER, POSITION
from ...language.totals import Sum
from ...python.compiler.indexing import Indexer
from ...python.compiler.primitives import atomic_max, compute_here, never_copied, warp_lane
from ...python.device import top_lists
from ...python.device.context import EMITS, DeviceFunction, begin_call, in_sequence
from ...python.device.result_buffer import RAISED
from ...python.device.user_calls import UserCalls
from ...python.transforms.cost import LIGHT, SHORT, most_operations

u32, u64 = np.uint32, np.uint64
ZERO, ONE = u64(0), u64(1)

# The last turn of a row leaves some threads idle. For a light item, that costs less than a division would.
SHORTEST_LIGHT_ROW, SHORTEST_ROW = 256, 4096
TILE_OPERATIONS = 2**18  # The most for a thread, where they are known. An H100 takes 3 ms for so many.
LONGER_IF_LIGHT = 16


class TileLoop(NamedTuple):
    visit_tile: Any  # Of `launch`, `ctx`, and the first index and the end of the tile.
    longest_tile: int
    is_steady: bool  # Whether all items are light.


class Place(NamedTuple):
    """Which item to visit."""

    first: Any  # The index at which this part of its row begins.
    offset: Any
    inputs: Any
    counts: Any  # For each sum of integers.


def tile_loop(calls: UserCalls) -> TileLoop:
    bound, target = calls.bound, calls.target
    operations = most_operations(bound.functions[0], bound, 3)
    is_light = operations <= LIGHT and not bound.columns
    indexer = calls.indexer(bound.items, bound.may_grow, SHORTEST_LIGHT_ROW if is_light else SHORTEST_ROW)
    visit = _visitor(calls, indexer)
    sums = [one.cell for one in calls.layout.places.values() if is_light and one.total == Sum(int)]
    for number, cell in enumerate(sums):
        visit = _counting(visit, number, cell)
    add_counts = in_sequence([_count_adder(number, cell) for number, cell in enumerate(sums)])
    # Two copies of an item's code may round differently, and where a tile begins would choose between them.
    copies = target.copies() if is_light and not calls.code.floats else 1
    visit_several = in_sequence([_further(visit, u64(turn * target.warp_size)) for turn in range(copies)])
    row_length, warp_size, sum_count = u64(indexer.row_length), u64(target.warp_size), max(1, len(sums))
    span, has_rest = warp_size * u64(copies), copies > 1

    def by_rows(launch: Any, ctx: Any, first: Any, end: Any) -> None:
        counts = local_array(sum_count, u32)
        while first < end:
            count = u32(min(end - first, row_length - first % row_length) if row_length else end - first)
            offset, whole = u64(warp_lane()), u32(count - count % span) if has_rest else count
            while u32(offset) < whole:
                never_copied()
                visit_several(ctx, Place(first, offset, launch.inputs, counts))
                offset += span
            while has_rest and u32(offset) < count:
                never_copied()
                visit(ctx, Place(first, offset, launch.inputs, counts))
                offset += warp_size
            first += count
        add_counts(ctx, counts)

    def by_index(launch: Any, ctx: Any, first: Any, end: Any) -> None:
        """An item that is not light would pay for `first + offset` in registers, and again at each use."""
        index = first + u64(warp_lane())
        while index < end:
            never_copied()
            visit(ctx, Place(index, ZERO, launch.inputs, None))
            index += warp_size

    is_steady = is_light and not calls.row_words  # An item that enters a top list takes far longer.
    longest = target.longest_tile * (LONGER_IF_LIGHT if is_steady else 1)
    if operations <= SHORT:  # It does not pause, so a tile that grew on cheap items must still end soon.
        longest = min(longest, TILE_OPERATIONS // int(max(operations, 1)))
    return TileLoop(by_rows if bound.items.nested or is_light else by_index, longest, is_steady)


def _visitor(calls: UserCalls, indexer: Indexer) -> DeviceFunction:
    bound, item_after = calls.bound, indexer.item_after
    call = calls.of(bound.functions[0], [indexer.item_type], within=[bound.furthest_items])
    flush = top_lists.flush(calls.layout, calls.row_words)
    emits_once = bool(bound.items.names and bound.columns)

    def visit(ctx: Any, at: Any) -> None:
        index = at.first + at.offset
        ctx.own[NUMBER], ctx.own[POSITION] = index, ZERO
        begin_call(ctx, index, index)
        raised = call((item_after(at.first, at.offset, at.inputs),), ctx, ctx, at.inputs)
        if raised or (emits_once and ctx.own[EMITS] != ONE):
            atomic_max(ctx.results, RAISED, ~index)
        flush(ctx, 0)

    return visit


def _further(visit: DeviceFunction, distance: Any) -> DeviceFunction:
    def visit_further(ctx: Any, at: Any) -> None:
        visit(ctx, Place(at.first, at.offset + distance, at.inputs, at.counts))

    return visit_further if distance else visit


def _counting(visit: DeviceFunction, number: int, low: int) -> DeviceFunction:
    """Counts the lowest bit of what an item adds to a sum of integers apart, in 32 bits.

    Most sums only count. The optimiser then finds that the rest is 0, and leaves one instruction in place of four.
    """

    def visit_and_count(ctx: Any, at: Any) -> None:
        cells = ctx.cells
        before = cells[low], cells[low + 1]
        cells[low] = cells[low + 1] = ZERO
        visit(ctx, at)
        if cells[low] & ONE:
            at.counts[number] = u32(at.counts[number] + ONE)
            compute_here(at.counts[number])
        cells[low] &= ~ONE
        _add_wide(cells, low, before[0], before[1])

    return visit_and_count


def _count_adder(number: int, low: int) -> DeviceFunction:
    def add_count(ctx: Any, counts: Any) -> None:
        _add_wide(ctx.cells, low, u64(counts[number]), ZERO)

    return add_count


def _add_wide(cells: Any, at: Any, low: Any, high: Any) -> None:
    cells[at] += low
    cells[at + 1] += high + u64(cells[at] < low)
