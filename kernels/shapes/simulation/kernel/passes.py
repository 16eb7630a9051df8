"""A simulation's passes on the device: each as a loop over one tile."""

from collections import namedtuple
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numba import from_dtype, types

from ....introspection.references import attributes_read, reaches
from ....language.outputs import emit, local_array
from ....language.randomness import NUMBER, POSITION
from ....python.compiler.integers.work import operations_left
from ....python.compiler.intrinsics import I64, WORDS, array_over, byte_at
from ....python.compiler.primitives import atomic_max, thread, threads
from ....python.compiler.target import Target
from ....python.device.context import EMITS, ThreadContext, begin_call
from ....python.device.maps import MapUses
from ....python.device.result_buffer import RAISED, RAISED_AT, ResultLayout
from ....python.device.user_calls import UserCalls, Version
from ....python.transforms.cost import LIGHT, SHORT, most_operations
from ..bound import MOST_DRAWS, PASSES_PER_STEP, BoundSimulation
from . import step_totals
from .strips import Strips
from .words import HAS_RAISED

u64 = np.uint64
ZERO, ONE, DRAWS = u64(0), u64(1), u64(MOST_DRAWS)


class Tile(NamedTuple):
    pass_index: Any
    k: Any  # The number of the pass within its step.
    first: Any
    end: Any
    key: Any  # The place of index 0 in the order of this launch's records.
    sums: Any  # The `ThreadContext` of the step totals, but for its cells.
    inputs: Any
    state: Any
    turn: Any  # The block's own words.


@dataclass(frozen=True)
class CompiledPass:
    """Its work is shared out in *units*, which are indices or strips."""

    work: Any  # Of `ctx` and a `Tile`, for the whole block. It does nothing unless the tile is of this pass.
    size: int  # How many units there are.
    indices_in_unit: int = 1
    is_grid: bool = False  # It has several axes.
    has_loops: bool = False  # And no small bound on them.
    is_light: bool = True  # It has so few operations that it waits mostly for memory.
    emits: bool = False
    summed: frozenset[str] = frozenset()  # The step totals that it may add to.


def compile_pass(
    calls: UserCalls, bound: BoundSimulation, layout: ResultLayout, k: int, uses: MapUses
) -> CompiledPass:
    one, target = bound.passes[k], calls.target
    if not one.indices:
        return CompiledPass(None, 0)
    indexer, (arrays_at, state_type) = calls.indexer(one.indices, may_grow=False), _arrays(target, bound)
    version_for = calls.versions(one.function, [indexer.item_type, types.int64, state_type], uses)
    anywhere = version_for([one.indices, bound.furthest_steps])
    summed = (
        attributes_read(one.function) & (bound.step_totals.keys() - uses.places.keys()) | uses.added.keys()
    )
    settle = step_totals.settle(layout, summed)
    emits, cell_count, index_at = u64(bound.emits), max(1, layout.cells), indexer.item_at
    operations, is_emitting = most_operations(one.function, bound, 5), reaches(one.function, emit)
    is_light = operations <= LIGHT and not is_emitting

    def visitor(call: Any) -> Any:
        def visit(ctx: Any, sums: Any, tile: Any, index: Any, at: Any) -> None:
            own, position = ctx.own, u64(tile.pass_index) * DRAWS
            own[NUMBER], own[POSITION] = index, position
            step = tile.pass_index // PASSES_PER_STEP - 1
            begin_call(ctx, u64(step + 1), tile.key + index)
            raised = call((at, step, arrays_at(tile.state)), ctx, sums, tile.inputs)
            if raised | (own[EMITS] > emits) | (own[POSITION] - position > DRAWS):
                atomic_max(ctx.results, RAISED, ~u64(tile.pass_index))
                atomic_max(ctx.results, RAISED_AT, ~index)
                tile.turn[HAS_RAISED] = ONE

        return visit

    def visit_index(ctx: Any, sums: Any, tile: Any, index: Any) -> None:
        visit(ctx, sums, tile, index, index_at(index, tile.inputs))

    visit, visit_interior = visitor(anywhere.call), None
    strips = Strips.of(one.indices, target, operations) if operations <= SHORT and not is_emitting else None
    if strips and (interior := strips.interior_of(one.indices)):
        inside = version_for([interior, bound.furthest_steps])
        visit_interior = visitor(inside.call) if _is_worth_its_code(inside, anywhere, is_light) else None
    strips = strips if is_light or visit_interior else None
    take = strips.visitor(target, indexer, visit, visit_interior, is_light) if strips else visit_index

    def work(ctx: Any, tile: Any) -> None:
        if tile.k != k:
            return
        sums = ThreadContext(
            ctx.own, local_array(cell_count, u64), tile.sums.counters, tile.sums.results, ZERO, ZERO
        )
        unit = tile.first + u64(thread())
        while unit < tile.end:
            take(ctx, sums, tile, unit)
            unit += u64(threads())
        settle(sums, 0)

    return CompiledPass(
        work,
        size=(strips or one.indices).count,
        indices_in_unit=strips.rows if strips else 1,
        has_loops=operations > SHORT,
        is_grid=len(one.indices.axes) > 1,
        is_light=is_light or bool(strips),
        emits=is_emitting,
        summed=frozenset(summed),
    )


def _is_worth_its_code(inside: Version, anywhere: Version, is_light: bool) -> bool:
    """Whether a pass has less to do in the interior of its grid, and is light there."""
    if not (inside.analysed and anywhere.analysed):
        return False
    operations = operations_left(inside.analysed)
    return operations < operations_left(anywhere.analysed) and (is_light or operations <= LIGHT)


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
