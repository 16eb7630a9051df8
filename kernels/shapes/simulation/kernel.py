"""The kernel of a simulation: one launch, on either back end.

    until the deadline:
        each block takes tiles of the present pass, until none is left or the deadline comes
        the blocks meet; the last to arrive moves the cursor, and says whether to go on

So a long pass is cut after an exact prefix of its indices, and thousands of short ones share a launch.
"""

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
from ...device.context import Frame, in_turn
from ...device.result_buffer import ARRIVED, EMITTED, RAISED, RELEASED, START, STOP, TAKEN, Layout
from ...device.user_calls import Calls
from ...device.wrapper import Kernel, Stepping, assemble, clear, next_steps
from ...language.outputs import emit
from ...source.references import reaches
from . import step_totals
from .passes import Tile, summed_by, tile_worker
from .workload import TURNS_PER_STEP, BoundSimulation, due_turn

i64, u64 = np.int64, np.uint64
ZERO, ONE, TWO = u64(0), u64(1), u64(2)

# The words of control: the turn under way, how many of its indices are done, whether this step has added
# to its totals, and then their ledger.
TURN, OFFSET, SUMMED, STEP_LEDGER = 0, 1, 2, 16

# The words of a block: its next tile, when that began, what the meeting decided, and each pass's steps in a tile.
TILE_FIRST, TILE_STEPS, TILE_BEGAN, GO_ON, PACES = range(5)

BLOCK, LONE_BLOCK = 256, 512  # Passes that fit in one block need not meet in device memory, which is slow.


def build(target: Target, bound: BoundSimulation) -> tuple[Any, Kernel]:
    layout = Layout.of(bound.step_totals, target.lanes, step_totals.BLOCK_COUNTERS)
    calls = Calls(target, bound, layout)
    step_totals.install(target, layout)
    work_tile = in_turn(
        [tile_worker(calls, bound, layout, k) for k, one in enumerate(bound.passes) if one.indices]
    )
    next_tile, meet, deposit = (
        _tile_taker(target, bound),
        _meeting(bound, layout),
        step_totals.deposit(layout),
    )
    every, sizes = tuple(one.every for one in bound.passes), _sizes(bound)
    summing = tuple(u64(len(summed_by(bound, one))) for one in bound.passes)
    board_words, counter_count = PACES + len(every), max(1, layout.block_counters)

    def work(launch: Any, frame: Any) -> None:
        board, counters = block_words(board_words), block_counters(counter_count)
        step_ledger = words_after(launch.control, STEP_LEDGER)
        sums = Frame(frame.own, frame.cells, counters, step_ledger, ZERO, ZERO)
        turn, offset = i64(launch.control[TURN]), launch.control[OFFSET]
        if turn < i64(launch.guide):
            turn, offset = i64(launch.guide), ZERO
        meetings, key, width = ZERO, ZERO, u64(threads())
        clear(board, board_words)
        barrier()
        while turn < i64(launch.stop):
            k, following = turn % TURNS_PER_STEP, due_turn(turn + 1, every)
            # A block's first tile is its own, so a pass no larger than the grid needs no counter.
            size, first, steps, shared = (
                sizes[k],
                offset + launch.block * width,
                ONE,
                offset + launch.blocks * width,
            )
            if summing[k]:
                clear(counters, counter_count)
                barrier()
            if shared < size and thread() == 0:
                board[TILE_BEGAN] = clock()
            while first < size:
                end = min(first + steps * width, size)
                work_tile(frame, Tile(turn, first, end, key, sums, launch.inputs, launch.state))
                if shared >= size:
                    break
                barrier()
                if thread() == 0:
                    next_tile(launch, frame, board, k, shared, size, steps)
                barrier()
                first, steps = board[TILE_FIRST], board[TILE_STEPS]
            barrier()
            if summing[k]:
                deposit(sums, 0)
                barrier()
            meetings += ONE
            if thread() == 0:
                board[GO_ON] = meet(launch, frame, turn, following, shared, meetings)
            barrier()
            if not board[GO_ON]:
                break
            turn, offset, key = following, ZERO, key + size

    widest = max(1, *map(int, sizes))
    return assemble(
        calls,
        work,
        _close,
        control_words=STEP_LEDGER + step_totals.words(layout),
        stepping=Stepping.of(bound, widest),
        block_size=LONE_BLOCK if widest <= LONE_BLOCK else BLOCK,
        whole_grid=True,
    )


