"""The kernel of a simulation: one launch, on either back end.

    until the deadline:
        each block takes tiles of the present pass, until none is left or the deadline comes
        the blocks meet; the last to arrive moves the cursor, and says whether to go on

So a long pass is cut after an exact prefix of its indices, and thousands of short ones share a launch.
"""

from collections import namedtuple
from typing import Any

import numpy as np
from numba import from_dtype, types

from ..randomness import NUMBER, POSITION
from ..reach import attributes_read, references, users_functions
from ..simulation import MOST_DRAWS, TURNS_PER_STEP, BoundPass, BoundSimulation, due_turn
from ..verbs import emit, local_array
from . import step_totals
from .calls import Calls, byte_at
from .frame import EMITS, WORDS, Frame, framed, in_turn
from .intrinsics import I64, array_over
from .ledger import ARRIVED, EMITTED, RAISED, RAISED_AT, RELEASED, START, STOP, TAKEN, Layout
from .machine import (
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
from .skeleton import Kernel, Stepping, assemble, clear, next_steps
from .target import Target

i64, u64 = np.int64, np.uint64
ZERO, ONE, TWO = u64(0), u64(1), u64(2)

# The words of control: the turn under way, how many of its indices are done, whether this step has added
# to its totals, and then their ledger.
TURN, OFFSET, SUMMED, STEP_LEDGER = 0, 1, 2, 16

# The words of a block: its next tile, what the meeting decided, and the steps in a tile of each pass.
TILE_FIRST, TILE_STEPS, GO_ON, PACES = range(4)

BLOCK, LONE_BLOCK = 256, 512  # Passes that fit in one block need not meet in device memory, which is slow.


def build(target: Target, bound: BoundSimulation) -> tuple[Any, Kernel]:
    step_layout = Layout.of(bound.step_totals, target.lanes, step_totals.BLOCK_COUNTERS)
    calls = Calls(target, bound, step_layout)
    step_totals.install(target, step_layout)
    on_device = {k: one for k, one in enumerate(bound.passes) if one.indices}
    take_turn = in_turn([_turn_taker(calls, bound, step_layout, k, one) for k, one in on_device.items()])
    every = tuple(one.every for one in bound.passes)
    sizes = tuple(u64(_count(one)) for one in bound.passes)
    board_words, counter_count = PACES + len(every), max(1, step_layout.block_counters)

    def work(launch: Any, frame: Any) -> None:
        board, counters = block_words(board_words), block_counters(counter_count)
        clear(board, board_words)
        turn, offset = i64(launch.control[TURN]), launch.control[OFFSET]
        if turn < i64(launch.guide):
            turn, offset = i64(launch.guide), ZERO
        meetings, key = ZERO, ZERO
        barrier()
        while turn < i64(launch.stop):
            following, meetings = due_turn(turn + 1, every), meetings + ONE
            take_turn(frame, Turn(launch, board, counters, turn, following, offset, key, meetings))
            if not board[GO_ON]:
                break
            turn, offset, key = following, ZERO, key + sizes[turn % TURNS_PER_STEP]

    facts = {
        "control_words": STEP_LEDGER + step_totals.words(step_layout),
        "stepping": Stepping.of(bound, _widest(bound)),
        "block_size": LONE_BLOCK if _widest(bound) <= LONE_BLOCK else BLOCK,
        "whole_grid": True,
    }
    return assemble(calls, work, _close, **facts)


def _widest(bound: BoundSimulation) -> int:
    return max(1, *map(_count, bound.passes))


# `key` is the place of index 0 in the order of this launch's records.
Turn = namedtuple("Turn", "launch board counters number following offset key meeting")


def _turn_taker(calls: Calls, bound: BoundSimulation, layout: Layout, k: int, one: BoundPass) -> Any:
    """`take(frame, turn)`, for the whole grid, which does nothing unless the turn is this pass's."""
    summed = attributes_read(one.function) & bound.step_totals.keys()
    work_tiles, size, sums = _tile_worker(calls, bound, k, one), u64(_count(one)), bool(summed)
    hand_in, evaluate = step_totals.hand_in(layout, summed), step_totals.evaluate(layout, summed)
    cell_count, counter_count, ledger_words = (
        max(1, layout.cells),
        layout.block_counters,
        step_totals.words(layout),
    )
    has_records, has_step_totals = bool(bound.columns), bool(bound.step_totals)
    on_device = tuple(other.every if other.indices else 2**62 for other in bound.passes)

    def decide(frame: Any, turn: Any) -> Any:
        launch, ledger, control = turn.launch, frame.ledger, turn.launch.control
        done, step_ledger = turn.offset + launch.blocks * u64(threads()), words_after(control, STEP_LEDGER)
        if done < size:
            done += fresh_load(ledger, TAKEN)
            ledger[TAKEN] = ZERO
        if done < size:
            control[TURN], control[OFFSET] = turn.number, done
            return ZERO
        control[TURN], control[OFFSET] = turn.following, ZERO
        if sums:
            evaluate(step_ledger, 0)
            if step_ledger[step_totals.OVERFLOWED]:
                atomic_max(ledger, RAISED, ~u64(turn.number))
            control[SUMMED] = ONE
        if has_step_totals and control[SUMMED]:
            next_step = (turn.number // TURNS_PER_STEP + 1) * TURNS_PER_STEP
            if due_turn(turn.number + 1, on_device, next_step) == next_step:
                control[SUMMED] = ZERO
                for word in range(ledger_words):
                    step_ledger[word] = ZERO
        has_room = not has_records or fresh_load(ledger, EMITTED) <= frame.capacity >> ONE
        return u64(has_room & (fresh_load(ledger, RAISED) == ZERO) & (clock() < launch.deadline[0]))

    def meet(frame: Any, turn: Any) -> Any:
        """For one thread of each block. The fences pass on what the blocks wrote, in both directions."""
        if turn.launch.blocks == ONE:
            return decide(frame, turn)
        fence()
        if atomic_add(frame.ledger, ARRIVED, ONE) + ONE == turn.meeting * turn.launch.blocks:
            fence()
            verdict = turn.meeting << ONE | decide(frame, turn)
            fence()
            atomic_max(frame.ledger, RELEASED, verdict)
        else:
            verdict = fresh_load(frame.ledger, RELEASED)
            while verdict >> ONE < turn.meeting:
                relax()
                verdict = fresh_load(frame.ledger, RELEASED)
            fence()
        return verdict & ONE

    def take(frame: Any, turn: Any) -> None:
        if turn.number % TURNS_PER_STEP != k:
            return
        cells, step_ledger = local_array(cell_count, u64), words_after(turn.launch.control, STEP_LEDGER)
        step_frame = Frame(ZERO, ZERO, frame.own, cells, turn.counters, step_ledger, ZERO, ZERO)
        if sums:
            clear(turn.counters, counter_count)
            barrier()
        work_tiles(frame, step_frame, turn)
        if sums:
            hand_in(step_frame, 0)
        barrier()
        if thread() == 0:
            turn.board[GO_ON] = meet(frame, turn)
        barrier()

    return take


def _tile_worker(calls: Calls, bound: BoundSimulation, k: int, one: BoundPass) -> Any:
    assert one.indices
    (index_at, index_type), (arrays_at, state_type) = calls.indexer(one.indices), _arrays(calls.target, bound)
    call = calls.of(one.function, [index_type, types.int64, state_type])
    size, emits, most_steps = u64(_count(one)), u64(bound.workload.emits), u64(calls.target.most_steps)
    reached = [value for function in users_functions(one.function) for value in references(function).values()]
    emitting = any(value is emit for value in reached)

    def next_tile(frame: Any, turn: Any, end: Any, steps: Any, began: Any) -> Any:
        """For one thread of the block, after its tile of `steps`, which ended at the index `end`."""
        launch, board, now = turn.launch, turn.board, clock()
        grid, elapsed = launch.blocks * u64(threads()), now - began
        pace = next_steps(steps, elapsed, launch.tile_time, most_steps)
        pace = board[PACES + k] = pace if elapsed > launch.tile_time else max(pace, board[PACES + k])
        # Tiles shrink toward the end of the pass, so that the blocks end it together.
        steps = min(pace, max(u64(np.float32(size - end) / np.float32(TWO * grid)), pace >> u64(4), ONE))
        has_room = True
        if emitting:
            steps = min(steps, (frame.capacity >> ONE) // (grid * emits))
            has_room = fresh_load(frame.ledger, EMITTED) <= frame.capacity >> ONE
        board[TILE_FIRST], board[TILE_STEPS] = size, steps
        if has_room and now < launch.deadline[0]:
            board[TILE_FIRST] = turn.offset + grid + atomic_add(frame.ledger, TAKEN, steps * u64(threads()))
        return now

    def work_tiles(frame: Any, step_frame: Any, turn: Any) -> None:
        """A block's first tile is its own, so a pass no larger than the grid needs no counter."""
        launch, own, width = turn.launch, frame.own, u64(threads())
        s, step = arrays_at(launch.state), turn.number // TURNS_PER_STEP - 1
        position, is_large = u64(turn.number) * u64(MOST_DRAWS), turn.offset + launch.blocks * width < size
        first, steps, began = turn.offset + launch.block * width, ONE, clock() if is_large else ZERO
        while first < size:
            index, end = first + u64(thread()), min(first + steps * width, size)
            while index < end:
                own[NUMBER], own[POSITION], own[EMITS] = index, position, ZERO
                here = framed(frame, u64(step + 1), turn.key + index)
                raised = call((index_at(index), step, s), here, step_frame, launch.inputs)
                if raised | (own[EMITS] > emits) | (own[POSITION] - position > u64(MOST_DRAWS)):
                    atomic_max(frame.ledger, RAISED, ~u64(turn.number))
                    atomic_max(frame.ledger, RAISED_AT, ~index)
                index += width
            if not is_large:
                break
            barrier()
            if thread() == 0:
                began = next_tile(frame, turn, end, steps, began)
            barrier()
            first, steps = turn.board[TILE_FIRST], turn.board[TILE_STEPS]

    return work_tiles


def _count(one: BoundPass) -> int:
    return one.indices.count if one.indices else 0


def _arrays(target: Target, bound: BoundSimulation) -> tuple[Any, Any]:
    """`s = arrays_at(state)`, and its type."""
    offsets, _ = bound.offsets()
    members = [types.Array(from_dtype(dtype), len(shape), "C") for dtype, shape in bound.state.values()]
    kind = types.NamedTuple(members, namedtuple("State", bound.state))  # pyright: ignore

    def build(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        arrays = [
            array_over(
                context, builder, member, byte_at(builder, values[0], I64(offsets[name])), variable.shape
            )
            for member, (name, variable) in zip(members, bound.state.items(), strict=True)
        ]
        return context.make_tuple(builder, kind, arrays)

    return target.intrinsic(lambda typing, state: (kind(WORDS), build)), kind


def _close(launch: Any, frame: Any) -> None:
    control = launch.control
    frame.ledger[START], frame.ledger[STOP] = fresh_load(control, OFFSET), fresh_load(control, TURN)
