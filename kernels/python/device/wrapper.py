"""What every kernel does around its work: starts the clock, adds its totals to the result buffer, and closes that."""

from typing import Any, NamedTuple

import numpy as np

from ...language.outputs import local_array
from ...language.totals import top_lists
from ..compiler.primitives import (
    atomic_add,
    atomic_set_if_zero,
    barrier,
    block_counters,
    block_words,
    clock,
    cycles,
    fence,
    thread,
    threads,
    words_after,
    words_at,
)
from . import reductions
from .context import MAPS, OWN_WORDS, DeviceFunction, ThreadContext
from .result_buffer import (
    BEGAN,
    ENDED,
    FINISHED,
    FIRST_CYCLE,
    FIRST_TIME,
    LAST_CYCLE,
    LAST_TIME,
)
from .spec import KernelSpec
from .top_lists import read_thresholds
from .user_calls import UserCalls

u64 = np.uint64
ZERO, ONE = u64(0), u64(1)


class LaunchView(NamedTuple):
    """What a kernel's work is given."""

    block: Any
    blocks: Any
    deadline: Any  # An array of one, in the block's memory, to spare two registers.
    control: Any  # The words that outlive a launch.
    inputs: Any
    state: Any
    stop: Any
    shape_argument: Any
    budget: Any
    tile_time: Any


def assemble(
    calls: UserCalls, work: DeviceFunction, close: DeviceFunction, **facts: Any
) -> tuple[Any, KernelSpec]:
    """Every thread does `work(launch, ctx)`. Then the last one to end does `close(launch, ctx)`."""
    layout, bound = calls.layout, calls.bound
    flush, prepare = reductions.flush(layout), read_thresholds(layout)
    cell_count, counter_count = max(1, layout.cells), max(1, layout.block_counters)
    bests_at, best_words, shared_words = layout.bests_at, layout.best_words, max(1, layout.best_words)

    def run(
        block: Any,
        blocks: Any,
        results_at: Any,
        rows: Any,
        control: Any,
        inputs: Any,
        state: Any,
        stop: Any,
        shape_argument: Any,
        budget: Any,
        tile_time: Any,
        capacity: Any,
    ) -> None:
        results, counters = words_at(results_at), block_counters(counter_count)
        bests, deadline = block_words(shared_words), block_words(1)
        clear(counters, counter_count)
        clear(bests, best_words)
        if thread() == 0:
            # All blocks share the first one's start, in case they do not all fit on the device at once.
            now = clock()
            deadline[0] = (atomic_set_if_zero(results, BEGAN, now) or now) + budget
            if block == ZERO:
                results[FIRST_CYCLE], results[FIRST_TIME] = cycles(), clock()
        barrier()

        own, cells = local_array(OWN_WORDS, u64), local_array(cell_count, u64)
        ctx = ThreadContext(own, cells, counters, results, rows, capacity)
        own[MAPS] = state
        prepare(ctx, 0)
        launch = LaunchView(
            block,
            blocks,
            deadline,
            words_at(control),
            _arrays_at(inputs),
            _arrays_at(state),
            stop,
            shape_argument,
            budget,
            tile_time,
        )
        work(launch, ctx)

        flush(ctx, bests)
        fence()
        barrier()
        if thread() == 0:
            if block == ZERO:
                results[LAST_CYCLE], results[LAST_TIME] = cycles(), clock()
            for word in range(best_words):
                results[bests_at + np.int64(block) * best_words + word] = bests[word]
            if atomic_add(results, FINISHED, ONE) == blocks - ONE:
                fence()
                results[ENDED] = clock()
                close(launch, ctx)

    return run, KernelSpec(
        floats=frozenset(calls.code.floats),
        totals=bound.totals,
        columns=bound.columns,
        layout=layout,
        row_words=calls.row_words,
        tables=calls.tables,
        maps=calls.maps,
        rows_per_call=bound.emits + len(top_lists(bound.totals)),
        state=bound.state,
        offsets=bound.offsets()[0],
        state_bytes=bound.offsets()[1],
        memory_bytes=bound.map_offsets()[1],
        notes=calls.code.notes(),
        cautions=calls.code.cautions(),
        faults=calls.code.faults(),
        checks=calls.checks,
        **facts,
    )


def clear(words: Any, count: Any) -> None:
    """For the whole block to call."""
    index = np.int64(thread())
    while index < count:
        words[index] = 0
        index += threads()


def grid_thread(launch: Any) -> Any:
    return np.int64(launch.block * u64(threads()) + u64(thread()))


def next_steps(steps: Any, elapsed: Any, tile_time: Any, most: Any) -> Any:
    """How many steps to take before the next read of the clock, by how long the last ones took."""
    if elapsed <= tile_time >> ONE:
        return min(steps + steps, most)
    while elapsed > tile_time and steps > ONE:
        steps, elapsed = steps >> ONE, elapsed >> ONE
    return steps


def _arrays_at(address: Any) -> Any:
    """`words_at(address)`, as a pointer with an offset.

    Without one, NVVM computes the first array's addresses anew behind each test. A blur then has 2.5 times the code.
    """
    return words_after(words_at(address - u64(256)), 32)