def _sizes(bound: BoundSimulation) -> tuple[Any, ...]:
    return tuple(u64(one.indices.count if one.indices else 0) for one in bound.passes)


def _tile_taker(target: Target, bound: BoundSimulation) -> Any:
    emitting = tuple(u64(reaches(one.function, emit)) for one in bound.passes)
    emits, most_steps = u64(bound.workload.emits), u64(target.most_steps)

    def next_tile(launch: Any, frame: Any, board: Any, k: Any, shared: Any, size: Any, steps: Any) -> None:
        """For one thread of the block, after a tile of `steps`. The counter hands out indices from `shared` on."""
        now, grid = clock(), launch.blocks * u64(threads())
        elapsed, board[TILE_BEGAN] = now - board[TILE_BEGAN], now
        pace = next_steps(steps, elapsed, launch.tile_time, most_steps)
        pace = board[PACES + k] = pace if elapsed > launch.tile_time else max(pace, board[PACES + k])
        # Tiles shrink toward the end of the pass, so that the blocks end it together.
        left = max(0, i64(size - shared - fresh_load(frame.ledger, TAKEN)))
        steps = min(pace, max(u64(np.float32(left) / np.float32(TWO * grid)), pace >> u64(4), ONE))
        has_room = True
        if emitting[k]:
            steps = min(steps, (frame.capacity >> ONE) // (grid * emits))
            has_room = fresh_load(frame.ledger, EMITTED) <= frame.capacity >> ONE
        board[TILE_FIRST], board[TILE_STEPS] = ~ZERO, steps
        if has_room and now < launch.deadline[0]:
            board[TILE_FIRST] = shared + atomic_add(frame.ledger, TAKEN, steps * u64(threads()))

    return next_tile


def _meeting(bound: BoundSimulation, layout: Layout) -> Any:
    sizes, evaluate, ledger_words = _sizes(bound), step_totals.evaluate(layout), step_totals.words(layout)
    masks = tuple(
        u64(sum(1 << n for n, name in enumerate(layout.places) if name in summed_by(bound, one)))
        for one in bound.passes
    )
    on_device = tuple(one.every if one.indices else 2**62 for one in bound.passes)
    has_records, has_step_totals = bool(bound.columns), bool(bound.step_totals)

    def decide(launch: Any, frame: Any, turn: Any, following: Any, done: Any) -> Any:
        ledger, control, k = frame.ledger, launch.control, turn % TURNS_PER_STEP
        if done < sizes[k]:
            done += fresh_load(ledger, TAKEN)
            ledger[TAKEN] = ZERO
        if done < sizes[k]:
            control[TURN], control[OFFSET] = turn, done
            return ZERO
        control[TURN], control[OFFSET], sums = following, ZERO, words_after(control, STEP_LEDGER)
        if has_step_totals and masks[k] | control[SUMMED]:
            evaluate(sums, masks[k])
            if sums[step_totals.OVERFLOWED]:
                atomic_max(ledger, RAISED, ~u64(turn))
            next_step = turn - k + TURNS_PER_STEP
            control[SUMMED] = is_needed = due_turn(turn + 1, on_device, next_step) < next_step
            for word in range(0 if is_needed else ledger_words):
                sums[word] = ZERO
        has_room = not has_records or fresh_load(ledger, EMITTED) <= frame.capacity >> ONE
        return u64(has_room & (fresh_load(ledger, RAISED) == ZERO) & (clock() < launch.deadline[0]))

    def meet(launch: Any, frame: Any, turn: Any, following: Any, shared: Any, number: Any) -> Any:
        """For one thread of each block. The fences pass on what the blocks wrote, in both directions."""
        ledger, is_alone = frame.ledger, launch.blocks == ONE
        if not is_alone:
            fence()
            is_last = atomic_add(ledger, ARRIVED, ONE) + ONE == number * launch.blocks
            verdict = ZERO
            while not is_last and verdict >> ONE < number:
                relax()
                verdict = fresh_load(ledger, RELEASED)
            fence()
            if not is_last:
                return verdict & ONE
        go_on = decide(launch, frame, turn, following, shared)
        if not is_alone:
            fence()
            atomic_max(ledger, RELEASED, number << ONE | go_on)
        return go_on

    return meet


def _close(launch: Any, frame: Any) -> None:
    control = launch.control
    frame.ledger[START], frame.ledger[STOP] = fresh_load(control, OFFSET), fresh_load(control, TURN)
