"""What every kernel does around its work: starts the clock, hands in its totals, and closes the ledger."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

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
    words_at,
)
from ..declaration.stepped import BoundStepped, Variable
from ..language.outputs import local_array
from ..language.totals import Total, top_lists
from . import reductions
from .context import MAPS, OWN_WORDS, Frame
from .maps import MapPlace
from .result_buffer import BEGAN, ENDED, FINISHED, FIRST_CYCLE, FIRST_TIME, LAST_CYCLE, LAST_TIME, Layout
from .top_lists import read_bars
from .user_calls import Calls

u64 = np.uint64
ZERO, ONE = u64(0), u64(1)


class Orders(NamedTuple):
    """A launch's arguments, after the addresses of its memory."""

    stop: int  # The item, step or turn not to reach.
    guide: int  # A sweep's most items, the nanoseconds of a lap of chains, or a simulation's first turn.
    budget: int  # In nanoseconds, as is the next.
    tile_time: int
    capacity: int  # of the buffer, in records


class Launch(NamedTuple):
    """What a kernel's work is given."""

    block: Any
    blocks: Any
    deadline: Any  # An array of one, in the block's memory, to spare two registers.
    control: Any  # The words that outlive a launch.
    inputs: Any
    state: Any
    stop: Any
    guide: Any
    budget: Any
    tile_time: Any


@dataclass(frozen=True)
class Stepping:
    """What a launch loop must know of chains or a simulation, with none of the user's code."""

    state: dict[str, Variable]
    offsets: dict[str, int]
    emits: int  # The most rows from one call.
    width: int  # The most threads that it could ever use.
    passes: tuple[tuple[int, bool], ...]  # How often each runs, and whether on the host.
    frames: tuple[str, ...]
    frame_every: int

    @property
    def has_host_passes(self) -> bool:
        return any(on_host for _, on_host in self.passes)

    @classmethod
    def of(cls, bound: BoundStepped, width: int) -> "Stepping":
        passes = tuple((one.every, not one.indices) for one in getattr(bound, "passes", ()))
        frames = getattr(bound, "frames", ()), getattr(bound, "frame_every", 0)
        emits = bound.workload.emits + len(top_lists(bound.totals))
        return cls(bound.state, bound.offsets()[0], emits, width, passes, *frames)


@dataclass(frozen=True)
class Kernel:
    """What a back end and a launch loop must know of a kernel."""

    shape: str
    floats: frozenset[int]  # The widths of those that the user's code computes with.
    totals: dict[str, Total]
    columns: dict[str, np.dtype[Any]]
    layout: Layout
    row_words: int  # in the buffer for records, or 0 if it needs none
    tables: dict[str, NDArray[Any]]  # Coordinates, which follow the inputs in memory.
    maps: dict[str, MapPlace]
    state_bytes: int  # The maps follow the state,
    memory_bytes: int  # up to here.
    control_words: int
    thread_words: int = 0  # Further words of control for each thread.
    stepping: Stepping | None = None
    block_size: int = 0  # The threads in a block of a GPU, or 0 for whatever fills it best.
    whole_grid: bool = False  # Blocks wait for each other, so all must run at once.


Part = Callable[[Any, Any], None]


def assemble(calls: Calls, work: Part, close: Part, **facts: Any) -> tuple[Any, Kernel]:
    """Every thread does `work(launch, frame)`. Then the last one to end does `close(launch, frame)`."""
    layout, bound = calls.layout, calls.bound
    hand_in, prepare = reductions.hand_in(layout), read_bars(layout)
    cell_count, counter_count = max(1, layout.cells), max(1, layout.block_counters)
    podiums_at, podium_words, board_words = (
        layout.podiums_at,
        layout.podium_words,
        max(1, layout.podium_words),
    )

    def run(
        block: Any,
        blocks: Any,
        ledger_at: Any,
        rows: Any,
        control: Any,
        inputs: Any,
        state: Any,
        stop: Any,
        guide: Any,
        budget: Any,
        tile_time: Any,
        capacity: Any,
    ) -> None:
        ledger, counters = words_at(ledger_at), block_counters(counter_count)
        podiums, deadline = block_words(board_words), block_words(1)
        clear(counters, counter_count)
        clear(podiums, podium_words)
        if thread() == 0:
            # All blocks share the first one's start, in case they do not all fit on the device at once.
            now = clock()
            deadline[0] = (atomic_set_if_zero(ledger, BEGAN, now) or now) + budget
            if block == ZERO:
                ledger[FIRST_CYCLE], ledger[FIRST_TIME] = cycles(), clock()
        barrier()

        own, cells = local_array(OWN_WORDS, u64), local_array(cell_count, u64)
        frame = Frame(own, cells, counters, ledger, rows, capacity)
        own[MAPS] = state
        prepare(frame, 0)
        launch = Launch(
            block,
            blocks,
            deadline,
            words_at(control),
            words_at(inputs),
            words_at(state),
            stop,
            guide,
            budget,
            tile_time,
        )
        work(launch, frame)

        hand_in(frame, podiums)
        fence()
        barrier()
        if thread() == 0:
            if block == ZERO:
                ledger[LAST_CYCLE], ledger[LAST_TIME] = cycles(), clock()
            for word in range(podium_words):
                ledger[podiums_at + np.int64(block) * podium_words + word] = podiums[word]
            if atomic_add(ledger, FINISHED, ONE) == blocks - ONE:
                fence()
                ledger[ENDED] = clock()
                close(launch, frame)

    return run, Kernel(
        shape=bound.shape,
        floats=frozenset(calls.floats),
        totals=bound.totals,
        columns=bound.columns,
        layout=layout,
        row_words=calls.row_words,
        tables=calls.tables,
        maps=calls.maps,
        state_bytes=bound.state_bytes,
        memory_bytes=bound.map_offsets()[1],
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
