"""A simulation's passes on the device: each as a loop over one tile of its indices."""

from collections import namedtuple
from typing import Any, NamedTuple

import numpy as np
from numba import from_dtype, types

from ...compiler.intrinsics import I64, WORDS, array_over, byte_at
from ...compiler.primitives import atomic_max, thread, threads
from ...compiler.target import Target
from ...device.context import EMITS, ThreadContext, begin_call
from ...device.maps import MapUses
from ...device.result_buffer import RAISED, RAISED_AT, ResultLayout
from ...device.user_calls import UserCalls
from ...language.outputs import local_array
from ...language.randomness import NUMBER, POSITION
from ...source.references import attributes_read
from . import step_totals
from .bound import MOST_DRAWS, PASSES_PER_STEP, BoundPass, BoundSimulation

u64 = np.uint64
ZERO, DRAWS = u64(0), u64(MOST_DRAWS)


class Tile(NamedTuple):
    pass_index: Any
    first: Any
    end: Any
    key: Any  # The place of index 0 in the order of this launch's records.
    sums: Any  # The `ThreadContext` of the step totals, but for its cells.
    inputs: Any
    state: Any


def summed_by(bound: BoundSimulation, one: BoundPass, uses: MapUses) -> set[str]:
    """The step totals that the pass may add to, once it has been compiled."""
    numbers = bound.step_totals.keys() - uses.places.keys()
    return attributes_read(one.function) & numbers | uses.added.keys() if one.indices else set()


def tile_worker(calls: UserCalls, bound: BoundSimulation, layout: ResultLayout, k: int, uses: MapUses) -> Any:
    """`work(ctx, tile)`, for the whole block, which does nothing unless the tile is of pass `k`."""
    one = bound.passes[k]
    assert one.indices
    (index_at, index_type), (arrays_at, state_type) = (
        calls.indexer(one.indices, may_grow=False),
        _arrays(calls.target, bound),
    )
    call = calls.of(one.function, [index_type, types.int64, state_type], uses)
    settle = step_totals.settle(layout, summed_by(bound, one, uses))
    emits, cell_count = u64(bound.emits), max(1, layout.cells)

    def work(ctx: Any, tile: Any) -> None:
        if tile.pass_index % PASSES_PER_STEP != k:
            return
        own, s, step = ctx.own, arrays_at(tile.state), tile.pass_index // PASSES_PER_STEP - 1
        sums = ThreadContext(
            own, local_array(cell_count, u64), tile.sums.counters, tile.sums.results, ZERO, ZERO
        )
        index, position = tile.first + u64(thread()), u64(tile.pass_index) * DRAWS
        while index < tile.end:
            own[NUMBER], own[POSITION] = index, position
            begin_call(ctx, u64(step + 1), tile.key + index)
            raised = call((index_at(index, tile.inputs), step, s), ctx, sums, tile.inputs)
            if raised | (own[EMITS] > emits) | (own[POSITION] - position > DRAWS):
                atomic_max(ctx.results, RAISED, ~u64(tile.pass_index))
                atomic_max(ctx.results, RAISED_AT, ~index)
            index += u64(threads())
        settle(sums, 0)

    return work


def _arrays(target: Target, bound: BoundSimulation) -> tuple[Any, Any]:
    """`s = arrays_at(state)`, and its type."""
    offsets, _ = bound.offsets()
    members = [types.Array(from_dtype(dtype), len(shape), "C") for dtype, shape in bound.state.values()]
    numba_type = types.NamedTuple(members, namedtuple("State", bound.state))  # pyright: ignore

    def build(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        arrays = [
            array_over(
                context, builder, member, byte_at(builder, values[0], I64(offsets[name])), variable.shape
            )
            for member, (name, variable) in zip(members, bound.state.items(), strict=True)
        ]
        return context.make_tuple(builder, numba_type, arrays)

    return target.intrinsic(lambda typing, state: (numba_type(WORDS), build)), numba_type
